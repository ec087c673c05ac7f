from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import ortho_group

from claims_spark.embedding.embeddings import normalize_rows
from claims_spark.embedding.evaluation import compute_known_pair_auc, compute_masked_recall, compute_relatedness
from claims_spark.embedding.postprocessing import align_vectors, apply_prior
from claims_spark.errors import DataError

RNG = np.random.default_rng(0)


def test_relatedness_matches_definition():
    vectors, groups = normalize_rows(RNG.normal(size=(200, 5))), [f"g{n % 4}" if n < 190 else None for n in range(200)]
    scores = []
    for code in range(190):
        nearest = sorted(set(range(200)) - {code}, key=lambda other: -vectors[code] @ vectors[other])[:40]
        dcg = sum(1 / np.log2(rank + 1) for rank, other in enumerate(nearest, 1) if groups[other] == groups[code])
        scores.append(
            dcg / sum(1 / np.log2(rank + 1) for rank in range(1, min(groups.count(groups[code]) - 1, 40) + 1))
        )
    assert compute_relatedness(vectors, groups) == pytest.approx(np.mean(scores))


def test_masked_recall_reports_micro_and_macro_averages():
    # Codes 0 and 1 point at each other, and nothing points at 2 or 3.
    records, pointers = sparse.csr_array([[1, 1, 0, 0]] * 300 + [[0, 0, 1, 1]] * 100 + [[1, 0, 0, 0]]), np.zeros((4, 4))
    pointers[0, 1] = pointers[1, 0] = 1
    assert compute_masked_recall(records, lambda rest: rest @ pointers, seed=0, top_k=1) == {
        "micro": 0.75,
        "macro": 0.5,
    }


def test_known_pair_auc_controls_for_frequency():
    patients, pairs = np.arange(1000), np.c_[np.arange(900, 950), np.arange(950, 1000)]
    vectors = RNG.normal(size=(1000, 8)) + 3 * (patients >= 800)[:, None]
    assert abs(compute_known_pair_auc(vectors, patients, pairs, 0) - 0.5) < 0.12
    vectors[950:] = vectors[900:950]
    assert compute_known_pair_auc(vectors, patients, pairs, 0) > 0.99


def test_prior_smooths_siblings_and_imputes_rare_codes():
    codes, rare = [("icd9cm", code) for code in ("5853", "5856", "486")], [("icd9cm", "5851"), ("icd9cm", "042")]
    result_codes, vectors = apply_prior(codes, np.eye(3, dtype=np.float32), np.array([5, 5000, 50]), 0.5, rare)
    assert result_codes == [*codes, rare[0]]
    assert vectors[0, 1] > vectors[1, 0] > 0
    assert vectors[2:] == pytest.approx(normalize_rows(np.array([[0, 0, 1], [1, 1, 0]])))


def test_alignment_inverts_rotation(study):
    previous = study.embeddings()
    rotated = previous.vectors @ ortho_group.rvs(25, random_state=0)
    aligned = align_vectors(previous.codes, rotated, np.full(len(rotated), 9), previous)
    assert aligned == pytest.approx(previous.vectors, abs=1e-4)


def test_neighbors_recover_planted_structure(study):
    embeddings = study.embeddings()
    assert embeddings.neighbors("585.6", 5).code.str.startswith("585.").all()
    assert embeddings.find_neighbors("5856") == embeddings.find_neighbors(" icd9cm:585.6")
    assert "250.00" in embeddings.neighbors("585.6", 3, other_groups=True).code.tolist()
    with pytest.raises(DataError, match=r"its category has 486"):
        embeddings.find_neighbors("486.1")
    assert replace(embeddings, category_fallback=True).find_neighbors("486.1")[0]["code"] == "486"
    assert study.facts("embed")["masked_recall"]["macro"] > 0.35  # chance is 50 in 200


def test_patient_vector_is_mean_of_code_vectors(study):
    events, embeddings = study.table("events").to_pandas(), study.embeddings()
    row = study.table("patient_vectors").slice(0, 1).to_pylist()[0]
    codes = set(events[events.patient_id == row["patient_id"]].code)
    assert row["vector"] == pytest.approx(
        np.mean([normalize_rows(embeddings.vector(code)) for code in codes], axis=0), abs=1e-6
    )
