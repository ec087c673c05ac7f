"""An extract that omits some members' claims is rejected; members without utilization are accepted."""

import numpy as np
import pytest

from tests.helpers.simulated_plan import build_config, simulate_claims, simulate_members
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

MEMBER_COUNT = 1500


def assert_partial_extract_rejected(directory, annual_rate, engine):
    claims = simulate_claims(annual_rate=annual_rate)
    config = build_config(directory, claims[claims.member % 2 == 0], simulate_members())

    assert "the claims seem to cover only part of the patient table" in get_error_message(
        config, "cohort", engine=engine
    )


@pytest.mark.parametrize("annual_rate", [3, 12])
def test_cohort_rejects_partial_extract(tmp_path, annual_rate):
    assert_partial_extract_rejected(tmp_path, annual_rate, "embedded")


def test_cohort_rejects_partial_extract_on_spark(spark, tmp_path):
    assert_partial_extract_rejected(tmp_path, 6, "spark")


def test_cohort_error_names_group_without_claims(tmp_path):
    claims = simulate_claims()
    business = np.where(np.arange(MEMBER_COUNT) < 200, "medicaid", "commercial")
    members = simulate_members(business=business, score=np.arange(MEMBER_COUNT) / 7)
    config = build_config(tmp_path, claims[claims.member >= 200], members, patients={"inputs": ["business", "score"]})

    assert "200 covered members whose business is medicaid" in get_error_message(config, "cohort")


@pytest.mark.parametrize(
    ("annual_rate", "shape", "claimant_fraction"),
    [(0.1, 0.3, 1), (0.15, 50, 1), (2, 0.2, 1), (8, 50, 0.65)],
    ids=["inpatient only", "rare and independent", "young and healthy", "a third never claim"],
)
@pytest.mark.slow
def test_cohort_accepts_members_without_care(tmp_path, annual_rate, shape, claimant_fraction):
    claims = simulate_claims(annual_rate=annual_rate, shape=shape)
    config = build_config(tmp_path, claims[claims.member < claimant_fraction * MEMBER_COUNT], simulate_members())
    config["prediction"] |= {"targets": [{"name": "any", "codes": ["I10", "E11", "J45", "K21"], "recurrent": True}]}
    config["prediction"] |= {"min_patients": 5, "cross_validate": True}
    config["prediction"]["forecast"]["horizon_days"] = 350

    outcome = run_with_config("run", config, "cohort")

    assert outcome.code == 0, outcome.err


@pytest.mark.slow
def test_member_file_selects_subset_of_claimants(tmp_path):
    claims = simulate_claims(4000)
    configs = [
        build_config(tmp_path / name, rows, simulate_members(1200))
        for name, rows in (("all", claims), ("selected", claims[claims.member < 1200]))
    ]

    actual, expected = (
        run_pipeline(config, "cohort").table("attrition").to_pandas().set_index("rule") for config in configs
    )

    splits = expected.filter(regex="^(train|validation|test) ", axis=0)
    assert len(splits) == 6
    assert actual.loc[splits.index].equals(splits)


def test_check_rejects_member_file_with_unrelated_ids(tmp_path):
    config = build_config(tmp_path, simulate_claims(200, prefix="q"), simulate_members(200))

    assert "only 0.0% of the claims' patients" in get_error_message(config, name="check")
