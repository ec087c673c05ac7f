"""The reader of Excel and OpenDocument workbooks, based on calamine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.config.sources import InputConfig
from claims_spark.errors import DataError
from claims_spark.sources.column_matching import get_patterns_by_key, match_columns
from claims_spark.sources.decimal_marks import COMMA, POINT, count_decimal_marks
from claims_spark.sources.discovery import InputFile, SkippedFile
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.header_detection import find_header, validate_header_row
from claims_spark.sources.raw_batch import RawBatch, encode_column

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEAD_ROWS = 200
# A spreadsheet keeps 15 digits of a number. Writing a longer one with an exponent marks it as rounded.
_SIGNIFICANT_DIGITS = 15


def _read_sheets(file: InputFile, sheet_name: str | None = None) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.path.open() as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        names = [sheet_name] if sheet_name else workbook.sheet_names
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        return {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    except (CalamineError, OSError):
        raise DataError(f"{file.name} is a damaged workbook, or has a password") from None


def _format_cell(cell: Any, decimal_comma: bool = False) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.{_SIGNIFICANT_DIGITS}G}".replace(POINT, COMMA if decimal_comma else POINT)


@dataclass(frozen=True)
class SheetTable(FileTable):
    """A sheet. `header_rows` counts the rows up to and including the header.

    Numeric cells in the columns at `comma_positions` are formatted with a decimal comma, to match their string cells.
    """

    sheet: str
    header_rows: int
    comma_positions: frozenset[int] = frozenset()

    @property
    def name(self) -> str:
        return f"{self.file.name}, sheet {self.sheet}"

    def read_batches(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        rows = _read_sheets(self.file, self.sheet)[self.sheet][self.header_rows :]
        stored = {
            index: pa.array([_format_cell(row[index], index in self.comma_positions) for row in rows], pa.string())
            for index in self.get_stored_positions(columns)
        }
        yield self.build_batch(file_index, columns, stored, self.header_rows + 1 + np.arange(len(rows)))


def _find_numeric_columns(names: list[str], rows: list[list[Any]]) -> frozenset[str]:
    """Return the `names` of the columns with any numeric cell, since each cell of a sheet has its own type."""
    columns = zip(names, zip(*rows, strict=True), strict=False)
    return frozenset(name for name, values in columns if any(isinstance(value, int | float) for value in values))


def _unify_decimal_marks(table: SheetTable, rows: list[list[Any]], spec: InputConfig) -> SheetTable:
    """Return `table` with one decimal mark in its columns of amounts and inputs, which may mix numbers with text."""
    patterns = get_patterns_by_key(spec)
    numeric_keys = ("amount", "value", "inputs", "attributes")
    numeric_patterns = [pattern for key in numeric_keys for pattern in patterns.get(key, [])]
    names = match_columns(numeric_patterns, table.header)
    positions = table.get_stored_positions(names)
    strings = [row[position] for position in positions for row in rows if isinstance(row[position], str)]
    column = encode_column(pa.array(strings, pa.string()))
    mark_counts = count_decimal_marks(column.dictionary, np.bincount(column.indices.to_numpy()))
    has_commas = spec.decimal == COMMA if spec.decimal else mark_counts[COMMA] > mark_counts[POINT]
    if not has_commas:
        return table
    numeric_names = table.numeric_names - {table.stored_names[position] for position in positions}
    return replace(table, numeric_names=numeric_names, comma_positions=frozenset(positions))


def inspect_workbook(
    file: InputFile, expected_names: Sequence[str], spec: InputConfig
) -> list[SheetTable | SkippedFile]:
    """Return a table per sheet. If some sheet has several `expected_names`, skip the sheets that have at most one."""
    sheets = _read_sheets(file)
    heads = {name: [list(map(_format_cell, row)) for row in rows[:_HEAD_ROWS]] for name, rows in sheets.items()}
    headers = {name: find_header(head, expected_names) for name, head in heads.items()}
    # A sheet of members shares the patient's column with a sheet of claims, and no other.
    min_matches = min(2, max((header.match_count for header in headers.values() if header), default=0))
    results: list[SheetTable | SkippedFile] = []
    for sheet, header in headers.items():
        if header is None or header.match_count < min_matches:
            results.append(SkippedFile(f"{file.name}, sheet {sheet}", "a sheet without the columns"))
            continue
        validate_header_row(header, heads[sheet], file.name)
        rows = sheets[sheet][header.row_index + 1 :]
        numeric_names = _find_numeric_columns(header.names, rows)
        table = SheetTable(file, tuple(header.names), numeric_names, spec.aliases, sheet, header.row_index + 1)
        results.append(_unify_decimal_marks(table, rows, spec))
    return results
