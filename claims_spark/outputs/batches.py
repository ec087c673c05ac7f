"""The keys and order of batches, and which batch is current.

A batch is identified by its model, its as-of date and a digest of its input data. The current batch of a target is the
one that was published last, whatever its as-of date.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from claims_spark.errors import ConfigError, DataError
from claims_spark.storage import parquet
from claims_spark.storage.manifest import Manifest, StageResult
from claims_spark.storage.path import StoragePath

SCORES_TABLE = "scores"
#: The name under which the current batch of each target in `scores` is linked, copied and read.
CURRENT_SCORES = "current_scores"


@dataclass(frozen=True)
class PublishedBatch:
    """A published batch. `data_digest` is None for scores that were stored in format 1."""

    name: str
    result: StageResult
    target: str
    model_id: str
    as_of: date
    data_digest: str | None

    def __str__(self) -> str:
        data = f", data {self.data_digest}" if self.data_digest else ""
        return f"{self.target} as of {self.as_of} (model {self.model_id}{data})"


def get_stored_name(table: str) -> str:
    """Return the name under which the rows of `table` are stored and declared."""
    return SCORES_TABLE if table == CURRENT_SCORES else table


def parse_as_of(as_of: date | str | None) -> date | None:
    """Return `as_of` as a date. A string must be an ISO 8601 date."""
    try:
        return None if as_of is None else date.fromisoformat(str(as_of)[:10])
    except ValueError:
        raise ConfigError(f"as_of must be a date such as 2024-12-31, but is {as_of!r}") from None


def _read_target(root: StoragePath, result: StageResult, model_id: str) -> str:
    """Return the target of a batch in format 1 or 2, from its first score or else from `model_id`."""
    with contextlib.suppress(DataError):
        for rows in parquet.read_batches(root / result.directory / SCORES_TABLE, ["target"]):
            return str(rows["target"][0])
    return model_id.rsplit("-", 2)[0]


def list_batches(root: StoragePath, manifest: Manifest, table: str) -> list[PublishedBatch]:
    """Return the batches of `manifest` that hold `table`, oldest first."""
    batches = []
    for name, result in sorted(manifest.batches.items(), key=lambda item: item[1].publication_order):
        if table in result.row_counts:
            model_id, as_of = result.summary["model_id"], date.fromisoformat(result.summary["as_of"])
            target = result.summary.get("target") or _read_target(root, result, model_id)
            batches.append(PublishedBatch(name, result, target, model_id, as_of, result.summary.get("data")))
    return batches


def select_current(batches: Iterable[PublishedBatch]) -> list[PublishedBatch]:
    """Return the last of `batches` for each target, sorted by target."""
    last_by_target = {batch.target: batch for batch in batches}
    return [last_by_target[target] for target in sorted(last_by_target)]


def select_as_of(batches: list[PublishedBatch], as_of: date) -> list[PublishedBatch]:
    """Return the `batches` of the date `as_of`. Raise `DataError` if there are none."""
    selected = [batch for batch in batches if batch.as_of == as_of]
    if not selected:
        dates = ", ".join(sorted({str(batch.as_of) for batch in batches}))
        raise DataError(f"no batch is as of {as_of}; set --as-of to one of {dates}")
    return selected
