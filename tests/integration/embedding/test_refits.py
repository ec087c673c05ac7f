"""A run warm-starts from the previous run in its output directory only if both are of the same study."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers.support import build_input_config, run_pipeline, write_input_file


def generate_claims(seed, patients=600):
    """Generate claims with fixed ids and codes. `seed` determines the ten conditions of six codes each."""
    rng = np.random.default_rng(seed)
    conditions = rng.permutation(60).reshape(10, 6)
    rows = [
        (patient, f"c{code}")
        for patient in range(patients)
        for condition in rng.permutation(conditions)[:2]
        for code in rng.permutation(condition)[:4]
    ]
    return pd.DataFrame(rows, columns=["id", "dx"])


def run_clustering(directory, claims):
    """Run the cluster stage. Return the vectors and labels, sorted by code, and the rows of `drift`."""
    write_input_file(directory, "claims.csv", claims.to_csv(index=False))
    results = run_pipeline(
        build_input_config(directory, {"system": "made_up"}, clustering={"k": 10, "stability_runs": 0}), "cluster"
    )
    vectors = results.table("embeddings").to_pandas().sort_values("code").vector
    labels = results.table("clusters").to_pandas().sort_values("code").cluster
    return np.stack(vectors), labels.tolist(), results.table("drift").to_pylist()


def test_different_study_in_same_directory_does_not_warm_start(tmp_path):
    run_clustering(tmp_path / "shared", generate_claims(seed=1))
    vectors, labels, drift = run_clustering(tmp_path / "shared", generate_claims(seed=2))
    fresh_vectors, fresh_labels, _ = run_clustering(tmp_path / "fresh", generate_claims(seed=2))
    assert vectors == pytest.approx(fresh_vectors, abs=1e-5)
    assert labels == fresh_labels
    assert drift == []


def test_drift_flags_reused_code_but_not_sampling_noise(tmp_path):
    claims = generate_claims(seed=1, patients=3000)
    run_clustering(tmp_path, claims[claims.id < 2200])
    assert run_clustering(tmp_path, claims)[2] == []
    # The code c0 is withdrawn, and its name is given to a code of another condition.
    unrelated_code = claims[claims.id.isin(claims.id[claims.dx == "c0"])].dx.value_counts().index[-1]
    reused = claims[claims.dx != "c0"].replace({"dx": {unrelated_code: "c0"}})
    assert [(row["code"], row["status"]) for row in run_clustering(tmp_path, reused)[2]] == [
        ("C0", "moved"),
        (unrelated_code.upper(), "gone"),
    ]


def test_refit_preserves_vectors_and_cluster_ids(tmp_path):
    previous_vectors, previous_labels, _ = run_clustering(tmp_path / "shared", generate_claims(seed=1, patients=560))
    vectors, labels, _ = run_clustering(tmp_path / "shared", generate_claims(seed=1))
    fresh_vectors, _, _ = run_clustering(tmp_path / "fresh", generate_claims(seed=1))
    assert (vectors * previous_vectors).sum(axis=1).mean() > 0.95
    assert (fresh_vectors * previous_vectors).sum(axis=1).mean() < 0.8
    assert labels == previous_labels
