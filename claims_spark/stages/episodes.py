"""The `episodes` stage: each patient's episodes of care, and their costs by condition."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from claims_spark.analysis.episodes import grouper
from claims_spark.analysis.episodes.rules import EpisodeRule
from claims_spark.config.analysis import EpisodesConfig
from claims_spark.config.root import Config, ReferenceFile
from claims_spark.embedding.cooccurrence.equivalent_codes import parse_equivalent_codes
from claims_spark.outputs.schemas import CLUSTERS, EPISODE_COSTS, EPISODE_ROWS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.records.date_range import DateRange
from claims_spark.records.history import EventsAndClaims
from claims_spark.stages.cooccurrence import EQUIVALENT_CODES
from claims_spark.stages.ingest import DATE_RANGES, HISTORIES, POPULATION
from claims_spark.stages.shared.drug_roll_up import (
    INGREDIENTS,
    ROLLED_UP_CODES,
    read_rolled_up_histories,
)
from claims_spark.stages.shared.ingest_outputs import read_descriptions


@dataclass(frozen=True)
class EpisodeSettings:
    episodes: EpisodesConfig
    has_amounts: bool
    titles: list[ReferenceFile]

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config.episodes.reset_keys("enabled"), any(source.amount for source in config.source), config.titles)


@dataclass(frozen=True)
class EpisodeSummary:
    """`member_months` is None without enrollment spans."""

    by: str
    gap_days: int
    member_months: float | None


def run_episodes(context: StageContext[EpisodeSettings]) -> EpisodeSummary:
    settings = context.settings.episodes
    rule = EpisodeRule.from_clusters(
        clusters=context.read_table(CLUSTERS.name),
        codes=context.read_table(ROLLED_UP_CODES),
        equivalent_codes=parse_equivalent_codes(context.read_table(EQUIVALENT_CODES)),
        by_category=settings.by == "category",
        gap_days=settings.gap_days,
    )
    histories = read_rolled_up_histories(context, EventsAndClaims)
    context.write_table(EPISODE_ROWS, histories.map(partial(grouper.build_episode_rows, rule)))

    context.set_status("summing costs")
    source_ranges = context.read_rows(DATE_RANGES, DateRange)
    date_range = (min(span.first for span in source_ranges), max(span.last for span in source_ranges))
    costs = read_rolled_up_histories(context, grouper.CostView).map(partial(grouper.sum_costs, rule, date_range))
    sums = costs.sum_by_key(grouper.COST_KEYS, grouper.COST_SUMS)
    descriptions = read_descriptions(context, context.settings.titles)
    cost_rows = grouper.build_cost_rows(rule, sums, descriptions, context.settings.has_amounts)
    context.write_small_table(EPISODE_COSTS, cost_rows)
    return EpisodeSummary(settings.by, settings.gap_days, grouper.count_member_months(sums) or None)


EPISODES = Stage(
    name="episodes",
    version=5,
    get_settings=EpisodeSettings.from_config,
    run=run_episodes,
    summary=EpisodeSummary,
    tables=(EPISODE_ROWS, EPISODE_COSTS),
    reads=(
        *(f"{HISTORIES}.{field}" for field in ("events", "claims", "people")),
        *(INGREDIENTS, ROLLED_UP_CODES, DATE_RANGES, POPULATION, EQUIVALENT_CODES, CLUSTERS.name),
    ),
    get_external_inputs=lambda settings, engine: compute_file_fingerprints(settings.titles, engine),
    is_enabled=lambda config: config.embedding.enabled and config.episodes.enabled and config.has_dates,
    get_missing_requirement=lambda config: None if config.has_dates else "source.date",
)
