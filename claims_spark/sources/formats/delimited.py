"""The reader of delimited text. Both engines parse with Arrow's CSV parser here, so their results are identical."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from claims_spark.common.arrays import Array, to_mask
from claims_spark.errors import DataError
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.formats.row_blocks import RowBlock, RowTooLongError, iter_row_blocks
from claims_spark.sources.header_detection import find_header, validate_header_row
from claims_spark.sources.raw_batch import STRING_DICTIONARY, RawBatch, RowError
from claims_spark.sources.small_blocks import FileSplit

MAX_LINE_BYTES = 2**20
_BYTES_PER_BLOCK = 2**24
_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd"}
_NON_TABULAR_FORMATS = {
    "JSON": re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|\[|$))'),
    "XML": re.compile(r"\s*<[?!\w]"),
    "X12": re.compile(r"ISA\W\d\d\W"),
    "HL7": re.compile(r"[FBM][HS][SH]\|\^"),
}


def get_compression(file: InputFile) -> str | None:
    return _CODECS.get(file.path.name.rpartition(".")[2].lower())


def _build_line_length_error(file: InputFile) -> DataError:
    return DataError(f"{file.name} has a line over the limit of 1 MB; look for an unclosed quote or lost line ends")


def _build_encoding_error(file: InputFile, encoding: str) -> DataError:
    advice = "set `encoding` to the one it was saved in, such as cp1252, cp949 or utf-16"
    return DataError(f"{file.name} is not {encoding} text: {advice}")


def build_unreadable_error(file: InputFile) -> DataError:
    return DataError(f"{file.name} is damaged, cut short or not readable; copy it again")


@contextlib.contextmanager
def _translate_errors(file: InputFile, encoding: str) -> Iterator[None]:
    """Replace decoding and Arrow errors with a DataError, because their messages quote the row."""
    try:
        yield
    except UnicodeError:
        raise _build_encoding_error(file, encoding) from None
    except RowTooLongError:
        raise _build_line_length_error(file) from None
    except (pa.ArrowInvalid, OSError) as error:
        if "UTF8" in str(error):
            raise _build_encoding_error(file, encoding) from None
        raise build_unreadable_error(file) from None


@dataclass(frozen=True)
class DelimitedTable(FileTable):
    """A delimited text file. `header_lines` counts the lines up to and including the header."""

    encoding: str
    separator: str
    header_lines: int

    @property
    def field_count(self) -> int:
        return len(self.stored_names)

    def get_field_types(self, positions: Sequence[int]) -> dict[str, pa.DataType]:
        """Return the name and the type of each field from which `select_column` takes one of `positions`."""
        return dict.fromkeys(map(str, positions), STRING_DICTIONARY)

    def select_column(self, fields: pa.RecordBatch, position: int) -> pa.Array:
        """Return the column at `position` in `stored_names`, given the parsed `fields`."""
        return fields.column(str(position))

    def _iter_block_splits(self, file_index: int, columns: Sequence[str]) -> Iterator[FileSplit]:
        with _translate_errors(self.file, self.encoding), self.file.path.open() as file:
            stream = pa.input_stream(file, compression=get_compression(self.file))
            yield from DelimitedParser(self, file_index, columns, self.header_lines).iter_splits(stream)

    def read_batches(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        for split in self._iter_block_splits(file_index, columns):
            yield from split.read()

    def iter_splits(self, file_index: int, columns: Sequence[str]) -> Iterator[FileSplit]:
        """Read and decompress a large file in this thread, and leave the parsing to the splits."""
        is_large = self.file.size > _BYTES_PER_BLOCK
        return self._iter_block_splits(file_index, columns) if is_large else super().iter_splits(file_index, columns)


class DelimitedParser:
    """A parser for one stream: a whole file, or a Spark input split, for which `skipped_lines` is 0."""

    def __init__(self, table: DelimitedTable, file_index: int, columns: Sequence[str], skipped_lines: int) -> None:
        self._table = table
        self._file_index = file_index
        self._columns = columns
        self._skipped_lines = skipped_lines
        self.row_count = skipped_lines

    def iter_splits(self, stream: Any) -> Iterator[FileSplit]:
        table = self._table
        with _translate_errors(table.file, table.encoding):
            text = pa.transcoding_input_stream(pa.input_stream(stream), table.encoding, "utf-8")
            for block in iter_row_blocks(text, table.separator, self._skipped_lines, _BYTES_PER_BLOCK):
                self.row_count += block.row_count
                yield FileSplit(
                    partial(_BlockParser(table, block).parse, self._file_index, self._columns), block.data.size
                )

    def parse(self, stream: Any) -> Iterator[RawBatch]:
        for split in self.iter_splits(stream):
            yield from split.read()


class _BlockParser:
    """A parser for one block of rows, which shares no state with the other blocks."""

    def __init__(self, table: DelimitedTable, block: RowBlock) -> None:
        self._table = table
        self._block = block
        self._malformed_indices: list[int] = []
        self._errors: list[tuple[int, RowError]] = []
        self._max_malformed_length = 0

    def _handle_invalid_row(self, row: Any) -> str:
        """Record a `row` whose field count differs from the header's, and tell Arrow to skip it."""
        self._max_malformed_length = max(self._max_malformed_length, len(row.text))
        self._malformed_indices.append(row.number - 1)
        row_number = self._block.first_row + row.number - 1
        if row.text.strip(f" \t\r\n\x1a{self._table.separator}"):
            self._errors.append((row_number, RowError.WRONG_WIDTH))
            merged_count = len(row.text.splitlines()) - 1 if row.text.count('"') % 2 else 0
            self._errors += [(row_number + line + 1, RowError.OPEN_QUOTE) for line in range(merged_count)]
        return "skip"

    def _parse_fields(self, types: Mapping[str, pa.DataType]) -> pa.Table:
        """Return the fields that `types` names. The others are only tokenized."""
        data = self._block.data
        offsets = pa.py_buffer(np.array([0, data.size], np.int32))
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, data]).validate(full=True)
        names = [str(position) for position in range(self._table.field_count)]
        read_options = arrow_csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names)
        parse_options = arrow_csv.ParseOptions(
            delimiter=self._table.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._handle_invalid_row,
        )
        convert_options = arrow_csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types))
        return arrow_csv.read_csv(pa.BufferReader(data), read_options, parse_options, convert_options).combine_chunks()

    def _count_rows_in_field(self, field: str, position: int) -> int:
        """Count the rows that a stray quote merged into `field`; 0 if its line breaks are legitimate content."""
        separators_per_row = len(self._table.stored_names) - 1
        # A comma in prose is followed by a space. In a file whose separators are too, the header shows it.
        is_spaced = all(name.startswith(" ") for name in self._table.stored_names[1:])
        separator = re.compile(re.escape(self._table.separator) + ("" if is_spaced else r"(?! [^\W\d])"))
        separator_counts = [len(separator.findall(line)) for line in field.splitlines()]
        has_complete_rows = any(count >= separators_per_row for count in separator_counts[1:])
        joins_two_rows = separator_counts == [separators_per_row - position, position]
        return len(separator_counts) - 1 if has_complete_rows or joins_two_rows else 0

    def _count_merged_rows(self, batch: pa.RecordBatch) -> Array:
        merged_counts = np.zeros(len(batch), np.int64)
        for position, column in enumerate(batch.columns):
            buffer = column.buffers()[2]
            if buffer is None or not (np.frombuffer(buffer, np.uint8) == ord("\n")).any():
                continue
            for row in np.flatnonzero(to_mask(pc.match_substring(column, "\n"))).tolist():
                merged_counts[row] += self._count_rows_in_field(column[row].as_py(), position)
        return merged_counts

    def _drop_merged_rows(self, batch: pa.RecordBatch, row_numbers: Array) -> tuple[pa.RecordBatch, Array]:
        """Check the length of the rows of `batch`, which has every field, and drop those that a stray quote merged."""
        lengths = sum(pc.binary_length(column).to_numpy() for column in batch.columns)
        if np.max(lengths, initial=0) > MAX_LINE_BYTES:
            raise _build_line_length_error(self._table.file)
        merged_counts = self._count_merged_rows(batch)
        for row in np.flatnonzero(merged_counts):
            self._errors += [(row_numbers[row] + line, RowError.OPEN_QUOTE) for line in range(merged_counts[row] + 1)]
        if not merged_counts.any():
            return batch, row_numbers
        return batch.filter(pa.array(merged_counts == 0)), row_numbers[merged_counts == 0]

    def parse(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        """Yield the rows of the block. Malformed rows come last, with empty fields."""
        table, block = self._table, self._block
        positions = table.get_stored_positions(columns)
        types = table.get_field_types(positions)
        needs_all_fields = block.has_quoted_line_breaks or block.max_row_bytes > MAX_LINE_BYTES or not types
        if needs_all_fields:
            types = dict.fromkeys(map(str, range(table.field_count)), pa.string())
        with _translate_errors(table.file, table.encoding):
            fields = self._parse_fields(types)
        if self._max_malformed_length > MAX_LINE_BYTES:
            raise _build_line_length_error(table.file)
        if len(fields):
            (batch,) = fields.to_batches()
            row_numbers = np.arange(block.first_row, block.first_row + block.row_count, dtype=np.int32)
            if self._malformed_indices:
                row_numbers = np.delete(row_numbers, self._malformed_indices)
            if needs_all_fields:
                batch, row_numbers = self._drop_merged_rows(batch, row_numbers)
            stored = {position: table.select_column(batch, position) for position in positions}
            yield table.build_batch(file_index, columns, stored, row_numbers)
        if self._errors:
            row_numbers, errors = np.array(self._errors, np.int64).T
            empty = RawBatch.from_columns(file_index, dict.fromkeys(columns), row_numbers)
            yield replace(empty, errors=errors.astype(np.int8))


def read_first_lines(file: InputFile, encoding: str) -> list[str]:
    lines: list[str] = []
    compression = get_compression(file)
    with _translate_errors(file, encoding), pa.input_stream(file.path.open(), compression=compression) as stream:
        reader = io.TextIOWrapper(stream, encoding, newline="")
        while len(lines) < _HEAD_LINES and (line := reader.readline(MAX_LINE_BYTES + 1)):
            if not lines:
                line = line.removeprefix("\ufeff")
                _require_tabular(file, line)
            if len(line) > MAX_LINE_BYTES:
                raise _build_line_length_error(file)
            if "\0" in line:
                raise _build_encoding_error(file, encoding)
            lines.append(line)
    return lines


def _require_tabular(file: InputFile, first_line: str) -> None:
    for format_name, start in _NON_TABULAR_FORMATS.items():
        if start.match(first_line):
            raise DataError(f"{file.name} holds {format_name}, not a table: save its claims as CSV or Parquet")


def _split_lines(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Return the non-blank rows of `lines`, split at `separator` and keyed by the number of their last line."""
    rows = {}
    reader = csv.reader(lines, delimiter=separator)
    # An oversized field ends the sample here, and is reported when the file is parsed.
    with contextlib.suppress(csv.Error):
        for row in reader:
            if any(value.strip() for value in row):
                rows[reader.line_num] = row
    return rows


def _fit_header_width(header: list[str], rows: list[list[str]]) -> list[str]:
    """Pad or truncate `header` to the modal width of `rows`, if the two differ only by trailing separators."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    extra_fields = header[width:] + [value for row in rows for value in row[len(header) :]]
    return header if "".join(extra_fields).strip() else (header + [""] * width)[:width]


def inspect_delimited(
    file: InputFile,
    encoding: str,
    expected_names: Sequence[str] | None,
    aliases: Mapping[str, list[str]],
    lines: list[str] | None = None,
) -> DelimitedTable | None:
    """Detect the separator and header of `file`; None if it is blank. `expected_names=None` allows no header.

    `lines` are the result of `read_first_lines`, if the caller has it.
    """
    lines = lines or read_first_lines(file, encoding)
    candidates = []
    for separator in _SEPARATORS:
        rows_by_line = _split_lines(lines, separator)
        rows = list(rows_by_line.values())
        if header := find_header(rows, expected_names or ()):
            header_lines = list(rows_by_line)[header.row_index]
            score = (header.match_count, -header_lines, len(header.names))
            candidates.append((score, separator, rows, header, header_lines))
    if not candidates:
        if any(line.strip(_SEPARATORS + " \r\n") for line in lines):
            raise DataError(f"{file.name} has no header of columns separated by commas, semicolons, tabs or pipes")
        return None
    _, separator, rows, header, header_lines = max(candidates, key=lambda candidate: candidate[0])
    if expected_names is not None:
        validate_header_row(header, rows, file.name)
    names = _fit_header_width(header.names, rows[header.row_index + 1 :])
    return DelimitedTable(file, tuple(names), frozenset(), aliases, encoding, separator, header_lines)
