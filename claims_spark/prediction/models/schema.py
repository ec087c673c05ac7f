"""The stored format of `model.json`, and of a validation's `card.json`.

The field names of `StoredMetadata` and of the types nested in it are stored keys. Changing one needs a new format
version and a step in `storage.migrations`. To rename a field of `ModelMetadata`, add it to `_STORED_KEYS`.
"""

from collections.abc import Iterator
from datetime import date
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.population import PopulationConfig
from claims_spark.config.targets import CaseRule, Target
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.metrics.folds import FoldCorrections
from claims_spark.prediction.models.fitted_model import ModelMetadata
from claims_spark.prediction.models.horizon_fit import HorizonFit, ValidationScores
from claims_spark.prediction.monitoring.feed_profile import FeedProfile

# The fields of `ModelMetadata` that are stored under another key.
_STORED_KEYS = {"known_code_fraction": "known_share", "training_ids_name": "learners", "trained_until": "learnt_until"}
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


class StoredMetadata(BaseModel):
    """The keys of the current format, all of which are required."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=(), defer_build=True)

    model_id: str
    model: str
    target: Target
    features: FeatureEncoder
    settings: dict[str, Any]
    min_codes: int
    forecast: ForecastConfig | None
    case_rule: CaseRule
    splits: Splits
    training: dict[str, Any]
    calibration: tuple[float, float]
    thresholds: dict[str, float]
    validation: ValidationScores
    known_share: float | None
    learners: str | None
    learnt_until: date | None
    feed_profile: FeedProfile | None
    fold_corrections: FoldCorrections
    shorter_horizons: tuple[HorizonFit, ...]
    population: PopulationConfig
    cost_basis: CostBasis | None
    history_coefficients: tuple[float, ...]


def _find_key_errors(stored: Any, expected: Any, prefix: str = "") -> Iterator[str]:
    """Yield a message for each key, at any depth, that is in only one of the JSON values `stored` and `expected`."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        # A feature family of an older version was upgraded, so its keys are not those that were stored.
        if "family" in stored and stored.get("version") != expected.get("version"):
            return
        for key in stored | expected:
            if key in stored and key in expected:
                yield from _find_key_errors(stored[key], expected[key], f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}: {'unknown' if key in stored else 'missing'} key"
    elif isinstance(stored, list) and isinstance(expected, list) and stored and isinstance(stored[0], dict):
        for index, pair in enumerate(zip(stored, expected, strict=True)):
            yield from _find_key_errors(*pair, f"{prefix}{index}.")


def serialize_metadata(metadata: ModelMetadata) -> dict[str, Any]:
    """Return `metadata` as JSON in the current format."""
    fields = {_STORED_KEYS.get(name, name): value for name, value in vars(metadata).items()}
    return StoredMetadata(**fields).model_dump(mode="json")


def parse_metadata(content: dict[str, Any]) -> ModelMetadata:
    """Parse JSON in the current format. Raise `ValueError` naming a key that is unknown, missing or invalid."""
    try:
        stored = StoredMetadata.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}") from None
    # Nested types have defaults, which would hide a missing key. The round trip reveals it.
    if message := next(_find_key_errors(content, stored.model_dump(mode="json")), None):
        raise ValueError(message)
    return ModelMetadata(**{_FIELD_NAMES.get(key, key): value for key, value in vars(stored).items()})
