"""The cache key of a stage, and the reason why a stored result does not match it."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from claims_spark.config.root import Config
from claims_spark.engine.base import Engine
from claims_spark.pipeline.stage import AnyStage
from claims_spark.storage.manifest import StageResult

#: Everything that a result depends on, under the stored keys `revision`, `settings`, `needs` and `files`.
type CacheKey = dict[str, Any]
_INPUT_SECTIONS = ("source", "patients")
_MAX_REPORTED_CHANGES = 4


def _flatten_settings(value: Any, key: str = "") -> dict[str, Any]:
    """Return the leaves of `value` by dotted config key, such as `embedding.dimensions` and `source.1.path`."""
    if key in _INPUT_SECTIONS and value:
        # The order of the sources decides which of two rows comes first, so they are keyed by index.
        specs = [spec | {"name": name} for name, spec in value.items()] if isinstance(value, dict) else value
        value = specs[0] if len(specs) == 1 else dict(enumerate(specs))
    if not isinstance(value, dict):
        return {key: value}
    leaves: dict[str, Any] = {}
    for name, item in value.items():
        leaves |= _flatten_settings(item, f"{key}.{name}".lstrip("."))
    return leaves


def build_cache_key(
    stage: AnyStage, dependencies: Iterable[str], config: Config, engine: Engine, results: Mapping[str, StageResult]
) -> CacheKey:
    """Return the current cache key of `stage`. A dependency whose stage is not in `results` maps to None."""
    settings = stage.get_settings(config)
    fingerprints = {}
    for dependency in dependencies:
        name, _, table = dependency.partition(".")
        fingerprints[dependency] = results[name].get_fingerprint(table) if name in results else None
    return {
        "revision": stage.version,
        "settings": _flatten_settings(to_jsonable_python(settings)),
        "needs": fingerprints,
        "files": stage.get_external_inputs(settings, engine),
    }


def is_cacheable(cache_key: CacheKey) -> bool:
    """Return False if the stage reads an input that has no fingerprint, such as a DataFrame."""
    return None not in cache_key["files"].values()


def explain_cache_miss(cache_key: CacheKey, previous: StageResult | None) -> str:
    if previous is None:
        return "it has not run"
    if cache_key["revision"] != previous.inputs["revision"]:
        return "this release computes it differently"
    changed_keys = []
    for section in ("settings", "needs", "files"):
        new, old = cache_key[section], previous.inputs[section]
        changed_keys += [key for key in new | old if new.get(key) != old.get(key)]
    if changed_keys:
        return f"{', '.join(changed_keys[:_MAX_REPORTED_CHANGES])} changed"
    if is_cacheable(cache_key):
        return "its tables are missing or damaged"
    return "its source can only be compared by reading it"
