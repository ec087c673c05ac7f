"""The encoding of a lab test's results, and their text."""

from datetime import date

import numpy as np
import pytest

from claims_spark.common.arrays import to_epoch_day
from claims_spark.ingest.parsing.lab_values import parse_lab_value
from claims_spark.prediction.features.families.labs import LabFeature
from claims_spark.prediction.features.lab_columns import LatestResults


def build_results(latest, previous=None):
    values, forms, _ = map(np.array, zip(*map(parse_lab_value, map(str, latest)), strict=True))
    previous_values, previous_forms, _ = map(
        np.array, zip(*map(parse_lab_value, previous or [""] * len(latest)), strict=True)
    )
    zeros = np.zeros(len(values), np.int32)
    return LatestResults(np.arange(len(values)), zeros, zeros + 2, values, forms, previous_values, previous_forms)


@pytest.mark.parametrize(
    ("latest", "previous", "expected"),
    [
        ("10.2", "8.1", "10.2 mg/dL on 3 March 2020, up from 8.1"),
        ("250000", "", "250000 mg/dL on 3 March 2020"),
        ("45", ">60", "45 mg/dL on 3 March 2020, down from >60"),
        ("75", ">60", "75 mg/dL on 3 March 2020"),
        ("<0.01", "0.4", "<0.01 mg/dL on 3 March 2020, down from 0.4"),
        ("1:160", "1:40", "1:160 on 3 March 2020, up from 1:40"),
        ("POS", "5", "positive on 3 March 2020"),
    ],
)
def test_result_is_formatted_with_date_and_known_change(latest, previous, expected):
    index_days = np.array([to_epoch_day(date(2020, 3, 5))])
    assert build_results([latest], [previous]).format_results("mg/dL", index_days) == [expected]


@pytest.mark.parametrize("patient_count", [22, 60, 3000])
def test_knots_reveal_no_value_among_ten_most_extreme(patient_count):
    values = np.random.default_rng(0).permutation(np.arange(100, 100 + patient_count)) % 900 + 100
    knots = LabFeature("loinc:1-8", "").fit(build_results(values)).knots
    assert (values <= min(knots)).sum() >= 11
    assert (values >= max(knots)).sum() >= 11


def test_encoding_is_unchanged_by_scale_and_outlier():
    values = np.arange(100, 300)
    results = build_results(values)
    rescaled = build_results([*(1000 * values[:-1]), 10**12])
    expected = LabFeature("loinc:1-8", "").fit(results).encode(results)
    np.testing.assert_allclose(LabFeature("loinc:1-8", "").fit(rescaled).encode(rescaled), expected)


def test_zero_median_and_negative_results_differ_from_each_other_and_from_no_result():
    feature = LabFeature("loinc:1-8", "").fit(build_results([*range(100), *["negative"] * 20]))
    encoded = feature.encode(build_results([0, feature.median, "negative", "trace", "positive"]))
    assert len({tuple(row) for row in [*encoded, np.zeros(len(feature.names))]}) == 6
