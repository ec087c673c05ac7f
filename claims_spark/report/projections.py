"""Projections of vectors into two dimensions, for the report's plots and its map."""

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.embedding.embeddings import Float32Array
from claims_spark.embedding.evaluation import select_top_columns, split_row_batches

_LDA_CODES_PER_DIMENSION = 3
_LDA_NOISE = 1e-4

_TSNE_MIN_POINTS = 8
_TSNE_MAX_POINTS = 2000
_TSNE_MAX_PERPLEXITY = 30
_TSNE_ITERATIONS = 500
_TSNE_BARNES_HUT_ANGLE = 0.7
# A point outside the t-SNE fit is interpolated from this many points within it.
_NEAREST_ANCHORS = 3


def _get_first_two_columns(points: Array) -> Array:
    """Return the first two columns of `points`, padded with zeros if it has fewer."""
    return np.pad(points[:, :2], ((0, 0), (0, max(0, 2 - points.shape[1]))))


def _compute_principal_components(vectors: Float32Array) -> Array:
    """Return the coordinates of `vectors` on all principal components, in descending order of variance."""
    from sklearn.decomposition import PCA

    # For a single vector, or equal ones, PCA divides by zero in the unused explained variance ratio.
    with np.errstate(divide="ignore", invalid="ignore"):
        return PCA(svd_solver="full").fit_transform(vectors)


def project_pca(vectors: Float32Array) -> Array:
    return _get_first_two_columns(_compute_principal_components(vectors))


def project_lda(vectors: Float32Array, labels: Array) -> Array:
    """Return the coordinates of `vectors` on the two linear discriminants that best separate the clusters in `labels`.

    Two clusters have only one discriminant, so the first principal component is then the other axis.
    With a single cluster, or nearly as many clusters as vectors, the result is that of `project_pca`.
    """
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    cluster_count = len(np.unique(labels))
    if cluster_count < 2 or cluster_count >= len(labels) - 1:
        return project_pca(vectors)

    # With few codes in many dimensions any clusters separate perfectly, so the dimensions are reduced first.
    dimensions = max(2, len(labels) // _LDA_CODES_PER_DIMENSION)
    components = _compute_principal_components(vectors)[:, :dimensions]
    # A little noise keeps the fit defined when a cluster's vectors are equal.
    noise = np.random.default_rng(0).normal(0, _LDA_NOISE, components.shape)
    discriminants = LinearDiscriminantAnalysis().fit(components + noise, labels).transform(components)
    return _get_first_two_columns(np.column_stack([discriminants, components]))


def _interpolate_positions(vectors: Float32Array, anchors: Float32Array, anchor_positions: Array, seed: int) -> Array:
    """Return a position for each of the unit `vectors`: near the median position of its nearest `anchors`."""
    rng = np.random.default_rng(seed)
    anchor_spacing = np.ptp(anchor_positions) / np.sqrt(len(anchors))
    positions = []
    for chunk in split_row_batches(vectors, len(anchors)):
        nearest_anchors = select_top_columns(chunk @ anchors.T, _NEAREST_ANCHORS)
        medians = np.median(anchor_positions[nearest_anchors], axis=1)
        # Without jitter, points that have the same nearest anchors would hide one another.
        positions.append(medians + rng.normal(0, anchor_spacing / 3, medians.shape))
    return np.concatenate(positions)


def project_tsne(vectors: Float32Array, seed: int) -> Array:
    """Return a t-SNE layout of unit `vectors`, which must be ordered by descending code frequency.

    t-SNE is slow, so it fits only the first 2,000, and the rest are interpolated from their neighbors.
    If there are very few vectors, or all are equal, the result is that of `project_pca`.
    """
    from sklearn.manifold import TSNE

    anchors, others = vectors[:_TSNE_MAX_POINTS], vectors[_TSNE_MAX_POINTS:]
    if len(anchors) < _TSNE_MIN_POINTS or not anchors.std(axis=0).any():
        return project_pca(vectors)

    # t-SNE uses three times as many neighbors as its perplexity.
    perplexity = min(_TSNE_MAX_PERPLEXITY, (len(anchors) - 1) / 3)
    model = TSNE(perplexity=perplexity, max_iter=_TSNE_ITERATIONS, angle=_TSNE_BARNES_HUT_ANGLE, random_state=seed)
    anchor_positions = model.fit_transform(anchors)
    if not len(others):
        return anchor_positions
    return np.concatenate([anchor_positions, _interpolate_positions(others, anchors, anchor_positions, seed)])
