"""The `validate` command's stage: the metrics of a saved model and its baselines on another period or source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.outputs.model_names import read_baselines
from claims_spark.outputs.schemas import VALIDATION, VALIDATION_CALIBRATION
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows
from claims_spark.prediction.evaluation import predictions, tables
from claims_spark.prediction.evaluation.calibration_check import CalibrationCheck, describe_calibration
from claims_spark.prediction.evaluation.exclusions import PatientCounts, find_later_rows, unmark_later_rows
from claims_spark.prediction.evaluation.outcomes import MAX_PATIENTS, PredictionBlock, sample_for_driver
from claims_spark.prediction.features.attributes import resolve_subgroups
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.inference.recalibration import AS_OF_KEY
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.serialization import write_metadata
from claims_spark.prediction.training.model_selection import find_smallest_lead
from claims_spark.stages.inference import base
from claims_spark.stages.inference.base import BatchKey, BatchSettings, BatchSummary, SavedModel
from claims_spark.stages.shared.censoring import read_cohort_counts
from claims_spark.stages.shared.feature_rows import FEATURE_READS
from claims_spark.stages.shared.ingest_outputs import read_population

#: The working tables and the file that the validation report reads, with `validation`.
VALIDATION_GAINS = "validation_gains"
VALIDATION_COMPARISONS = "validation_comparisons"
MODEL_METADATA_FILE = "card.json"


@dataclass(frozen=True)
class ValidationSummary(BatchSummary):
    """The outcome of a validation. A batch of an earlier release has None for the two conclusions.

    Attributes:
        patient_counts: The fields of `PatientCounts`.
        has_learners: Whether the model's training ids were available.
        is_later_period: Whether every horizon begins after the model's training period.
        beats_baselines: Whether the model's average precision or R² is the highest, or None without a baseline.
        conclusion: The sentences that state `is_calibrated`.
    """

    patient_counts: dict[str, int] = field(default_factory=dict)
    has_learners: bool = False
    is_later_period: bool = False
    is_calibrated: bool | None = None
    beats_baselines: bool | None = None
    conclusion: str = ""

    def describe(self, format_count: Callable[[int], str] = "{:,}".format) -> str:
        counts = PatientCounts(**self.patient_counts).describe(self.has_learners, self.is_later_period, format_count)
        return f"{self.conclusion} {counts}".strip()


def _predict_block(
    models: Sequence[FittedModel], max_hash: float, rows: MarkedFeatureRows
) -> Iterator[tuple[list[PredictionBlock], Array]]:
    """Yield a block's sampled predictions, and its counts of later, eligible, evaluated, trained and colliding rows."""
    by_horizon = list(predictions.predict_unseen_patients(models, rows))
    later_count = find_later_rows(models[0].metadata, rows.rows).sum()
    marks = (rows.has_trained.sum(), rows.has_id_collision.sum())
    counts = np.array([later_count, len(rows.rows), len(by_horizon[-1].patients), *marks])
    yield [sample for block in by_horizon for sample in sample_for_driver({0: max_hash}, block)], counts


def _count_patients(metadata: ModelMetadata, ineligible_count: int, row_counts: Sequence[int]) -> PatientCounts:
    eligible, evaluated, trained, collisions = row_counts
    excluded = 0 if metadata.splits.is_cross_validated else trained
    return PatientCounts(
        evaluated=evaluated,
        not_eligible=ineligible_count,
        trained_model=excluded,
        no_outcome=eligible - excluded - evaluated,
        held_out_by_fold=trained - excluded,
        id_collisions=collisions,
    )


def _conclude(summary: ValidationSummary, model: FittedModel, evaluation: tables.EvaluationTables) -> ValidationSummary:
    """Return `summary` with the conclusions on the calibration of `model` and on its lead over the baselines."""
    name = model.metadata.model
    checks = CalibrationCheck.from_metrics(row for row in evaluation.metrics if row["model"] == name)
    conclusion = describe_calibration(checks)
    if model.metadata.training.get(AS_OF_KEY) == str(summary.as_of):
        conclusion += " It was recalibrated as of this day, so only another period can confirm its calibration."
    if model.metadata.forecast and model.metadata.forecast.index_event:
        conclusion += " An eligible patient counts once for each index event."
    lead = find_smallest_lead(
        name, (row for row in evaluation.comparisons if row["horizon_days"] == model.horizon_days)
    )
    return replace(
        summary,
        is_calibrated=not any(check.has_failed for check in checks),
        beats_baselines=bool(lead["value"] > 0) if lead else None,
        conclusion=conclusion,
    )


def _write_tables(
    context: StageContext[BatchSettings], model: FittedModel, evaluation: tables.EvaluationTables
) -> None:
    constants = context.settings.key.columns | {"target": model.metadata.target.name}
    context.write_small_table(VALIDATION, [row | constants for row in evaluation.metrics])
    context.write_small_table(VALIDATION_CALIBRATION, [row | constants for row in evaluation.calibration])
    context.write_small_table(VALIDATION_GAINS, pa.Table.from_pylist(evaluation.gains))
    context.write_small_table(VALIDATION_COMPARISONS, pa.Table.from_pylist(evaluation.comparisons))
    write_metadata(model.metadata, context.directory / MODEL_METADATA_FILE)
    context.require_file(context.directory / MODEL_METADATA_FILE)


def run_validate(
    saved: SavedModel, baselines: Sequence[FittedModel], context: StageContext[BatchSettings]
) -> ValidationSummary:
    settings, population = context.settings, read_population(context)
    subgroups = resolve_subgroups(settings.subgroups, population)
    prepared = base.prepare_batch(context, saved.model, is_observed=True, attributes=subgroups)
    model, metadata = prepared.model, prepared.model.metadata
    models = [
        model,
        *(replace(item, metadata=replace(item.metadata, features=metadata.features)) for item in baselines),
    ]
    stored = context.checkpoint(prepared.rows, FeatureRows)
    context.set_status("predicting")
    marked = base.mark_training_patients(context, stored, metadata, saved.ids_directory)
    cohort_counts = read_cohort_counts(stored)
    row_count = max(population.patient_count, cohort_counts.rows.sum())
    predict = partial(_predict_block, models, MAX_PATIENTS / len(model.horizons) / row_count)
    results = marked.map(partial(unmark_later_rows, metadata)).map(predict).collect()
    later_count, *row_counts = sum((counts for _, counts in results), np.zeros(5, np.int64)).tolist()
    counts = _count_patients(metadata, int(cohort_counts.excluded.sum()), row_counts)
    among = f"among the eligible patients who did not train the model ({counts.trained_model:,} did)"
    samples = [sample for samples, _ in results for sample in samples]
    evaluation = tables.evaluate_horizons(samples, models, settings.bootstrap, settings.study.seed, True, among)
    _write_tables(context, model, evaluation)
    summary = replace(
        ValidationSummary.from_key(VALIDATION.name, settings.key),
        patient_counts=asdict(counts),
        has_learners=saved.ids_directory is not None,
        is_later_period=later_count == row_counts[0],
    )
    summary = _conclude(summary, model, evaluation)
    return replace(summary, note=summary.describe())


def build_validate_stage(saved: SavedModel, key: BatchKey) -> Stage[BatchSettings, ValidationSummary]:
    baselines = read_baselines(saved.model.metadata, saved.directory.parent)
    baseline_ids = {"baselines": " ".join(baseline.metadata.model_id for baseline in baselines)}
    return Stage(
        name="validate",
        version=6,
        get_settings=partial(BatchSettings.from_config, key),
        run=partial(run_validate, saved, baselines),
        summary=ValidationSummary,
        tables=(VALIDATION, VALIDATION_CALIBRATION),
        working_tables=(VALIDATION_GAINS, VALIDATION_COMPARISONS),
        reads=FEATURE_READS,
        get_external_inputs=lambda settings, engine: saved.compute_fingerprints(settings, engine) | baseline_ids,
    )
