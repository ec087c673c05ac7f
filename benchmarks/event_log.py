"""Spark metrics for each of the product's stages, parsed from the event log."""

import json
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_STAGE_NAME_PATTERN = re.compile(r"claims-spark (\w+)")


@dataclass
class StageMetrics:
    """Totals for a stage. `job_seconds` is the wall time of its jobs, and `task_seconds` the sum over its tasks."""

    jobs: int = 0
    job_seconds: float = 0
    task_seconds: float = 0
    shuffled_bytes: int = 0
    collected_bytes: int = 0


def prepare_event_log(directory: Path) -> dict[str, str]:
    """Recreate `directory`, and return the Spark settings that write the event log to it."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    settings = {"enabled": "true", "dir": str(directory), "compress": "false", "rolling.enabled": "false"}
    return {f"spark.eventLog.{key}": value for key, value in settings.items()}


def read_stage_metrics(directory: Path) -> dict[str, StageMetrics]:
    (file,) = (file for file in directory.iterdir() if not file.name.startswith("."))
    metrics_by_stage: dict[str, StageMetrics] = defaultdict(StageMetrics)
    job_starts: dict[int, tuple[StageMetrics, int]] = {}
    metrics_by_spark_stage: dict[int, StageMetrics] = {}
    for event in map(json.loads, file.read_text().splitlines()):
        if event["Event"] == "SparkListenerJobStart":
            match = _STAGE_NAME_PATTERN.match(event["Properties"].get("spark.job.description", ""))
            stage_metrics = metrics_by_stage[match[1] if match else "other"]
            stage_metrics.jobs += 1
            job_starts[event["Job ID"]] = stage_metrics, event["Submission Time"]
            metrics_by_spark_stage |= dict.fromkeys(event["Stage IDs"], stage_metrics)
        elif event["Event"] == "SparkListenerJobEnd":
            stage_metrics, started = job_starts[event["Job ID"]]
            stage_metrics.job_seconds += (event["Completion Time"] - started) / 1000
        elif event["Event"] == "SparkListenerTaskEnd" and (task_metrics := event.get("Task Metrics")):
            stage_metrics = metrics_by_spark_stage[event["Stage ID"]]
            stage_metrics.task_seconds += task_metrics["Executor Run Time"] / 1000
            stage_metrics.shuffled_bytes += task_metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
            stage_metrics.collected_bytes += task_metrics["Result Size"]
    return metrics_by_stage
