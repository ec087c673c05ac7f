"""File discovery. Every file under an input path is either listed for reading, or skipped with a reason."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from claims_spark.errors import DataError
from claims_spark.sources.column_matching import is_pattern
from claims_spark.sources.path_redaction import get_display_name
from claims_spark.storage.filesystems import FileInfo
from claims_spark.storage.output_store import is_output_directory
from claims_spark.storage.path import StoragePath

_OUTPUT_DIRECTORY_REASON = "an output folder of claims-spark"
_WRITER_METADATA = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(committed|started)_\w+|_temporary|_spark_metadata|__MACOSX"
    r"|.*\.crc|~\$.*|thumbs\.db|desktop\.ini|.*_\$folder\$",
    re.I,
)
_DOCUMENT = re.compile(
    r"(read_?me|licen[cs]e|changelog|notice)(\.txt)?|(md5|sha\d+)sums(\.txt)?"
    r"|.*\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|ya?ml|py|ipynb|r|sql|sas|log|md5|sha\d+)",
    re.I,
)


@dataclass(frozen=True)
class InputFile:
    """A file to read. `name` is redacted, and so safe to display."""

    path: StoragePath
    name: str
    size: int
    modified_ns: int


@dataclass(frozen=True)
class SkippedFile:
    name: str
    reason: str

    @property
    def is_output_directory(self) -> bool:
        """True for an output of claims-spark, which a run may create inside its own input."""
        return self.reason == _OUTPUT_DIRECTORY_REASON


@dataclass
class FileListing:
    files: list[InputFile] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def _detect_table_format(directory: StoragePath) -> str | None:
    """Return the table format of `directory`, if it is one whose data files retain deleted rows."""
    if (directory / "_delta_log").exists():
        return "a Delta"
    if (directory / ".hoodie").exists():
        return "a Hudi"
    metadata = directory / "metadata"
    if metadata.is_directory() and any(file.name.endswith(".metadata.json") for file in metadata.list_entries()):
        return "an Iceberg"
    return None


def _require_plain_directory(directory: StoragePath, root: StoragePath) -> None:
    if table_format := _detect_table_format(directory):
        table = get_display_name(directory, root) if directory.uri.startswith(root.uri + "/") else directory.uri
        raise DataError(
            f"{table} is {table_format} table, whose files include deleted rows: give as the path its catalog name, or "
            "a Delta table's own folder with no wildcard, and choose its rows with `filter`"
        )


def _get_skip_reason(entry: StoragePath, info: FileInfo, output: StoragePath | None) -> str | None:
    if _WRITER_METADATA.fullmatch(entry.name):
        return "the bookkeeping of the program that wrote the data"
    if entry.name.startswith("."):
        return "hidden"
    if info.is_directory:
        is_output = (output is not None and entry.is_same_file(output)) or is_output_directory(entry)
        return _OUTPUT_DIRECTORY_REASON if is_output else None
    return "a document, not a table" if _DOCUMENT.fullmatch(entry.name) else None


def _is_meds_root(directory: StoragePath) -> bool:
    """Return True if `directory` is the root of a MEDS data set, whose events are all under `data`."""
    markers = ("metadata/dataset.json", "metadata/codes.parquet", "metadata/subject_splits.parquet")
    return (directory / "data").is_directory() and any((directory / marker).exists() for marker in markers)


def _add_entry(
    entry: StoragePath, info: FileInfo, root: StoragePath, output: StoragePath | None, listing: FileListing
) -> None:
    """Add the file `entry` to `listing`, or recursively the contents of the directory `entry`."""
    if not info.is_directory:
        listing.files.append(InputFile(entry, get_display_name(entry, root), info.size, info.modified_ns))
        return
    if output is not None and entry.is_same_file(output):
        advice = "set output.path to another folder, or one inside it"
        raise DataError(f"{output} is both an input and the output: {advice}")
    _require_plain_directory(entry, root)
    is_meds = _is_meds_root(entry)
    for child, child_info in entry.list_entries().items():
        if is_meds and child.name != "data":
            reason = "outside the data directory of a MEDS data set"
            listing.skipped.append(SkippedFile(get_display_name(child, root), reason))
        else:
            _add_or_skip_entry(child, child_info, root, output, listing)


def _add_or_skip_entry(
    entry: StoragePath, info: FileInfo, root: StoragePath, output: StoragePath | None, listing: FileListing
) -> None:
    if reason := _get_skip_reason(entry, info, output):
        listing.skipped.append(SkippedFile(get_display_name(entry, root), reason))
    else:
        _add_entry(entry, info, root, output, listing)


def _get_display_root(path: StoragePath) -> StoragePath:
    """Return the directory to which the display names of the files of `path` are relative."""
    if path.is_directory():
        return path
    return next((parent for parent in path.ancestors if parent.exists() or not is_pattern(parent.uri)), path.parent)


def _list_path(path: StoragePath, output: StoragePath | None) -> FileListing:
    listing = FileListing()
    root = _get_display_root(path)
    matches = path.glob()
    for directory in {directory for match in matches for directory in match.ancestors}:
        _require_plain_directory(directory, root)
    for match in matches:
        info = match.get_info()
        if info and match == path:
            # A path that is named explicitly is never skipped.
            _add_entry(match, info, root, output, listing)
        elif info and not (output and output in match.ancestors and output not in path.ancestors):
            _add_or_skip_entry(match, info, root, output, listing)
    if not listing.files:
        skipped = "".join(f"; {file.name} is skipped as {file.reason}" for file in listing.skipped[:3])
        cause = skipped if matches or is_pattern(path.uri) else ": no such path"
        raise DataError(f"no files at {path}{cause}")
    return listing


def find_files(paths: Sequence[StoragePath], output: StoragePath | None = None) -> FileListing:
    """List the distinct files that `paths` (files, directories or globs) match, excluding the `output` directory."""
    listings = [_list_path(path, output) for path in paths]
    files = {file.path: file for listing in listings for file in listing.files}
    return FileListing(list(files.values()), [file for listing in listings for file in listing.skipped])
