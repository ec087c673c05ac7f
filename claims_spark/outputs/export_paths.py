"""The paths that an export may not write: the inputs of its study, and the reserved names of any output directory."""

import os
import posixpath
from collections.abc import Iterator
from urllib.parse import urlsplit

from claims_spark.errors import ConfigError
from claims_spark.outputs.reader import TableReader
from claims_spark.storage.output_store import RESERVED_NAMES, OutputStore, is_output_directory
from claims_spark.storage.path import StoragePath


def _resolve_path(path: StoragePath) -> StoragePath:
    """Return `path` with its symbolic links and `..` components resolved."""
    if not path.scheme:
        return StoragePath(os.path.realpath(path.uri))
    url = urlsplit(path.uri)
    return StoragePath(path.uri.replace(url.path, posixpath.normpath(url.path), 1)) if url.path else path


def _is_readable_output(directory: StoragePath) -> bool:
    try:
        return is_output_directory(directory)
    except OSError:
        # The user may lack read access above the directory that they write to.
        return False


def _is_reserved(path: StoragePath, root: StoragePath) -> bool:
    """Return True if `path` is a reserved name of the output `root`, or of the output that is its parent."""
    # Some file systems ignore case, and a reserved directory can be a link to another disk.
    if path.name.casefold() in RESERVED_NAMES and (path.parent == root or _is_readable_output(path.parent)):
        return True
    return any(path.is_same_file(root / name) for name in RESERVED_NAMES)


def _list_input_paths(results: TableReader) -> Iterator[StoragePath]:
    """Yield the current matches of each input path of the output's stages."""
    for result in [*results.manifest.records, *OutputStore(results.root).read_pending().values()]:
        for path in map(StoragePath.parse, result.inputs["files"]):
            yield from [path] if path.scheme else path.glob()


def validate_export_path(results: TableReader, file: StoragePath) -> None:
    """Raise `ConfigError` if `file` is under a reserved name of any output directory, or is an input of `results`."""
    variants = [file, _resolve_path(file), _resolve_path(file.parent) / file.name]
    paths = list(dict.fromkeys(path for variant in variants for path in (variant, *variant.ancestors)))
    for path in paths:
        if _is_reserved(path, results.root):
            raise ConfigError(f"{file} is among an output's own files, in {path}; set --to to a path outside it")
    if not file.exists():
        return
    is_in_output = any(path.is_same_file(results.root) for path in paths)
    for input_path in _list_input_paths(results):
        contains_output = any(input_path.is_same_file(directory) for directory in results.root.ancestors)
        if any(path.is_same_file(input_path) for path in paths) and not (contains_output and is_in_output):
            raise ConfigError(f"{file} is an input of this study, and is left alone; export to another file")
