"""The `family_importance` table: the permutation importance of each family of a model's inputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.base import FeatureFamily
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily
from claims_spark.prediction.features.families.codes import CodeDetailsFamily, CodePresenceFamily
from claims_spark.prediction.features.families.utilization import Quantity, UtilizationFamily
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.terminology.systems import concepts, registry

_NO_FAMILY = ""
_MERGED_FAMILIES = {
    "drug_counts": "drugs",
    "drug_supply": "drugs",
    "hcc_scores": "risk_scores",
    # The vectors are computed from the codes, and are permuted with them.
    CodeVectorFamily.name: _NO_FAMILY,
}
_SYSTEMS_BY_FAMILY = {
    "diagnoses": (*registry.ICD_DIAGNOSES, concepts.CCS, concepts.CCSR, concepts.HCC),
    "procedures": (concepts.RBCS, concepts.CCS_PROCEDURES),
    "drugs": (registry.NDC, concepts.INGREDIENT, concepts.DRUG_CLASS),
    "labs": (registry.LOINC,),
}


@cache
def _get_system_family(system: str) -> str:
    code_type = registry.get_code_system(system).code_type
    default = "other_codes" if code_type == "other" else code_type
    return next((family for family, systems in _SYSTEMS_BY_FAMILY.items() if system in systems), default)


def _list_column_families(family: FeatureFamily, categories: Sequence[str]) -> list[str]:
    if isinstance(family, CodePresenceFamily | CodeDetailsFamily):
        return [_get_system_family(registry.parse_code_token(token)[0]) for token in family.get_code_tokens(categories)]
    if isinstance(family, UtilizationFamily):
        return ["cost" if measure.quantity == Quantity.COST else family.name for measure in family.measures]
    return [_MERGED_FAMILIES.get(family.name, family.name)] * len(family.get_names(categories))


def group_columns(features: FeatureEncoder) -> dict[str, Array]:
    """Return a mask of the columns of each family of inputs. Codes are grouped by type, and cost is its own family."""
    names = [name for family in features.families for name in _list_column_families(family, features.categories)]
    families = np.array(names)
    return {name: families == name for name in dict.fromkeys(names) if name != _NO_FAMILY}


def _permute_families(sample: TargetSample, features: FeatureEncoder, seed: int) -> Iterator[sparse.csr_array]:
    """Yield `sample.matrix` once for each family, with that family's columns taken from random other rows."""
    matrix, weights = sample.matrix, sample.weights.astype(np.float64)
    # The sample may overrepresent cases, which its weights undo.
    donors = np.random.default_rng(seed).choice(len(weights), len(weights), p=weights / weights.sum())
    for is_member in group_columns(features).values():
        entries = features.add_code_vectors(matrix @ sparse.diags_array(is_member.astype(np.float32), format="csr"))
        permuted = (matrix - entries + entries[donors]).sorted_indices()
        yield build_csr_matrix(permuted.data, permuted.indices, permuted.indptr, matrix.shape[1])


def _build_metric(model: FittedModel, sample: TargetSample) -> Callable[[Array], float]:
    """Return the function from the logits of `sample` to ROC-AUC, or to R² at the sample's mean cost."""
    from sklearn.metrics import r2_score, roc_auc_score

    target = model.metadata.target
    if not target.is_amount:
        return lambda logits: roc_auc_score(sample.labels > 0, logits, sample_weight=sample.weights)

    def compute_r2(logits: Array) -> float:
        predicted = np.minimum(model.apply_calibration(logits), target.cap or np.inf)
        level = (sample.weights @ sample.labels) / (sample.weights @ predicted)
        return r2_score(sample.labels, level * predicted, sample_weight=sample.weights)

    return compute_r2


def _measure_families(model: FittedModel, predict: Predictor, sample: TargetSample, seed: int) -> Array:
    """Return a row for each family, with the mean absolute change of the logits and the drop of the metric."""
    compute_metric = _build_metric(model, sample)
    logits = predict(sample.matrix)
    metric = compute_metric(logits)
    return np.array(
        [
            (np.average(abs(permuted - logits), weights=sample.weights), metric - compute_metric(permuted))
            for permuted in map(predict, _permute_families(sample, model.metadata.features, seed))
        ]
    )


def build_importance_rows(
    model: FittedModel, tests: Sequence[tuple[Predictor, TargetSample]], seed: int
) -> list[dict[str, Any]]:
    """Return the rows of `model` without `target`, by descending `share`, averaged over the folds in `tests`."""
    by_fold = [_measure_families(model, predict, test, seed) for predict, test in tests if np.ptp(test.labels) > 0]
    changes, drops = np.mean(by_fold, axis=0).T
    shares = changes / (changes.sum() or 1)
    metric = "r2" if model.metadata.target.is_amount else "roc_auc"
    constants = {"model": model.metadata.model, "horizon_days": model.horizon_days, "metric": metric}
    rows = [
        constants | {"family": family, "share": share, "drop": drop}
        for family, share, drop in zip(group_columns(model.metadata.features), shares, drops, strict=True)
    ]
    return sorted(rows, key=lambda row: -row["share"])
