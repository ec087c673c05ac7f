"""Copies of the public tables in Delta Lake and in the catalog."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from claims_spark.common.hashing import compute_digest
from claims_spark.config.root import OutputConfig
from claims_spark.engine.spark import delta
from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.outputs.batches import CURRENT_SCORES, SCORES_TABLE, list_batches, select_current
from claims_spark.outputs.schemas import SCORES, Table, get_public_tables
from claims_spark.storage.manifest import CopyRecords, Manifest, StageResult
from claims_spark.storage.path import StoragePath
from claims_spark.version import __version__


@dataclass(frozen=True)
class _TableCopy:
    """The rows of `table` in `results`, published as `name`. `where` selects the rows that they replace in Delta."""

    name: str
    table: Table
    results: Sequence[StageResult]
    lineage: dict[str, Any]
    where: str | None = None


@dataclass(frozen=True)
class TableCopier:
    engine: SparkEngine
    output: OutputConfig
    manifest: Manifest

    def _list_destinations(self, name: str) -> Iterator[delta.TableIdentifier]:
        if self.output.format == "delta":
            yield self.engine.output / "delta" / name
        if self.output.catalog_schema:
            yield f"{self.output.catalog_schema}.{name}"

    def _write_copy(self, destination: delta.TableIdentifier, copy: _TableCopy) -> int | None:
        spark, table = self.engine.spark, copy.table
        if isinstance(destination, StoragePath):
            destination.parent.mkdir()
        elif self.output.catalog_schema:
            delta.ensure_schema(spark, self.output.catalog_schema)
        if not any(key.partition(" # ")[0] == str(destination) for key in self.manifest.copies):
            delta.validate_ownership(spark, destination)
        directories = [self.engine.output / result.directory / table.name for result in copy.results]
        if self.output.format == "parquet":
            delta.write_view(spark, str(destination), directories, table.schema)
            return None
        rows = delta.read_parquet(spark, directories, table.schema)
        return delta.write(rows, destination, {"version": __version__} | copy.lineage, copy.where)

    def _update_copy(self, copy: _TableCopy, content: object, batch: str | None = None) -> CopyRecords:
        """Write `copy` to each destination whose record shows other `content`, and return the records."""
        copies: CopyRecords = {}
        content_hash = compute_digest([self.output.format, content])
        for destination in self._list_destinations(copy.name):
            key = f"{destination} # {batch}" if batch else str(destination)
            is_deleted = isinstance(destination, StoragePath) and not destination.exists()
            if is_deleted or self.manifest.copies.get(key, {}).get("holds") != content_hash:
                with self.engine.describe_jobs(f"copies {copy.name}"):
                    copies[key] = {"holds": content_hash, "version": self._write_copy(destination, copy)}
            else:
                copies[key] = self.manifest.copies[key]
        return copies

    def _copy_result(self, result: StageResult, batch: str | None = None) -> CopyRecords:
        copies: CopyRecords = {}
        lineage = {"stage": result.stage, "folder": result.directory, "inputs": result.inputs}
        for table in (table for name, table in get_public_tables().items() if name in result.row_counts):
            if self.output.format == "delta":
                results, content = [result], result.get_fingerprint(table.name)
            else:
                # A view names the directories of all batches, so it must follow even when the content is the same.
                results, content = self.manifest.find_results(table.name), result.directory
            copy = _TableCopy(table.name, table, results, lineage, result.summary.get("replaces"))
            copies |= self._update_copy(copy, content, batch)
        return copies

    def _copy_current_scores(self) -> CopyRecords:
        batches = select_current(list_batches(self.engine.output, self.manifest, SCORES_TABLE))
        results = [batch.result for batch in batches]
        lineage = {"stage": "score", "batches": [batch.name for batch in batches]}
        copy = _TableCopy(CURRENT_SCORES, SCORES, results, lineage)
        # With the sequence, the record of a previous publication of the same batches cannot match.
        return self._update_copy(copy, [(result.directory, result.sequence) for result in results])

    def copy_tables(self, changed: Manifest) -> CopyRecords:
        """Update the copies of the stages and batches in `changed`. A copy with unchanged content is not written."""
        copies: CopyRecords = {}
        for result in changed.stages.values():
            copies |= self._copy_result(result)
        for name, result in changed.batches.items():
            copies |= self._copy_result(result, name)
        if any(SCORES_TABLE in result.row_counts for result in changed.batches.values()):
            copies |= self._copy_current_scores()
        return copies
