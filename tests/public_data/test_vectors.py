"""Vectors, clusters and comorbidities on MEPS, with the default settings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks import meps
from tests.helpers.support import build_input_config, run_pipeline, write_input_file
from tests.public_data.test_public_data import DATA, pytestmark  # noqa: F401

EQUIVALENT_CODES = {"250": "E11", "401": "I10", "493": "J45", "428": "I50", "496": "J44"}


def run_meps_study(directory, claims, *stages, **sections):
    write_input_file(directory, "claims.parquet", claims.to_parquet(index=False))
    return run_pipeline(build_input_config(directory, meps.SOURCE, **sections), *stages)


def read_patient_counts(results):
    return results.table("codes").to_pandas().set_index("code").patients


@pytest.fixture(scope="module")
def icd9_years(tmp_path_factory):
    return run_meps_study(tmp_path_factory.mktemp("icd9"), meps.read_claims(DATA, meps.ICD9_PANELS), "cluster")


@pytest.fixture(scope="module")
def all_years(tmp_path_factory):
    return run_meps_study(tmp_path_factory.mktemp("whole"), meps.read_claims(DATA), "comorbidity", "episodes")


def test_relatedness_and_split_half_overlap_meet_thresholds(icd9_years, tmp_path):
    halves = meps.split_patients_in_half(meps.read_claims(DATA, meps.ICD9_PANELS), "member")
    fits = [
        meps.get_condition_vectors(run_meps_study(tmp_path / str(n), half, "embed").embeddings())
        for n, half in enumerate(halves)
    ]
    assert (
        meps.compute_category_relatedness(
            meps.get_condition_vectors(icd9_years.embeddings()), read_patient_counts(icd9_years)
        )
        >= 0.34
    )
    assert meps.compute_split_half_overlap(*fits, read_patient_counts(icd9_years)) >= 0.45


def test_equivalent_codes_are_treated_as_one_condition(all_years):
    embeddings = all_years.embeddings()
    clusters = all_years.table("clusters").to_pandas().set_index(["system", "code"]).cluster
    pairs = all_years.table("comorbidities").to_pandas()
    reported_pairs = {frozenset(codes) for codes in zip(pairs.code_a, pairs.code_b, strict=True)}
    for old, new in EQUIVALENT_CODES.items():
        assert embeddings.vector(f"icd9cm:{old}") @ embeddings.vector(f"icd10cm:{new}") > 0.8
        assert clusters["icd9cm", old] == clusters["icd10cm", new]
        assert {old, new} not in reported_pairs


def test_icd_transition_does_not_inflate_relative_risk(all_years, tmp_path):
    def get_pair_row(results, a, b):
        return results.table("comorbidities").to_pandas().set_index(["code_a", "code_b"]).loc[a, b]

    single_revision = get_pair_row(run_meps_study(tmp_path, meps.read_claims(DATA, [21]), "comorbidity"), "I10", "E78")
    assert get_pair_row(all_years, "401", "272").relative_risk == pytest.approx(single_revision.relative_risk, rel=0.25)
    assert not single_revision.coding_rule


def test_episode_costs_reconcile_with_paid_amounts(all_years):
    claims = meps.read_claims(DATA)
    costs = all_years.table("episode_costs").to_pandas()
    assert float(costs.cost.sum()) == pytest.approx(claims.paid.astype(float).sum())
    paid = claims.paid[claims.dx1.isin(["250", "E11", "E10"])].astype(float).sum()
    assert float(costs.set_index("code").cost["250"]) == pytest.approx(paid, rel=0.01)


def test_vectors_and_clusters_are_stable_across_seeds(all_years, tmp_path):
    other = run_meps_study(tmp_path, meps.read_claims(DATA), "cluster", seed=1)
    first, second = (pd.DataFrame(results.embeddings().vectors) for results in (all_years, other))
    is_common = all_years.table("embeddings")["patients"].to_numpy() >= 50
    assert np.mean(meps.compute_aligned_cosines(first, second)[is_common] > 0.98) >= 0.95
    assert adjusted_rand_score(all_years.table("clusters")["cluster"], other.table("clusters")["cluster"]) >= 0.9
    assert np.mean(all_years.table("cluster_summaries")["size"].to_numpy() == 1) < 0.1


def test_drift_flags_swapped_codes_but_few_after_monthly_refit(tmp_path):
    claims = meps.read_claims(DATA, meps.HELD_OUT_PANELS)
    run_meps_study(tmp_path, claims[claims.date < "2013-01"], "embed")
    claims = claims[claims.date < "2013-02"]
    later = run_meps_study(tmp_path, claims, "embed")
    assert later.facts("embed")["aligned"]
    assert later.table("drift")["status"].to_pylist().count("moved") < 0.1 * later.count_rows("embeddings")

    swapped = claims.replace({f"dx{n}": {"365": "314", "314": "365"} for n in range(1, 5)})
    assert set(run_meps_study(tmp_path, swapped, "embed").table("drift")["code"].to_pylist()) == {"314", "365"}
