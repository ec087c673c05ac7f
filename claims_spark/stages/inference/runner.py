"""The runner of `score`, `validate` and `vectors`. Each applies a saved model and publishes one batch."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from claims_spark.common.hashing import compute_digest
from claims_spark.outputs.model_names import resolve_model
from claims_spark.outputs.publisher import publish_batch
from claims_spark.pipeline.graph import SUMMARY
from claims_spark.pipeline.runner import Pipeline, Run, Step
from claims_spark.pipeline.stage import AnyStage
from claims_spark.stages.inference.base import BatchKey, SavedModel
from claims_spark.stages.inference.recalibrate import RecalibrationSummary, build_recalibrate_stage
from claims_spark.stages.inference.score import build_score_stage
from claims_spark.stages.inference.validate import build_validate_stage
from claims_spark.stages.inference.vectors import build_vectors_stage
from claims_spark.stages.ingest import INGEST
from claims_spark.stages.shared.feature_rows import choose_default_date
from claims_spark.storage import parquet
from claims_spark.storage.manifest import StageResult
from claims_spark.storage.path import StoragePath

_STAGE_FACTORIES: dict[str, Callable[[SavedModel, BatchKey], AnyStage]] = {
    "score": build_score_stage,
    "validate": build_validate_stage,
    "vectors": build_vectors_stage,
}


def _hash_files(path: StoragePath) -> list[str]:
    file_lists = (parquet.list_data_files(match) if match.is_directory() else [match] for match in path.glob())
    return [hashlib.sha256(file.read_bytes()).hexdigest() for files in file_lists for file in files]


def _compute_data_digest(pipeline: Pipeline, ingested: StageResult) -> str:
    """Return a digest of the content of every input: claims, patient tables, groupings and descriptions.

    The ingest summary is excluded because it names the files, and renaming a file changes no score.
    """
    tables = {name: content for name, content in ingested.digests.items() if name != SUMMARY}
    lookups = [*pipeline.config.groupings, *pipeline.config.titles]
    return compute_digest([tables, [_hash_files(pipeline.engine.resolve_path(lookup.path)) for lookup in lookups]])


def _run_batch(pipeline: Pipeline, stage: AnyStage, run: Run) -> StageResult:
    store = pipeline.store
    cache_key = pipeline.compute_cache_key(stage, run.results)
    for batch in store.read_manifest().batches.values():
        if batch.stage == stage.name and batch.inputs == cache_key and store.is_complete(batch):
            run.steps.append(Step(stage.name, "skipped", "it is up to date", rows=batch.row_counts))
            return batch
    batch = store.create_result(stage.name, cache_key, parent="batches")
    pipeline.execute_stage(stage, batch, run)
    run.steps.append(Step(stage.name, "ran", "it has not run", batch.seconds, batch.row_counts))
    return batch


def _prepare_model(
    pipeline: Pipeline, run: Run, model: str, as_of: date | None, is_observed: bool
) -> tuple[SavedModel, BatchKey]:
    """Read `model`, ingest the config's claims, and choose the day. With undated claims it defaults to today."""
    saved = SavedModel.read(resolve_model(model, pipeline.config, pipeline.engine), pipeline.engine.output)
    metadata = saved.model.metadata
    ingested = pipeline.run_stage(INGEST, run)
    pipeline.validate_result(INGEST, run)
    day = as_of or choose_default_date(
        INGEST.load_summary(run.results), pipeline.config, metadata.forecast, is_observed
    )
    return saved, BatchKey(metadata.model_id, as_of, day or date.today(), _compute_data_digest(pipeline, ingested))


def apply_model(pipeline: Pipeline, command: str, model: str, as_of: date | None) -> tuple[list[Step], StageResult]:
    """Run `command` on the config's claims with `model`, and publish the batch as the current one.

    `model` is a model directory, a model id or the name of a target.
    """
    config = pipeline.config
    with pipeline.start_run(command) as run:
        saved, key = _prepare_model(pipeline, run, model, as_of, is_observed=command == "validate")
        batch = _run_batch(pipeline, _STAGE_FACTORIES[command](saved, key), run)
        batch = replace(batch, summary=batch.summary | {"target": saved.model.metadata.target.name})
        publish_batch(pipeline.store, batch.summary["batch"], batch, config.output, pipeline.engine)
        if command == "validate" and config.report.enabled:
            # The report's libraries take a second to import, which scoring should not pay.
            from claims_spark.stages.inference.validation_report import write_validation_report

            write_validation_report(pipeline.store, config, run.results[INGEST.name], key.data)
    return run.steps, batch


def recalibrate_model(pipeline: Pipeline, model: str, as_of: date | None) -> RecalibrationSummary:
    """Save a copy of `model` that is calibrated on the config's claims. No table is published."""
    with pipeline.start_run("recalibrate") as run:
        stage = build_recalibrate_stage(*_prepare_model(pipeline, run, model, as_of, is_observed=True))
        result = pipeline.store.create_result(stage.name, pipeline.compute_cache_key(stage, run.results))
        pipeline.execute_stage(stage, result, run)
        (pipeline.store.root / result.directory).delete()
    return stage.load_summary({stage.name: result})
