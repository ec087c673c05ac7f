"""Cohort eligibility, codes and labels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.targets import CaseRule
from claims_spark.prediction.cohort.eligibility import ELIGIBLE, find_failed_rules
from claims_spark.prediction.cohort.labels import CASE, CONTROL, NOT_AT_RISK
from claims_spark.prediction.cohort.splits import SPLITS
from claims_spark.prediction.cohort.time_windows import DIED, DISENROLLED, SHORT_ENROLLMENT, CohortWindow
from claims_spark.prediction.datasets.shard_writer import mask_ineligible_labels
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.records import demographics
from tests.helpers.generated_claims import CODES, INDEX, SOURCE, TARGET, offset_to_date, write_csv
from tests.helpers.stored_cohorts import build_rows_by_patient, get_bucket_split, read_stored_histories
from tests.helpers.support import run_ingest_stage

FORECAST = ForecastConfig(index_date=INDEX, lookback_days=100, gap_days=10, horizon_days=100, allowed_gap_days=5)
TARGET_TOKENS = ["icd10cm:N186"]


def ingest_rows(directory, rows, **sections):
    """Ingest `rows` of `(patient, day offset, code)`, with an optional received day offset."""
    claims = [(row[0], offset_to_date(row[1]), row[2], offset_to_date(row[3]) if row[3:] else None) for row in rows]
    path = write_csv(directory, "claims.csv", pd.DataFrame(claims, columns=["id", "date", "dx", "received"]))
    return run_ingest_stage(directory, SOURCE | {"path": path, "received": "received"}, **sections)


def test_window_boundaries_determine_codes_and_labels(tmp_path):
    old, first, today, future, late = CODES[:5]
    rows = [("a", -100, old), ("a", -99, first), ("a", 0, today, 0), ("a", 1, future), ("a", -5, late, 1)]
    rows += [(f"t{offset}", offset, TARGET) for offset in (-500, 10, 11, 110, 111)]

    rows_by_patient = build_rows_by_patient(ingest_rows(tmp_path, rows), CohortWindow(INDEX, FORECAST), TARGET_TOKENS)

    assert sorted(rows_by_patient["a"]["codes"]) == ["icd10cm:E119", "icd10cm:J45909"]
    labels = [rows_by_patient[f"t{offset}"]["labels"][0] for offset in (-500, 10, 11, 110, 111)]
    np.testing.assert_array_equal(labels, [NOT_AT_RISK, NOT_AT_RISK, CASE, CASE, CONTROL])
    assert rows_by_patient["a"]["eligible"] is True
    assert rows_by_patient["t11"]["eligible"] is False


def test_single_rule_out_code_is_not_a_case(tmp_path):
    days = {"once": [20], "close": [20, 49], "apart": [20, 30, 50], "past the horizon": [100, 130]}
    results = ingest_rows(tmp_path, [(name, offset, TARGET) for name in days for offset in days[name]])

    rows_by_patient = build_rows_by_patient(
        results, CohortWindow(INDEX, FORECAST, CaseRule(min_days=2, days_apart=30)), TARGET_TOKENS
    )

    assert [name for name in days if rows_by_patient[name]["labels"] == [CASE]] == ["apart"]


def get_failed_rules(results, window):
    """Return by patient ID the first eligibility rule that fails, or None."""
    failed = {}
    for history in read_stored_histories(results):
        death = demographics.resolve_demographics_as_of(history.people, INDEX).death
        rule_indices = find_failed_rules(window, history.people.in_patient_table, history.people.coverage, death)
        for patient, rule_index in zip(history.events.patient_ids.to_pylist(), rule_indices, strict=True):
            failed[patient] = None if rule_index == ELIGIBLE else window.exclusion_rules[rule_index]
    return failed


def test_eligibility_rules_are_independent_of_label(tmp_path):
    scenarios = {
        "whole": ([(-200, 200)], None, None),
        "small gap": ([(-200, -50), (-44, 200)], None, None),
        "large gap": ([(-200, -50), (-43, 200)], None, SHORT_ENROLLMENT),
        "late": ([(-50, 200)], None, SHORT_ENROLLMENT),
        "left in the gap": ([(-200, 10)], None, DISENROLLED),
        "left in the horizon": ([(-200, 11)], None, None),
        "returned in the horizon": ([(-200, 0), (60, 200)], None, None),
        "died early": ([(-200, 10)], 10, DIED),
        "died in the horizon": ([(-200, 50)], 50, None),
        "unlisted": ([], None, SHORT_ENROLLMENT),
    }
    codes = (TARGET, "I10")
    spans = [
        {"id": name + code, "died": offset_to_date(death), "start": offset_to_date(start), "end": offset_to_date(end)}
        for name, (coverage_spans, death, _) in scenarios.items()
        for start, end in coverage_spans
        for code in codes
    ]
    patients = {"path": write_csv(tmp_path, "people.csv", pd.DataFrame(spans)), "patient": "id", "death_date": "died"}
    patients |= {"coverage_start": "start", "coverage_end": "end"}
    results = ingest_rows(
        tmp_path, [(name + code, 30, code) for name in scenarios for code in codes], patients=patients
    )
    window = CohortWindow(INDEX, FORECAST, has_enrollment=True)
    expected = {name + code: rule for name, (_, _, rule) in scenarios.items() for code in codes}

    rows_by_patient = build_rows_by_patient(results, window, TARGET_TOKENS)

    assert get_failed_rules(results, window) == expected
    assert {name: row["eligible"] for name, row in rows_by_patient.items()} == {
        name: not rule for name, rule in expected.items()
    }


def test_split_depends_only_on_patient_id_and_seed(tmp_path):
    def compute_splits(patient_count, code, seed):
        results = ingest_rows(tmp_path, [(f"p{index}", 0, code) for index in range(patient_count)])
        return {
            name: get_bucket_split(row["slice"])
            for name, row in build_rows_by_patient(results, CohortWindow(None), seed=seed).items()
        }

    full_splits = compute_splits(5000, "I10", seed=0)
    assert compute_splits(300, "E11.9", seed=0).items() <= full_splits.items()
    assert not compute_splits(300, "E11.9", seed=1).items() <= full_splits.items()
    assert [list(full_splits.values()).count(split) / 5000 for split in SPLITS] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.02
    )


def test_min_codes_counts_only_non_target_categories():
    others = [f"icd9cm:40{n}" for n in range(6)]
    features = FeatureEncoder.from_categories(others).mask_tokens(["icd9cm:585"])
    codes = [[*others[:5], "icd9cm:5856"], [*others[:5], "icd9cm:4001"], others, [*others, "icd9cm:5853"]]

    encoded = features.encode(pa.record_batch({"codes": codes}))
    labels = mask_ineligible_labels(np.array([1, 0, 0, 1]), encoded.category_counts, min_codes=6)

    np.testing.assert_array_equal(labels, [NOT_AT_RISK, NOT_AT_RISK, CONTROL, CASE])
    assert (encoded.matrix[[2]] != encoded.matrix[[3]]).nnz == 0
