"""Extracting feature rows: the first step of `cohort`, `recommend`, `score`, `validate` and `vectors`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date, timedelta
from functools import partial
from typing import Any, Self

import pyarrow as pa

from claims_spark.common.arrays import to_epoch_day
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.root import Config, ReferenceFile
from claims_spark.config.targets import CaseRule
from claims_spark.engine.base import Dataset, Engine, Fingerprints
from claims_spark.ingest.reconciliation.schema import Reconciliation
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.pipeline.stage import compute_file_fingerprints
from claims_spark.prediction.cohort import claimless
from claims_spark.prediction.cohort.event_windows import choose_event_window
from claims_spark.prediction.cohort.source_completeness import SourceCompleteness
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.cohort.time_windows import CohortWindow, choose_default_day, choose_windows
from claims_spark.prediction.features import input_timing, selection
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.event_rows import build_event_rows
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows, build_feature_rows
from claims_spark.prediction.features.families.codes import count_input_codes
from claims_spark.prediction.features.input_timing import InputTiming, PatientAttributesOnly
from claims_spark.prediction.features.selection import TrainingCounts
from claims_spark.records.date_range import DateRange
from claims_spark.records.history import EventsOnly, ForecastHistory
from claims_spark.stages.ingest import CODES, DATE_RANGES, HISTORIES, POPULATION
from claims_spark.storage.arrow_types import COUNT, STRING
from claims_spark.terminology.code_sets.resolution import CodesInUse
from claims_spark.terminology.concepts import ConceptMatrix, ConceptSource
from claims_spark.terminology.systems.registry import format_code_token

#: The `reads` of a stage that extracts feature rows.
FEATURE_READS = (*(f"{HISTORIES}.{field.name}" for field in fields(ForecastHistory)), CODES, DATE_RANGES, POPULATION)

# A stored fraction of 0 would mean that none was recorded.
_MIN_KNOWN_FRACTION = 0.01


@dataclass(frozen=True)
class StudySettings:
    """The config values that feature rows depend on, apart from those of the model's `prediction` section."""

    groupings: list[ReferenceFile]
    titles: list[ReferenceFile]
    seed: int
    has_enrollment: bool
    run_out_days: int | None

    @classmethod
    def from_config(cls, config: Config) -> Self:
        run_out_days = config.prediction.forecast.run_out_days if config.prediction.forecast else None
        return cls(config.groupings, config.titles, config.seed, config.has_enrollment, run_out_days)

    def compute_fingerprints(self, engine: Engine) -> Fingerprints:
        return compute_file_fingerprints([*self.groupings, *self.titles], engine)

    def compute_completeness(
        self, date_ranges: Sequence[DateRange], forecast: ForecastConfig | None
    ) -> SourceCompleteness:
        """Apply the config's run-out, or else the saved model's. Models of format 2 store the default as 0."""
        saved_days = (forecast.run_out_days or None) if forecast else None
        run_out_days = saved_days if self.run_out_days is None else self.run_out_days
        return SourceCompleteness.from_date_ranges(date_ranges, run_out_days)


def validate_member_coverage(context: StageContext[Any], plan: ExtractionPlan) -> None:
    """Raise DataError if the cohort of `plan` would include members whose claims are not in the extract."""
    windows = plan.windows
    forecast, is_observed = windows[0].forecast, windows[0].is_observed
    # A member without claims has no index event and no code of a population.
    if not forecast or not windows[0].has_enrollment or forecast.index_event or plan.population.config.codes:
        return
    context.set_status("checking that the claims cover the members")
    dates = [window.as_of for window in windows if window.as_of]
    first = min(dates) - timedelta(forecast.lookback_days - 1)
    last = forecast.get_horizon_end(max(dates)) if is_observed else max(dates)
    # Without a horizon, an attribute such as last year's cost would define a group with no claims.
    count_members = partial(claimless.count_members, plan.population, first, last, is_observed)
    counts = context.read_blocks(HISTORIES, ForecastHistory).map(count_members)
    claimless.validate_member_claims(counts.sum_by_key(claimless.KEYS, claimless.SUMS), first, last)


def build_windows(
    context: StageContext[Any],
    study: StudySettings,
    days: Sequence[date | None],
    forecast: ForecastConfig | None,
    case_rule: CaseRule,
    is_observed: bool = True,
    first_event_date: date | None = None,
) -> list[CohortWindow]:
    """Return a window for each of `days`, where None is the default day. Raise if the claims do not cover one.

    Under an index event there is one window, for the events from `first_event_date` to the only one of `days`.
    """
    date_ranges = context.read_rows(DATE_RANGES, DateRange)
    template = CohortWindow(None, forecast, case_rule, study.has_enrollment, is_observed)
    if not date_ranges:
        return [template for _ in days]
    completeness = study.compute_completeness(date_ranges, forecast)
    if forecast and forecast.index_event:
        return [choose_event_window(completeness, template, days[0], first_event_date)]
    return choose_windows(completeness, days, template)


def choose_default_date(
    reconciliation: Reconciliation, config: Config, forecast: ForecastConfig | None, observed: bool
) -> date | None:
    """Return the default `as_of` of a saved model with this `forecast`, or None for undated claims.

    If the outcome must be `observed`, as in `validate`, this is the latest index date whose horizon is complete.
    """
    date_ranges = [source.period for source in reconciliation.sources.values() if source.period]
    if not date_ranges:
        return None
    completeness = StudySettings.from_config(config).compute_completeness(date_ranges, forecast)
    return choose_default_day(completeness, forecast, observed)


def extract_feature_rows(context: StageContext[Any], plan: ExtractionPlan) -> Dataset[FeatureRows]:
    context.set_status("extracting features")
    build_rows = build_event_rows if plan.windows[0].event_days else build_feature_rows
    return context.read_blocks(HISTORIES, ForecastHistory).map(partial(build_rows, plan))


def count_training_codes(
    context: StageContext[Any],
    feature_rows: StoredBlocks,
    in_use: CodesInUse,
    splits: Splits,
    target_count: int,
    concept_sources: Sequence[ConceptSource] = (),
) -> TrainingCounts:
    context.set_status("counting training patients")
    concepts = ConceptMatrix.from_codes(in_use.codes, in_use.grouping, concept_sources)
    features = FeatureEncoder.from_tokens(map(format_code_token, in_use.codes), concepts)
    counts = feature_rows.to_dataset(FeatureRows).map(partial(selection.count_training_patients, features, splits))
    sums = counts.sum_by_key(selection.COUNT_KEYS, selection.build_count_schema(target_count))
    return TrainingCounts.from_sums(features, target_count, sums)


def measure_known_fraction(context: StageContext[Any], window: CohortWindow, features: FeatureEncoder) -> float:
    """Return the fraction of all patients' codes in `window` that `features` knows, which monitoring expects."""
    counts = context.read_blocks(HISTORIES, EventsOnly).map(partial(count_input_codes, window))
    sums = counts.sum_by_key(pa.schema({"token": STRING}), pa.schema({"patients": COUNT}))
    fraction = features.compute_known_fraction(sums["token"].combine_chunks(), sums["patients"].to_numpy())
    return max(round(fraction, 2), _MIN_KNOWN_FRACTION)


def measure_input_timing(context: StageContext[Any], plan: ExtractionPlan) -> dict[str, InputTiming]:
    """Return the timing of each custom column that has a value. The result is empty outside a forecast."""
    days = [to_epoch_day(day) for window in plan.windows for day in window.sample_dates]
    if not (days and plan.features.custom_columns):
        return {}
    counts = context.read_blocks(HISTORIES, PatientAttributesOnly).map(partial(input_timing.count_input_timing, days))
    rows = counts.sum_by_key(input_timing.KEYS, input_timing.SUMS).to_pylist()
    rows = [row for row in rows if row["name"] in plan.features.custom_columns]
    return {row["name"]: InputTiming(row["valid"], row["known"], row["dated"]) for row in rows}
