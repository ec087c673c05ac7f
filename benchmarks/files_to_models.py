"""From a file to evaluated models, as a whole process, against the scripts of `xgboost_scripts`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import studies
from benchmarks.harness import Bench, run_command
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.models.boosting.estimator import FORECAST_LEARNING_RATE, XGBoostEstimator

_METRICS = ["roc_auc", "average_precision"]


def _compare_with_script(bench: Bench, workload: str, configs: dict[str, Path], peer: str, job: dict[str, Any]) -> None:
    """Time each model's study in `configs`, and the script, which gets the studies' folds and targets."""
    timings = {model: bench.time_call(partial(studies.run_study, file, clean=True)) for model, file in configs.items()}
    results = next(iter(timings.values())).value
    cohorts = studies.StoredCohorts.from_results(results).cohorts
    files = {name: bench.directory / f"script-{name}" for name in ("job", "slices", "result")}
    studies.write_split_buckets(results, files["slices"])
    folds = cohorts.splits.folds
    job |= {"folds": [fold.validation for fold in folds], "test": folds[0].test[0]}
    job |= {"targets": [target.name for target in cohorts.targets]}
    files["job"].write_text(json.dumps(job | files, default=str))
    theirs = bench.time_call(partial(run_command, sys.executable, "-m", "benchmarks.xgboost_scripts", files["job"]))

    their_values = pd.DataFrame(json.loads(files["result"].read_text()), _METRICS).mean(axis=1)
    for model, ours in timings.items():
        metrics = ours.value.table("metrics").to_pandas()
        values = metrics[metrics.model == model].groupby("metric").value.mean()
        quality = ", ".join(f"{metric} {values[metric]:.4f} against {their_values[metric]:.4f}" for metric in _METRICS)
        stages = ", ".join(f"{stage} {record.seconds:.1f}" for stage, record in ours.value.manifest.stages.items())
        label = f"{workload}, {len(cohorts.targets)} targets, {len(folds)} fold(s), {model}"
        bench.print_comparison(label, ours, peer, theirs, f"{quality}; {stages}")


def run_nhds_to_models(bench: Bench) -> None:
    targets = studies.NHDS_TUNED + studies.NHDS_HELD_OUT
    config = studies.write_nhds_config(bench, "nhds-race", targets=targets, models=["eesae"])
    job = {
        "data": "nhds",
        "claims": f"{bench.nhds_source['path']}/nhds2010.csv.gz",
        "settings": XGBoostEstimator().get_params(PredictionConfig()),
    }
    _compare_with_script(bench, "NHDS file to evaluated diseases", {"eesae": config}, "pandas and XGBoost", job)


def run_meps_to_models(bench: Bench) -> None:
    targets = studies.UTILIZATION_TARGETS + studies.MEPS_DISEASES
    configs = {
        model: studies.write_meps_config(bench, f"meps-{model}", targets=targets, models=[model])
        for model in ("eesae", "blend")
    }
    job = {name: f"{bench.data}/meps_plan/{name}.csv.gz" for name in ("claims", "members")}
    job |= {"data": "meps", "dates": studies.INDEX_DATES, "test_from": studies.INDEX_DATES[-1]}
    prediction = PredictionConfig(forecast=ForecastConfig(index_date=studies.INDEX_DATES))
    job["settings"] = XGBoostEstimator().get_params(prediction) | {"learning_rate": FORECAST_LEARNING_RATE}
    _compare_with_script(bench, "MEPS file to evaluated forecasts", configs, "DuckDB and XGBoost", job)
