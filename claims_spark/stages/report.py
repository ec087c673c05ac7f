"""The `report` stage. It reads small tables on the driver, and renders the results of every enabled stage."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from claims_spark.common.versions import get_versions
from claims_spark.config.root import Config
from claims_spark.outputs import schemas
from claims_spark.outputs.report_files import validate_report_paths
from claims_spark.outputs.results import Results
from claims_spark.outputs.run_diff import read_snapshot
from claims_spark.outputs.schemas import ABLATION, ATTRITION, COMPARISONS, CURVES, GAINS, METRICS, PROXIES
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.prediction.models.serialization import read_model
from claims_spark.prediction.training.model_selection import ModelSelection
from claims_spark.report.redaction import RUNTIME_CONFIG_KEYS
from claims_spark.report.rows import Row
from claims_spark.report.sections.changes import StudySnapshot, describe_changes
from claims_spark.report.sections.definitions import describe_target
from claims_spark.report.sections.period import find_gaps
from claims_spark.stages.cluster import CLUSTER
from claims_spark.stages.cohort import COHORT
from claims_spark.stages.comorbidity import COMORBIDITY
from claims_spark.stages.cooccurrence import COOCCURRENCE
from claims_spark.stages.embed import EMBED
from claims_spark.stages.episodes import EPISODES
from claims_spark.stages.ingest import CODES, INGEST, POPULATION
from claims_spark.stages.patient_vectors import PATIENT_VECTORS
from claims_spark.stages.recommend import RECOMMEND
from claims_spark.stages.report_codes import CODE_TABLES, read_code_section, read_cost_section
from claims_spark.stages.shared.ingest_outputs import read_descriptions
from claims_spark.stages.train import TRAIN
from claims_spark.storage.manifest import Manifest
from claims_spark.storage.output_store import MODELS_DIRECTORY

if TYPE_CHECKING:
    from claims_spark.report.sections.targets import TargetSection

_TARGET_TABLES = (
    *(METRICS, GAINS, COMPARISONS, CURVES, ATTRITION, ABLATION, PROXIES),
    *(schemas.ADMISSION_TYPES, schemas.CALIBRATION, schemas.FAMILY_IMPORTANCE),
)
_SUMMARIZED_STAGES: tuple[Stage[Any, Any], ...] = (
    *(INGEST, COOCCURRENCE, EMBED, CLUSTER, COMORBIDITY, EPISODES),
    *(PATIENT_VECTORS, COHORT, TRAIN, RECOMMEND),
)
_SNAPSHOTS_FILE = "compared.json"
_MAX_SLUG_LENGTH = 60


@dataclass(frozen=True)
class ReportSummary:
    """The names of the files that are published at the root of the output directory."""

    files: list[str]


@dataclass(frozen=True)
class _SnapshotPair:
    """The snapshot that a report shows, and the last that differed from it. The field names are stored keys."""

    now: StudySnapshot
    before: StudySnapshot | None


def _describe_targets(context: StageContext[Config]) -> dict[str, str]:
    descriptions, targets = read_descriptions(context, context.settings.titles), context.settings.prediction.targets
    systems = context.get_summary(INGEST).diagnosis_systems
    return {target.name: describe_target(target, systems, descriptions) for target in targets}


def _build_target_sections(context: StageContext[Config], headings: dict[str, str]) -> list["TargetSection"]:
    from claims_spark.report.sections.targets import TargetRows, TargetSection

    if not context.has_table(METRICS.name):
        return []
    rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for table in (table for table in _TARGET_TABLES if context.has_table(table.name)):
        for row in context.read_table(table.name).to_pylist():
            rows[row["target"]][table.name].append(row)
    directory = context.engine.output / MODELS_DIRECTORY
    sections = []
    for name, trained in context.get_summary(TRAIN).targets.items():
        metadata = {model: read_model(directory / model_id).metadata for model, model_id in trained.models.items()}
        selection = ModelSelection(trained.best, trained.best_baseline, trained.objection)
        sections.append(TargetSection(headings[name], metadata, selection, TargetRows(**rows[name])))
    return sections


def _read_previous_snapshots(context: StageContext[Config]) -> _SnapshotPair | None:
    previous = context.previous_result
    file = context.engine.output / previous.directory / _SNAPSHOTS_FILE if previous else None
    try:
        return TypeAdapter(_SnapshotPair).validate_json(file.read_bytes()) if file and file.exists() else None
    except ValidationError:
        return None


def _update_snapshots(context: StageContext[Config]) -> _SnapshotPair:
    """Store and return the snapshots to compare. If the study is unchanged, keep the previous report's pair."""
    current = read_snapshot(Results(context.engine.output, Manifest(dict(context.upstream))))
    last = _read_previous_snapshots(context)
    snapshots = last if last and last.now == current else _SnapshotPair(current, last.now if last else None)
    (context.directory / _SNAPSHOTS_FILE).write_bytes(TypeAdapter(_SnapshotPair).dump_json(snapshots))
    return snapshots


def run_report(context: StageContext[Config]) -> ReportSummary:
    from claims_spark.report.renderer import ReportPage

    codes = read_code_section(context)
    headings = _describe_targets(context)
    snapshots = _update_snapshots(context)
    ingest = context.get_summary(INGEST)
    page = ReportPage(
        config=context.settings,
        summaries={stage.name: context.get_summary(stage) for stage in _SUMMARIZED_STAGES if context.has_run(stage)},
        versions=get_versions(),
        events_digest=context.upstream[INGEST.name].get_fingerprint(schemas.EVENTS.name),
        targets=_build_target_sections(context, headings),
        skipped=[headings[name] for name in context.get_summary(COHORT).skipped] if context.has_run(COHORT) else [],
        codes=codes,
        costs=read_cost_section(context, codes),
        changes=describe_changes(snapshots.before, snapshots.now) if snapshots.before else [],
        gaps=find_gaps(context.get_table_directory(schemas.EVENTS.name), ingest.first_date, ingest.last_date),
    )
    context.set_status("rendering")
    files = {f"figures/clusters-{name}.png": png for name, png in (codes.projections if codes else {}).items()}
    for target in page.targets:
        slug = re.sub(r"[^\w.+-]+", "_", target.metadata.target.name)[:_MAX_SLUG_LENGTH]
        files |= {f"figures/{name}-{slug}.png": png for name, png in target.render_plots().items()}
    files["report.html"] = page.render().encode()
    for name, content in files.items():
        (context.directory / name).write_bytes(content)
        context.require_file(context.directory / name)
    return ReportSummary(list(files))


REPORT = Stage(
    name="report",
    version=5,
    get_settings=lambda config: config.reset_keys(*RUNTIME_CONFIG_KEYS),
    run=run_report,
    summary=ReportSummary,
    reads=(schemas.EVENTS.name, CODES, POPULATION, *CODE_TABLES, *(table.name for table in _TARGET_TABLES)),
    summaries=[stage.name for stage in _SUMMARIZED_STAGES],
    has_optional_dependencies=True,
    is_enabled=lambda config: config.report.enabled,
    get_external_inputs=lambda config, engine: compute_file_fingerprints(config.titles, engine),
    validate_output_directory=validate_report_paths,
)
