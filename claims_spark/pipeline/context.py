"""A stage's access to its settings, its declared tables, the engine and its output directory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import pyarrow as pa
from pydantic import ConfigDict, TypeAdapter, ValidationError

from claims_spark.common.hashing import compute_digest
from claims_spark.engine.base import Dataset, Engine, ProgressCallback
from claims_spark.errors import DataError, format_validation_error
from claims_spark.outputs.schemas import Table
from claims_spark.storage import parquet
from claims_spark.storage.block_codec import read_blocks
from claims_spark.storage.manifest import StageResult
from claims_spark.storage.path import StoragePath

type TableData = pa.Table | Sequence[Mapping[str, Any]] | Mapping[str, Any]


class UndeclaredDependencyError(Exception):
    """A stage accessed a table or summary that it does not declare."""


def parse_summary[Summary](summary_type: type[Summary], stage_name: str, stored: Mapping[str, Any]) -> Summary:
    """Return the `stored` summary as a `summary_type`. Raise `DataError` if a key is unknown or missing."""
    # pydantic takes no config for a dataclass, but applies that of a container to every dataclass inside it.
    adapter = TypeAdapter(dict[str, summary_type], config=ConfigDict(extra="forbid"))  # type: ignore[valid-type]
    try:
        return adapter.validate_python({stage_name: stored})[stage_name]
    except ValidationError as error:
        raise DataError(
            f"the stored summary of {stage_name} is invalid ({format_validation_error(error.errors())}); "
            "run with --force, or choose another output folder"
        ) from None


@dataclass(frozen=True, kw_only=True)
class StageInterface[Summary]:
    """The name and version of a stage, and the data that it exchanges with other stages.

    Attributes:
        name: The stage's name on the command line and in the manifest.
        version: Increment it when a code change alters the stage's result.
        summary: The dataclass that the stage returns. Its field names are the stored keys and the `--json` keys.
        tables: The public tables that it writes.
        working_tables: The names of the tables and blocks that it writes only for other stages.
        reads: The tables of other stages that it reads. A field of a table of blocks is `table.field`.
        summaries: The stages whose summaries it reads.
    """

    name: str
    version: int
    summary: type[Summary]
    tables: Sequence[Table] = ()
    working_tables: Sequence[str] = ()
    reads: Sequence[str] = ()
    summaries: Sequence[str] = ()

    @property
    def writes(self) -> list[str]:
        return [*(table.name for table in self.tables), *self.working_tables]

    def load_summary(self, results: Mapping[str, StageResult]) -> Summary:
        """Return this stage's summary from `results`, which are keyed by stage name."""
        return parse_summary(self.summary, self.name, results[self.name].summary)


@dataclass(frozen=True)
class StoredBlocks:
    """A directory of blocks. A reader passes a dataclass with the fields that it needs."""

    engine: Engine
    directory: StoragePath

    def to_dataset[Block](self, block_type: type[Block]) -> Dataset[Block]:
        return self.engine.read_blocks(self.directory, block_type)

    def read_on_driver[Block](self, block_type: type[Block]) -> Iterator[Block]:
        return read_blocks(self.directory, block_type)


@dataclass
class StageContext[Settings]:
    """The argument of `Stage.run`.

    Attributes:
        upstream: The results that the stage may read.
        previous_result: The stage's last published result.
        report_progress: Moves the progress bar, for work that does not go through the engine.
        is_forced: Whether the user asked for the stage to run even if it is up to date.
    """

    stage: StageInterface[Any]
    settings: Settings
    engine: Engine
    result: StageResult
    upstream: Mapping[str, StageResult]
    previous_result: StageResult | None
    set_status: Callable[[str], None]
    report_progress: ProgressCallback
    is_forced: bool

    @property
    def directory(self) -> StoragePath:
        return self.engine.output / self.result.directory

    @property
    def input_digest(self) -> str:
        """A hash of the stage's version and of everything that it reads. It ignores the settings."""
        return compute_digest([self.result.inputs[key] for key in ("revision", "needs", "files")])

    def _find_writer(self, name: str) -> StageResult | None:
        table = name.partition(".")[0]
        if name not in self.stage.reads and table not in self.stage.reads:
            raise UndeclaredDependencyError(f"the {self.stage.name} stage does not list {name} in its `reads`")
        return next((result for result in self.upstream.values() if table in result.row_counts), None)

    def has_table(self, table: str) -> bool:
        """Return True if an upstream stage wrote the declared `table`."""
        return self._find_writer(table) is not None

    def get_table_directory(self, table: str) -> StoragePath:
        writer = self._find_writer(table)
        if writer is None:
            raise UndeclaredDependencyError(f"no stage before {self.stage.name} wrote {table}")
        return self.engine.output / writer.directory / table.partition(".")[0]

    def read_table(self, table: str, columns: list[str] | None = None) -> pa.Table:
        """Read all of `table` on the driver."""
        return parquet.read_table(self.get_table_directory(table), columns)

    def read_batches(self, table: str) -> Iterator[pa.RecordBatch]:
        return parquet.read_batches(self.get_table_directory(table))

    def read_rows[Row](self, table: str, row_type: type[Row]) -> list[Row]:
        """Read a small `table` as instances of the dataclass `row_type`."""
        return list(map(TypeAdapter(row_type).validate_python, self.read_table(table).to_pylist()))

    def _get_block_directory(self, table: str, block_type: Any) -> StoragePath:
        """Return the directory of `table`. Each field of `block_type` must be declared in `reads`."""
        (directory,) = {self.get_table_directory(f"{table}.{field.name}") for field in fields(block_type)}
        return directory

    def read_blocks[Block](self, table: str, block_type: type[Block]) -> Dataset[Block]:
        return self.engine.read_blocks(self._get_block_directory(table, block_type), block_type)

    def read_blocks_on_driver[Block](self, table: str, block_type: type[Block]) -> Iterator[Block]:
        return read_blocks(self._get_block_directory(table, block_type), block_type)

    def has_run(self, stage: StageInterface[Any]) -> bool:
        """Return True if `stage`, which must be declared in `summaries`, is included in this study."""
        reader = self.stage
        if stage.name not in reader.summaries:
            raise UndeclaredDependencyError(f"the {reader.name} stage does not list {stage.name} in its `summaries`")
        return stage.name in self.upstream

    def get_summary[Summary](self, stage: StageInterface[Summary]) -> Summary:
        if not self.has_run(stage):
            raise UndeclaredDependencyError(f"the {stage.name} stage did not run before {self.stage.name}")
        return stage.load_summary(self.upstream)

    def read_previous_table(self, table: str) -> pa.Table | None:
        """Return this stage's `table` as last published, if the settings were the same and it is complete."""
        previous = self.previous_result
        if not previous or previous.inputs["settings"] != self.result.inputs["settings"]:
            return None
        directory = self.engine.output / previous.directory / table
        is_complete = table in previous.row_counts and parquet.is_complete(directory, previous.row_counts[table])
        return parquet.read_table(directory) if is_complete else None

    def _get_output_directory(self, table: str) -> StoragePath:
        if table not in self.stage.writes:
            raise UndeclaredDependencyError(f"the {self.stage.name} stage does not list {table} among its tables")
        return self.directory / table

    def write_table(self, table: Table, rows: Dataset[pa.Table], partition_by: Sequence[str] = ()) -> int:
        """Write `table` with the engine, and return its row count."""
        self.set_status(f"writing {table.name}")
        directory = self._get_output_directory(table.name)
        self.result.row_counts[table.name] = rows.write_table(directory, table.schema, partition_by)
        return self.result.row_counts[table.name]

    def write_small_table(self, table: Table | str, rows: TableData) -> pa.Table:
        """Write `table` from the driver. A public table takes rows or columns, and a working table takes Arrow."""
        if isinstance(table, Table) and not isinstance(rows, pa.Table):
            to_arrow = pa.Table.from_pydict if isinstance(rows, Mapping) else pa.Table.from_pylist
            rows = to_arrow(rows, table.schema)
        name = table if isinstance(table, str) else table.name
        parquet.write_file(rows, self._get_output_directory(name) / "part-0.parquet")
        self.result.row_counts[name] = len(rows)
        return rows

    def write_rows(self, table: str, rows: Sequence[Any]) -> None:
        """Write the dataclass instances `rows` as a working table, and record the digest of their content."""
        records = [asdict(row) for row in rows]
        self.write_small_table(table, pa.Table.from_pylist(records))
        self.set_digest(table, records)

    def write_blocks[Block](self, table: str, items: Dataset[Block], block_type: type[Block]) -> StoredBlocks:
        directory = self._get_output_directory(table)
        self.result.row_counts[table] = items.write_blocks(directory, block_type)
        return StoredBlocks(self.engine, directory)

    def checkpoint[Block](self, items: Dataset[Block], block_type: type[Block]) -> StoredBlocks:
        """Materialize `items` until the stage ends. They go to files, because serverless Spark has no cache."""
        directory = self.engine.allocate_scratch()
        items.write_blocks(directory, block_type)
        return StoredBlocks(self.engine, directory)

    def set_digest(self, table: str, content: Any) -> None:
        """Record a digest of `content`, so that readers of `table` stay up to date if a rerun does not change it."""
        self.result.digests[table] = compute_digest(content)

    def require_file(self, file: StoragePath) -> None:
        """Invalidate the result if `file`, which is in none of its tables, is ever missing."""
        self.result.required_files.append(file.uri.removeprefix(self.engine.output.uri + "/"))
