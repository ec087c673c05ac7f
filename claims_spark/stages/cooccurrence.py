"""The `cooccurrence` stage: counting the pairs of codes that fall in a window."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa

from claims_spark.config.analysis import CooccurrenceConfig
from claims_spark.config.root import Config, ReferenceFile
from claims_spark.embedding.cooccurrence import equivalent_codes, matrix
from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow, count_history_pairs, merge_counts
from claims_spark.embedding.cooccurrence.equivalent_codes import EquivalentCodes
from claims_spark.embedding.cooccurrence.matrix import BlockLayout, CountBlock, TotalsOnly
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.engine.base import Dataset, Engine
from claims_spark.errors import DataError
from claims_spark.outputs.schemas import COOCCURRENCES
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.records.history import EventsOnly
from claims_spark.records.limits import MAX_CODES_PER_DAY, MAX_DISTINCT_CODES, PLACEHOLDER_ADVICE
from claims_spark.records.population import Population
from claims_spark.stages.ingest import CODES, HISTORIES, POPULATION
from claims_spark.stages.shared.drug_roll_up import (
    INGREDIENTS,
    ROLLED_UP_CODES,
    write_roll_up,
)
from claims_spark.stages.shared.ingest_outputs import read_grouping, read_population
from claims_spark.terminology.systems.registry import NDC, normalize_system_name

#: Blocks of `CountBlock`.
COUNTS = "counts"
#: The `system` and `code` of each code that is counted as an equivalent code, whose token is in `same_as`.
EQUIVALENT_CODES = "ties"
#: The `system` and `code` of each counted condition, with the distinct `patients` who have any of its codes.
CONDITIONS = "conditions"
# An event yields a few pairs, so a task merges the counts of fewer events than it counts.
_PAIRS_PER_EVENT = 2.5


@dataclass(frozen=True)
class CountingSettings:
    """The `cooccurrence` section, with a `window` of `auto` resolved. `groupings` matter only to NDCs."""

    cooccurrence: CooccurrenceConfig
    groupings: list[ReferenceFile]

    @classmethod
    def from_config(cls, config: Config) -> Self:
        systems = {normalize_system_name(name) for spec in config.source for name in (spec.system, *spec.other_codes)}
        groupings = config.groupings if NDC in systems else []
        return cls(config.cooccurrence.model_copy(update={"window": config.window}), groupings)


@dataclass(frozen=True)
class CountingSummary:
    window: str
    reach: int
    codes: int
    pairs: int


def build_window(settings: CooccurrenceConfig) -> CooccurrenceWindow:
    assert settings.window != "auto"
    reach = {"closest": settings.reach_days, "days": settings.window_days}.get(settings.window, settings.width)
    return CooccurrenceWindow(settings.window, reach, settings.self_pairs)


def build_vocabulary(codes: pa.Table, min_count: int, equivalents: EquivalentCodes) -> Vocabulary:
    vocabulary = Vocabulary.from_event_counts(codes, min_count, equivalents)
    if len(vocabulary) < 2:
        raise DataError(
            f"fewer than two codes occur {min_count} times: provide more claims, or lower cooccurrence.min_count"
        )
    return vocabulary


def build_layout(engine: Engine, vocabulary: Vocabulary) -> BlockLayout:
    block_count = engine.compute_partition_count(int(vocabulary.event_count * _PAIRS_PER_EVENT))
    return BlockLayout(len(vocabulary), min(len(vocabulary), block_count))


def count_cooccurrences(
    engine: Engine, histories: Dataset[EventsOnly], vocabulary: Vocabulary, window: CooccurrenceWindow
) -> Dataset[CountBlock]:
    layout = build_layout(engine, vocabulary)
    partitioner = partial(count_history_pairs, vocabulary, window, layout)
    return histories.partition_by(partitioner, layout.block_count).map(merge_counts)


def _validate_patient_limits(population: Population, window: CooccurrenceWindow) -> None:
    if population.max_distinct_codes > MAX_DISTINCT_CODES:
        raise DataError(f"a patient has over {MAX_DISTINCT_CODES:,} different codes, the limit: {PLACEHOLDER_ADVICE}")
    if window.is_temporal and population.max_codes_per_day > MAX_CODES_PER_DAY:
        raise DataError(f"a patient has over {MAX_CODES_PER_DAY:,} codes on one day, the limit: {PLACEHOLDER_ADVICE}")


def run_cooccurrence(context: StageContext[CountingSettings]) -> CountingSummary:
    settings = context.settings.cooccurrence
    window = build_window(settings)
    _validate_patient_limits(read_population(context), window)
    codes, histories = write_roll_up(context, read_grouping(context, context.settings.groupings))
    equivalents = equivalent_codes.find_equivalent_codes(codes) if settings.tie_revisions else {}
    context.write_small_table(EQUIVALENT_CODES, equivalent_codes.build_equivalent_codes_table(equivalents))
    vocabulary = build_vocabulary(codes, settings.min_count, equivalents)
    context.set_status("counting")
    blocks = count_cooccurrences(context.engine, histories, vocabulary, window)
    counts = context.write_blocks(COUNTS, blocks, CountBlock)
    totals = matrix.merge_row_totals(counts.read_on_driver(TotalsOnly))
    if not totals.weights.any():
        raise DataError(
            f"no two codes fall in the same {window.window_type} window of any patient: check source.patient"
        )
    context.write_small_table(CONDITIONS, vocabulary.table.append_column("patients", pa.array(totals.patients)))
    to_tables = partial(matrix.iter_pair_tables, vocabulary, window.window_type == "patient")
    pair_count = context.write_table(COOCCURRENCES, counts.to_dataset(CountBlock).map(to_tables))
    return CountingSummary(window.window_type, window.radius, len(vocabulary), pair_count)


COOCCURRENCE = Stage(
    name="cooccurrence",
    version=7,
    get_settings=CountingSettings.from_config,
    run=run_cooccurrence,
    summary=CountingSummary,
    tables=(COOCCURRENCES,),
    working_tables=(COUNTS, CONDITIONS, EQUIVALENT_CODES, INGREDIENTS, ROLLED_UP_CODES),
    reads=(f"{HISTORIES}.events", CODES, POPULATION),
    is_enabled=lambda config: config.embedding.enabled,
    get_external_inputs=lambda settings, engine: compute_file_fingerprints(settings.groupings, engine),
)
