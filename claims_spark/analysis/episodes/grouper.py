"""The episode grouper: a patient's events of one episode type, within a calendar year or until a long gap."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.analysis.episodes.rules import EpisodeRule
from claims_spark.common import arrays
from claims_spark.common.arrays import Array, BoolArray, DayArray, mark_run_starts
from claims_spark.embedding.cooccurrence.vocabulary import OUT_OF_VOCABULARY, build_code_tokens
from claims_spark.ingest.parsing import amounts
from claims_spark.records.enrollment import DAYS_PER_MONTH, Enrollment
from claims_spark.records.history import ClaimLines, Events, EventsAndClaims, PatientAttributes
from claims_spark.storage.arrow_types import AMOUNT_TOTAL, COUNT, INT
from claims_spark.terminology.descriptions import Descriptions

#: The type index of the claims that belong to no episode.
_UNGROUPED = -1
COST_KEYS = pa.schema({"type": INT})
COST_SUMS = pa.schema(
    dict.fromkeys(("episodes", "patients", "days", "costed", "member_days"), COUNT)
    | dict.fromkeys(("cost", "cost_while_enrolled"), AMOUNT_TOTAL)
)


@dataclass(frozen=True)
class CostView(EventsAndClaims):
    """The fields of a history that `sum_costs` reads."""

    people: PatientAttributes


@dataclass(frozen=True)
class _Episodes:
    """A block's episodes, sorted by patient, type and start.

    `event_episode` and `event_code` have one entry per grouped event. `claim_episode` has one per claim for which
    `is_claim_grouped` is True.
    """

    patient: Array
    type_index: Array
    start: DayArray
    end: DayArray
    event_episode: Array
    event_code: Array
    is_claim_grouped: BoolArray
    claim_episode: Array

    def sum_amounts(self, claim_amounts: Array) -> Array:
        """Return each episode's sum of `claim_amounts`, which has one entry per claim of the block."""
        return amounts.sum_amounts_by_group(self.claim_episode, claim_amounts[self.is_claim_grouped], len(self.patient))


def _group_episodes(rule: EpisodeRule, events: Events, claims: ClaimLines) -> _Episodes:
    # The last entry is for claims with no diagnosis.
    code_indices = np.append(rule.codes.get_indices(events.tokens), OUT_OF_VOCABULARY)
    first_day = int(events.day.min(initial=0))
    day_count = int(events.day.max(initial=0)) - first_day + 1
    shape = (max(events.patient_count, 1), len(rule.types), day_count)

    def compute_sort_keys(rows: Events | ClaimLines, mask: BoolArray) -> Array:
        """Return the flat index of (patient, episode type, day) for the `rows` that `mask` selects."""
        types = rule.type_by_code[code_indices[rows.code[mask]]]
        return np.asarray(np.ravel_multi_index((rows.patient[mask], types, rows.day[mask] - first_day), shape))

    is_event_grouped = code_indices[events.code] != OUT_OF_VOCABULARY
    keys = compute_sort_keys(events, is_event_grouped)
    order = np.argsort(keys)
    keys = keys[order]
    group, day = np.divmod(keys, day_count)
    years = np.arange(first_day, first_day + day_count).astype("datetime64[D]").astype("datetime64[Y]").astype(np.int16)
    is_chronic = arrays.to_mask(rule.types["chronic"].combine_chunks())[group % len(rule.types)]
    is_after_gap = np.diff(day, prepend=0) > min(rule.gap_days, day_count)
    is_start = mark_run_starts(group) | np.where(is_chronic, mark_run_starts(years[day]), is_after_gap)
    patient, type_index, start = np.unravel_index(keys[is_start], shape)

    is_claim_grouped = code_indices[claims.code] != OUT_OF_VOCABULARY
    return _Episodes(
        patient=patient,
        type_index=type_index,
        start=(start + first_day).astype(np.int32),
        end=(day[np.roll(is_start, -1)] + first_day).astype(np.int32),
        event_episode=np.cumsum(is_start) - 1,
        event_code=code_indices[events.code[is_event_grouped]][order],
        is_claim_grouped=is_claim_grouped,
        claim_episode=np.searchsorted(keys[is_start], compute_sort_keys(claims, is_claim_grouped), side="right") - 1,
    )


def build_episode_rows(rule: EpisodeRule, history: EventsAndClaims) -> Iterator[pa.Table]:
    """Yield one row per episode. `cost` sums the claims whose first diagnosis is in it, and is null without any."""
    episodes = _group_episodes(rule, history.events, history.claims)
    episode_indices, codes = arrays.find_distinct_pairs(episodes.event_episode, episodes.event_code)
    types = rule.types.take(episodes.type_index)
    tokens = build_code_tokens(rule.codes.table).take(codes)
    columns = {
        "patient_id": history.events.patient_ids.take(episodes.patient),
        "start": arrays.to_date_column(episodes.start),
        "end": arrays.to_date_column(episodes.end),
        "codes": arrays.build_list_column(episode_indices, tokens, len(episodes.patient)),
        "cost": amounts.build_amount_column(episodes.sum_amounts(history.claims.amount)),
    }
    yield pa.table(columns | {name: types[name] for name in types.column_names})


def _to_filled_column(units: Array) -> pa.Array:
    return amounts.build_amount_column(np.where(units == amounts.NO_AMOUNT, 0, units))


def sum_costs(rule: EpisodeRule, date_range: tuple[date, date], history: CostView) -> Iterator[pa.Table]:
    """Yield a block's `COST_SUMS` per episode type, and a row for ungrouped claims that also has the member days."""
    claims = history.claims
    episodes = _group_episodes(rule, history.events, claims)
    enrollment = Enrollment.from_attributes(history.people, *date_range)
    while_enrolled = np.where(enrollment.is_enrolled(claims.patient, claims.day), claims.amount, amounts.NO_AMOUNT)
    costs = episodes.sum_amounts(claims.amount)
    by_episode = {
        "type": episodes.type_index,
        "episodes": np.ones(len(costs), np.int64),
        "patients": (mark_run_starts(episodes.patient) | mark_run_starts(episodes.type_index)).astype(np.int64),
        "days": episodes.end - episodes.start + 1,
        "costed": (costs != amounts.NO_AMOUNT).astype(np.int64),
        "member_days": np.zeros(len(costs), np.int64),
        "cost": _to_filled_column(costs),
        "cost_while_enrolled": _to_filled_column(episodes.sum_amounts(while_enrolled)),
    }
    by_type = pa.table(by_episode).group_by("type", use_threads=False)
    sums = by_type.aggregate([(name, "sum") for name in COST_SUMS.names])
    yield sums.rename_columns([name.removesuffix("_sum") for name in sums.column_names])

    is_ungrouped = ~episodes.is_claim_grouped & (claims.amount != amounts.NO_AMOUNT)
    ungrouped = {
        "type": _UNGROUPED,
        "episodes": 0,
        "patients": len(np.unique(claims.patient[is_ungrouped])),
        "days": 0,
        "costed": 1,
        "member_days": enrollment.day_count,
        "cost": amounts.to_decimal(amounts.sum_amounts(claims.amount[is_ungrouped])),
        "cost_while_enrolled": amounts.to_decimal(amounts.sum_amounts(while_enrolled[is_ungrouped])),
    }
    yield pa.Table.from_pylist([ungrouped], pa.schema([*COST_KEYS, *COST_SUMS]))


def _divide_or_none(amount: Decimal | int, count: float) -> float | None:
    return float(amount) / count if count else None


def count_member_months(sums: pa.Table) -> float:
    """Return the months of enrollment within the claims' date range, over all members, with or without claims."""
    return int(sums["member_days"].to_numpy().sum()) / DAYS_PER_MONTH


def build_cost_rows(
    rule: EpisodeRule, sums: pa.Table, descriptions: Descriptions, has_amounts: bool
) -> list[dict[str, Any]]:
    """Return the rows of `episode_costs`. With `has_amounts`, a last row with no cluster has the ungrouped claims."""
    member_months = count_member_months(sums)

    def compute_metrics(total: dict[str, Any]) -> dict[str, Any]:
        counts = {name: total[name] for name in ("episodes", "patients")}
        counts["mean_days"] = _divide_or_none(total["days"], total["episodes"])
        costs = {
            "cost": total["cost"],
            "cost_per_episode": _divide_or_none(total["cost"], total["episodes"]),
            "cost_per_patient": _divide_or_none(total["cost"], total["patients"]),
            "cost_per_member_month": _divide_or_none(total["cost_while_enrolled"], member_months),
        }
        return counts | costs if total["costed"] else counts

    types = rule.types.to_pylist()
    ungrouped, *totals = sums.sort_by("type").to_pylist()
    rows = []
    for total in totals:
        row = types[total["type"]]
        description = descriptions.get_description(row["system"], row["code"]) if row["code"] else None
        rows.append(row | {"description": description} | compute_metrics(total))
    return [*rows, compute_metrics(ungrouped)] if has_amounts else rows
