"""Sorting and filtering the report's tables in a browser, compared with the study's own tables."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers.browser import (
    NARROW_PHONE,
    get_column_values,
    type_text,
    wait_for_selection,
)
from tests.helpers.clinic_study import (
    COMPLICATIONS,
    COSTLY_CATEGORIES,
    read_clinic_claims,
)
from tests.helpers.report_parser import parse_first_number, parse_numbers

pytestmark = pytest.mark.deployment


def read_rows(page, table):
    """Return the visible rows of `table`, each as its cells' text by heading, with its links' `keys`."""
    return page.locator(f"{table} tbody tr").evaluate_all(
        """(rows) => rows.map((row) => ({
          ...Object.fromEntries([...row.cells].map((cell) => [cell.dataset.heading, cell.textContent])),
          keys: [...row.querySelectorAll("a")].map((link) => decodeURIComponent(link.hash.split("=")[1])),
        }))"""
    )


def expand_table(page, table):
    while (button := page.locator(f"{table} + .more button:visible")).count() and "fewer" not in button.inner_text():
        button.click()


def sort_table(page, table, heading):
    page.locator(f"{table} thead").get_by_role("button", name=re.compile(f"^{re.escape(heading)}")).click()


def get_key(*labels):
    return tuple(label.rpartition(":")[2].replace(".", "") for label in labels)


def read_exact_rankings(results):
    """Return the exact values of each table's numeric columns, indexed by the keys of its rows."""
    costs = results.table("episode_costs").to_pandas().astype({"cost": float}).query("episodes > 0")
    costs.index = list(map(get_key, costs.code.fillna(costs.cluster.astype(int).astype(str))))
    clusters = results.table("cluster_summaries").to_pandas()
    members = results.table("clusters").to_pandas().query("patients >= 11 and same_as.isna()")
    clusters["size"] = clusters.cluster.map(members.cluster.value_counts())
    clusters.index = [get_key(str(cluster)) for cluster in clusters.cluster]
    pairs = results.table("comorbidities").to_pandas()
    pairs.index = list(map(get_key, pairs.code_a, pairs.code_b))
    return {
        "#episodes": {
            "Paid": costs.cost,
            "Share of all paid": 100 * costs.cost / float(read_clinic_claims(results).paid.sum()),
            "Per member-month": costs.cost_per_member_month,
            "Episodes": costs.episodes,
            "Patients": costs.patients,
            "Average days": costs.mean_days,
            "Per episode": costs.cost_per_episode,
            "Per patient": costs.cost_per_patient,
        },
        "#cluster-list": {"Codes": clusters["size"], "Cohesion": clusters.cohesion, "Stability": clusters.stability},
        "#pair-list": {"Relative risk (95% interval)": pairs.relative_risk, "Patients with both": pairs.patients},
    }


def get_rounding_factor(row, heading):
    """Return the largest ratio between the exact value and the displayed one that rounding explains."""
    count_heading = {"Per episode": "Episodes", "Per patient": "Patients"}.get(heading, heading)
    if count_heading not in ("Episodes", "Patients", "Patients with both"):
        return 1.05
    count = parse_first_number(row[count_heading])
    return 1.05 * (17.5 / 11 if count == 11 else count / (count - 5))


def test_sorted_rankings_match_study_tables(open_report, clinic):
    page = open_report(clinic)
    type_text(page, "#comorbidities input", "diabetes")
    for table, columns in read_exact_rankings(clinic).items():
        expand_table(page, table)
        for (heading, exact), sign in product(columns.items(), (1, -1)):
            sort_table(page, table, heading)
            rows = read_rows(page, table)
            values = np.array([exact.to_dict()[get_key(*row["keys"])] for row in rows], float)
            known_count = np.count_nonzero(~np.isnan(values))
            assert known_count > 10
            assert np.isnan(values[known_count:]).all(), heading
            factors = np.array([get_rounding_factor(row, heading) for row in rows])
            # Two decimals, or whole days, are displayed.
            margin = 0.5 if heading == "Average days" else 0.005
            bounds = np.array([values / factors - margin, values * factors + margin])[:, :known_count]
            lowest, highest = bounds[:, ::sign]
            assert (lowest[1:] <= np.minimum.accumulate(highest)[:-1]).all(), (heading, sign)


def test_costliest_episodes_sort_first_as_ranges(open_report, clinic):
    page = open_report(clinic)
    sort_table(page, "#episodes", "Per episode")
    for row, (category, amount) in zip(read_rows(page, "#episodes"), COSTLY_CATEGORIES.items(), strict=False):
        lowest, highest = parse_numbers(row["Per episode"])
        assert row["keys"] == [category]
        assert row["Episodes"] == "11 to 24"
        assert lowest < amount < highest


def test_money_filter_finds_categories_as_search_does(open_report, clinic):
    page = open_report(clinic)
    for query, category in {
        "E11": "250",
        "CHF": "428",
        "GERD": "530",
        "585.6": "585",
        "end stage renal": "585",
    }.items():
        type_text(page, "#money .filter", query)
        assert read_rows(page, "#episodes")[0]["keys"] == [category]
    page.click("#episodes tbody a")
    wait_for_selection(page, "585")


def test_money_total_reconciles_with_member_months(open_report, clinic):
    claims = read_clinic_claims(clinic)
    (period,) = pd.read_parquet(next(Path(str(clinic.root)).rglob("periods"))).itertuples()
    has_left = (claims.id % 5 == 0) & (claims.date > "2014-12-31")
    expected = claims.paid[has_left | ~claims.date.between(str(period.first), str(period.last))].sum()
    page = open_report(clinic)
    outside, months = (
        parse_first_number(page.inner_text(f"[data-figure={name}]")) for name in ("outside-enrollment", "member-months")
    )
    total, _, monthly = parse_numbers(page.inner_text("#money-totals .best"))
    assert outside == pytest.approx(expected, abs=0.005 * total)
    assert (total - outside) / months == pytest.approx(monthly, rel=0.01)
    assert outside > 0.05 * total


def test_cluster_filter_finds_cluster_by_member(open_report, clinic):
    members = clinic.table("clusters").to_pandas().set_index("code")
    page = open_report(clinic)
    for query, code in {"G45": "G45", "metformin": "metformin", "gout": "274", "346.01": "34601"}.items():
        type_text(page, "#clusters .filter", query)
        assert read_rows(page, "#cluster-list")[0]["keys"] == [str(members.cluster[code])]


def test_cluster_name_is_not_cut_at_comma(open_report, clinic):
    page = open_report(clinic)
    type_text(page, "#clusters .filter", "436")
    assert "Acute, but ill-defined, cerebrovascular disease" in get_column_values(page, "#cluster-list", 1)[0]


def test_cluster_opens_with_all_members(open_report, clinic):
    clusters = clinic.table("clusters").to_pandas().query("patients >= 11 and same_as.isna()")
    page = open_report(clinic)
    sort_table(page, "#cluster-list", "Codes")
    page.click("#cluster-list tbody a")
    wait_for_selection(page, "Cluster")
    expand_table(page, "#members")
    expected = clusters[clusters.cluster == int(page.url.partition("=")[2])].code
    assert sorted(get_key(*page.locator("#members b").all_inner_texts())) == sorted(expected)
    assert len(expected) == clusters.cluster.value_counts().max()


def test_pair_table_lists_all_pairs_of_code_with_direction_and_order(open_report, clinic):
    pairs = clinic.table("comorbidities").to_pandas().query("q_value < 0.05 and (code_a == '250' or code_b == '250')")
    page = open_report(clinic, fragment="#code=E11")
    page.click("#sort-pairs")
    page.wait_for_selector("#pair-list + .more:has-text('matching')")
    expand_table(page, "#pair-list")
    rows = {get_key(*row["keys"]): row for row in read_rows(page, "#pair-list")}

    assert set(rows) == set(map(get_key, pairs.code_a, pairs.code_b))
    for code in COMPLICATIONS:
        assert rows["250", code]["Order in time"] == "250 usually recorded first"
    assert rows["401", "250"]["Order in time"] == "401 usually recorded first"
    for pair in pairs[np.isfinite(pairs.relative_risk)].itertuples():
        risk = rows[pair.code_a, pair.code_b]["Relative risk (95% interval)"]
        assert parse_first_number(risk) == float(f"{pair.relative_risk:.2g}")


def test_pair_table_restricts_to_code_types_on_phone(open_report, clinic):
    page = open_report(clinic, NARROW_PHONE)
    page.select_option("#pair-types", label="A diagnosis and a drug")
    page.tap("#pair-list th button:text('Patients with both')")
    rows = read_rows(page, "#pair-list")
    assert rows[0]["keys"] == ["250", "metformin"]
    assert all("metformin" in row["keys"] for row in rows)
