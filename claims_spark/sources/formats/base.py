"""The base class of the file format readers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.errors import DataError
from claims_spark.sources.column_matching import apply_aliases, normalize_name
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.path_redaction import parse_partition_values
from claims_spark.sources.raw_batch import RawBatch, build_constant_column
from claims_spark.sources.small_blocks import FileSplit

ROWS_PER_BLOCK = 2**18


@dataclass(frozen=True)
class FileTable(ABC):
    """A table in a file. `stored_names` is the raw header, and `numeric_names` its columns of a numeric type."""

    file: InputFile
    stored_names: tuple[str, ...]
    numeric_names: frozenset[str]
    aliases: Mapping[str, list[str]]

    @property
    def name(self) -> str:
        return self.file.name

    @cached_property
    def _partition_values(self) -> dict[str, str]:
        stored = set(map(normalize_name, self.stored_names))
        values = parse_partition_values(self.file.path)
        return {name: value for name, value in values.items() if normalize_name(name) not in stored}

    @cached_property
    def header(self) -> list[str]:
        """The file's columns and then its Hive partition columns, with aliases applied."""
        return apply_aliases([*self.stored_names, *self._partition_values], self.aliases)

    @cached_property
    def numeric_keys(self) -> frozenset[str]:
        """The normalized names of the numeric columns."""
        names = zip(self.stored_names, self.header, strict=False)
        return frozenset(normalize_name(name) for stored, name in names if stored in self.numeric_names)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {normalize_name(name): position for position, name in enumerate(self.header)}

    def get_stored_positions(self, columns: Sequence[str]) -> list[int]:
        """Return the positions in `stored_names` of those `columns` that the file contains."""
        positions = (self._positions.get(normalize_name(name), len(self.header)) for name in columns)
        return [position for position in positions if position < len(self.stored_names)]

    def build_batch(
        self, file_index: int, columns: Sequence[str], stored: Mapping[int, pa.Array], row_numbers: Array
    ) -> RawBatch:
        """Build a batch of `columns` from the `stored` arrays by position, dropping blank rows and repeated headers."""
        arrays = dict(stored)
        for position, value in enumerate(self._partition_values.values(), len(self.stored_names)):
            arrays[position] = build_constant_column(value, len(row_numbers))
        positions = {name: self._positions.get(normalize_name(name), -1) for name in columns}
        selected = {name: arrays.get(position) for name, position in positions.items()}
        batch = RawBatch.from_columns(file_index, selected, row_numbers)

        file_positions = {name: position for name, position in positions.items() if position in stored}
        if not file_positions:
            return batch
        header_names = apply_aliases(self.stored_names, {})
        is_blank = batch.match_values(dict.fromkeys(file_positions, ""))
        is_header = batch.match_any_values(dict.fromkeys(file_positions, tuple(filter(None, header_names))))
        if is_header.any():
            expected_header = {name: header_names[position] for name, position in file_positions.items()}
            if (is_header & ~batch.match_values(expected_header)).any():
                raise DataError(f"{self.name} has a second header in another order: save each table as its own file")
        return batch.filter_rows(~(is_blank | is_header))

    @abstractmethod
    def read_batches(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        """Read `columns` in this process. A column that the table lacks is filled with empty strings."""

    def iter_splits(self, file_index: int, columns: Sequence[str]) -> Iterator[FileSplit]:
        """Yield splits that together have the rows of `read_batches`, in order."""
        yield FileSplit(partial(self.read_batches, file_index, columns), self.file.size)
