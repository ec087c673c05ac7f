"""Fitting the vectors of `prediction.code_vectors` to the inputs of the training patients.

The vectors of the `embed` stage cannot be inputs: they are fitted to all claims, which include every outcome.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import mark_run_starts
from claims_spark.config.analysis import EmbeddingConfig
from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow, IndexedBlocks, Timeline, count_pairs
from claims_spark.embedding.cooccurrence.matrix import BlockLayout, CountBlock, merge_row_totals
from claims_spark.embedding.factorization import als, initialization
from claims_spark.embedding.factorization.objectives import Objective
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily
from claims_spark.prediction.features.selection import select_training_rows
from claims_spark.prediction.features.target_features import SelectedFeatures
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.records.limits import MAX_DISTINCT_CODES

_WINDOW = CooccurrenceWindow("patient")


def select_earliest_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Return each patient's first row. The look-back of a later row contains the outcomes of an earlier one."""
    ordered = rows.select(["draw", "index_date", "codes"]).sort_by([("draw", "ascending"), ("index_date", "ascending")])
    return ordered.take(np.flatnonzero(mark_run_starts(ordered["draw"].to_numpy())))


@dataclass(frozen=True)
class VectorVocabulary:
    """The `tokens` to count, in descending order of frequency, and an `encoder` that has a column for each."""

    encoder: FeatureEncoder
    tokens: Sequence[str]

    @classmethod
    def from_selected(cls, selected: SelectedFeatures) -> Self:
        """Omit every column that is hidden from any target, since all targets share the vectors."""
        encoder = FeatureEncoder(selected.shared.families[:1])
        tokens = [
            encoder.names[column]
            for column in np.argsort(-encoder.code_frequencies, kind="stable")
            if all(encoder.names[column] in features.column_by_name for features in selected.by_target)
        ]
        return cls(encoder, tokens)

    def count_block_pairs(self, splits: Splits, layout: BlockLayout, block: FeatureRows) -> IndexedBlocks:
        """Yield the co-occurrence counts of the inputs of the training patients in `block`."""
        rows = select_earliest_rows(select_training_rows(splits, block))
        matrix = self.encoder.encode(rows).matrix[:, [self.encoder.column_by_name[token] for token in self.tokens]]
        lengths = np.diff(matrix.indptr)
        patient, code = matrix[np.flatnonzero(lengths <= MAX_DISTINCT_CODES)].nonzero()
        return count_pairs(Timeline(patient, np.zeros(len(patient), np.int32), code), _WINDOW, layout)


def fit_vector_family(tokens: Sequence[str], counts: Sequence[CountBlock], seed: int) -> CodeVectorFamily | None:
    """Return the vectors of those `tokens` that have enough patients to be shared, or None if no codes co-occur."""
    totals = merge_row_totals(counts)
    if not totals.patient_pair_count:
        return None
    pair_count = sum(len(block.pairs.columns) for block in counts)
    leading_count = initialization.count_leading_codes(len(tokens), pair_count)
    leading_blocks = [rows for block in counts for rows in initialization.select_leading_rows(leading_count, block)]
    objective = Objective.from_totals(EmbeddingConfig(), _WINDOW, totals)
    initial = initialization.initialize_factors(objective, leading_blocks, seed)
    solver = als.build_threaded_solver(counts, initial.objective)
    factors = als.fit_factors(initial.objective, solver, initial.factors, als.get_max_iterations(objective, pair_count))
    kept = np.flatnonzero((totals.weights > 0) & (totals.patients >= MIN_SHARED_PATIENTS))
    vectors = objective.combine_factors(factors.words[kept], factors.contexts[kept])
    return CodeVectorFamily.from_unit_vectors([tokens[index] for index in kept.tolist()], vectors)


def append_family(selected: SelectedFeatures, family: CodeVectorFamily) -> SelectedFeatures:
    shared, *by_target = (FeatureEncoder((*item.families, family)) for item in (selected.shared, *selected.by_target))
    return replace(selected, shared=shared, by_target=by_target)
