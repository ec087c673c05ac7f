"""Selection of a target's best model on the validation set, and of the baseline to compare it with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from claims_spark.prediction.models.fitted_model import ValidationScores
from claims_spark.prediction.models.registry import get_estimator


@dataclass(frozen=True)
class ModelSelection:
    """The `best` model and the best `baseline`. `rejection_reason` is set if the model is not recommended."""

    best: str
    baseline: str | None
    rejection_reason: str | None


def select_model(scores: Mapping[str, ValidationScores]) -> ModelSelection:
    """Select by average precision, or by R² for an amount. The first model in `scores` wins a tie."""
    ranked = sorted(scores, key=lambda name: -scores[name].selection_score)
    models = [name for name in ranked if not get_estimator(name).is_baseline]
    baseline = next((name for name in ranked if name not in models), None)
    if not models:
        return ModelSelection(ranked[0], baseline, "only baselines were trained")
    best = next((name for name in models if scores[name].beats_chance), None)
    if best is None:
        return ModelSelection(models[0], baseline, "none does better than chance on validation patients")
    if baseline and scores[baseline].selection_score >= scores[best].selection_score:
        return ModelSelection(best, baseline, f"none does better than the baseline {baseline} on validation patients")
    return ModelSelection(best, baseline, None)


def find_smallest_lead(model: str, comparisons: Iterable[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Return the row of one target's `comparisons` with the lead of `model` over the best test-set baseline.

    The best validation-set baseline may have won by chance, and would then overstate the lead.
    """
    rows = [row for row in comparisons if row["model"] == model and row["metric"] in ("average_precision", "r2")]
    leads = [row for row in rows if row["value"] is not None and get_estimator(row["baseline"]).is_baseline]
    return min(leads, key=lambda row: row["value"], default=None)
