"""Accuracy of the default models on public data, against XGBoost and the baselines, with paired intervals."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit
from sklearn.metrics import log_loss

from benchmarks import studies
from benchmarks.harness import CLI, Bench, run_command
from benchmarks.studies import StoredCohorts
from benchmarks.xgboost_scripts import fit_trees
from claims_spark import Results
from claims_spark.common.arrays import Array
from claims_spark.common.resources import count_cores
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.datasets.cohorts import TargetCohort
from claims_spark.prediction.metrics.classification import Ranking
from claims_spark.prediction.models.boosting.estimator import XGBoostEstimator
from claims_spark.prediction.models.serialization import read_model

_ALL_ROWS = 10**9
_RESAMPLES = 500
_METRIC_LABELS = ("ROC-AUC", "average precision")
_MULTI_HOT, _TUNED = "XGBoost on multi-hot codes", "XGBoost tuned on the same inputs"
_BASELINES = ("age_sex", "charlson", "elixhauser", "prior_cost")
_CALIBRATION = ["calibration_slope", "observed_over_expected", "predicted_over_actual"]
_GRID = [
    {"max_depth": depth, "colsample_bytree": columns, "min_child_weight": weight}
    | {"learning_rate": 0.04, "subsample": 0.8, "reg_lambda": 10}
    for depth, columns, weight in itertools.product((2, 4, 7), (0.15, 0.5), (1, 10))
]


@dataclass(frozen=True)
class _TestPredictions:
    """One target's test patients: their labels, their censoring weights, and each model's scores."""

    labels: Array
    weights: Array
    scores: dict[str, Array]


def _compute_peer_logits(
    stored: StoredCohorts, target: TargetCohort, columns: slice, grid: Sequence[Mapping[str, float]]
) -> Array:
    """Return the mean test logit of one model per fold, with the settings in `grid` that are best on the first fold."""

    def build_dmatrix(buckets: tuple[int, ...]) -> xgboost.DMatrix:
        sample = stored.get_target_shards(target, buckets).sample_rows(_ALL_ROWS)
        return xgboost.DMatrix(sample.matrix[:, columns], sample.labels, weight=sample.weights, nthread=1)

    folds = [(build_dmatrix(fold.train), build_dmatrix(fold.validation)) for fold in stored.cohorts.splits.folds]

    def compute_validation_loss(settings: Mapping[str, float]) -> float:
        _, validation = folds[0]
        predicted = fit_trees({"nthread": 1, **settings}, *folds[0]).predict(validation)
        return log_loss(validation.get_label(), predicted, sample_weight=validation.get_weight())

    best = min(grid, key=compute_validation_loss) if len(grid) > 1 else grid[0]
    test = build_dmatrix(stored.cohorts.splits.folds[0].test)
    return np.mean([fit_trees({"nthread": 1, **best}, *fold).predict(test, output_margin=True) for fold in folds], 0)


def _predict_test_set(
    results: Results, target: TargetCohort, model_names: Sequence[str], peers: Sequence[str]
) -> _TestPredictions:
    stored = StoredCohorts.from_results(results)
    test = stored.get_target_shards(target, stored.cohorts.splits.folds[0].test).sample_rows(_ALL_ROWS)
    model_directories = results.facts("train")["targets"][target.name]["models"]
    scores = {
        model_name: read_model(results.root / "models" / model_directories[model_name]).predict_logits(test.matrix)
        for model_name in model_names
    }
    if _MULTI_HOT in peers:
        presence = slice(len(target.features.categories + target.features.codes))
        scores[_MULTI_HOT] = _compute_peer_logits(
            stored, target, presence, [XGBoostEstimator().get_params(PredictionConfig())]
        )
    if _TUNED in peers:
        scores[_TUNED] = _compute_peer_logits(stored, target, slice(None), _GRID)
    return _TestPredictions(test.labels, test.weights, {name: expit(logits) for name, logits in scores.items()})


def _bootstrap_mean_areas(tests: Sequence[_TestPredictions], seed: int) -> dict[str, Array]:
    """Return each model's ROC-AUC and average precision, averaged over targets: the estimate, then each resample.

    All models share the resamples, as do targets with the same patients. Other targets' resamples are independent.
    """
    areas: dict[str, list[Array]] = {}
    for test in tests:
        row_count = len(test.labels)
        weights = np.c_[
            np.ones(row_count), np.random.default_rng([seed, row_count]).poisson(1, (_RESAMPLES, row_count)).T
        ]
        weights *= test.weights[:, None]
        for name, scores in test.scores.items():
            areas.setdefault(name, []).append(np.column_stack(Ranking(scores, test.labels).compute_areas(weights)))
    return {name: np.mean(model_areas, axis=0) for name, model_areas in areas.items()}


def _format_interval(samples: Array, format_spec: str) -> str:
    lower, upper = np.nanquantile(samples[1:], (0.025, 0.975))
    return f"{samples[0]:{format_spec}} ({lower:{format_spec}} to {upper:{format_spec}})"


def _compare_models(
    bench: Bench,
    label: str,
    results: Results,
    names: Sequence[str],
    model_names: Sequence[str],
    peers: Sequence[str] = (),
) -> None:
    targets = [target for target in StoredCohorts.from_results(results).cohorts.targets if target.name in names]
    with ThreadPoolExecutor(count_cores()) as pool:
        tests = list(pool.map(lambda target: _predict_test_set(results, target, model_names, peers), targets))
    areas = _bootstrap_mean_areas(tests, bench.seed)
    bench.print_row(
        f"{label}, {len(tests)} targets", *_METRIC_LABELS, "blend's lead in ROC-AUC", "blend's ratio of precision"
    )
    for name, model_areas in areas.items():
        difference = _format_interval(areas["blend"][:, 0] - model_areas[:, 0], "+.3f")
        ratio = _format_interval(areas["blend"][:, 1] / model_areas[:, 1], ".3f")
        bench.print_row(name, *(f"{area:.4f}" for area in model_areas[0]), difference, ratio)
    for target, test in zip(targets, tests, strict=True):
        precisions = (
            f"{name} {model_areas[0, 1]:.3f}" for name, model_areas in _bootstrap_mean_areas([test], bench.seed).items()
        )
        bench.print_row(target.name, f"{test.labels.sum():,.0f} cases", ", ".join(precisions))


def _print_metrics(bench: Bench, metrics: pd.DataFrame, query: str) -> None:
    for row in metrics.query(query).itertuples():
        bench.print_row(row.target, row.model, row.metric, f"{row.value:.3f} ({row.lower:.3f} to {row.upper:.3f})")


def run_forecasts(bench: Bench) -> None:
    """Evaluate the default settings on MEPS, training on panels 12, 15 and 16 and testing on panel 17."""
    config = studies.write_meps_config(
        bench, "forecasts", targets=[*studies.UTILIZATION_TARGETS, studies.COST_TARGET, *studies.MEPS_DISEASES]
    )
    results = studies.run_study(config)
    model_names = ("blend", "eesae", "xgboost", *_BASELINES)
    _compare_models(
        bench,
        "Use",
        results,
        [target["name"] for target in studies.UTILIZATION_TARGETS],
        model_names,
        (_MULTI_HOT, _TUNED),
    )
    _compare_models(bench, "Diseases", results, studies.MEPS_DISEASES, model_names, (_MULTI_HOT,))
    metrics = results.table("metrics").to_pandas()
    _print_metrics(bench, metrics, f"metric == 'r2' or (metric in {_CALIBRATION} and model == 'blend')")
    for row in results.table("comparisons").to_pandas().query("model == 'blend' and metric == 'r2'").itertuples():
        bench.print_row(
            "cost", f"blend less {row.baseline}", f"{row.value:+.3f} ({row.lower:+.3f} to {row.upper:+.3f})"
        )
    bench.print_row("Skipped", *results.facts("cohort")["skipped"].values())


def run_icd_change(bench: Bench) -> None:
    """Validate an admission model of the ICD-9 panels on panel 20 (ICD-9) and on panel 21 (ICD-10)."""
    config = studies.write_meps_config(bench, "icd-change", targets=studies.UTILIZATION_TARGETS[:1], models=["blend"])
    results = studies.run_study(config)
    model = results.root / "models" / results.facts("train")["targets"]["admission"]["models"]["blend"]
    for day in ("2015-12-31", "2016-12-31"):
        run_command(*CLI, "validate", "-c", config, "--model", model, "--as-of", day)
    validated = Results(results.root).table("validation").to_pandas().sort_values("as_of")
    test_metrics = results.table("metrics").to_pandas().assign(as_of=studies.INDEX_DATES[-1])
    for row in pd.concat([test_metrics, validated]).query("metric == 'roc_auc'").itertuples():
        bench.print_row(f"As of {row.as_of}", f"ROC-AUC {row.value:.3f} ({row.lower:.3f} to {row.upper:.3f})")


def run_identification(bench: Bench) -> None:
    """Evaluate the default settings on NHDS, on the twelve diseases that were held out from tuning."""
    model_names = ["blend", "eesae", "xgboost", "logistic"]
    results = studies.run_study(
        studies.write_nhds_config(bench, "identification", targets=studies.NHDS_HELD_OUT, models=model_names)
    )
    _compare_models(bench, "NHDS", results, studies.NHDS_HELD_OUT, model_names)
    _print_metrics(bench, results.table("metrics").to_pandas(), "metric == 'calibration_slope' and model == 'blend'")
