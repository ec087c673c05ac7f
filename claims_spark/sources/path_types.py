"""Classification of an input's `path` as files, a Delta table or a catalog table."""

import difflib
import re
from collections.abc import Callable
from typing import Literal

from claims_spark.config.sources import InputConfig
from claims_spark.errors import DataError, format_suggestion
from claims_spark.storage.path import StoragePath

PathType = Literal["files", "delta", "catalog"]
#: Resolves a path from the config to a storage path that this process can access.
PathResolver = Callable[[str], StoragePath]

_CATALOG_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")
# A difflib ratio above that of the table name `raw.claims` to a directory `claims`.
_MISTYPED_SIMILARITY = 0.8
_FILE_EXTENSION = re.compile(r"\.(csv|tsv|psv|txt|dat|gz|bz2|zst|parquet|pq|xls[xmb]?|ods|sas7bdat|xpt|zip)$", re.I)


def detect_path_type(path: str, resolve_path: PathResolver) -> PathType:
    storage_path = resolve_path(path)
    if (storage_path / "_delta_log").exists():
        return "delta"
    is_table_name = _CATALOG_NAME.fullmatch(path) and not _FILE_EXTENSION.search(path)
    return "catalog" if is_table_name and not storage_path.exists() else "files"


def resolve_query_tables(spec: InputConfig, resolve_path: PathResolver) -> dict[str, list[str]]:
    """Return the paths for each `{name}` in `spec.query`. `spec.tables` are resolved inside `spec.path` first."""
    tables = {"source": spec.path} if spec.path else {}
    for name, path in spec.tables.items():
        nested_paths = [f"{directory}/{path}" for directory in spec.path if (resolve_path(directory) / path).glob()]
        tables[name] = nested_paths or [path]
    return {name: paths for name, paths in tables.items() if f"{{{name}}}" in (spec.query or "")}


def list_input_paths(spec: InputConfig, resolve_path: PathResolver) -> list[str]:
    """Return every path that reading `spec` accesses."""
    if not spec.query:
        return spec.path
    return [path for paths in resolve_query_tables(spec, resolve_path).values() for path in paths]


def validate_table_names(spec: InputConfig, resolve_path: PathResolver) -> None:
    """Raise DataError if a path of `spec` has the form of a table name, but is more likely a mistyped file name.

    Call it only if no catalog is configured. It rejects a name with no schema, and one that resembles a file's.
    """
    for path in list_input_paths(spec, resolve_path):
        if not _CATALOG_NAME.fullmatch(path) or detect_path_type(path, resolve_path) != "catalog":
            continue
        storage_path = resolve_path(path)
        names = [entry.name for entry in storage_path.parent.list_entries()]
        if "." not in path or difflib.get_close_matches(path, names, 1, _MISTYPED_SIMILARITY):
            advice = format_suggestion(path, names) or "."
            advice += f" If {path} is a table of a catalog, set engine: spark"
            raise DataError(f"path: no such path {storage_path}{advice}")
