"""Detection of files that match a layout preset."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from claims_spark.config.sources import InputConfig, load_layouts
from claims_spark.errors import ClaimsError
from claims_spark.sources.column_matching import match_columns, merge_headers, select_used_columns, validate_header
from claims_spark.sources.discovery import FileListing, InputFile, find_files
from claims_spark.sources.file_set import inspect_file, inspect_files
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.path_types import resolve_query_tables
from claims_spark.storage.path import StoragePath


@dataclass(frozen=True)
class LayoutMatch:
    """A matching layout and the `tables` that it reads. `encoding` is set if it differs from the layout's default."""

    layout: str
    encoding: str | None
    spec: InputConfig
    tables: list[FileTable]

    @property
    def unused_columns(self) -> list[str]:
        header = merge_headers(table.header for table in self.tables)
        used = select_used_columns(self.spec, header)
        return [name for name in header if name not in used]


def _inspect_tables(spec: InputConfig, listing: FileListing) -> list[FileTable]:
    file_set = inspect_files(listing, spec)
    file_set.require_columns(spec)
    # A layout's SQL needs columns that no key names.
    return file_set.tables if spec.layout != "meds" or match_columns(["code"], file_set.header) else []


def _inspect_joined_tables(spec: InputConfig) -> list[FileTable]:
    tables = resolve_query_tables(spec, StoragePath.parse).values()
    file_sets = [inspect_files(find_files([StoragePath.parse(path) for path in paths]), spec) for paths in tables]
    validate_header(spec, merge_headers(file_set.header for file_set in file_sets), "")
    return [table for file_set in file_sets for table in file_set.tables]


def _find_fitting_tables(spec: InputConfig, listing: FileListing | None) -> list[FileTable]:
    """Return the tables that `spec` reads, or none if a file does not fit it."""
    try:
        if listing is None:
            return _inspect_joined_tables(spec) if spec.query else []
        return [] if spec.query else _inspect_tables(spec, listing)
    except ClaimsError:
        return []


def detect_layout(
    config_type: type[InputConfig], listing: FileListing | None, encoding: str | None, directories: Sequence[str] = ()
) -> LayoutMatch | None:
    """Return the layout that fits every file of `listing`, or if it is None, that joins files in `directories`."""
    for layout, preset in load_layouts(config_type.record_type).items():
        # A layout's files are often saved again as UTF-8.
        encodings = [encoding] if encoding or "encoding" not in preset else [None, "utf-8"]
        for candidate_encoding in encodings:
            overrides = {"encoding": candidate_encoding} if candidate_encoding else {}
            spec = config_type.model_validate({"layout": layout, "path": list(directories), **overrides})
            if tables := _find_fitting_tables(spec, listing):
                return LayoutMatch(layout, candidate_encoding, spec, tables)
    return None


def select_layout_files(spec: InputConfig, listing: FileListing) -> tuple[list[InputFile], list[InputFile]]:
    """Return the files of `listing` that `spec` either reads or skips without an error, and its crosswalks among them.

    A layout with `file_columns` can thus be given a whole directory, in which it finds the next delivery too.
    """
    files, crosswalks = [], []
    for file in listing.files:
        with contextlib.suppress(ClaimsError):
            tables = [each for each in inspect_file(file, spec, spec.file_columns) if isinstance(each, FileTable)]
            files.append(file)
            if any(match_columns(spec.crosswalk_columns, table.header) for table in tables):
                crosswalks.append(file)
    return files, crosswalks
