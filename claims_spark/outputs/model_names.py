"""Finding saved models: that of `--model`, which is a directory, a target name or a model id, and its baselines."""

from typing import Any

from claims_spark.config.root import Config
from claims_spark.engine.base import Engine
from claims_spark.errors import ConfigError, DataError, format_suggestion
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.registry import ESTIMATORS
from claims_spark.prediction.models.serialization import METADATA_FILE, read_model
from claims_spark.storage.manifest import Manifest
from claims_spark.storage.output_store import MODELS_DIRECTORY, OutputStore
from claims_spark.storage.path import StoragePath

# The fields of `ModelMetadata` that the models of one target and one run have in common.
_COHORT_FIELDS = ("target", "training_ids_name", "splits", "forecast", "features")


def _is_baseline(estimator_slug: str) -> bool:
    """Return True if `estimator_slug`, the middle of a model id, names a baseline."""
    estimator = ESTIMATORS.get(estimator_slug)
    return estimator.is_baseline if estimator else estimator_slug.startswith("score_")


def _get_last_summary(manifest: Manifest, stage: str, key: str) -> dict[str, Any]:
    """Return `key` from the summary of the last run of `stage`, which stays valid after newer claims are ingested."""
    result = manifest.get_last_result(stage)
    return result.summary.get(key, {}) if result else {}


def _get_recommended_directory(target: str, trained: dict[str, Any], models_directory: StoragePath) -> StoragePath:
    if not trained["recommended"]:
        raise DataError(
            f"--model {target}: no model is recommended for this target: {trained['objection']}. To use one anyway, "
            f"pass its directory, such as {models_directory / trained['models'][trained['best']]}"
        )
    return models_directory / trained["models"][trained["recommended"]]


def resolve_model(name: str, config: Config, engine: Engine) -> StoragePath:
    """Return the model directory for the `--model` value `name`. An existing model directory takes precedence."""
    path = engine.resolve_path(name)
    if (path / METADATA_FILE).exists():
        return path
    models_directory = engine.output / MODELS_DIRECTORY
    manifest = OutputStore(engine.output).read_manifest()
    trained = _get_last_summary(manifest, "train", "targets")
    if name in trained:
        return _get_recommended_directory(name, trained[name], models_directory)
    skipped = _get_last_summary(manifest, "cohort", "skipped")
    if name in skipped:
        raise DataError(f"--model {name}: the last run skipped this target, because {skipped[name]}")
    if any(target.name == name for target in config.prediction.targets):
        raise DataError(
            f"--model {name}: {engine.output} has no model for this target; train one with `claims-spark run`, or "
            "pass the directory of a model from another output"
        )
    if "*" in name:
        raise ConfigError(f"--model {name} is a wildcard pattern; pass one model directory, or the name of a target")
    if "/" in name or path.exists():
        return path
    if (models_directory / name / METADATA_FILE).exists():
        return models_directory / name
    choices = f"; its targets are {', '.join(trained)}" if trained else "; it has no trained targets"
    raise ConfigError(
        f"--model {name} is neither a model directory nor a target of {engine.output}"
        f"{format_suggestion(name, trained) or choices}"
    )


def read_baselines(metadata: ModelMetadata, models_directory: StoragePath) -> list[FittedModel]:
    """Read the baselines in `models_directory` that were fitted to the same rows as the model of `metadata`."""
    target_slug = metadata.model_id.partition("-")[0]
    baselines = {}
    for directory in sorted(models_directory.list_entries(), key=lambda entry: entry.name):
        slug, _, remainder = directory.name.partition("-")
        if slug != target_slug or not _is_baseline(remainder.rpartition("-")[0]):
            continue
        if (directory / METADATA_FILE).exists():
            baseline = read_model(directory)
            if all(getattr(baseline.metadata, name) == getattr(metadata, name) for name in _COHORT_FIELDS):
                baselines[baseline.metadata.model] = baseline
    return [baseline for name, baseline in baselines.items() if name != metadata.model]
