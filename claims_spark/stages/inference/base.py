"""The settings, summary and feature extraction that `score`, `validate` and `vectors` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np

from claims_spark.config.root import Config
from claims_spark.engine.base import Dataset, Engine, Fingerprints
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.prediction.cohort.attrition import require_eligible_patients
from claims_spark.prediction.cohort.population import PopulationFilter
from claims_spark.prediction.cohort.targets import resolve_event_codes, resolve_outcome, validate_target
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.datasets import training_ids
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows, TrainingIdJoin, TrainingPatientIds
from claims_spark.prediction.features.extraction import ExtractionPlan, Extractor, FeatureRows
from claims_spark.prediction.inference import compatibility
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.serialization import read_model
from claims_spark.prediction.monitoring.comparison import compare_feed
from claims_spark.prediction.monitoring.counting import CountingPlan
from claims_spark.prediction.monitoring.differences import Difference, require_no_faults
from claims_spark.prediction.monitoring.feed_counts import FeedCounts
from claims_spark.stages.shared import feature_rows
from claims_spark.stages.shared.censoring import add_censoring_weights, read_cohort_counts
from claims_spark.stages.shared.feature_rows import StudySettings
from claims_spark.stages.shared.ingest_outputs import read_codes_in_use, read_population
from claims_spark.stages.shared.monitoring import count_feed
from claims_spark.storage.path import StoragePath

# If at most this fraction of the matching ids differ in sex or age, those are corrections, and not other patients.
_MAX_CORRECTED_FRACTION = 0.25
# A feature row takes about as much memory as this many events.
_EVENTS_PER_FEATURE_ROW = 20
# A shorter period after training has too few index events to validate on by itself.
_MIN_LATER_EVENT_DAYS = 90


@dataclass(frozen=True)
class BatchKey:
    """The key of a batch: a model, a digest of the claims (`data`) and a `day`. `as_of` is `day` if the user set it."""

    model_id: str
    as_of: date | None
    day: date
    data: str

    @property
    def columns(self) -> dict[str, str | date]:
        """The constant columns that identify the batch's rows in their table."""
        return {"model_id": self.model_id, "as_of": self.day, "data": self.data}


@dataclass(frozen=True)
class BatchSettings:
    key: BatchKey
    study: StudySettings
    has_dates: bool
    bootstrap: int
    sources: list[str]
    accepted_subjects: list[str]
    subgroups: list[str]
    device: str
    explained_fraction: float

    @classmethod
    def from_config(cls, key: BatchKey, config: Config) -> Self:
        study, sources = StudySettings.from_config(config), list(config.sources)
        prediction, accepted = config.prediction, config.monitoring.accept
        return cls(
            key,
            study,
            config.has_dates,
            prediction.bootstrap,
            sources,
            accepted,
            prediction.subgroups,
            prediction.device,
            prediction.explained_fraction,
        )


@dataclass(frozen=True)
class BatchSummary:
    """`batch` is the batch's name, `replaces` is the SQL condition for its rows, and `note` is for the user."""

    batch: str
    replaces: str
    model_id: str
    as_of: date
    data: str
    note: str | None = None

    @classmethod
    def from_key(cls, table: str, key: BatchKey, note: str | None = None) -> Self:
        name = f"{key.model_id}_{key.day}_{key.data}_{table}"
        replaces = " AND ".join(f"{column} = '{value}'" for column, value in key.columns.items())
        return cls(name.removesuffix("_validation"), replaces, key.model_id, key.day, key.data, note)


@dataclass(frozen=True)
class SavedModel:
    """A model, its `directory`, and the directory of its training patients' ids if that exists."""

    model: FittedModel
    directory: StoragePath
    ids_directory: StoragePath | None

    @classmethod
    def read(cls, directory: StoragePath, output: StoragePath) -> Self:
        """Look for the ids in the output that holds the model and then, for a model that was moved, in `output`."""
        model = read_model(directory)
        name = model.metadata.training_ids_name
        roots = (directory.parent.parent, output)
        candidates = [training_ids.get_training_ids_directory(root, name) for root in roots] if name else []
        return cls(model, directory, next((path for path in candidates if path.exists()), None))

    def compute_fingerprints(self, settings: BatchSettings, engine: Engine) -> Fingerprints:
        return settings.study.compute_fingerprints(engine) | {"learners": str(self.ids_directory is not None)}


@dataclass(frozen=True)
class PreparedBatch:
    """A `model` with its target masked, its feature `rows`, and the `feed`'s `differences` from its training claims."""

    model: FittedModel
    rows: Dataset[FeatureRows]
    differences: list[Difference]
    feed: FeedCounts


def _build_windows(
    context: StageContext[BatchSettings], metadata: ModelMetadata, is_observed: bool
) -> list[CohortWindow]:
    """Return the batch's window. Index events are validated from `trained_until` on, once that is long enough ago."""
    key, forecast, cutoff = context.settings.key, metadata.forecast, metadata.trained_until
    if forecast and forecast.index_event:
        forecast = forecast.model_copy(update={"test_from": None})
    first_event_date = cutoff if cutoff and (key.day - cutoff).days >= _MIN_LATER_EVENT_DAYS else None
    study, case_rule = context.settings.study, metadata.case_rule
    return feature_rows.build_windows(context, study, [key.as_of], forecast, case_rule, is_observed, first_event_date)


def prepare_batch(
    context: StageContext[BatchSettings],
    model: FittedModel,
    is_observed: bool,
    attributes: Sequence[str] = (),
    extractors: Sequence[Extractor] = (),
) -> PreparedBatch:
    """Extract the feature rows of `model`, with the further columns of `attributes` and `extractors`.

    The rows use the model's population, forecast, case rule and seed. Ineligible patients are dropped only if
    `is_observed`. Raise DataError if a difference from the training claims would make the scores wrong.
    """
    settings, population = context.settings, read_population(context)
    in_use = read_codes_in_use(context, settings.study.groupings)
    model = compatibility.mask_target_codes(model, in_use)
    model = replace(model, metadata=replace(model.metadata, features=model.metadata.features.add_new_codes(in_use)))
    metadata = model.metadata
    compatibility.validate_model_inputs(metadata, population, settings.has_dates)
    if is_observed:
        validate_target(metadata.target, population)
    forecast = metadata.forecast
    plan = ExtractionPlan(
        windows=_build_windows(context, metadata, is_observed),
        outcomes=[resolve_outcome(metadata.target, in_use)],
        seed=metadata.training.get("seed", 0),
        features=metadata.features,
        keeps_ineligible=not is_observed,
        population=PopulationFilter.from_config(metadata.population, population, in_use),
        event_codes=resolve_event_codes(forecast, population, in_use),
        attributes=attributes,
        extractors=extractors,
    )
    feature_rows.validate_member_coverage(context, plan)
    compatibility.validate_input_timing(metadata, feature_rows.measure_input_timing(context, plan))
    feed = count_feed(context, CountingPlan(plan.windows[0], metadata.features, settings.sources))
    differences = compare_feed(feed, metadata.feed_profile, metadata.known_code_fraction, settings.accepted_subjects)
    require_no_faults(differences, metadata.model_id)
    rows = feature_rows.extract_feature_rows(context, plan)
    needs_weights = is_observed and forecast
    if needs_weights or plan.selects_subset:
        stored = context.checkpoint(rows, FeatureRows)
        require_eligible_patients(read_cohort_counts(stored), plan.exclusion_rules)
        rows = (
            add_censoring_weights(context, plan, stored, metadata.features)
            if needs_weights
            else stored.to_dataset(FeatureRows)
        )
    return PreparedBatch(model, rows, differences, feed)


def mark_training_patients(
    context: StageContext[BatchSettings], rows: StoredBlocks, metadata: ModelMetadata, ids_directory: StoragePath | None
) -> Dataset[MarkedFeatureRows]:
    """Return the feature `rows`, with a flag on the patients whose ids are in `ids_directory`."""
    if ids_directory is None:
        return rows.to_dataset(FeatureRows).map(training_ids.mark_as_unseen)
    # The ids are stored next to the model, where perhaps only the driver can read them.
    copy = context.engine.allocate_scratch()
    training_ids.write_training_ids(training_ids.read_training_ids(ids_directory), copy)

    def run_join(join: TrainingIdJoin) -> Dataset[MarkedFeatureRows]:
        ids = (context.engine.read_blocks(copy, TrainingPatientIds), join.partition_ids)
        partitions = rows.to_dataset(FeatureRows).partition_by(join.partition_rows, join.partition_count, [ids])
        return partitions.map(join.mark_rows)

    event_count = read_population(context).patient_count * _EVENTS_PER_FEATURE_ROW
    task_count = context.engine.compute_partition_count(event_count)
    seed, day, cutoff = metadata.training.get("seed", 0), context.settings.key.day, metadata.trained_until
    variants = training_ids.list_id_normalizations(ids_directory)
    joins = [TrainingIdJoin(task_count, variant, seed, cutoff, day) for variant in variants]
    counts = {join: sum(run_join(join).map(training_ids.count_matches).collect(), np.zeros(2)) for join in joins}
    best = max(joins, key=lambda join: counts[join].sum())
    _, collision_count = counts[best]
    has_other_ids = bool(collision_count > _MAX_CORRECTED_FRACTION * counts[best].sum())
    return run_join(replace(best, checks_demographics=has_other_ids))
