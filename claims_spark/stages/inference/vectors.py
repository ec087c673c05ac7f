"""The `vectors` command's stage: each patient's hidden-layer vector under a saved network, as of a day."""

from functools import partial

from claims_spark.common.arrays import append_constants
from claims_spark.outputs.schemas import MODEL_VECTORS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.inference import similarity
from claims_spark.stages.inference import base
from claims_spark.stages.inference.base import BatchKey, BatchSettings, BatchSummary, SavedModel
from claims_spark.stages.shared.feature_rows import FEATURE_READS


def run_vectors(saved: SavedModel, context: StageContext[BatchSettings]) -> BatchSummary:
    """Write the vectors. Before `trained_until`, training patients are excluded: the network has seen their future."""
    key, trained_until = context.settings.key, saved.model.metadata.trained_until
    # Fail before any extraction if the model is not a network.
    similarity.load_patient_embedder(saved.model)
    excluded_ids, note = None, None
    if saved.ids_directory and trained_until and key.day < trained_until:
        excluded_ids = saved.ids_directory
        note = (
            f"Any patient who trained this model was left out, since it learnt their outcomes up to {trained_until}. "
            "From that day on, everyone has a vector."
        )
    prepared = base.prepare_batch(context, saved.model, is_observed=False)
    model = prepared.model
    stored = context.checkpoint(prepared.rows, FeatureRows)
    marked_rows = base.mark_training_patients(context, stored, model.metadata, excluded_ids)
    rows = marked_rows.map(partial(similarity.compute_vector_rows, model))
    context.write_table(MODEL_VECTORS, rows.map(partial(append_constants, key.columns)))
    return BatchSummary.from_key(MODEL_VECTORS.name, key, note)


def build_vectors_stage(saved: SavedModel, key: BatchKey) -> Stage[BatchSettings, BatchSummary]:
    return Stage(
        name="vectors",
        version=2,
        get_settings=partial(BatchSettings.from_config, key),
        run=partial(run_vectors, saved),
        summary=BatchSummary,
        tables=(MODEL_VECTORS,),
        reads=FEATURE_READS,
        get_external_inputs=saved.compute_fingerprints,
    )
