"""The report's name for the claims sources."""

from claims_spark.config.root import Config
from claims_spark.config.sources import SourceConfig
from claims_spark.report.formatting import format_list
from claims_spark.sources.path_redaction import get_display_name
from claims_spark.storage.path import StoragePath


def _get_display_name(source: SourceConfig) -> str:
    """Return a name for `source` that is never a full path, which can reveal the machine or a patient ID."""
    if source.name:
        return source.name
    if source.query:
        return "an SQL query"
    if len(source.path) != 1:
        return f"{len(source.path)} files or tables" if source.path else "a table"
    path = StoragePath(source.path[0].rstrip("/"))
    return get_display_name(path, path.parent)


def describe_sources(config: Config) -> str:
    """Return `report.source` if it is set, else each source's name or the last component of its path."""
    return config.report.source or format_list(dict.fromkeys(map(_get_display_name, config.source)))
