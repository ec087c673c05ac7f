"""The baselines `cms_hcc` and `hhs_hcc`."""

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.baselines import SingleFeatureBaseline
from claims_spark.terminology.hcc import HCC_MODELS

#: Below every score of a real member. An ablation sets the feature to 0.
_MIN_SCORE = 0.01


class HccBaseline(SingleFeatureBaseline):
    """An HCC score. It is proportional to the expected cost, so its logarithm is the logit."""

    def to_logits(self, values: Array) -> Array:
        return np.asarray(np.log(np.maximum(np.expm1(values), _MIN_SCORE)))

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        if self.name in features.column_by_name:
            return None
        if not features.lookback_days:
            return "prediction.forecast"
        if not features.demographics:
            return "ages and sexes in `patients`, and prediction.demographics: true"
        return (
            "an age and a sex for most patients, and full-length ICD-10-CM or ICD-9-CM diagnoses: three-character "
            "codes and other editions of the ICD do not determine an HCC"
        )


HCC_BASELINES = tuple(HccBaseline(model.name, f"{model.description} score") for model in HCC_MODELS.values())
