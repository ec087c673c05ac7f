"""Every stage and command, through every interface, at growing sizes and on more executors."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import event_log
from benchmarks.harness import CLI, SYNTHETIC_SOURCE, Bench, run_command
from benchmarks.interfaces import INTERFACES, submit_job, time_score, time_stages
from claims_spark import Results

_EXPORTS = {"events": "events.csv", "comorbidities": "pairs.csv", "embeddings": "vectors.txt", "scores": "list.csv"}
# Synthetic claims cover five years, and this is the end of the fourth.
_INDEX_DATES = {"icd9cm": "2013-12-31", "icd10cm": "2019-12-31"}
_PATIENTS_FOR_20M_CLAIMS = 750_000
_PATIENTS_FOR_100M_CODES = 2_450_000
_SHORT_TRAINING = ("--set", "prediction.network.max_epochs=2")
_FEW_TREES = ("--set", "prediction.xgboost.learning_rate=0.5")
_LARGE_VOCABULARY = {"system": "icd10cm", "codes": 70_000, "codes_per_claim": 2}


def _write_forecast_config(bench: Bench, patient_count: int, **shape: Any) -> Path:
    """Write a config that forecasts admission and cost with the default models, on a synthetic plan."""
    claims, members = bench.generate_plan(patient_count, **shape)
    columns = {column: column for column in ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")}
    forecast = {"index_date": _INDEX_DATES[shape.get("system", "icd9cm")]}
    targets = [{"name": "admission", "setting": "inpatient"}, {"name": "cost", "cost": "total"}]
    return bench.write_config(
        "plan",
        SYNTHETIC_SOURCE | {"path": str(claims), "claim": "claim_id", "amount": "paid", "setting": "setting"},
        patients={"path": str(members), "patient": "patient_id"} | columns,
        prediction={"forecast": forecast, "targets": targets, "cross_validate": False},
    )


def run_breadth(bench: Bench, patient_count: int = 90_000) -> None:
    config = _write_forecast_config(bench, patient_count)
    name, single_run = f"{patient_count:,} patients", replace(bench, repeats=1)
    for interface in INTERFACES:
        results = time_stages(bench, name, config, interface)
        models = results.facts("train")["targets"]["admission"]["models"]
        model = results.root / "models" / models["blend"]
        time_score(bench, name, config, interface, model)

    model_arguments = ["-c", config, "--model", model, "--set", "engine=embedded"]
    commands = {
        "check": ["check", "-c", config, "--set", "engine=embedded"],
        "validate": ["validate", *model_arguments, "--as-of", _INDEX_DATES["icd9cm"]],
        "vectors": ["vectors", *model_arguments],
        "similar": ["similar", "P17", "--output", results.root],
    }
    for table, file in _EXPORTS.items():
        commands[f"export {table}"] = ["export", table, "--output", results.root, "--to", bench.directory / file]
    for label, command in commands.items():
        bench.print_row(
            name, "embedded", label, f"{single_run.time_call(partial(run_command, *CLI, *command)).seconds:.1f} s"
        )


run_breadth_large = partial(run_breadth, patient_count=900_000)


def run_hundred_million(bench: Bench) -> None:
    """Measure the peak memory of a whole study. It does not depend on the number of epochs, so there are two."""
    config = _write_forecast_config(bench, _PATIENTS_FOR_100M_CODES, **_LARGE_VOCABULARY)
    time_stages(bench, "70,000 codes, file to forecasts", config, "embedded", *_SHORT_TRAINING)


def run_hundred_million_on_spark(bench: Bench) -> None:
    """Cluster the claims of `hundred_million` on Spark, without claim ids, amounts, care settings or members."""
    claims, _ = bench.generate_plan(_PATIENTS_FOR_100M_CODES, **_LARGE_VOCABULARY)
    config = bench.write_config("clusters", SYNTHETIC_SOURCE | {"path": str(claims)})
    time_stages(bench, "70,000 codes, file to clusters", config, "spark", "cluster")


def _format_accuracy(results: Results) -> list[str]:
    scores = results.facts("train")["targets"]["admission"]["validation"]
    return [f"{model_name}: ROC-AUC {scores[model_name]['roc_auc']:.4f}" for model_name in ("eesae", "xgboost")]


@contextlib.contextmanager
def _limit_cpu_affinity(core_count: int) -> Iterator[None]:
    """Restrict this process, and the subprocesses that start in the block, to `core_count` cores."""
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(original_affinity)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_affinity)


def _print_stage_metrics(bench: Bench, label: str, results: Results, log_directory: Path) -> None:
    metrics_by_stage = event_log.read_stage_metrics(log_directory)
    bench.print_row(label, "In all", "Outside jobs", "In tasks", "Jobs", "Shuffled", "Collected")
    for stage, record in results.manifest.stages.items():
        metrics = metrics_by_stage[stage]
        times = (
            f"{time:.1f} s" for time in (record.seconds, record.seconds - metrics.job_seconds, metrics.task_seconds)
        )
        sizes = (f"{size / 2**20:,.0f} MB" for size in (metrics.shuffled_bytes, metrics.collected_bytes))
        bench.print_row(stage, *times, metrics.jobs, *sizes)


def run_cores(bench: Bench, patient_count: int = _PATIENTS_FOR_20M_CLAIMS) -> None:
    """Time a whole study on the embedded engine, on two cores and then on one. The network has two epochs."""
    config = _write_forecast_config(bench, patient_count)
    for core_count in (2, 1):
        with _limit_cpu_affinity(core_count):
            time_stages(bench, f"{core_count} core(s)", config, "embedded", *_SHORT_TRAINING)


def run_scale_out(bench: Bench, patient_count: int = _PATIENTS_FOR_20M_CLAIMS) -> None:
    """Time a whole study on one single-core executor, and then on two. Each executor is a separate JVM.

    An executor's JVM and Python worker would use any idle core, so each run is pinned to one core per executor, shared
    with the driver. The executors train the models, as they do by default for millions of patients, with two
    epochs and few trees.
    """
    config = _write_forecast_config(bench, patient_count)
    output, log_directory = config.with_suffix(""), bench.directory / "event-log"
    for executor_count in (1, 2):
        shutil.rmtree(output, ignore_errors=True)
        cluster = {"spark.master": f"local-cluster[{executor_count},1,3072]", "spark.executor.memory": "3g"}
        settings = cluster | event_log.prepare_event_log(log_directory)
        overrides = ["--set", "prediction.engine=cluster", *_SHORT_TRAINING, *_FEW_TREES]
        job = partial(submit_job, "run", "-c", config, *overrides, settings=settings)
        with _limit_cpu_affinity(core_count=executor_count):
            timing = replace(bench, repeats=1).time_call(job)
        results = Results(output)
        _print_stage_metrics(bench, f"{executor_count} executor(s)", results, log_directory)
        events = f"{results.facts('ingest')['events']:,} events"
        bench.print_row(
            events, f"{timing.seconds:.0f} s", f"driver {timing.driver_gb:.1f} GB", *_format_accuracy(results)
        )
