"""The search, the map and navigation in a browser, used with real keys, clicks and touches."""

from urllib.parse import unquote

import numpy as np
import pytest

from claims_spark.study import HtmlReport
from tests.helpers.browser import (
    LAPTOP,
    PHONE,
    get_column_values,
    is_in_viewport,
    move_fingers,
    search_codes,
    wait_for_frame,
    wait_for_selection,
)
from tests.helpers.clinic_study import (
    DIALYSIS_HCPCS,
    UNLISTED_NDC,
    read_clinic_claims,
)
from tests.helpers.report_parser import format_rounded_count, parse_first_number, parse_numbers, parse_report, read_html
from tests.helpers.report_studies import XSS_PAYLOAD

pytestmark = pytest.mark.deployment


def get_center(page, selector="#map"):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def capture_map(page):
    wait_for_frame(page)
    return page.eval_on_selector("#map", "(map) => map.toDataURL()")


def focus_with_tab(page, selector):
    for _ in range(150):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")


def test_search_ranks_exact_code_first_and_matches_synonyms(open_report, clinic):
    page = open_report(clinic)
    assert search_codes(page, "582.9") == ["582.9"]
    assert search_codes(page, "5829")[0] == "582.9"
    assert search_codes(page, "434.9")[0] == "434.9"
    assert search_codes(page, "58.29") == []
    assert search_codes(page, "chf congestive") == ["428"]
    for query in ("MI", "heart attacks"):
        assert {code[:3] for code in search_codes(page, query)} == {"410"}
    assert search_codes(page, "migr")[0].startswith("346")
    strokes = search_codes(page, "stroke")
    assert {"434.91", "434.11"} <= set(strokes)
    assert "V12.54" not in strokes[:4]
    assert search_codes(page, "ESRD end stage") == ["585.6"]
    assert search_codes(page, "constructor") == []
    assert "Nothing matches" in page.inner_text("#match-count")


def test_search_finds_equivalents_subdivisions_and_parents(open_report, clinic):
    page = open_report(clinic)
    expected = {"type 2 diabetes": "250", "GERD": "530", "cough": "786", "I509": "428", "i50.9": "428", "E11": "250"}
    assert {query: search_codes(page, query)[0] for query in expected} == expected


def test_search_finds_each_equivalent_code_by_its_title(open_report, clinic):
    equivalents = clinic.table("embeddings").to_pandas().dropna(subset="same_as").query("patients >= 11")
    page = open_report(clinic)
    for code in equivalents.itertuples():
        page.fill("#search", code.description)
        assert f"(also {code.code})" in page.inner_text("#code-matches")
    assert len(equivalents) >= 5


def test_fragment_selects_code_by_any_spelling(open_report, clinic):
    page = open_report(clinic, fragment="#code=I50")
    wait_for_selection(page, "428 Heart failure")
    for query, heading in {"5856": "585.6", "e119": "250", "E979.3": "That code or cluster is not"}.items():
        page.goto(f"{page.url.partition('#')[0]}#code={query}")
        wait_for_selection(page, heading)


def test_patient_count_spans_icd_change(open_report, clinic):
    claims = read_clinic_claims(clinic).query("dx in ('435', 'G45')")
    page = open_report(clinic, fragment="#code=G45")
    assert page.inner_text("#selection p").startswith(f"{format_rounded_count(claims.id.nunique())} patients")
    patients_by_code = claims.groupby("dx").id.nunique()
    assert patients_by_code.max() + 10 < claims.id.nunique() < patients_by_code.sum() - 10


def test_drugs_and_procedures_are_named_in_words(open_report, clinic):
    page = open_report(clinic)
    for query, heading in {
        "metformin": "metformin Biguanide (drug)",
        "biguanides": "metformin",
        DIALYSIS_HCPCS: f"{DIALYSIS_HCPCS} Hemodialysis (procedure)",
        UNLISTED_NDC: f"{UNLISTED_NDC} A supply, or a drug that is not in FDA's directory",
    }.items():
        page.fill("#search", query)
        page.keyboard.press("Enter")
        wait_for_selection(page, heading)
    assert DIALYSIS_HCPCS in search_codes(page, "dialysis")


def test_truncated_search_results_show_total_and_expand(open_report, clinic):
    codes = clinic.table("embeddings").to_pandas().query("patients >= 11")
    expected = codes[codes.description.str.contains("myocardial infarction", case=False, na=False)]
    page = open_report(clinic)
    assert len(search_codes(page, "myocardial infarction")) == 8
    footer = page.locator("#code-matches + .more")
    total = parse_numbers(footer.inner_text())[1]
    footer.get_by_text("Show all").click()
    displayed = [code.replace(".", "") for code in page.locator("#code-matches b").all_inner_texts()]
    assert len(displayed) == total
    assert set(displayed[: len(expected)]) == set(expected.code)
    assert len(expected) > 8


def test_search_finds_cluster_by_keyword(open_report, clinic):
    page = open_report(clinic)
    search_codes(page, "kidney")
    page.click("#cluster-matches a")
    wait_for_selection(page, "Cluster")
    assert page.locator("#members b").first.inner_text().startswith("58")


def test_panel_states_direction_order_and_infinite_risk(open_report, clinic):
    page = open_report(clinic, fragment="#code=250")
    assert "metformin never occurs without 250" in page.inner_text("#partners-1")
    page.click("#partners-0 + .more button")
    for partner, first in {"428": "250", "401": "401"}.items():
        text = page.inner_text(f"#partners-0 a:has(b:text-is('{partner}'))")
        assert f"times as common in patients with {first}; {first} usually recorded first" in text


def test_html_in_descriptions_and_title_is_escaped(open_report, clinic):
    page = open_report(clinic)
    search_codes(page, "585.3")
    page.keyboard.press("Enter")
    wait_for_selection(page, f"585.3 {XSS_PAYLOAD}")
    assert page.inner_text("h1") == XSS_PAYLOAD


def test_history_navigation_and_deep_link_restore_selection(open_report, clinic):
    page = open_report(clinic, PHONE, "#code=585.6")
    wait_for_selection(page, "585.6")
    neighbor = page.locator("#neighbors a").last
    code = neighbor.locator("b").inner_text()
    neighbor.tap()
    wait_for_selection(page, f"{code} ")
    assert is_in_viewport(page, "#selection h3")

    page.go_back()
    wait_for_selection(page, "585.6")
    assert is_in_viewport(page, "#neighbors li:last-child")
    page.go_forward()
    wait_for_selection(page, f"{code} ")
    copy = open_report(clinic, PHONE, "#" + page.url.partition("#")[2])
    wait_for_selection(copy, f"{code} ")
    assert is_in_viewport(copy, "#selection h3")


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_back_restores_expanded_list_and_scroll_position(open_report, clinic, device):
    page = open_report(clinic, device, "#code=250")
    page.click("#partners-0 + .more button")
    link = page.locator("#partners-0 a").last
    label = link.locator("b").inner_text()
    link.evaluate("(link) => link.scrollIntoView()")
    wait_for_frame(page)
    expected_top = link.bounding_box()["y"]
    link.tap() if device is PHONE else link.click()
    wait_for_selection(page, f"{label} ")

    page.go_back()
    wait_for_selection(page, "250 ")
    assert link.locator("b").inner_text() == label
    assert link.bounding_box()["y"] == pytest.approx(expected_top, abs=2)


def test_section_link_and_reload_keep_selection(open_report, clinic):
    page = open_report(clinic, fragment="#code=585.6")
    page.click("nav a:text('Money')")
    wait_for_frame(page)
    assert is_in_viewport(page, "#money h2")
    assert page.inner_text("#selection h3").startswith("585.6 ")
    page.click("nav a:text('Explore')")
    page.reload()
    page.wait_for_selector("#map[data-drawn-at]")
    assert page.inner_text("#selection h3").startswith("585.6 ")


def test_map_centers_on_selection_and_click_selects_nearest_point(open_report, clinic):
    codes = parse_report(clinic).one(id="codes").json
    coordinates = np.array(codes["x"]) + 1j * np.array(codes["y"])
    distances = abs(coordinates - coordinates[:, None]) + np.diag(np.full(len(coordinates), np.inf))
    distances[:, [":" in label for label in codes["label"]]] = np.inf
    distances = np.maximum(distances, distances.T)
    closest_pair = [
        codes["label"][point_index]
        for point_index in np.unravel_index(np.where(distances > 20, distances, np.inf).argmin(), distances.shape)
    ]
    page = open_report(clinic)
    for _ in range(4):
        page.click("#zoom-in")
    for code in ("410.01", *closest_pair):
        search_codes(page, code)
        page.keyboard.press("Enter")
        wait_for_selection(page, f"{code} ")
        page.mouse.click(*get_center(page))
        wait_for_frame(page)
        assert page.inner_text("#selection h3").startswith(f"{code} ")
    overlapping = page.locator("#under-pointer a").first
    label = overlapping.inner_text()
    overlapping.click()
    wait_for_selection(page, f"{label} ")


def test_dragging_map_pans_points(open_report, clinic):
    page = open_report(clinic, fragment="#code=410.01")
    wait_for_selection(page, "410.01")
    before = capture_map(page)
    x, y = get_center(page)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 150, y + 90, steps=3)
    page.mouse.up()
    assert capture_map(page) != before
    page.mouse.move(x + 150.2, y + 90)
    assert page.get_attribute("#map", "title").startswith("410.01 ")


def test_map_supports_pinch_and_tap_on_phone(open_report, clinic):
    page = open_report(clinic, PHONE, "#code=410.01")
    wait_for_selection(page, "410.01")
    before = capture_map(page)
    x, y = get_center(page)
    move_fingers(page, [[(x, y), (x + distance, y)] for distance in (30, 60, 120)])
    assert capture_map(page) != before
    assert page.evaluate("visualViewport.scale") == 1

    page.tap("#zoom-reset")
    codes = parse_report(clinic).one(id="codes").json
    box = page.locator("#map").bounding_box()
    spans = [np.ptp(codes[axis]) for axis in "xy"]
    scale = 0.9 * min((box["width"] - 2) / spans[0], (box["height"] - 2) / spans[1])
    point_index = int(np.argmax(codes["y"]))
    page.touchscreen.tap(x + (codes["x"][point_index] - spans[0] / 2) * scale, y + spans[1] / 2 * scale)
    page.wait_for_function("() => !location.hash.includes('410.01')")
    selected_index = codes["label"].index(unquote(page.url.partition("=")[2]))
    assert np.hypot(*(codes[axis][selected_index] - codes[axis][point_index] for axis in "xy")) * scale < 3


def test_first_tap_after_horizontal_swipe_clicks_button(open_report, clinic):
    page = open_report(clinic, PHONE, "#code=410.01")
    page.tap("#zoom-reset")
    expected = capture_map(page)
    x, y = get_center(page)
    move_fingers(page, [[(x + distance, y)] for distance in (0, 40, 100)])
    assert capture_map(page) != expected
    page.tap("#zoom-reset")
    assert capture_map(page) == expected


def test_vertical_swipe_on_map_scrolls_page(open_report, clinic):
    page = open_report(clinic, PHONE, "#code=410.01")
    wait_for_selection(page, "410.01")
    x, y = get_center(page)
    initial_scroll = page.evaluate("scrollY")
    move_fingers(page, [[(x + distance / 4, y + distance)] for distance in (0, 4, 8, 40, 80, 120)])
    page.wait_for_function("(limit) => scrollY < limit", arg=initial_scroll - 60)


def test_controls_are_keyboard_accessible(open_report, clinic):
    page = open_report(clinic)
    focus_with_tab(page, "nav a[href='#money']")
    page.keyboard.press("Enter")
    focus_with_tab(page, "#episodes th:nth-child(5) button")
    page.keyboard.press("Enter")
    episodes = list(map(parse_first_number, get_column_values(page, "#episodes", 5)))
    assert episodes == sorted(episodes, reverse=True)

    focus_with_tab(page, "#search")
    page.keyboard.type("end stage renal")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    wait_for_selection(page, "585.6")
    focus_with_tab(page, "#neighbors a")
    neighbor = page.locator("#neighbors b").first.inner_text()
    page.keyboard.press("Enter")
    wait_for_selection(page, neighbor)

    while not page.evaluate("document.activeElement.id === 'map'"):
        page.keyboard.press("Shift+Tab")
    before = capture_map(page)
    for key in ("+", "+", *["ArrowLeft"] * 12, "Enter"):
        page.keyboard.press(key)
    assert capture_map(page) != before
    assert not page.inner_text("#selection h3").startswith(f"{neighbor} ")
    focus_with_tab(page, "#methods summary")


def test_links_work_in_notebook_iframe(browser, clinic, tmp_path):
    (tmp_path / "notebook.html").write_text(HtmlReport("", read_html(clinic))._repr_html_())
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    frame.locator("#cluster-list tbody a").first.click()
    frame.locator("#selection h3:has-text('Cluster')").wait_for(timeout=5000)


def test_compressed_data_gives_same_panel(open_report, clinic, compressed_clinic):
    assert "Biguanide" not in parse_report(compressed_clinic).one(id="codes").text
    plain, compressed = (open_report(results, fragment="#code=E11") for results in (clinic, compressed_clinic))
    assert compressed.inner_text("#selection") == plain.inner_text("#selection")
