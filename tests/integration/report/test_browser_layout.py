"""The whole report's accessibility, and its layout on a narrow screen and on paper."""

import pytest

from tests.helpers.browser import LAPTOP, NARROW_PHONE, PHONE, search_codes, wait_for_frame

pytestmark = pytest.mark.deployment


STUDIES = ["clinic", "wider_plan"]
# Returns the elements that extend beyond the viewport. A chart clips its own content.
FIND_OVERFLOWING = """(width) => [...document.querySelectorAll("body *:not(.plot *)")]
  .filter((element) => element.getBoundingClientRect().right > width + 0.5)
  .map((element) => element.outerHTML.slice(0, 100))"""


def expand_page(page):
    """Open every folded part, list search results, and wait until the first chart, if any, is drawn."""
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    search_codes(page, "kidney")
    if (chart := page.locator(".chart").first).count():
        chart.scroll_into_view_if_needed()
        chart.locator(".trace").first.wait_for()


@pytest.mark.parametrize("study", STUDIES)
def test_report_fits_narrow_screen_with_enlarged_text(open_report, request, study):
    page = open_report(request.getfixturevalue(study), NARROW_PHONE)
    expand_page(page)
    for width, font_size in ((320, 16), (320, 32), (1024, 32)):
        page.set_viewport_size({"width": width, "height": 640})
        page.add_style_tag(content=f"html {{ font-size: {font_size}px }}")
        wait_for_frame(page)
        wait_for_frame(page)
        assert page.evaluate("getComputedStyle(document.body).fontSize") == f"{font_size}px"
        assert page.evaluate(FIND_OVERFLOWING, width) == [], (width, font_size)
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert (
        page.eval_on_selector("#cluster-list td", "(cell) => getComputedStyle(cell, '::before').content") == '"Codes"'
    )


@pytest.mark.parametrize(("study", "device"), [("clinic", PHONE), ("wider_plan", LAPTOP)], ids=STUDIES)
def test_axe_finds_no_serious_violation(open_report, request, study, device):
    from axe_playwright_python.sync_playwright import Axe

    page = open_report(request.getfixturevalue(study), device)
    expand_page(page)
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    assert {violation["id"]: violation["nodes"][0]["html"] for violation in serious} == {}


def test_printing_expands_sections_and_hides_controls(open_report, wider_plan):
    page = open_report(wider_plan)
    count_closed = "document.querySelectorAll('details:not([open])').length"
    closed = page.evaluate(count_closed)
    page.evaluate(f"addEventListener('beforeprint', () => (window.closedOnPaper = {count_closed}))")
    assert page.pdf().count(b"/Subtype /Image") >= page.locator("img").count()
    assert page.evaluate("closedOnPaper") == 0
    assert page.evaluate(count_closed) == closed
    page.emulate_media(media="print")
    assert not any(page.locator(selector).first.is_visible() for selector in ("nav", "#search", ".zoom", ".filter"))
