"""Inspection of all the files of one input, each of which has its own header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from claims_spark.config.sources import InputConfig
from claims_spark.errors import DataError
from claims_spark.sources.column_matching import get_all_patterns, match_columns, merge_headers, validate_header
from claims_spark.sources.discovery import FileListing, InputFile, SkippedFile
from claims_spark.sources.formats import cclf
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.formats.delimited import (
    build_unreadable_error,
    get_compression,
    inspect_delimited,
    read_first_lines,
)
from claims_spark.sources.formats.excel import WORKBOOK_EXTENSIONS, inspect_workbook
from claims_spark.sources.formats.parquet import inspect_parquet
from claims_spark.sources.formats.sas import SAS_EXTENSIONS, inspect_sas

QUERY_SOURCE_NAME = "the query"
_UNSUPPORTED_EXTENSION = re.compile(r"\.(dta|sav|rds|zip|7z|tar|tgz|xz|json|jsonl|ndjson|xml|avro|orc)(\.gz)?$", re.I)


@dataclass(frozen=True)
class SourceFile:
    """The provenance of rows: a file, a sheet, a table or a query.

    `name` is safe to display, and `uri` is not. `numeric_keys` has the normalized names of the numeric columns.
    """

    name: str
    uri: str
    numeric_keys: frozenset[str] = frozenset()


@dataclass
class FileSet:
    """The `tables` of rows, and the tables of `crosswalk` ids, which are among the `skipped` too."""

    tables: list[FileTable] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    crosswalks: list[FileTable] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return merge_headers(table.header for table in self.tables)

    @property
    def source_files(self) -> list[SourceFile]:
        return [SourceFile(table.name, table.file.path.uri, table.numeric_keys) for table in self.tables]

    def require_columns(self, spec: InputConfig) -> None:
        """Raise ConfigError if a file lacks a column that `spec` requires."""
        names_by_header = {tuple(table.header): table.name for table in reversed(self.tables)}
        for header, name in names_by_header.items():
            validate_header(spec, header, name)


def _read_magic_bytes(file: InputFile) -> bytes:
    try:
        with file.path.open() as stream:
            return bytes(stream.read(4))
    except OSError:
        raise build_unreadable_error(file) from None


def inspect_file(
    file: InputFile, spec: InputConfig, expected_names: Sequence[str]
) -> Sequence[FileTable | SkippedFile]:
    """Return the tables in `file`: one per sheet for a workbook, and otherwise one."""
    name = file.path.name.lower()
    if unsupported := _UNSUPPORTED_EXTENSION.search(name):
        format_name = "JSON" if "json" in unsupported[1] else unsupported[1].upper()
        raise DataError(f"{file.name} holds {format_name}, which is not read: save its claims as CSV or Parquet")
    if not file.size:
        return [SkippedFile(file.name, "empty")]
    if cclf.UNUSED_FILE_NAME.search(name) and spec.file_columns:
        return [SkippedFile(file.name, "a CCLF file with no claims")]
    if name.endswith(SAS_EXTENSIONS):
        return [inspect_sas(file, spec.encoding, spec.aliases)]
    magic_bytes = _read_magic_bytes(file)
    if magic_bytes == b"PAR1":
        return [inspect_parquet(file, spec.aliases)]
    if name.endswith(WORKBOOK_EXTENSIONS):
        return inspect_workbook(file, expected_names, spec)
    if magic_bytes.startswith(b"\x1f\x8b") and not get_compression(file):
        raise DataError(f"{file.name} is compressed with gzip: end its name in .gz")
    lines = read_first_lines(file, spec.encoding)
    fixed_width = cclf.inspect_cclf(file, lines, spec.encoding, spec.aliases)
    table = fixed_width or inspect_delimited(file, spec.encoding, expected_names, spec.aliases, lines)
    return [table or SkippedFile(file.name, "empty")]


def inspect_files(listing: FileListing, spec: InputConfig) -> FileSet:
    """Read the header of every file."""
    names = get_all_patterns(spec)
    expected_names = [*names, *(alias for name in names for alias in spec.aliases.get(name, []))]
    expected_names += spec.crosswalk_columns
    file_set = FileSet(skipped=list(listing.skipped))
    for result in (result for file in listing.files for result in inspect_file(file, spec, expected_names)):
        if isinstance(result, SkippedFile):
            file_set.skipped.append(result)
        elif spec.crosswalk and len(match_columns(spec.crosswalk_columns, result.header)) == 2:
            file_set.crosswalks.append(result)
            file_set.skipped.append(SkippedFile(result.name, "read as the crosswalk of patient ids"))
        elif spec.file_columns and not match_columns(spec.file_columns, result.header):
            file_set.skipped.append(SkippedFile(result.name, "another type of file: it has none of file_columns"))
        else:
            file_set.tables.append(result)
    if not file_set.tables:
        required = f" with a column of file_columns ({', '.join(spec.file_columns)})" if spec.file_columns else ""
        raise DataError(f"the input is empty: {listing.files[0].name} has no table{required}")
    return file_set
