"""The Python daemon of a local session that this package launches (`spark.python.daemon.module`).

Spark puts `pyspark.zip` first on its workers' path. That archive has no bytecode, so each worker would compile PySpark
again. If the archive is part of an installed PySpark, this daemon imports from the installation instead.
"""

import sys
from pathlib import Path


def _is_inside_pyspark_package(entry: str) -> bool:
    return any(parent.name == "pyspark" and (parent / "daemon.py").exists() for parent in Path(entry).parents)


def main() -> None:
    sys.path.sort(key=_is_inside_pyspark_package)
    from pyspark.daemon import manager

    manager()


if __name__ == "__main__":
    main()
