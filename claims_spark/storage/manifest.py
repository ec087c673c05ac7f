"""The manifest of an output directory, and its stored schema.

A stage writes a new directory under `store/`, and the manifest, written last, names one consistent set of them. Each
batch has its own file, so that scoring never writes the manifest and cannot undo a concurrent refit.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import BaseModel, ValidationError

from claims_spark.errors import DataError, format_validation_error
from claims_spark.storage.migrations import JsonObject, migrate_manifest
from claims_spark.storage.path import StoragePath

FORMAT = 4
FORMAT_KEY = "claims_spark_format"
#: By table identifier, and for a batch by `identifier # batch`: the content hash (`holds`) and the Delta `version`.
type CopyRecords = dict[str, JsonObject]


@dataclass
class StageResult:
    """One finished stage, or one batch.

    Attributes:
        inputs: The cache key: everything that the result depends on.
        digests: The content hashes of some of its tables.
        summary: The stage's summary, as JSON.
        required_files: The files outside its tables that it needs.
        sequence: For a batch, a counter that increases with each publication. It is 0 in formats 1 and 2.
        release: The version of claims-spark that wrote the tables. It is empty in formats 1 and 2.
    """

    stage: str
    directory: str
    inputs: JsonObject
    row_counts: dict[str, int] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    summary: JsonObject = field(default_factory=dict)
    required_files: list[str] = field(default_factory=list)
    seconds: float = 0.0
    sequence: int = 0
    release: str = ""

    @property
    def publication_order(self) -> tuple[int, str]:
        """The sort key of a batch. The creation time in its directory name breaks a tie in `sequence`."""
        return self.sequence, self.directory.partition("-")[2]

    def get_fingerprint(self, table: str = "") -> str:
        """Return a string that changes whenever `table` may have: its digest, or else the directory name."""
        return self.digests.get(table, self.directory)


@dataclass
class Manifest:
    """The contents of an output directory.

    Attributes:
        stages: The consistent set.
        outdated: The stages that no longer agree with that set or with the config.
        batches: The results of `score`, `validate` and `vectors`, which accumulate over runs.
        copies: The state of each Delta or catalog table.
        superseded: The directories of the previous set.
    """

    stages: dict[str, StageResult] = field(default_factory=dict)
    outdated: dict[str, StageResult] = field(default_factory=dict)
    batches: dict[str, StageResult] = field(default_factory=dict)
    copies: CopyRecords = field(default_factory=dict)
    superseded: list[str] = field(default_factory=list)

    @property
    def records(self) -> list[StageResult]:
        return [*self.stages.values(), *self.outdated.values(), *self.batches.values()]

    def get_last_result(self, stage: str) -> StageResult | None:
        return self.stages.get(stage) or self.outdated.get(stage)

    def find_results(self, table: str) -> list[StageResult]:
        """Return the current stages and the batches that wrote `table`."""
        return [result for result in (*self.stages.values(), *self.batches.values()) if table in result.row_counts]


#: The stored key of each field of `StageResult`.
_STORED_KEYS = {item.name: item.name for item in fields(StageResult)}
_STORED_KEYS |= {"directory": "folder", "row_counts": "rows", "summary": "facts", "required_files": "requires"}


# The field names of these four classes are the stored keys. Changing one needs a new FORMAT and a migration.
class _StoredInputs(BaseModel, extra="forbid"):
    revision: int
    settings: dict[str, Any]
    needs: dict[str, str | None]
    files: dict[str, Any]


class _StoredCopy(BaseModel, extra="forbid"):
    holds: str
    version: int | None


class _StoredResult(BaseModel, extra="forbid"):
    stage: str
    folder: str
    inputs: _StoredInputs
    rows: dict[str, int]
    digests: dict[str, str]
    facts: dict[str, Any]
    requires: list[str]
    seconds: float
    sequence: int
    release: str

    @classmethod
    def from_result(cls, result: StageResult) -> "_StoredResult":
        return cls.model_validate({key: getattr(result, name) for name, key in _STORED_KEYS.items()})

    def to_result(self) -> StageResult:
        values: JsonObject = dict(self) | {"inputs": dict(self.inputs)}
        return StageResult(**{name: values[key] for name, key in _STORED_KEYS.items()})


class _StoredManifest(BaseModel, extra="forbid"):
    stages: dict[str, _StoredResult]
    outdated: dict[str, _StoredResult]
    batches: dict[str, _StoredResult]
    copies: dict[str, _StoredCopy]
    superseded: list[str]


def read_manifest_file(file: StoragePath) -> Manifest:
    """Read a manifest of any supported format. A missing `file` gives an empty manifest."""
    file = file.resolve_backup()
    if not file.exists():
        return Manifest()
    try:
        content = file.read_json()
        version = content.pop(FORMAT_KEY)
        if version > FORMAT:
            raise DataError(f"{file} has format {version}, newer than this release's {FORMAT}: upgrade claims-spark")
        stored = _StoredManifest.model_validate(migrate_manifest(content, version))
    except ValidationError as error:
        raise DataError(
            f"{file} does not match format {version} ({format_validation_error(error.errors())}); restore it from a "
            "backup, or choose another output folder"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(f"{file} is damaged or is not claims-spark's; choose another output folder") from None
    stages, outdated, batches = (
        {name: record.to_result() for name, record in section.items()}
        for section in (stored.stages, stored.outdated, stored.batches)
    )
    copies = {key: dict(copy) for key, copy in stored.copies.items()}
    return Manifest(stages, outdated, batches, copies, stored.superseded)


def write_manifest_file(manifest: Manifest, file: StoragePath) -> None:
    stages, outdated, batches = (
        {name: _StoredResult.from_result(result) for name, result in section.items()}
        for section in (manifest.stages, manifest.outdated, manifest.batches)
    )
    copies = {key: _StoredCopy(**copy) for key, copy in manifest.copies.items()}
    stored = _StoredManifest(
        stages=stages, outdated=outdated, batches=batches, copies=copies, superseded=manifest.superseded
    )
    file.write_json({FORMAT_KEY: FORMAT} | stored.model_dump())
