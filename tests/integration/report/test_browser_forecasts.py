"""The summary, the outreach calculator and the charts in Chromium, used with real keys, clicks and touches."""

import numpy as np
import pytest

from tests.helpers.browser import NARROW_PHONE, get_column_values, is_in_viewport, type_text
from tests.helpers.monitored_report import run_monitored_study
from tests.helpers.report_parser import format_expected_percent, parse_first_number
from tests.helpers.report_studies import (
    XSS_PAYLOAD,
    compute_captured_fraction,
    compute_prevalence,
    get_test_predictions,
)

pytestmark = pytest.mark.deployment


@pytest.fixture(scope="module")
def monitored_plan(plan_folder, tmp_path_factory):
    return run_monitored_study(plan_folder, tmp_path_factory.mktemp("monitored"))[1]


def type_entry(page, section, name, value):
    type_text(page, f"{section} [name={name}]", value)


def get_entries(page, section):
    return [page.input_value(f"{section} [name={name}]") for name in ("members", "contact")]


def wait_for_chart(page, section):
    """Scroll to the first chart of `section`, and return its figure once it is drawn."""
    figure = page.locator(f"{section} .chart").first
    figure.scroll_into_view_if_needed()
    figure.locator(".trace").first.wait_for()
    return figure


def test_summary_fits_laptop_viewport(open_report, plan):
    assert is_in_viewport(open_report(plan), "#summary")


def test_outreach_calculator_matches_model_and_baseline_gains(open_report, wider_plan):
    page = open_report(wider_plan)
    page.click("#overview a:text('Admission')")
    type_entry(page, "#target-2", "members", "50000")
    type_entry(page, "#target-2", "contact", "10000")

    rows = [get_test_predictions(wider_plan, "admission", model) for model in ("xgboost", "age_sex", "prior_cost")]
    fractions = [*(compute_captured_fraction(model_rows, 0.2) for model_rows in rows), 0.2]
    expected_cases = [fraction * compute_prevalence(rows[0]) * 50_000 for fraction in fractions]
    cases = list(map(parse_first_number, get_column_values(page, "#target-2 .outreach", 2)))
    assert cases == pytest.approx(expected_cases, rel=0.01)
    assert get_column_values(page, "#target-2 .outreach", 3) == list(map(format_expected_percent, fractions))

    for contacts, expected in (("3", ["fewer than 11"] * 4), ("50001", [])):
        type_entry(page, "#target-2", "contact", contacts)
        assert get_column_values(page, "#target-2 .outreach", 2) == expected


def test_outreach_entries_survive_keystrokes_targets_reload_and_links(open_report, wider_plan):
    page = open_report(wider_plan)
    page.click("#overview a:text('Admission')")
    type_entry(page, "#target-2", "contact", "1000")
    type_entry(page, "#target-2", "members", "50000")
    assert get_entries(page, "#target-2") == ["50000", "1000"]

    page.reload()
    page.wait_for_selector("#target-2 caption:text('1,000 (2%) of 50,000')")
    page.click("#target-3 > summary")
    assert get_entries(page, "#target-3") == ["50000", "1000"]

    type_entry(page, "#target-3", "contact", "2500")
    page.keyboard.press("Tab")
    linked_page = open_report(wider_plan, fragment="#" + page.url.partition("#")[2])
    assert linked_page.inner_text("#target-3 .outreach table") == page.inner_text("#target-3 .outreach table")


def test_slider_sets_contacts_with_arrow_key(open_report, plan):
    page = open_report(plan)
    type_entry(page, "#target-1", "members", "2000")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert get_entries(page, "#target-1") == ["2000", "210"]


def test_overview_gives_definition_horizon_and_bias(open_report, wider_plan):
    row = open_report(wider_plan, NARROW_PHONE).inner_text("#overview [data-target=cost]")
    rows = get_test_predictions(wider_plan, "cost", "xgboost")
    percent = round(100 * abs((rows.weight @ rows.score) / (rows.weight @ rows.outcome) - 1))

    assert "The total cost of care in the next 365 days" in row
    assert (f"{percent}% too" if percent else "within 1%") in row


def test_bias_links_to_deciles_whose_chart_gives_values_on_touch(open_report, plan):
    page = open_report(plan, NARROW_PHONE)
    assert page.evaluate("window.Plotly") is None
    page.tap("#summary a:text('the forecast cost')")
    figure = wait_for_chart(page, "#target-3-calibration")
    bar = figure.locator(".trace .point").last.bounding_box()
    page.touchscreen.tap(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    figure.locator(".readout:text('Decile of the forecast: 10')").wait_for()

    rows = get_test_predictions(plan, "cost", "xgboost").sort_values("score")
    top_decile = rows[rows.weight.cumsum() > 0.9 * rows.weight.sum()]
    _, forecast, actual = map(parse_first_number, figure.locator(".readout").inner_text().splitlines())
    assert forecast == pytest.approx(np.average(top_decile.score, weights=top_decile.weight) / 12, rel=0.02)
    assert actual == pytest.approx(np.average(top_decile.outcome, weights=top_decile.weight) / 12, rel=0.02)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_chart_gives_values_with_arrow_keys(open_report, plan):
    page = open_report(plan)
    page.click("#target-2 summary:text('How accurate')")
    figure = wait_for_chart(page, "#target-2 details:has(.accuracy)")
    figure.locator(".plot").focus()
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")

    contacted, model, *_ = figure.locator(".readout").inner_text().splitlines()
    reached = compute_captured_fraction(
        get_test_predictions(plan, "admission", "xgboost"), parse_first_number(contacted) / 100
    )
    assert parse_first_number(contacted) < 100
    assert model == f"Boosted trees: {format_expected_percent(reached)}"


def test_cost_drivers_open_on_touch(open_report, plan):
    page = open_report(plan, NARROW_PHONE)
    page.tap("#target-3-drivers summary")
    assert {"Diagnoses", "Past cost", "Age and sex"} <= set(get_column_values(page, "#target-3 .families", 1))


def test_units_subgroups_and_months_are_readable_on_phone(open_report, monitored_plan):
    page = open_report(monitored_plan, NARROW_PHONE)
    assert "member-dates" in page.inner_text("#summary")
    page.tap("#target-2-calibration summary")
    assert f"Region: {XSS_PAYLOAD}" in get_column_values(page, "#target-2 .subgroups", 1)

    page.tap("nav a:text('Month by month')")
    figure = wait_for_chart(page, "#monitoring")
    figure.locator(".plot").tap(position={"x": 250, "y": 100})
    figure.locator(".readout:text('28 February 2014')").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_printing_draws_charts_that_were_never_visible(open_report, plan):
    page = open_report(plan)
    page.wait_for_selector("#chart-library[data-ready]", state="attached")
    page.pdf()
    assert page.locator(".chart:has(.trace)").count() == page.locator(".chart").count() > 0
