"""The versions that a run, a model and a report record."""

import contextlib
import platform
from importlib import metadata

from claims_spark.version import __version__

_LIBRARIES = ("pyspark", "pyarrow", "numpy", "numba", "scikit-learn", "torch", "xgboost")


def get_versions() -> dict[str, str]:
    installed = {"claims-spark": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        # Databricks supplies pyspark without its metadata.
        with contextlib.suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed
