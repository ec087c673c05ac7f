"""The Sphinx settings of `make docs`. The source is the repository's root, and the README is the home page."""

import re

project = "claims-spark"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4
nitpicky = True
html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False


def _append_navigation(app, document_name, source):
    """Build the sidebar from the README's links, so a page that its lists omit fails the build."""
    if document_name != root_doc:
        return
    for caption in ("How to", "Manual"):
        section = source[0].partition(f"\n## {caption}\n")[2].partition("\n## ")[0]
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", section)
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""])


def setup(app):
    app.connect("source-read", _append_navigation)
