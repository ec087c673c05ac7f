"""HTML parsing helpers that inspect a report without a browser."""

import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

_VOID_ELEMENTS = {"meta", "link", "input", "img"}


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]
    children: list["Element | str"] = field(default_factory=list)

    def _get_raw_text(self):
        return "".join(child if isinstance(child, str) else child._get_raw_text() for child in self.children)

    @property
    def text(self):
        return " ".join(self._get_raw_text().split())

    def all(self, tag=None, css_class=None, **attributes):
        """Yield the matching descendants. `data_target` stands for the attribute `data-target`."""
        for child in self.children:
            if isinstance(child, Element):
                expected = {name.replace("_", "-"): value for name, value in attributes.items()}
                has_class = css_class is None or css_class in child.attributes.get("class", "").split()
                if tag in (None, child.tag) and has_class and expected.items() <= child.attributes.items():
                    yield child
                yield from child.all(tag, css_class, **attributes)

    def one(self, tag=None, css_class=None, **attributes):
        (match,) = self.all(tag, css_class, **attributes)
        return match

    @property
    def figures(self):
        """The text of each `data-figure`."""
        return {
            element.attributes["data-figure"]: element.text
            for element in self.all()
            if "data-figure" in element.attributes
        }

    @property
    def rows(self):
        """A table's rows, each as its cells' text by heading."""
        headings, *rows = ([cell.text for cell in row.children if isinstance(cell, Element)] for row in self.all("tr"))
        return [dict(zip(headings, row, strict=True)) for row in rows]

    @property
    def json(self):
        return json.loads(self._get_raw_text())


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.stack = [Element("document", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.stack[-1].children.append(element)
        if tag not in _VOID_ELEMENTS:
            self.stack.append(element)

    def handle_endtag(self, tag):
        assert self.stack.pop().tag == tag

    def handle_data(self, text):
        self.stack[-1].children.append(text)


def read_html(results, name="report.html"):
    return (results.root / name).read_bytes().decode()


def parse_report(results, name="report.html"):
    parser = _Parser()
    parser.feed(read_html(results, name))
    return parser.stack[0]


def parse_numbers(text):
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", text)]


def parse_first_number(text):
    return parse_numbers(text)[0]


def format_rounded_count(count):
    """Format `count` (25 or more) as the report should: rounded to the nearest ten."""
    assert count >= 25
    return f"{(count + 5) // 10 * 10:,}"


def format_expected_percent(fraction):
    return f"{float(f'{100 * fraction:.2g}'):g}%"
