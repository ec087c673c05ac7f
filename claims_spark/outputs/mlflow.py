"""MLflow logging of a published run: its settings, metrics, report and models, but no table."""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from claims_spark.config.root import Config
from claims_spark.errors import SetupError
from claims_spark.outputs.results import Results
from claims_spark.outputs.standalone_model import Model
from claims_spark.prediction.models.serialization import METADATA_FILE, WEIGHTS_FILE, read_model
from claims_spark.privacy.cell_suppression import round_count, round_significant
from claims_spark.report.redaction import dump_redacted_config, is_shareable
from claims_spark.report.rows import select_longest_horizon
from claims_spark.storage.output_store import MODELS_DIRECTORY
from claims_spark.storage.path import StoragePath
from claims_spark.version import __version__

if TYPE_CHECKING:
    from mlflow import MlflowClient

_RESULTS_TAG = "claims_spark.results"
_MAX_KEY_LENGTH = 80
_MAX_PARAM_LENGTH = 500
#: The keys of each stage's summary that reveal no patient count.
_METRICS_BY_STAGE = {"embed": ("codes", "relatedness", "loss"), "cluster": ("k", "stability")}


def require_mlflow() -> None:
    # MLflow sends telemetry by default, which the user has not asked for.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # It would also upload the uv.lock of the working directory with each model, and that can hold credentials.
    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
    try:
        import mlflow  # noqa: F401
    except ImportError:
        raise SetupError('mlflow.experiment needs MLflow: pip install "claims-spark[mlflow]"') from None


def _build_key(*components: str) -> str:
    """Join `components` into a key that MLflow allows. One that needs escaping gets a hash suffix to stay unique."""
    escaped = []
    for component in components:
        slug = re.sub(r"[^\w.-]|^\.", "_", component)[:_MAX_KEY_LENGTH]
        escaped.append(slug if slug == component else f"{slug}-{hashlib.sha256(component.encode()).hexdigest()[:4]}")
    return "/".join(escaped)


def _flatten_params(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the leaves of `value` by dotted key, such as `embedding.dimensions` and `source.0.patient`."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield _build_key(key), str(value)[:_MAX_PARAM_LENGTH]
        return
    for name, item in value.items():
        yield from _flatten_params(item, f"{key}.{name}".lstrip("."))


def _read_accuracy_metrics(results: Results, is_forecast: bool) -> Iterator[tuple[str, float | None]]:
    """Yield the overall metrics that the report may show, keyed by `target/model/metric`."""
    from claims_spark.report.sections.metrics import HEADLINE_PERCENTS
    from claims_spark.report.sections.targets import TargetRows, get_model_metrics

    tables = [select_longest_horizon(results.table(name).to_pylist()) for name in ("metrics", "gains")]
    for target, model in dict.fromkeys((row["target"], row["model"]) for row in tables[0]):
        rows = TargetRows(*([row for row in table if row["target"] == target] for table in tables))
        accuracy = get_model_metrics(model, rows, is_forecast)
        for metric in accuracy.metrics.values():
            if "[" not in metric.metric:
                yield _build_key(target, model, metric.metric), metric.value
        for gain in filter(None, map(accuracy.gain_at, HEADLINE_PERCENTS)):
            yield _build_key(target, model, f"reached_top_{gain.percent:g}"), gain.reached


def _read_metrics(results: Results, config: Config) -> dict[str, float]:
    metrics: dict[str, float | None] = {}
    for name in ("patients", "events"):
        count = results.facts("ingest")[name]
        metrics[f"ingest/{name}"] = round_count(count) if is_shareable(count) else None
    for stage, names in _METRICS_BY_STAGE.items():
        metrics |= {f"{stage}/{name}": results.facts(stage).get(name) for name in names}
    metrics |= {f"{name}/seconds": result.seconds for name, result in results.manifest.stages.items()}
    if "gains" in results:
        metrics |= dict(_read_accuracy_metrics(results, config.prediction.forecast is not None))
    # At full precision, a fraction would reveal its numerator and denominator.
    values = {name: value for name, value in metrics.items() if value is not None}
    return {name: round_significant(value, 4) if value % 1 else value for name, value in values.items()}


def _save_pyfunc(source: StoragePath, destination: Path) -> None:
    """Copy the model at `source` to `destination`, with the files that make it an MLflow pyfunc model too."""
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    model = Model(read_model(source))
    signature = ModelSignature(
        inputs=Schema([TensorSpec(np.dtype(np.float32), (-1, len(model.columns)))]),
        outputs=Schema([TensorSpec(np.dtype(np.float64), (-1,))]),
    )
    if model.horizons:
        signature.params = ParamSchema([ParamSpec("horizon_days", "long", model.horizons[-1])])
    requirements = [f"claims-spark=={__version__}"]
    with warnings.catch_warnings():
        # An input example would be a patient's row.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        pyfunc.save_model(str(destination), "claims_spark.pyfunc", signature=signature, pip_requirements=requirements)
    for name in (METADATA_FILE, WEIGHTS_FILE):
        (destination / name).write_bytes((source / name).read_bytes())


def _log_artifacts(client: "MlflowClient", run_id: str, results: Results) -> None:
    """Upload the report and the models through local copies, because MLflow cannot read a volume or an object store."""
    with tempfile.TemporaryDirectory() as directory:
        if report := results.manifest.stages.get("report"):
            Path(directory, "report.html").write_bytes((results.root / report.directory / "report.html").read_bytes())
        for target in results.facts("train").get("targets", {}).values():
            for model_id in target["models"].values():
                _save_pyfunc(results.root / MODELS_DIRECTORY / model_id, Path(directory, MODELS_DIRECTORY, model_id))
        client.log_artifacts(run_id, directory)


def _create_run(client: "MlflowClient", experiment_name: str, config: Config, results: Results) -> None:
    from mlflow.entities import Metric, Param

    experiment = client.get_experiment_by_name(experiment_name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(experiment_name)
    directories = sorted(result.directory for result in results.manifest.stages.values())
    fingerprint = hashlib.sha256(" ".join(directories).encode()).hexdigest()[:16]
    run_filter = f"tags.`{_RESULTS_TAG}` = '{fingerprint}' and attributes.status = 'FINISHED'"
    if client.search_runs([experiment_id], run_filter):
        return

    tags = {_RESULTS_TAG: fingerprint, "claims_spark.version": __version__}
    run_id = client.create_run(experiment_id, tags=tags, run_name=config.report.title).info.run_id
    try:
        timestamp = int(time.time() * 1000)
        params = _flatten_params(dump_redacted_config(config, with_defaults=True))
        metrics = [Metric(name, value, timestamp, 0) for name, value in _read_metrics(results, config).items()]
        client.log_batch(run_id, metrics, [Param(*param) for param in params])
        _log_artifacts(client, run_id, results)
    except BaseException:
        with contextlib.suppress(Exception):
            client.set_terminated(run_id, "FAILED")
        raise
    client.set_terminated(run_id)


def log_run(config: Config, results: Results) -> None:
    """Log `results` unless the experiment already has them, so that a failed upload can be retried."""
    assert config.mlflow.experiment, "only a config that names an experiment is logged"
    require_mlflow()
    from mlflow import MlflowClient

    try:
        # MLflow prints links, and `--json` needs standard output to itself.
        with contextlib.redirect_stdout(sys.stderr):
            _create_run(MlflowClient(config.mlflow.tracking_uri), config.mlflow.experiment, config, results)
    except Exception as error:
        reason = re.sub(r"://[^/\s]*@", "://***@", str(error).strip().partition("\n")[0])
        raise SetupError(
            f"the results are in {results.root}, but MLflow did not take them ({reason}). Check mlflow.experiment and "
            "mlflow.tracking_uri, and run again: nothing will be computed twice"
        ) from error
