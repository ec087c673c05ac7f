"""The defaults on an insurer's records, which have hundreds of visits a patient."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.helpers.support import run_on_rows, sample_visit_patients

FAMILIES = 30
CODES_PER_FAMILY = 8


@pytest.fixture(scope="module")
def claims():
    """Each patient returns for four families of codes over four years. One visit in five is for anything."""
    rng, patients = np.random.default_rng(0), 800
    patient = sample_visit_patients(rng, patients, mean_visits=200)
    patient_family = rng.integers(FAMILIES, size=(patients, 4))[patient, rng.integers(4, size=len(patient))]
    family = np.where(rng.random(len(patient)) < 0.8, patient_family, rng.integers(FAMILIES, size=len(patient)))
    day = rng.integers(0, 1461, len(patient))
    codes = [CODES_PER_FAMILY * family + rng.geometric(0.3, len(patient)) % CODES_PER_FAMILY for _ in range(2)]
    return pd.DataFrame({"id": np.tile(patient, 2), "day": np.tile(day, 2), "dx": np.concatenate(codes)})


@pytest.mark.slow
def test_clustering_recovers_planted_families(tmp_path, claims):
    results = run_on_rows(tmp_path, claims, "cluster", clustering={"stability_runs": 0})
    clusters = results.table("clusters").to_pandas()
    assert adjusted_rand_score(clusters.code.astype(int) // CODES_PER_FAMILY, clusters.cluster) > 0.85


@pytest.mark.parametrize(("window", "expect_neighbors"), [("auto", False), ("sequence", True)])
def test_default_window_is_robust_to_outlier_patient(tmp_path, claims, window, expect_neighbors):
    """Two rare codes belong to different families. One patient has both, and two codes of their own, on 300 days."""
    rare = [claims[claims.dx == code].drop_duplicates("id")[-12:].assign(dx=1000 + code) for code in (1, 81)]
    days = np.repeat(np.arange(300), 4)
    outlier = pd.DataFrame({"id": -1, "day": days, "dx": np.tile([1001, 1081, 2000, 2001], 300)})
    results = run_on_rows(tmp_path, pd.concat([claims, *rare, outlier]), "embed", cooccurrence={"window": window})
    embeddings = results.embeddings()
    assert ("1081" in embeddings.neighbors("1001", 5).code.tolist()) == expect_neighbors
    assert not {"2000", "2001"} & set(embeddings.neighbors("1001", 1000).code)
    assert embeddings.neighbors("2000").empty
