"""Reading and writing a model directory. Loading a model executes no code from it."""

import hashlib
import json
from typing import Any

from claims_spark.errors import DataError
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.schema import parse_metadata, serialize_metadata
from claims_spark.storage.migrations import migrate_model
from claims_spark.storage.path import StoragePath
from claims_spark.storage.tensors import deserialize_arrays, serialize_arrays

MODEL_FORMAT = 4
METADATA_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
# A `card.json` of this format has no `format` key.
_UNVERSIONED_FORMAT = 2


def _compute_checksum(content: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + weights).hexdigest()


def _validate_format(version: int, path: StoragePath) -> None:
    if version > MODEL_FORMAT:
        advice = "upgrade claims-spark"
        raise DataError(f"{path} has model format {version}, newer than this release's {MODEL_FORMAT}: {advice}")


def _migrate_and_parse(content: dict[str, Any], path: StoragePath) -> ModelMetadata:
    version = content.pop("format", _UNVERSIONED_FORMAT)
    _validate_format(version, path)
    try:
        return parse_metadata(migrate_model(content, version))
    except ValueError as error:
        raise DataError(f"{path} does not match model format {version} ({error}); restore it from a copy") from None


def write_metadata(metadata: ModelMetadata, path: StoragePath) -> None:
    """Write `metadata` without weights or a checksum, as in a validation's `card.json`."""
    path.write_json({"format": MODEL_FORMAT} | serialize_metadata(metadata))


def read_metadata(path: StoragePath) -> ModelMetadata:
    return _migrate_and_parse(path.read_json(), path)


def write_model(model: FittedModel, directory: StoragePath) -> None:
    """Write the weights and then `model.json`, whose presence marks `directory` as a complete model."""
    weights = serialize_arrays(model.arrays)
    content = {"format": MODEL_FORMAT} | serialize_metadata(model.metadata)
    (directory / WEIGHTS_FILE).write_bytes(weights)
    (directory / METADATA_FILE).write_json(content | {"sha256": _compute_checksum(content, weights)})


def read_model(directory: StoragePath) -> FittedModel:
    """Read a model of any released format, and verify its checksum."""
    if not (directory / METADATA_FILE).exists():
        model_names = [entry.name for entry in directory.list_entries() if (entry / METADATA_FILE).exists()]
        advice = f"; choose one inside it, such as {model_names[0]}" if model_names else ""
        raise DataError(f"{directory} is not a model: it has no {METADATA_FILE}{advice}")
    try:
        content = (directory / METADATA_FILE).read_json()
        _validate_format(content["format"], directory)
        weights = (directory / WEIGHTS_FILE).read_bytes()
        is_intact = content.pop("sha256") == _compute_checksum(content, weights)
    except (ValueError, KeyError, TypeError, OSError):
        is_intact = False
    if not is_intact:
        advice = "restore it from a copy, or train again with --force"
        raise DataError(f"the model at {directory} is damaged or was edited; {advice}")
    return FittedModel(_migrate_and_parse(content, directory / METADATA_FILE), deserialize_arrays(weights))
