"""Counting the patients who share each pair of conditions, and testing the pairs for association."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.analysis.comorbidity.icd_transition import IcdTransitionFilter
from claims_spark.analysis.comorbidity.stratification import Strata
from claims_spark.common.arrays import Array, mark_run_starts
from claims_spark.embedding.cooccurrence import counting
from claims_spark.embedding.cooccurrence.matrix import BlockLayout, CountBlock, RowTotals
from claims_spark.embedding.cooccurrence.vocabulary import MAX_CODES, Vocabulary
from claims_spark.embedding.embeddings import Embeddings, Float32Array, normalize_rows
from claims_spark.records.history import EventsOnly

_PAIRS_PER_BLOCK = 2**18
_NO_GROUP = 0
# A pair is a coding rule if, in this fraction of its patients, one code never occurs on a day without the other.
# In sparse records a frequent pair, such as hypertension and lipid disorder, approaches 0.9.
_CODING_RULE_THRESHOLD = 0.95


@dataclass(frozen=True)
class PartialPairCounts:
    """One task's counts for one block: under the `order` window and, for dated claims, from `count_inseparable`."""

    order: CountBlock
    inseparable: CountBlock | None


def count_shared_patients(
    vocabulary: Vocabulary, layout: BlockLayout, dated: bool, history: EventsOnly
) -> Iterator[tuple[int, PartialPairCounts]]:
    timeline = counting.Timeline.from_events(history.events, vocabulary)
    inseparable = dict(counting.count_inseparable(timeline, layout)) if dated else {}
    for block_index, order in counting.count_pairs(timeline, counting.CooccurrenceWindow("order"), layout):
        yield block_index, PartialPairCounts(order, inseparable.pop(block_index, None))


@dataclass(frozen=True)
class FrequentPairs:
    """A block's pairs and their patient counts. `a` is the more frequent code. Undated, `inseparable` is NaN."""

    a: Array
    b: Array
    both: Array
    a_first: Array
    b_first: Array
    inseparable: Array
    totals: RowTotals


def _compute_pair_keys(block: CountBlock) -> Array:
    """Return a strictly increasing key for each entry of `block`."""
    return np.asarray(block.entry_rows.astype(np.int64) * MAX_CODES + block.pairs.columns)


def merge_pair_counts(min_patients: int, partial_counts: list[PartialPairCounts]) -> Iterator[FrequentPairs]:
    """Yield the pairs of one block that have at least `min_patients` over all tasks."""
    from claims_spark.embedding.cooccurrence.kernels import LATER_UNIT

    (block,) = counting.merge_counts([counts.order for counts in partial_counts])
    inseparable = np.full(len(block.pairs.columns), np.nan, np.float32)
    if same_day_counts := [counts.inseparable for counts in partial_counts if counts.inseparable]:
        (same_day,) = counting.merge_counts(same_day_counts)
        inseparable[:] = 0
        inseparable[np.searchsorted(_compute_pair_keys(block), _compute_pair_keys(same_day))] = same_day.pairs.patients

    is_frequent = block.pairs.patients >= min_patients
    a_first, b_first = np.divmod(block.pairs.weights[is_frequent], LATER_UNIT)
    yield FrequentPairs(
        a=block.pairs.columns[is_frequent],
        b=block.entry_rows[is_frequent],
        both=block.pairs.patients[is_frequent].astype(np.int64),
        a_first=a_first,
        b_first=b_first,
        inseparable=inseparable[is_frequent],
        totals=block.totals,
    )


def get_unit_vectors(vocabulary: Vocabulary, embeddings: Embeddings) -> Float32Array:
    """Return each condition's unit vector, which is NaN if it has no embedding."""
    rows = np.array([embeddings.index.get(code, -1) for code in vocabulary.codes])
    return np.where(rows[:, None] >= 0, normalize_rows(embeddings.vectors)[rows], np.nan).astype(np.float32)


def encode_groups(groups: Sequence[str | None]) -> Array:
    """Return an integer label for each of `groups`. None is encoded as "", which sorts first and so is `_NO_GROUP`."""
    return np.unique(["", *(name or "" for name in groups)], return_inverse=True)[1][1:]


@dataclass(frozen=True)
class ConditionAttributes:
    """Each condition's patient count, unit vector and group label. Without `strata`, the risks are crude."""

    vocabulary: Vocabulary
    population: int
    patients: Array
    strata: Strata | None
    transition_filter: IcdTransitionFilter
    vectors: Float32Array
    groups: Array


@dataclass(frozen=True)
class TestedPairs:
    """Rows of `comorbidities` without their `q_value`, which depends on the `p_values` of all blocks."""

    rows: pa.Table
    p_values: Array


@dataclass(frozen=True)
class PValuesOnly:
    p_values: Array


def compute_pair_statistics(conditions: ConditionAttributes, pairs: FrequentPairs) -> Iterator[TestedPairs]:
    # scipy.stats is slow to import.
    from claims_spark.analysis.comorbidity import statistics

    patients, strata, groups = conditions.patients, conditions.strata, conditions.groups
    testable = np.flatnonzero(conditions.transition_filter.is_testable(pairs.a, pairs.b))
    for start in range(0, len(testable), _PAIRS_PER_BLOCK):
        chunk = testable[start : start + _PAIRS_PER_BLOCK]
        a, b, both = pairs.a[chunk], pairs.b[chunk], pairs.both[chunk]
        if strata is None:
            association = statistics.compute_crude_association(both, patients[a], patients[b], conditions.population)
        else:
            variations = strata.variation[a] * strata.variation[b]
            expected = strata.compute_expected(a, b)
            association = statistics.compute_adjusted_association(both, patients[b], expected, variations)
        a_first_fraction, first_code = statistics.compute_precedence(pairs.a_first[chunk], pairs.b_first[chunk])
        inseparable = pairs.inseparable[chunk] / both
        metrics = vars(association) | {
            "patients": both,
            "patients_a": patients[a],
            "patients_b": patients[b],
            "cosine": np.einsum("ij,ij->i", conditions.vectors[a], conditions.vectors[b]).astype(np.float64),
            "share_a_first": a_first_fraction,
            "share_inseparable": inseparable,
        }
        columns = {name: pa.array(values, from_pandas=True) for name, values in metrics.items()}
        is_ungrouped = (groups[a] == _NO_GROUP) | (groups[b] == _NO_GROUP)
        columns["crosses_groups"] = pa.array(groups[a] != groups[b], mask=is_ungrouped)
        columns["first"] = pa.array(first_code, pa.string())
        columns["coding_rule"] = pa.array(inseparable >= _CODING_RULE_THRESHOLD, mask=np.isnan(inseparable))
        yield TestedPairs(pa.table(columns | conditions.vocabulary.build_pair_columns(a, b)), association.p_value)


@dataclass(frozen=True)
class QValues:
    """The Benjamini-Hochberg q-value as a step function of p: it is `q[i]` for a p-value up to `max_p[i]`."""

    max_p: Array
    q: Array

    @classmethod
    def from_p_values(cls, p_values: Array, test_count: int) -> Self:
        """Fit the steps. `test_count` includes the pairs that are too rare to list, and too many to pass to SciPy."""
        levels, counts = np.unique(p_values, return_counts=True)
        bounds = np.minimum(levels * test_count / np.cumsum(counts), 1)
        q = np.minimum.accumulate(bounds[::-1])[::-1]
        is_step_end = mark_run_starts(q[::-1])[::-1]
        return cls(levels[is_step_end], q[is_step_end])

    def append_column(self, pairs: TestedPairs) -> Iterator[pa.Table]:
        yield pairs.rows.append_column("q_value", pa.array(self.q[np.searchsorted(self.max_p, pairs.p_values)]))
