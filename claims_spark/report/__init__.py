"""The HTML report and its plots."""

#: Written near the start of the page and of each plot, to distinguish them from a user's files.
GENERATOR_MARKER = "written by claims-spark"
