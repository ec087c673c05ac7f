"""How much each reason adds to each patient's logit."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, compute_group_min
from claims_spark.prediction.evaluation.ablation import score_ablations, select_top_contributions
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.base import ReasonSplit
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.prediction.features.encoder import EncodedBatch, FeatureEncoder
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily
from claims_spark.prediction.features.families.labs import LabReason
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix, build_multi_hot

_MAX_REASONS = 3
# Shrinkage pseudocount: a code that n training patients had keeps n / (n + 200) of its contribution.
_SHRINKAGE_PSEUDOCOUNT = 200


def compute_credibility(features: FeatureEncoder) -> Array:
    """Return each column's shrinkage factor. It is 1 for a numeric column, and if the model stores no frequencies."""
    counts = features.code_frequencies
    return np.where(counts > 0, counts / (counts + _SHRINKAGE_PSEUDOCOUNT), 1)


def _stack_reference_values(features: FeatureEncoder) -> tuple[Array, BoolArray]:
    """Return the two reference rows of the whole matrix, and a mask of the columns of the families that give them."""
    blocks = []
    for family in features.families:
        values = family.get_reference_values()
        blocks.append(np.full((2, len(family.get_names(features.categories))), np.nan) if values is None else values)
    references = np.hstack(blocks)
    return np.nan_to_num(references), ~np.isnan(references[0])


def _scale_columns(matrix: sparse.csr_array, factors: Array) -> sparse.csr_array:
    scaled = sparse.csr_array(matrix.multiply(factors[None, :]))
    scaled.eliminate_zeros()
    return scaled


def _measure_ablations(
    predict: Predictor, matrix: sparse.csr_array, logits: Array, removed: sparse.csr_array, features: FeatureEncoder
) -> sparse.csr_array:
    """Return, for each row and reason, the fall in the logit when the reason's entries in `removed` are subtracted."""
    removed = build_csr_matrix(removed.data, removed.indices, removed.indptr, removed.shape[1])
    rows, reasons, ablated_logits = score_ablations(predict, matrix, removed, features, len(features.reasons))
    return sparse.csr_array((logits[rows] - ablated_logits, (rows, reasons)), (len(logits), len(features.reasons)))


def _compute_raw_contributions(
    predict: Predictor, matrix: sparse.csr_array, logits: Array, features: FeatureEncoder
) -> sparse.csr_array:
    """Ablate each reason to zeros or, where its family has reference rows, average over ablations to each of them."""
    references, has_reference = _stack_reference_values(features)
    zeroed = _scale_columns(matrix, ~has_reference)
    replaced = _scale_columns(matrix, has_reference)
    contributions = _measure_ablations(predict, matrix, logits, zeroed, features)
    # A patient without a value has no entry in the reason's columns, and must not get that reason.
    shape = (len(features.names), len(features.reasons))
    reason_by_column = build_multi_hot(np.arange(shape[0]), features.reason_indices, shape)
    has_value = sparse.csr_array((abs(replaced) @ reason_by_column) > 0, dtype=np.float32)
    replaced_columns = has_value @ reason_by_column.T
    for reference in references if replaced.nnz else ():
        removed = replaced - _scale_columns(replaced_columns, reference)
        contributions = contributions + _measure_ablations(predict, matrix, logits, removed, features) / len(references)
    return sparse.csr_array(contributions)


def _compute_vector_contributions(
    predict: Predictor, matrix: sparse.csr_array, logits: Array, features: FeatureEncoder
) -> sparse.csr_array:
    """Ablate each category by subtracting the vectors of its codes, and leave its own columns in place."""

    def predict_logits(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        if ablations is not None:
            ablations = replace(ablations, removed_entries=features.sum_code_vectors(ablations.removed_entries))
        return predict(matrix, ablations)

    removed = _scale_columns(matrix, features.reason_indices < len(features.categories))
    return _measure_ablations(predict_logits, matrix, logits, removed, features)


def _transfer_credits(
    contributions: sparse.csr_array, rows: Array, sources: Array, targets: Array, credits: Array
) -> sparse.csr_array:
    """Move each of `credits` from a reason in `sources` to one in `targets`."""
    indices = (np.tile(rows, 2), np.append(targets, sources))
    return contributions + sparse.csr_array((np.append(credits, -credits), indices), contributions.shape)


def _credit_group_members(contributions: sparse.csr_array, codes: ResolvedCodes) -> sparse.csr_array:
    """Divide the contribution of each group or drug class equally among the patient's codes in it."""
    entries, groups = codes.category_entries
    entries, groups = entries[codes.is_group[groups]], groups[codes.is_group[groups]]
    if not len(entries):
        return contributions
    rows = codes.row_indices[entries]
    _, inverse, sizes = np.unique(rows * codes.category_count + groups, return_inverse=True, return_counts=True)
    credits = contributions[rows, groups] / sizes[inverse]
    return _transfer_credits(contributions, rows, groups, codes.category_columns[entries], credits)


def _apply_splits(
    contributions: sparse.csr_array, splits: Iterable[ReasonSplit], features: FeatureEncoder
) -> sparse.csr_array:
    indices = {reason: index for index, reason in enumerate(features.reasons)}
    for split in splits:
        summary = indices[split.summary]
        credits = sparse.coo_array(split.fractions.multiply(contributions[:, [summary]].toarray()))
        components = np.array([indices[reason] for reason in split.components], np.int64)[credits.col]
        sources = np.full(credits.nnz, summary)
        contributions = _transfer_credits(contributions, credits.row, sources, components, credits.data)
    return contributions


def compute_contributions(
    predict: Predictor, features: FeatureEncoder, patients: pa.RecordBatch, encoded: EncodedBatch
) -> sparse.csr_array:
    """Return a matrix with a row for each of `patients`, and a column for each reason.

    A category's own contribution is shrunk by its support in training. It then gains its part of each summary, such as
    a comorbidity index, which the model learned from many more patients.
    """
    credibility = np.ones(len(features.reasons))
    credibility[: len(features.categories)] = compute_credibility(features)[: len(features.categories)]
    matrix = encoded.matrix
    logits = predict(matrix)
    shrunk = _scale_columns(_compute_raw_contributions(predict, matrix, logits, features), credibility)
    if features.get_family(CodeVectorFamily):
        # What a code adds through its vector was learned from similar codes too, so it is not shrunk.
        borrowed = _compute_vector_contributions(predict, matrix, logits, features)
        shrunk = shrunk + _scale_columns(borrowed, 1 - credibility)
    shrunk = _credit_group_members(shrunk, encoded.codes)
    for family in features.families:
        shrunk = _apply_splits(shrunk, family.split_reasons(patients, encoded.codes, features.categories), features)
    return shrunk


def select_reasons(contributions: sparse.csr_array, features: FeatureEncoder) -> tuple[Array, Array]:
    """Return the rows and the indices of each patient's strongest reasons, in order.

    If none is a code or a lab result, the strongest such reason replaces the last: use of care names nothing to treat.
    """
    rows, reasons = select_top_contributions(contributions, contributions.shape[1])
    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_lab_result = np.array([isinstance(reason, LabReason) for reason in features.reasons], np.bool_)
    is_clinical = (reasons < len(features.categories)) | is_lab_result[reasons]
    clinical_positions = compute_group_min(rows[is_clinical], positions[is_clinical], contributions.shape[0], 0)
    last_positions = np.maximum(clinical_positions, _MAX_REASONS - 1)
    is_selected = (positions < _MAX_REASONS - 1) | (positions == last_positions[rows])
    return rows[is_selected], reasons[is_selected]
