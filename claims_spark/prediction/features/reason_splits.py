"""Crediting a reason that is computed from a patient's codes to the categories of those codes."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array, mark_run_starts
from claims_spark.prediction.features.base import ReasonSplit
from claims_spark.prediction.features.code_index import HIDDEN, UNKNOWN, ResolvedCodes


def split_among_categories(
    summary: Hashable, codes: ResolvedCodes, categories: Sequence[str], weights: Array
) -> ReasonSplit:
    """Split `summary` in proportion to `weights`, which has a non-negative value for each entry of `codes`.

    A category weighs as much as its heaviest code. The codes without a category's column count as one more category,
    whose part stays with `summary`.
    """
    entries = np.flatnonzero((weights > 0) & (codes.category_columns != HIDDEN))
    width = len(categories) + 1
    columns = np.where(codes.category_columns == UNKNOWN, len(categories), codes.category_columns)
    keys = (codes.row_indices * width + columns)[entries]
    order = np.lexsort((-weights[entries], keys))
    heaviest = entries[order[mark_run_starts(keys[order])]]
    rows = codes.row_indices[heaviest]
    totals = np.bincount(rows, weights[heaviest], codes.shape[0])
    fractions = sparse.csr_array((weights[heaviest] / totals[rows], (rows, columns[heaviest])), (codes.shape[0], width))
    return ReasonSplit(summary, categories, fractions[:, :-1])
