"""Reading the tables and summaries of an output directory, without Spark."""

import os
from collections.abc import Iterator
from datetime import date
from typing import Any, Self

import pyarrow as pa

from claims_spark.errors import ConfigError, DataError
from claims_spark.outputs.batches import (
    CURRENT_SCORES,
    SCORES_TABLE,
    PublishedBatch,
    get_stored_name,
    list_batches,
    parse_as_of,
    select_as_of,
    select_current,
)
from claims_spark.outputs.schemas import BATCH_TABLES, get_public_tables, get_writer_name
from claims_spark.storage import parquet
from claims_spark.storage.manifest import Manifest, StageResult
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath
from claims_spark.version import __version__


def _migrate_rows(rows: pa.Table, schema: pa.Schema | None, columns: list[str] | None) -> pa.Table:
    """Return the `columns` of `rows`, by default those of `schema`. A column that `rows` lacks is null."""
    if schema is None:
        return rows.select(columns or rows.column_names)
    for field in schema:
        if field.name not in rows.column_names:
            rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
    return rows.select(columns or schema.names)


class TableReader:
    """The tables that `manifest` names, by default those that `output` holds at construction."""

    def __init__(self, output: str | os.PathLike[str] | StoragePath, manifest: Manifest | None = None) -> None:
        self.root = output if isinstance(output, StoragePath) else StoragePath.parse(output)
        self.manifest = manifest or OutputStore(self.root).read_manifest()

    def _find_results(self, table: str) -> list[StageResult]:
        if table == CURRENT_SCORES:
            return [batch.result for batch in select_current(list_batches(self.root, self.manifest, SCORES_TABLE))]
        return self.manifest.find_results(table)

    def __contains__(self, table: str) -> bool:
        return bool(self._find_results(table))

    def _explain_missing_table(self, table: str) -> DataError:
        writer = get_writer_name(get_stored_name(table))
        prefix = f"{self.root} has no {table} table"
        if writer in self.manifest.stages:
            return DataError(f"{prefix}: the study's config does not call for it (docs/reference/tables.md)")
        command = writer if writer in BATCH_TABLES else f"run {writer}"
        if writer in self.manifest.outdated:
            return DataError(f"the {table} table at {self.root} is out of date: run `claims-spark {command}`")
        return DataError(f"{prefix}: run `claims-spark {command}`")

    def _explain_missing_rows(self, table: str, directory: StoragePath) -> DataError:
        records = OutputStore(self.root).read_manifest().records
        if any(self.root / result.directory == directory.parent for result in records):
            return parquet.build_damaged_table_error(directory)
        return DataError(f"later runs have replaced this version of the {table} table; open Results({self.root}) again")

    def _get_row_counts(self, table: str) -> dict[StoragePath, int]:
        """Return the recorded row count of each Parquet directory of `table`."""
        name = get_stored_name(table)
        return {self.root / result.directory / name: result.row_counts[name] for result in self._find_results(table)}

    def get_directories(self, table: str) -> list[StoragePath]:
        """Return the Parquet directories of `table`: one, or one for each batch."""
        row_counts = self._get_row_counts(table)
        if not row_counts:
            raise self._explain_missing_table(table)
        for directory, row_count in row_counts.items():
            if not parquet.is_complete(directory, row_count):
                raise self._explain_missing_rows(table, directory)
        return list(row_counts)

    def count_rows(self, table: str) -> int:
        return sum(self._get_row_counts(table).values())

    def select_batches(
        self, table: str, as_of: date | str | None = None, all_batches: bool = False
    ) -> list[PublishedBatch]:
        """Return the batches of `table` that `export` writes, by target and newest first.

        For the tables of `score` that is the current batch of each target, unless `all_batches` is set. For the other
        tables it is every batch. `as_of` limits the choice to the batches of that date.
        """
        if table not in self:
            raise self._explain_missing_table(table)
        batches = list_batches(self.root, self.manifest, get_stored_name(table))
        if table == CURRENT_SCORES:
            batches = select_current(batches)
        day = parse_as_of(as_of)
        if not batches and (day or all_batches):
            raise ConfigError(f"--as-of and --all-batches select batches, and the {table} table has none")
        if day:
            batches = select_as_of(batches, day)
        if not all_batches and any(SCORES_TABLE in batch.result.row_counts for batch in batches):
            return select_current(batches)
        batches.reverse()
        return sorted(batches, key=lambda batch: batch.target)

    def restrict_to(self, batch: StageResult) -> Self:
        """Return a reader of only `batch`."""
        return type(self)(self.root, Manifest(batches={batch.summary["batch"]: batch}))

    def facts(self, stage: str) -> dict[str, Any]:
        """Return the summary of `stage`, or an empty dictionary if it has not run."""
        return self.manifest.stages[stage].summary if stage in self.manifest.stages else {}

    def _get_migration_schema(self, table: str) -> pa.Schema | None:
        """Return the declared schema of `table` if it is public and another release stored some of its rows."""
        declaration = get_public_tables().get(get_stored_name(table))
        is_current = all(result.release == __version__ for result in self._find_results(table))
        return declaration.schema if declaration and not is_current else None

    def table(self, table: str, columns: list[str] | None = None) -> pa.Table:
        """Read all of `table` into memory."""
        schema = self._get_migration_schema(table)
        stored = (parquet.read_table(path, None if schema else columns) for path in self.get_directories(table))
        return pa.concat_tables([_migrate_rows(rows, schema, columns) for rows in stored], promote_options="default")

    def _read_directory(self, table: str, path: StoragePath, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
        schema, row_count = self._get_migration_schema(table), 0
        for chunk in parquet.read_batches(path, None if schema else columns):
            row_count += len(chunk)
            yield from _migrate_rows(pa.table(chunk), schema, columns).to_batches()
        # A directory that was deleted after `batches` returned lists no files, which raises no error.
        if row_count != self._get_row_counts(table)[path]:
            raise self._explain_missing_rows(table, path)

    def batches(self, table: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Stream `table` as Arrow record batches."""
        return (chunk for path in self.get_directories(table) for chunk in self._read_directory(table, path, columns))
