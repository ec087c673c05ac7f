"""Small-cell suppression of subgroups, horizons and feed ratios."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.report.sections.calibration import select_shareable_groups
from claims_spark.report.sections.horizons import select_horizon_results
from claims_spark.report.sections.metrics import Metric, ShareableMetrics
from claims_spark.report.sections.monitoring import FeedState


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=6), st.integers(1, 6))
def test_groups_and_their_remainder_have_no_small_count(counts, max_count):
    rows = [{"group": index, "patients": sum(pair), "cases": pair[0]} for index, pair in enumerate(counts)]

    visible = {row["group"] for row in select_shareable_groups(rows, is_amount=False, max_count=max_count)}

    hidden = [pair for index, pair in enumerate(counts) if index not in visible]
    assert all(min(counts[index]) >= 11 for index in visible)
    assert not visible or not any(1 <= sum(column) <= 10 for column in zip(*hidden, strict=True))
    assert not hidden or len(counts) > max_count or min(map(min, counts)) < 11


def test_horizon_is_suppressed_when_few_cases_lie_between_horizons():
    accuracy = {
        days: ShareableMetrics({"roc_auc": Metric("m", "roc_auc", "all", 2000, cases, 0.8, None, None)}, [])
        for days, cases in {30: 40, 60: 95, 90: 100}.items()
    }
    assert [result.days for result in select_horizon_results(accuracy, {}) if result.accuracy] == [30, 90]


def summarize_feed(subject, observed, expected):
    dates = {"first_date": date(2020, 1, 1), "last_date": date(2020, 12, 31)}
    members = {"subject": "all members", "statistic": "number eligible", "observed": 100, "status": "ok"}
    values = {"observed": observed, "expected": expected, "ratio": observed / expected if expected else None}
    drift = {"subject": subject, "statistic": "fill rate", "status": "drift"} | values
    (difference,) = FeedState.from_rows([members | dates, drift | dates]).differences
    return difference


@pytest.mark.parametrize(("observed", "expected_ratio"), [(0.05, None), (0.5, 0.5), (0.92, None)])
def test_feed_ratio_is_suppressed_when_it_implies_small_count(observed, expected_ratio):
    assert summarize_feed("column age", observed, 1).ratio == expected_ratio


def test_feed_subject_is_withheld_when_absent_from_training():
    assert "hospice" not in summarize_feed("setting hospice", 0.01, 0).subject
