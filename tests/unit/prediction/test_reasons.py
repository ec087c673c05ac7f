"""The choice and wording of reasons, for a linear model with known coefficients."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.families.demographics import DemographicsFamily
from claims_spark.prediction.features.families.risk_scores import RiskScoreFamily
from claims_spark.prediction.features.families.utilization import UtilizationFamily, list_utilization_features
from claims_spark.prediction.inference.contributions import compute_contributions, select_reasons
from claims_spark.prediction.inference.explanations import ReasonFormatter
from claims_spark.prediction.inference.ranking import BANDS_PER_HORIZON, BandSizesOnly, RankPlan, compute_bands
from claims_spark.prediction.models.linear import LogisticEstimator
from claims_spark.terminology.concepts import ConceptMatrix
from claims_spark.terminology.descriptions import Descriptions

HEART_FAILURE, SPRAIN, ABNORMAL_BLOOD, GLUCOSE = "icd9cm:428", "icd9cm:841", "icd9cm:790", "icd9cm:79029"
METFORMIN, BIGUANIDE, PACKAGE = "ingredient:metformin", "drug_class:Biguanide", "ndc:00093104801"
MEASURES = list_utilization_features(30, ["emergency", "inpatient", "office"], has_amounts=True)
FEATURES = FeatureEncoder(
    (
        CodePresenceFamily(
            categories=(HEART_FAILURE, SPRAIN, ABNORMAL_BLOOD, METFORMIN, BIGUANIDE),
            codes=(GLUCOSE,),
            frequencies=(900, 50, 900, 900, 990, 500),
            concepts=ConceptMatrix.from_mapping(["drugs"], {PACKAGE: (BIGUANIDE, METFORMIN)}),
        ),
        DemographicsFamily((20, 55)),
        RiskScoreFamily(("charlson", "elixhauser")),
        UtilizationFamily(30, MEASURES),
    )
)


def list_reasons(coefficients, codes=(), age=None, sex=None, **use_of_care):
    """Return one patient's reasons. `use_of_care` has feature values, with underscores for the spaces in names."""
    values = dict.fromkeys([*(measure.name for measure in MEASURES), "admitted emergencies"], 0.0)
    values |= {name.replace("_", " "): float(value) for name, value in use_of_care.items()}
    columns = {"codes": pa.array([codes], pa.list_(pa.string())), "index_date": [date(2020, 1, 1)]}
    columns |= {"age": pa.array([age], pa.int32()), "sex": pa.array([sex], pa.string())}
    patients = pa.record_batch(columns | {name: [value] for name, value in values.items()})
    arrays = {"coefficients": np.array([coefficients.get(name, 0.0) for name in FEATURES.names]), "intercept": 0}
    predict = LogisticEstimator().load_predictor(arrays, FEATURES, {})
    encoded = FEATURES.encode(patients)
    selected = select_reasons(compute_contributions(predict, FEATURES, patients, encoded), FEATURES)
    return ReasonFormatter(predict, FEATURES, Descriptions(), patients, encoded).format_reasons(*selected).to_pylist()


def test_rare_code_ranks_below_heart_failure_with_smaller_coefficient():
    reasons = list_reasons({SPRAIN: 0.6, HEART_FAILURE: 0.3}, ["icd9cm:8419", "icd9cm:4280"])

    assert reasons[0] == "Congestive heart failure, unspecified (428.0)"


def test_rare_code_with_large_coefficient_ranks_first():
    assert "(841.9)" in list_reasons({SPRAIN: 2.5, HEART_FAILURE: 0.3}, ["icd9cm:8419", "icd9cm:4280"])[0]


def test_index_is_credited_to_its_condition():
    assert list_reasons({"elixhauser": 1}, ["icd9cm:8419", "icd9cm:4280"]) == [
        "Congestive heart failure, unspecified (428.0)"
    ]


def test_index_is_named_for_condition_without_column():
    assert list_reasons({"charlson": 1}, ["icd9cm:1977"]) == ["Charlson index 6 and Elixhauser index 12"]


def test_reason_names_code_that_raises_logit():
    assert list_reasons({GLUCOSE: 1}, ["icd9cm:79001", GLUCOSE, "icd9cm:79099"]) == ["Other abnormal glucose (790.29)"]


def test_drug_class_is_credited_to_ingredient():
    assert list_reasons({METFORMIN: 1, BIGUANIDE: 1}, [PACKAGE]) == ["metformin"]


@pytest.mark.parametrize(
    ("coefficients", "age", "sex", "expected"),
    [
        ({"age 80": 1}, 82, "F", ["age 82"]),
        ({"age 20": -1, "age 55": -1}, 82, "F", ["age 82"]),
        ({"sex F": -1}, 40, "M", ["male sex"]),
        ({"age 20": -1, "sex F": -1}, None, None, []),
    ],
)
def test_age_and_sex_are_compared_with_typical_patients(coefficients, age, sex, expected):
    assert list_reasons(coefficients, age=age, sex=sex) == expected


def test_days_of_care_do_not_repeat_office_visits():
    reasons = list_reasons({"visits anywhere 30": 1, "visits office 30": 1}, visits_anywhere_30=7, visits_office_30=7)

    assert reasons == ["7 office visits in the last month"]


def test_days_of_care_are_named_without_care_settings():
    assert list_reasons({"visits anywhere 30": 1}, visits_anywhere_30=7) == ["7 days of care in the last month"]


def test_emergency_visits_do_not_repeat_their_admissions():
    coefficients = {"visits emergency 30": 1, "visits inpatient 30": 1}

    reasons = list_reasons(coefficients, visits_emergency_30=2, visits_inpatient_30=2, admitted_emergencies=2)

    assert reasons == ["2 admissions in the last month"]


def test_condition_replaces_third_use_of_care():
    coefficients = {"visits inpatient 30": 4, "visits office 30": 2, "visits emergency 30": 1, HEART_FAILURE: 0.3}

    reasons = list_reasons(
        coefficients, [HEART_FAILURE], visits_inpatient_30=2, visits_office_30=2, visits_emergency_30=2
    )

    assert reasons == ["2 admissions in the last month", "2 office visits in the last month", "Heart failure (428)"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 0.1, 0.1001, 0.5, 1]), st.booleans()), min_size=1), st.integers(1, 9))
def test_ranks_match_scipy_within_each_horizon(patients, rows_per_task):
    values, is_ranked = map(np.array, zip(*patients, strict=True))
    by_horizon = [values / 2, 1.0 - values]
    bands = compute_bands(np.array(by_horizon), is_ranked)
    blocks = [
        pa.table({"patient_id": np.arange(len(band)), "horizon": [index] * len(band), "predicted": row, "band": band})
        for index, (row, band) in enumerate(zip(by_horizon, bands, strict=True))
    ]
    band_sizes = BandSizesOnly(np.bincount(bands.ravel(), minlength=2 * BANDS_PER_HORIZON))
    plan = RankPlan.from_band_sizes([band_sizes], 2, rows_per_task)
    partitions = {}
    for index, rows in (pair for block in blocks for pair in plan.partition_rows(block)):
        partitions.setdefault(index, []).append(rows)

    ranked = pa.concat_tables([rows for tables in partitions.values() for rows in plan.assign_ranks(tables)])

    expected = [rankdata(np.where(is_ranked, -predicted, 1), "min") for predicted in by_horizon]
    ranks = ranked.sort_by([("horizon", "ascending"), ("patient_id", "ascending")])["rank"]
    assert ranks.to_pylist() == np.concatenate(expected).tolist()
