"""The `comorbidity` stage: testing every pair of conditions that enough patients share."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from claims_spark.analysis.comorbidity import pair_tests
from claims_spark.analysis.comorbidity.icd_transition import IcdTransitionFilter
from claims_spark.analysis.comorbidity.pair_tests import FrequentPairs, TestedPairs
from claims_spark.analysis.comorbidity.stratification import Strata, StratumCounts, count_strata
from claims_spark.config.root import Config, ReferenceFile
from claims_spark.embedding.cooccurrence.equivalent_codes import has_both_icd_versions, parse_equivalent_codes
from claims_spark.embedding.cooccurrence.matrix import TotalsOnly, merge_row_totals
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.embeddings import Embeddings
from claims_spark.outputs.schemas import COMORBIDITIES, EMBEDDINGS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.records.date_range import DateRange
from claims_spark.records.history import EventsAndAttributes, EventsOnly
from claims_spark.stages.cooccurrence import EQUIVALENT_CODES, build_layout
from claims_spark.stages.ingest import DATE_RANGES, HISTORIES, POPULATION
from claims_spark.stages.shared.drug_roll_up import (
    INGREDIENTS,
    ROLLED_UP_CODES,
    read_rolled_up_histories,
)
from claims_spark.stages.shared.ingest_outputs import read_grouping, read_population

_HISTORY_FIELDS = (f"{HISTORIES}.events", f"{HISTORIES}.people")


@dataclass(frozen=True)
class ComorbiditySettings:
    min_patients: int
    adjusted: bool
    has_demographics: bool
    dated: bool
    groupings: list[ReferenceFile]

    @classmethod
    def from_config(cls, config: Config) -> Self:
        settings = config.comorbidity
        return cls(settings.min_patients, settings.adjust, config.has_demographics, config.has_dates, config.groupings)


@dataclass(frozen=True)
class ComorbiditySummary:
    """`tests` counts all candidate pairs, over which the false discovery rate is controlled."""

    adjusted: bool
    adjusted_for: list[str]
    min_patients: int
    tests: int


def _list_adjustments(settings: ComorbiditySettings, has_both_versions: bool) -> list[str]:
    applies = {
        "age and sex": settings.has_demographics,
        "the number of conditions": True,
        "the ICD revision": has_both_versions,
    }
    return [name for name in applies if applies[name] and settings.adjusted]


def _build_strata(context: StageContext[ComorbiditySettings], vocabulary: Vocabulary) -> Strata:
    context.set_status("counting strata")
    age_date = max((period.last for period in context.read_rows(DATE_RANGES, DateRange)), default=None)
    counts = read_rolled_up_histories(context, EventsAndAttributes).map(partial(count_strata, vocabulary, age_date))
    return Strata.from_counts(context.checkpoint(counts, StratumCounts).read_on_driver(StratumCounts), len(vocabulary))


def run_comorbidity(context: StageContext[ComorbiditySettings]) -> ComorbiditySummary:
    settings = context.settings
    codes = context.read_table(ROLLED_UP_CODES)
    equivalent_codes = parse_equivalent_codes(context.read_table(EQUIVALENT_CODES))
    vocabulary = Vocabulary.from_patient_counts(codes, settings.min_patients, equivalent_codes)
    summary = ComorbiditySummary(
        adjusted=settings.adjusted,
        adjusted_for=_list_adjustments(settings, has_both_icd_versions(codes)),
        min_patients=settings.min_patients,
        tests=math.comb(len(vocabulary), 2),
    )
    if not summary.tests:
        context.write_small_table(COMORBIDITIES, [])
        return summary

    context.set_status("counting")
    layout = build_layout(context.engine, vocabulary)
    partitioner = partial(pair_tests.count_shared_patients, vocabulary, layout, settings.dated)
    partitions = read_rolled_up_histories(context, EventsOnly).partition_by(partitioner, layout.block_count)
    frequent = partitions.map(partial(pair_tests.merge_pair_counts, settings.min_patients))
    counts = context.checkpoint(frequent, FrequentPairs)

    grouping = read_grouping(context, settings.groupings)
    conditions = pair_tests.ConditionAttributes(
        vocabulary=vocabulary,
        population=read_population(context).patient_count,
        patients=merge_row_totals(counts.read_on_driver(TotalsOnly)).patients,
        strata=_build_strata(context, vocabulary) if settings.adjusted else None,
        transition_filter=IcdTransitionFilter.from_vocabulary(vocabulary),
        vectors=pair_tests.get_unit_vectors(vocabulary, Embeddings(context.read_table(EMBEDDINGS.name))),
        groups=pair_tests.encode_groups([grouping.get_main_group(*code) for code in vocabulary.codes]),
    )
    context.set_status("testing pairs")
    compute_statistics = partial(pair_tests.compute_pair_statistics, conditions)
    tested = context.checkpoint(counts.to_dataset(FrequentPairs).map(compute_statistics), TestedPairs)
    p_values = [block.p_values for block in tested.read_on_driver(pair_tests.PValuesOnly)]
    q_values = pair_tests.QValues.from_p_values(np.concatenate([np.zeros(0), *p_values]), summary.tests)
    context.write_table(COMORBIDITIES, tested.to_dataset(TestedPairs).map(q_values.append_column))
    return summary


COMORBIDITY = Stage(
    name="comorbidity",
    version=6,
    get_settings=ComorbiditySettings.from_config,
    run=run_comorbidity,
    summary=ComorbiditySummary,
    tables=(COMORBIDITIES,),
    reads=(*_HISTORY_FIELDS, INGREDIENTS, ROLLED_UP_CODES, DATE_RANGES, POPULATION, EQUIVALENT_CODES, EMBEDDINGS.name),
    is_enabled=lambda config: config.embedding.enabled and config.comorbidity.enabled,
    get_external_inputs=lambda settings, engine: compute_file_fingerprints(settings.groupings, engine),
)
