"""Classification of Spark's exceptions."""

from pyspark.errors import AnalysisException

_NOT_FOUND_CONDITIONS = (
    *("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND", "CATALOG_NOT_FOUND", "NO_SUCH_CATALOG_EXCEPTION"),
    *("PATH_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST", "DELTA_MISSING_DELTA_TABLE", "DELTA_TABLE_NOT_FOUND"),
    # Spark reads the first part of an unknown catalog's table name as a namespace of the session catalog.
    "REQUIRES_SINGLE_PART_NAMESPACE",
)


def is_not_found(error: AnalysisException) -> bool:
    """Return True if `error` reports a missing table or path. The same class also reports a missing privilege."""
    return (error.getCondition() or "").startswith(_NOT_FOUND_CONDITIONS)
