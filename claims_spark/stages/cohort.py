"""The `cohort` stage: each target's patients and features, and the shards that all targets share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import TypeAdapter

from claims_spark.common.hashing import compute_digest
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.root import Config
from claims_spark.config.targets import Target
from claims_spark.engine.base import Dataset
from claims_spark.errors import DataError
from claims_spark.outputs.schemas import ADMISSION_TYPES, ATTRITION, COHORTS, FEATURE_ROWS, PROXIES, Table
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.cohort.attrition import (
    compute_attrition,
    get_skip_reason,
    require_eligible_patients,
    require_training_patients,
)
from claims_spark.prediction.cohort.counts import CohortCounts
from claims_spark.prediction.cohort.population import PopulationFilter, validate_identification_population
from claims_spark.prediction.cohort.splits import BUCKET_COUNT, Splits
from claims_spark.prediction.cohort.targets import resolve_event_codes, resolve_outcome, validate_target
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.datasets.cohorts import Cohorts, TargetCohort
from claims_spark.prediction.datasets.score_cohorts import SCORE_SHARDS, add_score_columns, separate_scores
from claims_spark.prediction.datasets.shard_reader import ReaderName, Shard, ShardIndex, select_cohort_subsets
from claims_spark.prediction.datasets.shard_writer import SHARD_PARTITIONS, SHARD_ROWS, ShardPlan
from claims_spark.prediction.datasets.training_ids import TrainingPatientIds, select_training_ids
from claims_spark.prediction.features.attributes import resolve_subgroups
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows
from claims_spark.prediction.features.families.custom import CustomFeature
from claims_spark.prediction.features.selection import merge_training_samples, sample_training_rows
from claims_spark.prediction.features.target_features import SelectedFeatures, select_features
from claims_spark.sources.path_redaction import parse_partition_values
from claims_spark.stages.shared import censoring
from claims_spark.stages.shared import feature_rows as extraction
from claims_spark.stages.shared.admission_mix import write_admission_types
from claims_spark.stages.shared.code_vectors import add_code_vectors
from claims_spark.stages.shared.feature_rows import FEATURE_READS, StudySettings
from claims_spark.stages.shared.ingest_outputs import read_codes_in_use, read_descriptions, read_population
from claims_spark.stages.shared.joiners import extract_joiner_rows
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.code_sets.resolution import CodesInUse

SHARDS = Table("shards", {field.name: field.type for field in SHARD_ROWS})
#: Blocks of `TrainingPatientIds`.
TRAINING_IDS = "learners"

# Small enough to balance across ranks, and far too few batches for Spark to begin a second row group.
_PATIENTS_PER_SHARD = 50_000
# Limits on the sample that fits the custom columns and is audited for proxies: rows, and rows times custom columns.
_MAX_SAMPLE_ROWS = 100_000
_MAX_SAMPLE_VALUES = 20_000_000
_DOWNSTREAM_KEYS = (
    "models",
    "network",
    "xgboost",
    "reader",
    "engine",
    "device",
    "workers",
    "bootstrap",
    "recommendations",
    "explained_fraction",
)


@dataclass(frozen=True)
class CohortSettings:
    prediction: PredictionConfig
    study: StudySettings

    @classmethod
    def from_config(cls, config: Config) -> Self:
        update = {"demographics": config.prediction.demographics and config.has_demographics}
        prediction = config.prediction.reset_keys(*_DOWNSTREAM_KEYS).model_copy(update=update)
        return cls(prediction, StudySettings.from_config(config))


@dataclass(frozen=True)
class TargetSummary:
    name: str
    categories: int
    features: int


@dataclass(frozen=True)
class CohortSummary:
    """`kind` is `forecast` or `identification`. `skipped` maps each target that cannot be trained to the reason.

    `as_of` is the last index date. The `unused_dates` have horizons that extend past the first test date.
    `unused_inputs` maps each omitted column of `patients.inputs` to the reason.
    """

    kind: str
    eligibility: str | None
    as_of: date | None
    targets: list[TargetSummary]
    skipped: dict[str, str]
    folds: int
    unused_dates: list[date]
    unused_inputs: dict[str, str] = field(default_factory=dict)


def read_cohorts(context: StageContext[Any]) -> Cohorts:
    return Cohorts.from_table(context.read_table(COHORTS))


def read_shards(directory: StoragePath, reader: ReaderName = "pyarrow") -> ShardIndex:
    """Return the shards of each split bucket, sorted by shard index."""
    by_bucket = defaultdict(list)
    files = {file: parse_partition_values(file) for file in parquet.list_data_files(directory)}
    # For an empty table, an engine writes one empty file outside any partition.
    for file in sorted((file for file in files if "shard" in files[file]), key=lambda file: int(files[file]["shard"])):
        by_bucket[int(files[file]["slice"])].append(Shard.from_file(file))
    return ShardIndex(dict(by_bucket), reader)


def _plan_extraction(context: StageContext[CohortSettings], in_use: CodesInUse) -> ExtractionPlan:
    config, study, population = context.settings.prediction, context.settings.study, read_population(context)
    for target in config.targets:
        validate_target(target, population)
        if not config.forecast:
            validate_identification_population(config.population, target, in_use)
    for name in config.scores:
        population.resolve_column(name, "prediction.scores")
    forecast = config.forecast
    days: list[date | None] = [*forecast.learning_dates, *forecast.test_dates] if forecast else []
    plan = ExtractionPlan(
        windows=extraction.build_windows(context, study, days or [None], forecast, config.case_rule),
        outcomes=[resolve_outcome(target, in_use) for target in config.targets],
        seed=study.seed,
        features=FeatureEncoder.from_config(config, population),
        population=PopulationFilter.from_config(config.population, population, in_use),
        event_codes=resolve_event_codes(forecast, population, in_use),
        attributes=resolve_subgroups(config.subgroups, population),
    )
    extraction.validate_member_coverage(context, plan)
    return plan


def _collect_sample(plan: ExtractionPlan, feature_rows: StoredBlocks, splits: Splits, counts: CohortCounts) -> pa.Table:
    row_count = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // max(len(plan.features.custom_columns), 1))
    sample_block = partial(sample_training_rows, splits, row_count / max(counts.rows.sum(), 1))
    samples = feature_rows.to_dataset(FeatureRows).map(sample_block).partition_by(lambda sample: [(0, sample)], 1)
    return samples.map(merge_training_samples).collect()[0]


def _write_shard_table(context: StageContext[Any], table: Table, shards: Dataset[pa.Table]) -> None:
    context.write_table(table, shards, partition_by=SHARD_PARTITIONS.names)


def _plan_shards(
    config: PredictionConfig, splits: Splits, counts: CohortCounts, selected: SelectedFeatures
) -> ShardPlan:
    return ShardPlan(
        splits,
        max(1, math.ceil(counts.rows.sum() / BUCKET_COUNT / _PATIENTS_PER_SHARD)),
        selected.shared,
        selected.by_target,
        config.effective_min_codes,
        amount_indices=[index for index, target in enumerate(config.targets) if target.is_amount],
        horizons=config.forecast.horizon_days if config.forecast else [None],
    )


def _write_shards(
    context: StageContext[CohortSettings],
    feature_rows: StoredBlocks,
    joiners: Dataset[FeatureRows] | None,
    plan: ShardPlan,
    scores: tuple[CustomFeature, ...],
) -> ShardIndex:
    blocks = feature_rows.to_dataset(FeatureRows)
    _write_shard_table(context, SHARDS, plan.build_shards(blocks, joiners))
    if scores:
        score_plan = replace(plan, features=add_score_columns(plan.features, scores))
        _write_shard_table(context, replace(SHARDS, name=SCORE_SHARDS), score_plan.build_shards(blocks, None))
    training_ids = blocks.map(partial(select_training_ids, plan.splits))
    context.write_blocks(TRAINING_IDS, training_ids, TrainingPatientIds)
    return read_shards(context.directory / SHARDS.name)


def _compute_fingerprint(context: StageContext[CohortSettings], targets: list[Target], *details: Any) -> str:
    config = context.settings.prediction.reset_keys("subgroups").model_copy(update={"targets": targets})
    return compute_digest([context.input_digest, config.model_dump(), context.settings.study, *details])


def _write_attrition(
    context: StageContext[CohortSettings],
    plan: ExtractionPlan,
    counts: CohortCounts,
    selected: SelectedFeatures,
    shards: ShardIndex,
    splits: Splits,
) -> dict[str, str]:
    """Write each target's attrition. Return the reason for each target that cannot be trained, by name."""
    config = context.settings.prediction
    min_codes = config.effective_min_codes
    rows, skipped = [], {}
    for index, (target, features) in enumerate(zip(config.targets, selected.by_target, strict=True)):
        subsets = select_cohort_subsets(shards, splits, index)
        steps = compute_attrition(counts, index, target, plan.windows[0], plan.exclusion_rules, subsets, min_codes)
        rows += [{"target": target.name, "step": i, **asdict(step)} for i, step in enumerate(steps)]
        if reason := get_skip_reason(target, subsets, len(features.categories), min_codes):
            skipped[target.name] = reason
    context.write_small_table(ATTRITION, rows)
    return skipped


def _write_proxies(
    context: StageContext[CohortSettings], targets: Sequence[TargetCohort], selected: SelectedFeatures
) -> None:
    descriptions = read_descriptions(context, context.settings.study.titles)
    rows = [
        {"target": target.name, **row}
        for target in targets
        for row in selected.build_proxy_rows(target.target_index, descriptions)
    ]
    context.write_small_table(PROXIES, rows)


def _get_last_training_window(windows: Sequence[CohortWindow]) -> CohortWindow:
    last = [window for window in windows if not window.is_tested][-1]
    return replace(last, as_of=last.last_training_date)


def _build_summary(
    window: CohortWindow, cohorts: Cohorts, skipped: dict[str, str], omitted: dict[str, str]
) -> CohortSummary:
    forecast = window.forecast
    eligibility = "enrolment spans" if window.has_enrollment else "claims before the index date alone"
    unused = {*forecast.index_date} - {*forecast.learning_dates, *forecast.test_dates} if forecast else set()
    encoders = {target.name: target.features for target in cohorts.targets}
    return CohortSummary(
        kind="forecast" if forecast else "identification",
        eligibility=eligibility if forecast else None,
        as_of=window.as_of,
        targets=[TargetSummary(name, len(item.categories), len(item.names)) for name, item in encoders.items()],
        skipped=skipped,
        folds=len(cohorts.splits.folds),
        unused_dates=sorted(unused),
        unused_inputs=omitted,
    )


def run_cohort(context: StageContext[CohortSettings]) -> CohortSummary:
    config, study = context.settings.prediction, context.settings.study
    in_use = read_codes_in_use(context, study.groupings)
    plan = _plan_extraction(context, in_use)
    # A forecast's feature rows are stored with their censoring weights, which depend on the selected features.
    store = context.checkpoint if config.forecast else partial(context.write_blocks, FEATURE_ROWS)
    feature_rows = store(extraction.extract_feature_rows(context, plan), FeatureRows)
    counts = censoring.read_cohort_counts(feature_rows)
    require_eligible_patients(counts, plan.exclusion_rules)
    censoring.require_followed_patients(plan, counts)
    require_training_patients(counts)
    splits = Splits.from_counts(counts, config.forecast.test_from if config.forecast else None, config.cross_validate)
    code_counts = extraction.count_training_codes(
        context, feature_rows, in_use, splits, len(config.targets), config.concepts
    )
    sample = _collect_sample(plan, feature_rows, splits, counts)
    timing = extraction.measure_input_timing(context, plan)
    selected = select_features(config, plan.features, code_counts, sample, timing, in_use)
    selected, scores = separate_scores(selected, read_population(context))
    if config.forecast:
        weighted = censoring.add_censoring_weights(context, plan, feature_rows, selected.shared)
        feature_rows = context.write_blocks(FEATURE_ROWS, weighted, FeatureRows)
        counts = censoring.read_cohort_counts(feature_rows)
    if config.code_vectors:
        selected = add_code_vectors(context, feature_rows, splits, selected, study.seed)
    joiners = extract_joiner_rows(context, plan, counts, selected.shared)
    shards = _write_shards(context, feature_rows, joiners, _plan_shards(config, splits, counts, selected), scores)

    skipped = _write_attrition(context, plan, counts, selected, shards, splits)
    targets = [
        TargetCohort(index, target.name, features, _compute_fingerprint(context, [target], splits, features.to_specs()))
        for index, (target, features) in enumerate(zip(config.targets, selected.by_target, strict=True))
        if target.name not in skipped
    ]
    if not targets:
        raise DataError(next(iter(skipped.values())))
    last = _get_last_training_window(plan.windows)
    known_code_fraction = selected.known_code_fraction
    if plan.selects_subset:
        # Monitoring counts the codes of all members, so its expected value must not come from the cohort alone.
        known_code_fraction = extraction.measure_known_fraction(context, last, selected.shared)
    cohorts = Cohorts(
        targets=targets,
        features=selected.shared,
        splits=splits,
        known_code_fraction=known_code_fraction,
        trained_until=last.forecast.get_horizon_end(last.as_of) if last.forecast and last.as_of else last.as_of,
        fingerprint=_compute_fingerprint(context, config.targets),
        training_ids_name=_compute_fingerprint(context, [], splits),
        min_codes=config.effective_min_codes,
        horizons=config.forecast.horizon_days if config.forecast else [],
        scores=scores,
    )
    _write_proxies(context, targets, selected)
    write_admission_types(context, config, feature_rows)
    document = TypeAdapter(Cohorts).dump_json(cohorts).decode()
    context.write_small_table(COHORTS, pa.table({"json": [document]}))
    context.set_digest(COHORTS, document)
    return _build_summary(plan.windows[-1], cohorts, skipped, selected.omitted_columns)


COHORT = Stage(
    name="cohort",
    version=6,
    get_settings=CohortSettings.from_config,
    run=run_cohort,
    summary=CohortSummary,
    tables=(ATTRITION, PROXIES, ADMISSION_TYPES),
    working_tables=(FEATURE_ROWS, COHORTS, SHARDS.name, SCORE_SHARDS, TRAINING_IDS),
    reads=FEATURE_READS,
    is_enabled=lambda config: bool(config.prediction.targets),
    get_missing_requirement=lambda config: None if config.prediction.targets else 'prediction.targets, as in ["585"]',
    get_external_inputs=lambda settings, engine: settings.study.compute_fingerprints(engine),
)
