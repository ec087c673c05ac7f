"""The report of `validate`: every saved model that was validated on the same claims in this output."""

from dataclasses import replace

from claims_spark.common.versions import get_versions
from claims_spark.config.root import Config
from claims_spark.outputs.batch_report import update_batch_report
from claims_spark.outputs.report_files import write_generated_file
from claims_spark.outputs.schemas import EVENTS, VALIDATION, VALIDATION_CALIBRATION
from claims_spark.pipeline.context import parse_summary
from claims_spark.prediction.models.serialization import read_metadata
from claims_spark.prediction.training.model_selection import ModelSelection
from claims_spark.report.redaction import format_count
from claims_spark.report.renderer import ReportPage
from claims_spark.report.sections.definitions import describe_target
from claims_spark.report.sections.period import find_gaps
from claims_spark.report.sections.targets import TargetRows, TargetSection
from claims_spark.stages.inference.validate import (
    MODEL_METADATA_FILE,
    VALIDATION_COMPARISONS,
    VALIDATION_GAINS,
    ValidationSummary,
)
from claims_spark.stages.ingest import INGEST
from claims_spark.storage import parquet
from claims_spark.storage.manifest import StageResult
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems.registry import ICD_DIAGNOSES


def _build_section(directory: StoragePath, batch: StageResult, systems: list[str]) -> TargetSection:
    metadata = read_metadata(directory / MODEL_METADATA_FILE)
    # A batch of an earlier release has only the first two tables.
    names = (VALIDATION.name, VALIDATION_GAINS, VALIDATION_COMPARISONS, VALIDATION_CALIBRATION.name)
    rows = TargetRows(
        *(parquet.read_table(directory / name).to_pylist() if batch.row_counts.get(name) else [] for name in names)
    )
    # The model may have been trained on another ICD version than these claims use.
    heading = describe_target(metadata.target, [*systems, *ICD_DIAGNOSES], Descriptions())
    baselines = {row["model"]: replace(metadata, model=row["model"], thresholds={}) for row in rows.metrics}
    selection = ModelSelection(metadata.model, None, None)
    return TargetSection(heading, baselines | {metadata.model: metadata}, selection, rows, _read_summary(batch))


def _read_summary(batch: StageResult) -> ValidationSummary:
    """Return the summary of `batch`, with the counts in its note rounded as all counts of a report are."""
    # `apply_model` adds `target` after the stage has run.
    stored = {key: value for key, value in batch.summary.items() if key != "target"}
    summary = parse_summary(ValidationSummary, batch.stage, stored)
    return replace(summary, note=summary.describe(format_count)) if summary.patient_counts else summary


def write_validation_report(store: OutputStore, config: Config, ingested: StageResult, data_digest: str) -> None:
    """Write `validation.html` for the batches of `data_digest`. It is also `report.html` if the output has no other."""
    manifest = store.read_manifest()
    reconciliation = INGEST.load_summary({INGEST.name: ingested})
    systems = reconciliation.diagnosis_systems
    batches = [
        batch
        for _, batch in sorted(manifest.batches.items())
        if VALIDATION_GAINS in batch.row_counts and batch.summary["data"] == data_digest and store.is_complete(batch)
    ]
    events_directory = store.root / ingested.directory / EVENTS.name
    page = ReportPage(
        config=config,
        summaries={INGEST.name: reconciliation},
        versions=get_versions(),
        events_digest=ingested.get_fingerprint(EVENTS.name),
        targets=[_build_section(store.root / batch.directory, batch, systems) for batch in batches],
        gaps=find_gaps(events_directory, reconciliation.first_date, reconciliation.last_date),
    )
    content = page.render().encode()
    write_generated_file(store.root / "validation.html", content)
    if not manifest.get_last_result("report"):
        write_generated_file(store.root / "report.html", content)
    update_batch_report(store.root, manifest)
