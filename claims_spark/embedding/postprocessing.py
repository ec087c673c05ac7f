"""Post-processing of fitted vectors: the hierarchy prior, and alignment with the previous run."""

from collections.abc import Sequence

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.embedding.embeddings import Embeddings, Float32Array, get_category_code, normalize_rows
from claims_spark.terminology.systems.registry import Code

# At this patient count the shrinkage equals `strength`.
_PRIOR_REFERENCE_PATIENTS = 50
_PRIOR_EXPONENT = 0.25


def apply_prior(
    codes: Sequence[Code], vectors: Float32Array, patient_counts: Array, strength: float, rare_codes: Sequence[Code]
) -> tuple[list[Code], Float32Array]:
    """Shrink each vector toward the mean of the other codes in its ICD category, more strongly the rarer the code.

    Returns the codes and their unit vectors. Each of the unfitted `rare_codes` whose category has a fitted code is
    appended, with the category mean as its vector.
    """
    category_index = {category: index for index, category in enumerate(dict.fromkeys(map(get_category_code, codes)))}
    code_categories = np.array([category_index[get_category_code(code)] for code in codes])

    unit_vectors = normalize_rows(vectors)
    category_sums = np.zeros((len(category_index), vectors.shape[1]), np.float32)
    np.add.at(category_sums, code_categories, unit_vectors)
    sibling_sums = category_sums[code_categories] - unit_vectors
    sibling_counts = np.bincount(code_categories)[code_categories] - 1
    sibling_means = sibling_sums / np.maximum(sibling_counts, 1)[:, None]

    shrinkage = strength * (_PRIOR_REFERENCE_PATIENTS / patient_counts) ** _PRIOR_EXPONENT
    shrunk_vectors = unit_vectors + shrinkage[:, None] * sibling_means

    added_codes = [code for code in dict.fromkeys(rare_codes) if get_category_code(code) in category_index]
    added_categories = [category_index[get_category_code(code)] for code in added_codes]
    # At unit length, the sum of a category is the same as its mean.
    all_vectors = np.concatenate([shrunk_vectors, category_sums[added_categories]])
    return [*codes, *added_codes], normalize_rows(all_vectors)


def align_vectors(
    codes: Sequence[Code], vectors: Float32Array, patient_counts: Array, previous: Embeddings
) -> Float32Array:
    """Return `vectors` under the orthogonal transform that best matches `previous`, which preserves all cosines.

    The match is weighted by log patient count. If the runs have no code in common, `vectors` is returned unchanged.
    """
    # Deferred import: a first run has nothing to align with, and starts faster without it.
    from scipy.linalg import orthogonal_procrustes

    shared_rows = [row for row, code in enumerate(codes) if code in previous.index]
    if not shared_rows:
        return vectors
    previous_rows = [previous.index[codes[row]] for row in shared_rows]

    weights = np.log1p(patient_counts[shared_rows])
    weighted_vectors = normalize_rows(vectors[shared_rows]) * weights[:, None]
    rotation, _ = orthogonal_procrustes(weighted_vectors, normalize_rows(previous.vectors[previous_rows]))
    return np.asarray(vectors @ rotation, np.float32)
