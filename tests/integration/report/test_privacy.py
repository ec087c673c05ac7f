"""No count of 1 to 10 patients can be derived from the report, and it contains no private values.

The derivations use only the page and the published totals, and none of the product's suppression code.
"""

import math
import re
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claims_spark.prediction.metrics.gains import compute_gains
from claims_spark.report import redaction
from claims_spark.report.sections.metrics import Metric, select_shareable_metrics
from claims_spark.study import HtmlReport
from tests.helpers.report_parser import parse_first_number, parse_numbers, parse_report, read_html
from tests.helpers.report_studies import MARKER, RARE_CODE, XSS_PAYLOAD
from tests.helpers.support import build_input_config, run_pipeline
from tests.integration.test_export_rules import (
    CODES,
    PIPELINE_RUN_SETTINGS,
    SEEDS,
    Totals,
    build_contingency_counts,
    generate_small_cell_masks,
    is_small,
    write_claims,
)

pytestmark = pytest.mark.slow


def test_report_omits_private_values_and_escapes_html(hospital):
    html = re.sub(r"base64,[^\"]*", "", read_html(hospital))
    assert RARE_CODE in hospital.table("embeddings")["code"].to_pylist()
    for secret in (MARKER, RARE_CODE, "E979.3", "Terrorism", XSS_PAYLOAD, hospital.root.parent.name, "pairs.csv"):
        assert secret not in html
    assert XSS_PAYLOAD in parse_report(hospital).one(id="codes").json["description"]
    assert parse_report(hospital).one("h1").text == XSS_PAYLOAD
    assert not re.search(r"(src|href)=\"(?!data:|#)", html)
    assert "<script" not in HtmlReport("report.html", html)._repr_html_()


def test_small_subgroup_metrics_are_suppressed():
    rows = [
        Metric("m", f"roc_auc{name}", name, 500, cases, 0.8, None, None)
        for name, cases in (("", 100), ("[male]", 7), ("[female]", 93), ("[age 80+]", 495))
    ]
    assert set(select_shareable_metrics(rows, [], with_thresholds=False).metrics) == {"roc_auc", "roc_auc[female]"}


@given(st.integers(0, 400))
def test_redacted_count_is_accurate_and_covers_ten_values(count):
    text = redaction.format_count(count)
    equivalent_counts = [other for other in range(500) if redaction.format_count(other) == text]
    assert len(equivalent_counts) >= 10
    if "to" in text:
        assert parse_numbers(text) == [equivalent_counts[0], equivalent_counts[-1]]
    elif "fewer" in text:
        assert equivalent_counts[-1] < parse_first_number(text)
    else:
        assert abs(parse_first_number(text) - count) <= 5


def test_config_redaction_withholds_sql_and_paths():
    config = {"source": [{"path": ["/data"], "filter": f"id <> '{MARKER}'", "patient": "id"}]}
    assert redaction.redact_config_values(config) == {
        "source": [{"path": "(withheld)", "filter": "(withheld)", "patient": "id"}]
    }


@given(SEEDS, st.integers(60, 3000), st.floats(0.03, 0.6), st.floats(0, 6))
def test_ranking_cutoffs_never_differ_by_small_count(seed, patients, rate, separation):
    rng = np.random.default_rng(seed)
    labels = np.arange(patients) < max(2, rate * patients)
    scores = rng.normal(labels * separation)
    flagged = {"": scores > separation / 2 + 1, "balanced_": scores > separation / 2}
    values = {"roc_auc": 0.8}
    for prefix, is_flagged in flagged.items():
        weight = labels.sum() / (~labels).sum() if prefix else 1
        cases, controls = (is_flagged & labels).sum(), (is_flagged & ~labels).sum() * weight
        if not cases:
            return
        values |= {f"{prefix}precision": cases / (cases + controls), f"{prefix}recall": cases / labels.sum()}
        values[f"{prefix}f1"] = 0.5
    rows = [Metric("m", name, "all", patients, labels.sum(), value, None, None) for name, value in values.items()]

    published = select_shareable_metrics(rows, compute_gains(scores, labels), with_thresholds=True)

    cutoffs = [(0, 0), *((gain.cases, gain.contacted - gain.cases) for gain in published.gains)]
    cutoffs += [
        ((group & labels).sum(), (group & ~labels).sum())
        for key, group in flagged.items()
        if f"{key}recall" in published.metrics
    ]
    assert not any(
        is_small(abs(a - b)) for one, other in combinations(cutoffs, 2) for a, b in zip(one, other, strict=True)
    )
    assert bool(published.gains) == (labels.sum() >= 11)


def enumerate_contingency_tables(published, a, b, patient_count):
    """Yield each 2x2 table whose relative risk and interval, in either direction, round to `published`."""
    for both, (first, second) in product(range(1, min(a, b) + 1), [(a, b), (b, a)]):
        table = build_contingency_counts(both, first, second, patient_count)
        if table[2] > 0 and table[3] >= 0:
            risk = both / first / (table[2] / (patient_count - first))
            log_margin = 1.959964 * math.sqrt(max(0, 1 / both - 1 / first + 1 / table[2] - 1 / (patient_count - first)))
            estimates = [risk, risk * math.exp(-log_margin), risk * math.exp(log_margin)]
            if [float(f"{estimate:.2g}") for estimate in estimates] == published or estimates == pytest.approx(
                published, abs=0.051
            ):
                yield table


def get_table_rows(page, **attributes):
    return [row for table in page.all("table", **attributes) for row in table.rows]


def parse_pairs(page):
    """Return the codes and printed risk of each pair in the embedded JSON, from which the page draws them."""
    labels, data = page.one(id="codes").json["label"], page.one(id="pairs").json
    columns = zip(*(data[name] for name in ("a", "b", "risk", "lower", "upper")), strict=True)
    pairs = [(labels[a], labels[b], [value for value in risk if value is not None]) for a, b, *risk in columns]
    return [(a.replace(".", ""), b.replace(".", ""), risk) for a, b, risk in pairs]


def check_pairs(page, totals):
    for a, b, risk in parse_pairs(page):
        with_a, with_b = totals.of_code[a], totals.of_code[b]
        if len(risk) == 1:
            # An infinite risk says that the rarer code's patients all have the other.
            assert not any(
                map(is_small, build_contingency_counts(min(with_a, with_b), with_a, with_b, totals.patients))
            ), (a, b)
            continue
        tables = list(enumerate_contingency_tables(risk, with_a, with_b, totals.patients))
        assert any(not any(map(is_small, table)) for table in tables), (a, b, risk, tables)


def get_rounding_interval(value, half_step):
    return max(value - half_step, 1e-9), value + half_step


def parse_cutoffs(section, cases, controls):
    """Return, by method, the bounds on the case and control counts above each cutoff of its ranking."""
    cutoffs = {}
    for name, weight in (("threshold", 1), ("balanced", controls / cases)):
        for method, _, precision, recall, _ in map(dict.values, get_table_rows(section, css_class=name)):
            group = cutoffs.setdefault(method, [[(0, 0)], [(cases, controls)]])
            if "–" not in (precision, recall):
                corners = product(
                    get_rounding_interval(parse_first_number(precision), 0.005),
                    get_rounding_interval(parse_first_number(recall), 0.005),
                )
                group.append([(r * cases, r * cases * (1 / p - 1) * weight) for p, r in corners])
    for method in (method for script in section.all("script") for method in script.json["methods"]):
        for percent, reached in zip(method["percents"], method["reached"], strict=True):
            contacted = (cases + controls) * percent / 100
            corners = [
                (fraction * cases, contacted - fraction * cases) for fraction in get_rounding_interval(reached, 0.00005)
            ]
            cutoffs.setdefault(method["title"], []).append(corners)
    return cutoffs


def is_provably_small(possible):
    return all(map(is_small, possible)) or all(is_small(-count) for count in possible)


def check_cutoffs(section, cases, patients):
    cutoffs = parse_cutoffs(section, cases, patients - cases)
    assert cutoffs
    for method, group in cutoffs.items():
        for (upper, lower), class_index in product(combinations(group, 2), (0, 1)):
            assert not is_provably_small([a[class_index] - b[class_index] for a, b in product(upper, lower)]), (
                method,
                upper,
                lower,
            )


def check_proxies(page):
    for code, patients, fraction, _ in map(dict.values, get_table_rows(page, css_class="proxies")):
        min_percent = 50 if "half" in fraction else parse_first_number(fraction)
        percents = get_rounding_interval(min_percent, 5) if "about" in fraction else (min_percent, 100)
        sizes = parse_numbers(patients) if "to" in patients else get_rounding_interval(parse_first_number(patients), 5)
        assert not is_provably_small([size * (1 - percent / 100) for size, percent in product(sizes, percents)]), code


def check_counts(page):
    headings = (
        "Patients",
        "Cases",
        "Episodes",
        "Remaining",
        "Left out",
        "Training patients with it",
    )
    strings = [row[heading] for row in get_table_rows(page) for heading in headings if row.get(heading)]
    counts = [parse_first_number(text) for text in strings if text not in ("11 to 24", "0 to 19", "fewer than 11")]
    assert counts
    counts += [count for name in ("codes", "pairs") for count in page.one(id=name).json["patients"]]
    assert all(count % 10 == 0 and count > 10 for count in counts)


def check_averages(page):
    """A total and an average give a count, so each average must follow from the printed total and count."""
    for row in page.one(id="episodes").rows:
        for average, count in (("Per episode", "Episodes"), ("Per patient", "Patients")):
            if row["Paid"] != "–":
                expected = {
                    float(f"{parse_first_number(row['Paid']) / divisor:.2g}") for divisor in parse_numbers(row[count])
                }
                assert parse_numbers(row[average]) == sorted(expected)


@settings(PIPELINE_RUN_SETTINGS, max_examples=4)
@given(SEEDS)
def test_small_counts_cannot_be_derived_from_report(tmp_path_factory, seed):
    directory, rng = tmp_path_factory.mktemp("targets"), np.random.default_rng(seed)
    members = generate_small_cell_masks(rng, 4000)
    prediction = {"targets": ["585"], "models": ["naive_bayes", "logistic"], "min_codes": 1, "min_patients": 11}
    prediction |= {"bootstrap": 20, "exclude_proxies": True}
    # Only unadjusted risks can be inverted to recover the contingency table.
    sections = {"prediction": prediction, "comorbidity": {"adjust": False}}
    results = run_pipeline(build_input_config(directory, write_claims(directory, members, rng), **sections))
    page, totals = parse_report(results), Totals.from_results(results)
    assert parse_pairs(page)
    check_pairs(page, totals)
    check_cutoffs(page.one(id="target-1"), totals.cohort["test cases"], totals.cohort["test patients"])
    check_proxies(page)
    check_counts(page)
    check_averages(page)


def test_small_counts_cannot_be_derived_from_outreach_gains(plan):
    page = parse_report(plan)
    sizes = plan.table("metrics").to_pandas().query("metric == 'roc_auc'").groupby("target").first()
    for target_index, target in enumerate(["428", "admission"], 1):
        check_cutoffs(page.one(id=f"target-{target_index}"), sizes.cases[target], sizes.patients[target])
    check_counts(page)
    check_averages(page)


def test_pair_is_suppressed_when_risk_reveals_small_cell(tmp_path):
    rng, patient = np.random.default_rng(0), np.arange(2000)
    members = {code: rng.random(2000) < 0.4 for code in CODES[9:]}
    # Of the 200 patients with 428.0, all but 3 have 401.9.
    members |= {
        "4280": patient < 200,
        "4019": (patient >= 3) & (patient < 400),
        "496": (patient >= 50) & (patient < 300),
    }
    results = run_pipeline(build_input_config(tmp_path, write_claims(tmp_path, members, rng)))
    pairs = {frozenset((a, b)) for a, b, _ in parse_pairs(parse_report(results))}
    assert {"4280", "496"} in pairs
    assert {"4280", "4019"} not in pairs
