"""The estimator registry, and the choice of estimators for a study."""

from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError, format_suggestion
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models import baselines
from claims_spark.prediction.models.base import Estimator
from claims_spark.prediction.models.blend import NETWORK_ESTIMATOR, TREE_ESTIMATOR, BlendEstimator
from claims_spark.prediction.models.hcc_baselines import HCC_BASELINES
from claims_spark.prediction.models.linear import LogisticEstimator, NaiveBayesEstimator
from claims_spark.prediction.models.neural.estimator import PretrainedAutoencoderEstimator

ESTIMATORS: dict[str, Estimator] = {
    estimator.name: estimator
    for estimator in (
        BlendEstimator(),
        NETWORK_ESTIMATOR,
        PretrainedAutoencoderEstimator(),
        TREE_ESTIMATOR,
        NaiveBayesEstimator(),
        LogisticEstimator(),
        baselines.AgeSexBaseline(),
        baselines.SingleFeatureBaseline("charlson", "Charlson index"),
        baselines.SingleFeatureBaseline("elixhauser", "Elixhauser index"),
        *HCC_BASELINES,
        baselines.PriorCostBaseline("prior_cost", "Last year's cost"),
        baselines.LaceBaseline("lace", "LACE index"),
    )
}
_IDENTIFICATION_DEFAULTS = ("blend", "eesae", "ae_mlp", "xgboost", "naive_bayes", "logistic")
_FORECAST_DEFAULTS = ("blend", "eesae", "xgboost")


def get_estimator(name: str) -> Estimator:
    if name.startswith(baselines.SCORE_PREFIX):
        return baselines.CustomScoreBaseline(name.removeprefix(baselines.SCORE_PREFIX))
    if name not in ESTIMATORS:
        advice = format_suggestion(name, ESTIMATORS) or f"; choose from {', '.join(ESTIMATORS)}"
        raise ConfigError(f"no model {name}{advice}")
    return ESTIMATORS[name]


def select_estimators(prediction: PredictionConfig, features: FeatureEncoder) -> list[Estimator]:
    """Return the estimators in `prediction.models`, or the defaults, and a baseline for each of `prediction.scores`."""
    baseline_names = [name for name, estimator in ESTIMATORS.items() if estimator.is_baseline]
    usable_names = [name for name in baseline_names if not ESTIMATORS[name].get_missing_requirement(features)]
    defaults = [*_FORECAST_DEFAULTS, *usable_names] if prediction.forecast else _IDENTIFICATION_DEFAULTS
    names = [*(prediction.models or defaults), *(baselines.SCORE_PREFIX + name for name in prediction.scores)]
    estimators = [get_estimator(name) for name in dict.fromkeys(names)]
    for estimator in estimators:
        if requirement := estimator.get_missing_requirement(features):
            raise ConfigError(f"the model {estimator.name} needs {requirement}")
    for target in prediction.targets:
        if target.is_amount and not any(estimator.supports_amounts for estimator in estimators):
            raise ConfigError(f"none of prediction.models can forecast an amount such as {target.name}: add blend")
    return estimators
