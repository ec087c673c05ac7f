"""The cohorts of the baselines for `prediction.scores` that are not inputs.

Such a score has shards and encoders of its own, so that no other model can see it.
"""

from collections.abc import Sequence
from dataclasses import replace

from claims_spark.prediction.datasets.cohorts import Cohorts
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.custom import CustomFamily, CustomFeature
from claims_spark.prediction.features.target_features import SelectedFeatures
from claims_spark.records.population import Population

#: The working table with the shards of `add_scores(cohorts)`, which is written only if there is such a score.
SCORE_SHARDS = "score_shards"


def separate_scores(
    selected: SelectedFeatures, population: Population
) -> tuple[SelectedFeatures, tuple[CustomFeature, ...]]:
    """Return `selected` without the custom columns that are not in `patients.inputs`, and those columns."""
    scores = tuple(item for item in selected.shared.custom_features if item.name not in population.custom_columns)
    names = [score.name for score in scores]
    if scores:
        by_target = [features.omit(names) for features in selected.by_target]
        selected = replace(selected, shared=selected.shared.omit(names), by_target=by_target)
    return selected, scores


def add_score_columns(features: FeatureEncoder, scores: Sequence[CustomFeature]) -> FeatureEncoder:
    """Return `features` with the columns of `scores` after its other custom columns."""
    families = (
        CustomFamily((*family.columns, *scores)) if isinstance(family, CustomFamily) else family
        for family in features.families
    )
    return FeatureEncoder(tuple(families))


def add_scores(cohorts: Cohorts) -> Cohorts:
    """Return `cohorts` with the columns of its `scores` in every encoder."""
    targets = [replace(item, features=add_score_columns(item.features, cohorts.scores)) for item in cohorts.targets]
    return replace(cohorts, targets=targets, features=add_score_columns(cohorts.features, cohorts.scores))
