"""The report and its plots at the top of the output directory, which may also hold the user's files."""

import re

from claims_spark.errors import DataError
from claims_spark.report import GENERATOR_MARKER
from claims_spark.storage.manifest import StageResult
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath

_PLOT_NAME = re.compile(r"(clusters|roc|precision_recall|calibration|gains|cost_by_decile)-.*\.png")
_MARKER_SEARCH_BYTES = 2048


def is_generated_file(file: StoragePath, stored_copy: StoragePath | None = None) -> bool:
    """Return True if `file` has the report's marker, or the same content as `stored_copy`."""
    if not file.exists() or file.is_directory():
        return False
    content = file.read_bytes()
    if GENERATOR_MARKER.encode() in content[:_MARKER_SEARCH_BYTES]:
        return True
    return stored_copy is not None and stored_copy.exists() and stored_copy.read_bytes() == content


def validate_report_paths(store: OutputStore) -> None:
    """Raise `DataError` if the report or one of its plots would overwrite a user's file."""
    previous = store.read_manifest().get_last_result("report")
    plots = store.root / "figures"
    plot_names = [f"figures/{file.name}" for file in plots.list_entries() if _PLOT_NAME.fullmatch(file.name)]
    conflicts = [plots] if plots.exists() and not plots.is_directory() else []
    for name in ["report.html", *plot_names]:
        file = store.root / name
        stored_copy = store.root / previous.directory / name if previous else None
        if file.exists() and not is_generated_file(file, stored_copy):
            conflicts.append(file)
    if conflicts:
        raise DataError(
            f"{conflicts[0]} was not written by claims-spark, and the report would replace it; move it, or choose "
            "another output"
        )


def write_generated_file(file: StoragePath, content: bytes) -> None:
    """Write a page that belongs to no stage, unless `file` is a user's file."""
    if not file.exists() or is_generated_file(file):
        file.write_bytes(content)


def copy_report(root: StoragePath, report: StageResult, previous: StageResult | None) -> None:
    """Copy the files of `report` to `root`, and delete those that only the `previous` report had."""
    for name in report.summary["files"]:
        content = (root / report.directory / name).read_bytes()
        if not (root / name).exists() or (root / name).read_bytes() != content:
            (root / name).write_bytes(content)
    for name in set(previous.summary["files"] if previous else ()) - set(report.summary["files"]):
        (root / name).delete()
