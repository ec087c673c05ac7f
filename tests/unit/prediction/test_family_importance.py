"""Permutation importance by family of inputs, on a model whose dependence on each family is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from claims_spark.config.targets import Target
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.evaluation.importance import build_importance_rows
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily

TOKENS = ("icd9cm:428", "ingredient:furosemide", "hcpcs:93000")


def measure_families(target, features, coefficients):
    rng = np.random.default_rng(0)
    presence = (rng.random((4000, len(TOKENS))) < 0.5).astype(np.float32)
    padded = np.pad(presence, [(0, 0), (0, len(features.names) - len(TOKENS))])
    matrix = features.add_code_vectors(sparse.csr_array(padded))
    logits = matrix @ coefficients
    labels = np.exp(logits) if target.is_amount else logits + rng.logistic(size=4000) > logits.mean()
    metadata = SimpleNamespace(model="linear", target=target, features=features)
    model = SimpleNamespace(metadata=metadata, horizon_days=None, apply_calibration=np.exp)
    sample = TargetSample(matrix, labels.astype(np.float32), np.ones(4000, np.float32))
    rows = build_importance_rows(model, [(lambda rows: rows @ coefficients, sample)], seed=0)
    return {row["family"]: row for row in rows}


@pytest.mark.parametrize("target", [Target(codes=["585"]), Target(name="cost", cost="total")], ids=["risk", "cost"])
def test_family_share_is_proportional_to_coefficient(target):
    rows = measure_families(target, FeatureEncoder.from_categories(TOKENS), np.array([1.0, 3.0, 0.0]))

    assert list(rows) == ["drugs", "diagnoses", "procedures"]
    assert [row["share"] for row in rows.values()] == pytest.approx([0.75, 0.25, 0], abs=0.02)
    assert rows["drugs"]["drop"] > rows["diagnoses"]["drop"] > rows["procedures"]["drop"] == 0


def test_code_vector_is_attributed_to_family_of_its_code():
    vectors = CodeVectorFamily.from_unit_vectors(TOKENS[1:2], np.ones((1, 1)))
    features = FeatureEncoder((*FeatureEncoder.from_categories(TOKENS).families, vectors))

    rows = measure_families(Target(codes=["585"]), features, np.array([0.0, 0.0, 0.0, 3.0]))

    assert {family: row["share"] for family, row in rows.items()} == {"drugs": 1, "diagnoses": 0, "procedures": 0}
