"""Co-occurrence counts by patient partition, and their merge. Integer weights make it independent of partitioning."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from claims_spark.common.arrays import NO_DAY, Array, DayArray, find_distinct_pairs, mark_run_starts, to_epoch_months
from claims_spark.embedding.cooccurrence.matrix import WEIGHT_UNIT, BlockLayout, CountBlock, PairCounts, RowTotals
from claims_spark.embedding.cooccurrence.vocabulary import OUT_OF_VOCABULARY, Vocabulary
from claims_spark.records.history import Events, EventsOnly
from claims_spark.records.limits import MAX_DISTINCT_CODES

_UNBOUNDED_RADIUS_DAYS = 2**18

# Under `closest`, a pair's weight is  _MIN_DAY_WEIGHT + (1 - _MIN_DAY_WEIGHT) / (1 + days / _HALF_WEIGHT_DAYS).
_MIN_DAY_WEIGHT = 0.2
_HALF_WEIGHT_DAYS = 1
# That weight is quantized to this many steps, and the patient weight takes the remaining factor of WEIGHT_UNIT.
_DAY_WEIGHT_STEPS = 2772

IndexedBlocks = Iterator[tuple[int, CountBlock]]


@dataclass(frozen=True)
class CooccurrenceWindow:
    """The rule that pairs a patient's codes. `radius` is in positions for `sequence`, and otherwise in days.

    `order` is the `patient` window with a weight that encodes which code of the pair came first.
    """

    window_type: Literal["closest", "sequence", "days", "patient", "order"]
    radius: int = 0
    self_pairs: bool = False

    @property
    def is_temporal(self) -> bool:
        """Whether every event counts, rather than only a patient's first event with each code."""
        return self.window_type in ("closest", "sequence", "days")


@dataclass(frozen=True)
class Timeline:
    """Events with their codes' vocabulary indices, sorted by patient and day."""

    patient: Array
    day: DayArray
    code: Array

    @classmethod
    def from_events(cls, events: Events, vocabulary: Vocabulary) -> "Timeline":
        code = vocabulary.get_indices(events.tokens)[events.code]
        is_counted = code != OUT_OF_VOCABULARY
        day = np.where(events.day == NO_DAY, 0, events.day)
        timeline = cls(events.patient[is_counted], day[is_counted], code[is_counted])
        return timeline.drop_same_day_duplicates() if vocabulary.equivalent_codes else timeline

    def drop_same_day_duplicates(self) -> "Timeline":
        """Keep each code once per patient and day; merging equivalent codes can create duplicates."""
        visit = np.cumsum(mark_run_starts(self.patient) | mark_run_starts(self.day)) - 1
        first_events = np.flatnonzero(mark_run_starts(visit))
        visit, code = find_distinct_pairs(visit, self.code)
        return Timeline(self.patient[first_events[visit]], self.day[first_events[visit]], code)

    def select_first_occurrences(self) -> "Timeline":
        """Return each patient's first event with each code, sorted by patient and code."""
        first_day = int(self.day.min(initial=0))
        shape = [int(values.max(initial=0)) + 1 for values in (self.patient, self.code, self.day - first_day)]
        keys = np.sort(np.ravel_multi_index((self.patient, self.code, self.day - first_day), shape))
        patient, code, day = np.unravel_index(keys[mark_run_starts(keys // shape[2])], shape)
        return Timeline(patient.astype(np.int32), (day + first_day).astype(np.int32), code.astype(np.int32))


def _compute_sequence_positions(day: DayArray) -> Array:
    """Assign one position to each day with a claim, and one to each intervening calendar month without any."""
    month = to_epoch_months(day)
    months_passed = np.diff(month, prepend=month[:1])
    is_new_day = np.diff(day, prepend=day[:1]) != 0
    return np.cumsum(np.maximum(months_passed, is_new_day), dtype=np.int32)


def _compute_length_weights(code_counts: Array) -> Array:
    """Return a weight that decreases with history length: a long history says less about any one of its pairs."""
    return np.asarray(np.maximum(code_counts - 1, 1) ** -0.5)


def _quantize(weights: Array, scale: int) -> Array:
    return np.rint(scale * weights).astype(np.int64)


def _build_weight_table(window: CooccurrenceWindow) -> tuple[int, Array]:
    """Return the `mode` and `weight_table` arguments of `kernels.count_rows`."""
    from claims_spark.embedding.cooccurrence import kernels

    steps = np.arange(max(window.radius, MAX_DISTINCT_CODES) + 1)
    mode, weights = {
        "sequence": (kernels.BY_DISTANCE, 1 / np.maximum(steps, 1)),
        "days": (kernels.BY_DISTANCE, np.ones(len(steps))),
        "patient": (kernels.BY_LENGTH, _compute_length_weights(steps)),
        "order": (kernels.BY_ORDER, steps),
    }[window.window_type]
    return mode, _quantize(weights, WEIGHT_UNIT)


def _compute_closest_weights(events: Timeline, radius: int, code_count: int) -> tuple[Array, Array]:
    """Return the `day_weights` and `patient_weights` arguments of `kernels.count_closest`."""
    from claims_spark.common.kernels import count_distinct_pairs

    day_weights = _MIN_DAY_WEIGHT + (1 - _MIN_DAY_WEIGHT) / (1 + np.arange(radius + 1) / _HALF_WEIGHT_DAYS)
    code_counts, _ = count_distinct_pairs(events.patient, events.code, code_count)
    patient_weights = _compute_length_weights(code_counts)
    return _quantize(day_weights, _DAY_WEIGHT_STEPS), _quantize(patient_weights, WEIGHT_UNIT // _DAY_WEIGHT_STEPS)


def _count_blocks(layout: BlockLayout, count_rows: Callable[[Array, Array], tuple[Array, ...]]) -> IndexedBlocks:
    """Yield `(index, block)` for each block. `count_rows(rows, totals)` writes row weights and patient counts."""
    totals = np.zeros((layout.code_count, 2), np.int64)
    for index in range(layout.block_count):
        rows = layout.get_rows(index)
        pairs = PairCounts(*count_rows(rows, totals))
        row_totals = RowTotals(rows, totals[rows, 0], totals[rows, 1], int(pairs.patients.sum(dtype=np.int64)))
        yield index, CountBlock(index, pairs, row_totals)


def count_pairs(timeline: Timeline, window: CooccurrenceWindow, layout: BlockLayout) -> IndexedBlocks:
    from claims_spark.embedding.cooccurrence import kernels

    events = timeline if window.is_temporal else timeline.select_first_occurrences()
    fits_table = window.is_temporal or np.bincount(events.patient).max(initial=0) <= MAX_DISTINCT_CODES
    assert fits_table, "a patient has more than MAX_DISTINCT_CODES codes, the length of the weight table"
    position = _compute_sequence_positions(events.day) if window.window_type == "sequence" else events.day
    radius = window.radius if window.is_temporal else _UNBOUNDED_RADIUS_DAYS
    row_starts, windows = kernels.build_event_windows(events.code, layout.code_count, events.patient, position, radius)
    arguments = (row_starts, windows, np.column_stack([events.code, position]))
    if window.window_type == "closest":
        weights = _compute_closest_weights(events, radius, layout.code_count)
        return _count_blocks(layout, lambda rows, totals: kernels.count_closest(rows, *arguments, *weights, totals))
    weighting = (*_build_weight_table(window), window.self_pairs)
    return _count_blocks(layout, lambda rows, totals: kernels.count_rows(rows, *arguments, *weighting, totals))


def count_inseparable(timeline: Timeline, layout: BlockLayout) -> IndexedBlocks:
    """Return blocks that count the patients in whom one code of a pair never occurs on a day without the other."""
    from claims_spark.embedding.cooccurrence import kernels

    code_count = layout.code_count
    row_starts, windows = kernels.build_event_windows(timeline.code, code_count, timeline.patient, timeline.day, 0)
    day_counts = kernels.count_code_days(timeline.patient, timeline.code, code_count)
    arguments = (row_starts, windows, timeline.code, day_counts, code_count)
    return _count_blocks(layout, lambda rows, _: kernels.count_inseparable(rows, *arguments))


def count_history_pairs(
    vocabulary: Vocabulary, window: CooccurrenceWindow, layout: BlockLayout, history: EventsOnly
) -> IndexedBlocks:
    return count_pairs(Timeline.from_events(history.events, vocabulary), window, layout)


def merge_counts(partial_counts: list[CountBlock]) -> Iterator[CountBlock]:
    """Yield the sum of several tasks' `partial_counts` of one block."""
    from claims_spark.embedding.cooccurrence.kernels import merge_rows

    rows = partial_counts[0].totals.rows
    pairs = [block.pairs for block in partial_counts]
    offsets = np.cumsum([0] + [len(each.columns) for each in pairs[:-1]])
    indptrs = np.stack([each.indptr for each in pairs]) + offsets[:, None]
    entries = zip(*((each.columns, each.weights, each.patients) for each in pairs), strict=True)
    merged = merge_rows(rows, indptrs, *map(np.concatenate, entries))
    weights = np.sum([block.totals.weights for block in partial_counts], axis=0)
    patients = np.sum([block.totals.patients for block in partial_counts], axis=0)
    totals = RowTotals(rows, weights, patients, sum(block.totals.patient_pair_count for block in partial_counts))
    yield CountBlock(partial_counts[0].number, PairCounts(*merged), totals)
