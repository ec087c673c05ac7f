"""The comparison of two runs, which may have different output formats."""

from dataclasses import replace
from datetime import date

from claims_spark.errors import DataError
from claims_spark.outputs.results import Results
from claims_spark.prediction.models.registry import ESTIMATORS
from claims_spark.report.redaction import is_shareable
from claims_spark.report.rows import Row, select_longest_horizon, to_dataclasses
from claims_spark.report.sections.changes import Change, ClaimTotals, EmbeddingSnapshot, StudySnapshot, describe_changes
from claims_spark.report.sections.metrics import Metric, select_shareable_metrics
from claims_spark.storage.manifest import Manifest
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.systems.registry import format_code_label


def _read_claim_totals(results: Results) -> ClaimTotals:
    summary = results.facts("ingest")
    return ClaimTotals(
        digest=results.manifest.stages["ingest"].get_fingerprint("events"),
        patients=summary["patients"],
        events=summary["events"],
        paid=float(summary["paid"]) if summary.get("paid") else None,
        last_date=date.fromisoformat(summary["last_date"]) if summary.get("last_date") else None,
    )


def _read_shareable_codes(results: Results, table: str, *columns: str) -> dict[str, Row]:
    """Return the shareable rows of `table` by code label, in descending order of patient count."""
    rows = results.table(table, ["system", "code", "patients", *columns]).sort_by([("patients", "descending")])
    shareable = [row for row in rows.to_pylist() if is_shareable(row["patients"])]
    return {format_code_label(row["system"], row["code"]): row for row in shareable}


def _read_vector_changes(results: Results) -> EmbeddingSnapshot:
    moved = None
    if results.facts("embed").get("aligned"):
        drift = _read_shareable_codes(results, "drift", "status")
        moved = [code for code, row in drift.items() if row["status"] == "moved"]
    directory = results.manifest.stages["embed"].directory
    return EmbeddingSnapshot(directory, list(_read_shareable_codes(results, "embeddings")), moved)


def _read_clusters(results: Results) -> dict[str, int]:
    return {code: row["cluster"] for code, row in _read_shareable_codes(results, "clusters", "cluster").items()}


def _read_best_metrics(results: Results) -> dict[str, Metric]:
    """Return the overall metric of the best model for each target, under the model's display name."""
    rows = [
        row
        for row in select_longest_horizon(results.table("metrics").to_pylist())
        if row["metric"] in ("roc_auc", "r2")
    ]
    accuracy = {}
    for target, trained in results.facts("train").get("targets", {}).items():
        best = trained["best"]
        metrics = to_dataclasses(Metric, [row for row in rows if (row["target"], row["model"]) == (target, best)])
        if overall := select_shareable_metrics(metrics, [], with_thresholds=False).overall:
            description = ESTIMATORS[best].description if best in ESTIMATORS else ""
            accuracy[target] = replace(overall, model=description or best)
    return accuracy


def read_snapshot(results: Results) -> StudySnapshot:
    return StudySnapshot(
        claims=_read_claim_totals(results) if "events" in results else None,
        vectors=_read_vector_changes(results) if "embeddings" in results else None,
        clusters=_read_clusters(results) if "clusters" in results else None,
        accuracy=_read_best_metrics(results) if "metrics" in results else {},
    )


def compute_changes(previous: Manifest, root: StoragePath, current: Manifest) -> list[Change]:
    """Return what a run changed, with exact counts. The `previous` tables are kept until the next change."""
    try:
        before = read_snapshot(Results(root, Manifest(previous.outdated | previous.stages)))
    except DataError:
        # The run may have been started because a table was damaged.
        return []
    after = read_snapshot(Results(root, current))
    return [] if before == after else describe_changes(before, after, "{:,}".format)
