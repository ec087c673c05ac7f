"""The declaration of a stage. A stage can read only what it declares, so its cache key is always complete."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from claims_spark.config.root import Config, ReferenceFile
from claims_spark.engine.base import Engine, Fingerprints
from claims_spark.pipeline.context import StageContext, StageInterface
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath


@dataclass(frozen=True, kw_only=True)
class Stage[Settings, Summary](StageInterface[Summary]):
    """One step of a study.

    Attributes:
        get_settings: Selects the stage's settings. The stage sees nothing else of the config.
        has_optional_dependencies: If True, the stage depends only on those stages that the config enables.
        is_enabled: Whether a run that names no stage includes this one.
        get_missing_requirement: Returns the config key that the stage needs and the config lacks, if any.
        get_external_inputs: Returns the fingerprints of what the stage reads from outside the output directory.
        validate_engine: Raises before any stage runs if the engine does not support the settings.
        validate_output_directory: Raises before any stage runs if the stage would overwrite a user's file.
        validate_result: Raises if later stages must not use the result, whether it is new or cached.
    """

    get_settings: Callable[[Config], Settings]
    run: Callable[[StageContext[Settings]], Summary]
    has_optional_dependencies: bool = False
    is_enabled: Callable[[Config], bool] = lambda config: True
    get_missing_requirement: Callable[[Config], str | None] = lambda config: None
    get_external_inputs: Callable[[Settings, Engine], Fingerprints] = lambda settings, engine: {}
    validate_engine: Callable[[Settings, Engine], None] = lambda settings, engine: None
    validate_output_directory: Callable[[OutputStore], None] = lambda store: None
    validate_result: Callable[[Summary, Config, StoragePath], None] = lambda summary, config, directory: None


AnyStage = Stage[Any, Any]


def compute_file_fingerprints(files: Iterable[ReferenceFile | str | None], engine: Engine) -> Fingerprints:
    """Return the size and modification time of each of `files`, such as the groupings that the settings name."""
    paths = [file.path if isinstance(file, ReferenceFile) else file for file in files]
    fingerprints: Fingerprints = {}
    for file in (engine.resolve_path(path) for path in paths if path):
        info = file.get_info()
        fingerprints[file.uri] = f"{info.size} {info.modified_ns}" if info else None
    return fingerprints
