"""The `recalibrate` command's stage: a new model with a saved one's weights, calibrated on other claims."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from claims_spark.common.hashing import compute_digest
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.evaluation.exclusions import unmark_later_rows
from claims_spark.prediction.evaluation.outcomes import MAX_PATIENTS
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.inference import recalibration
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.serialization import write_model
from claims_spark.prediction.monitoring.feed_counts import build_profile
from claims_spark.stages.inference import base
from claims_spark.stages.inference.base import BatchKey, BatchSettings, SavedModel
from claims_spark.stages.shared.feature_rows import FEATURE_READS
from claims_spark.stages.shared.ingest_outputs import read_population
from claims_spark.storage.output_store import MODELS_DIRECTORY


@dataclass(frozen=True)
class RecalibrationSummary:
    """The new model and its `directory`. `level_ratio` is its mean prediction over that of `source_model_id`."""

    model_id: str
    directory: str
    source_model_id: str
    as_of: date
    level_ratio: float


def run_recalibrate(saved: SavedModel, context: StageContext[BatchSettings]) -> RecalibrationSummary:
    key, source = context.settings.key, saved.model
    prepared = base.prepare_batch(context, source, is_observed=True)
    stored = context.checkpoint(prepared.rows, FeatureRows)
    context.set_status("predicting")
    marked = base.mark_training_patients(context, stored, source.metadata, saved.ids_directory)
    max_hash = MAX_PATIENTS / len(source.horizons) / read_population(context).patient_count
    sample_rows = partial(recalibration.sample_predictions, prepared.model, max_hash)
    samples = marked.map(partial(unmark_later_rows, source.metadata)).map(sample_rows).collect()
    model, level_ratio = recalibration.recalibrate_model(source, samples)

    prefix = source.metadata.model_id.rpartition("-")[0]
    suffix = compute_digest([key.columns, context.settings.study, context.stage.version])[:10]
    provenance = {recalibration.SOURCE_MODEL_KEY: source.metadata.model_id, recalibration.AS_OF_KEY: str(key.day)}
    metadata = replace(
        model.metadata,
        model_id=f"{prefix}-{suffix}",
        training=source.metadata.training | provenance,
        feed_profile=build_profile(prepared.feed),
    )
    directory = context.engine.output / MODELS_DIRECTORY / metadata.model_id
    write_model(FittedModel(metadata, model.arrays), directory)
    return RecalibrationSummary(metadata.model_id, str(directory), source.metadata.model_id, key.day, level_ratio)


def build_recalibrate_stage(saved: SavedModel, key: BatchKey) -> Stage[BatchSettings, RecalibrationSummary]:
    return Stage(
        name="recalibrate",
        version=1,
        get_settings=partial(BatchSettings.from_config, key),
        run=partial(run_recalibrate, saved),
        summary=RecalibrationSummary,
        reads=FEATURE_READS,
    )
