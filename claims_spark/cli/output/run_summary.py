"""The output of `run`, `score`, `validate`, `vectors` and `export`."""

from collections.abc import Sequence

from claims_spark.cli.output.admission_types import print_admission_types
from claims_spark.cli.output.calibration import print_cost_totals
from claims_spark.cli.output.metrics import print_evaluation, print_model_metrics
from claims_spark.cli.output.tables import print_table
from claims_spark.outputs.batches import SCORES_TABLE, PublishedBatch, get_stored_name, list_batches
from claims_spark.outputs.report_files import is_generated_file
from claims_spark.outputs.results import Results
from claims_spark.outputs.run_diff import compute_changes
from claims_spark.outputs.schemas import BATCH_TABLES
from claims_spark.pipeline.runner import Step
from claims_spark.stages.cluster import CLUSTER
from claims_spark.stages.cohort import COHORT
from claims_spark.stages.embed import EMBED, EmbedSummary
from claims_spark.stages.evaluate import EVALUATE
from claims_spark.stages.inference.recalibrate import RecalibrationSummary
from claims_spark.stages.ingest import INGEST
from claims_spark.stages.recommend import RECOMMEND, RecommendSummary
from claims_spark.stages.report import REPORT
from claims_spark.stages.train import TRAIN
from claims_spark.storage.manifest import Manifest, StageResult
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.systems.registry import format_code_label

_MAX_PRINTED_CODES = 8


def print_cluster(code: str, results: Results) -> None:
    rows = results.table("clusters").to_pylist()
    cluster_id = rows[results.embeddings().resolve_rows(code)[0]]["cluster"]
    members = [row for row in rows if row["cluster"] == cluster_id]
    table_rows = (
        [format_code_label(row["system"], row["code"]), row["patients"], row["description"]]
        for row in members[:_MAX_PRINTED_CODES]
    )
    heading = f"Cluster {cluster_id}, which holds {code} ({len(members)} codes)"
    print_table(heading, ["Code", "Patients", "Description"], table_rows)


def _print_embedding(summary: EmbedSummary) -> None:
    clauses = [f"{summary.codes:,} codes have vectors"]
    if summary.relatedness is not None:
        remark = " (partly circular, because of the prior)" if summary.relatedness_is_circular else ""
        clauses.append(f"CCS relatedness {summary.relatedness:.3f}{remark}")
    if summary.masked_recall:
        clauses.append("masked-code recall {micro:.3f} micro, {macro:.3f} macro".format(**summary.masked_recall))
    if recovery := summary.known_pairs:
        clauses.append(f"AUC {recovery.auc:.3f} on {recovery.pairs} of {recovery.listed} known pairs")
    print("; ".join(clauses) + ".")


def _print_recommendations(summary: RecommendSummary) -> None:
    if summary.recommender:
        print(
            f"Recommendations find {summary.recommender['micro']:.1%} of hidden conditions; the commonest find "
            f"{summary.most_frequent['micro']:.1%}."
        )


def _print_unused_inputs(reasons: dict[str, str]) -> None:
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        others = f" (and {len(names) - 1:,} more likewise)" if len(names) > 1 else ""
        print(f"\nLeft out the input {names[0]}{others}, because {reason}.")


def _print_changes(previous: Manifest, results: Results) -> None:
    if previous.stages == results.manifest.stages:
        return
    changes = compute_changes(previous, results.root, results.manifest)
    if changes:
        print("\nSince the last run:")
    for change in changes:
        print(f"  {change.topic}: {change.text}")


def print_run(steps: Sequence[Step], results: Results, previous: Manifest) -> None:
    """Print the summary of a run. `previous` is the manifest that it replaced."""
    stages = {step.stage: results.manifest.stages[step.stage] for step in steps}
    ingested = INGEST.load_summary(stages)
    rejected_count = sum(row.count for row in ingested.rejects)
    print(f"\n{ingested.events:,} events of {ingested.patients:,} patients; {rejected_count:,} rejects.")
    if EMBED.name in stages:
        _print_embedding(EMBED.load_summary(stages))
    if CLUSTER.name in stages:
        print(f"{CLUSTER.load_summary(stages).k} clusters.")
    if RECOMMEND.name in stages:
        _print_recommendations(RECOMMEND.load_summary(stages))
    if EVALUATE.name in stages:
        tables = (
            results.table(name).to_pylist() for name in ("metrics", "comparisons", "calibration") if name in results
        )
        targets = TRAIN.load_summary(stages).targets
        print_evaluation(results.root, COHORT.load_summary(stages), targets, *tables)
    if COHORT.name in stages:
        cohort = COHORT.load_summary(stages)
        for target, reason in cohort.skipped.items():
            print(f"\nSkipped {target}, because {reason}.")
        _print_unused_inputs(cohort.unused_inputs)
        print_admission_types(results)
    _print_changes(previous, results)
    if up_to_date := [step.stage for step in steps if step.action == "skipped"]:
        print(f"\nUp to date: {', '.join(up_to_date)}.")
    if results.manifest.outdated:
        print(f"Now out of date: {', '.join(results.manifest.outdated)}.")
    print(f"\nOutputs: {results.root}")
    if REPORT.name in stages:
        print(f"Report:  {results.root}/report.html")


def print_plan(steps: Sequence[Step]) -> None:
    rows = ([step.stage, step.action, step.reason] for step in steps)
    print_table("Nothing was run.", ["Stage", "Would", "Why"], rows)


def _print_other_batches(batch: PublishedBatch, batches: Sequence[PublishedBatch]) -> None:
    """Name the `batches` that a user could mistake `batch` for: those of other data, and that of a later date."""
    others = [other for other in batches if other.target == batch.target and other.name != batch.name]
    same_day = [other for other in others if (other.model_id, other.as_of) == (batch.model_id, batch.as_of)]
    if same_day:
        print(f"These batches of the same model and date remain (`export scores --all-batches --as-of {batch.as_of}`):")
    for other in reversed(same_day):
        print(f"  {other}, {other.result.row_counts[SCORES_TABLE]:,} rows")
    latest_day = max((other.as_of for other in others), default=batch.as_of)
    if latest_day > batch.as_of:
        print(f"{batch.target} also has scores as of a later date. `export scores --as-of {latest_day}` writes those.")


def print_batch(root: StoragePath, batch: StageResult) -> None:
    results = Results(root)
    table = BATCH_TABLES[batch.stage].name
    if batch.stage == "validate":
        rows = results.restrict_to(batch).table(table).to_pylist()
        print_model_metrics(f"Validation of {rows[0]['model_id']} as of {rows[0]['as_of']}", rows)
    if batch.row_counts.get("cost_totals"):
        print_cost_totals(results.restrict_to(batch).table("cost_totals").to_pylist())
    print(f"{batch.row_counts[table]:,} rows of {table}, batch {batch.summary['batch']}, are in {root}.")
    if table == SCORES_TABLE:
        batches = list_batches(root, results.manifest, table)
        current = next(other for other in batches if other.name == batch.summary["batch"])
        print(f"The current list is now {current}.")
        _print_other_batches(current, batches)
    if batch.summary.get("note"):
        print(batch.summary["note"])
    if batch.stage == "validate" and is_generated_file(root / "validation.html"):
        print(f"Report: {root}/validation.html")


def print_recalibration(summary: RecalibrationSummary) -> None:
    print(
        f"Recalibrated {summary.source_model_id} as of {summary.as_of}. "
        f"Its predictions are now {summary.level_ratio:.2f} times as high on average."
    )
    print(f"The new model is {summary.directory}. To use it, pass --model {summary.model_id}.")


def print_exported_batches(results: Results, table: str, exported: Sequence[PublishedBatch], all_batches: bool) -> None:
    """Name each batch of `table` that was `exported` and, for `scores`, the related batches that were not."""
    is_selection = get_stored_name(table) == SCORES_TABLE and not all_batches
    stored = list_batches(results.root, results.manifest, SCORES_TABLE) if is_selection else []
    for batch in exported:
        print(f"Batch: {batch}.")
        _print_other_batches(batch, stored)
