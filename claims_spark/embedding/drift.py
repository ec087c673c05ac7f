"""Embedding drift: the codes whose vectors differ between two runs by more than sampling noise."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from claims_spark.common.arrays import Array
from claims_spark.embedding.embeddings import Embeddings, normalize_rows

_COLUMNS = ["system", "code", "description", "patients"]

# Between fits to disjoint halves of MEPS, 1 - cosine stays under  _SAMPLING_DISTANCE / cbrt(patients)  for 19 codes
# in 20. Runs that share most of their claims differ by less.
_SAMPLING_DISTANCE = 2.7
# Lower bound at any patient count: a smaller distance changes few of a code's neighbors.
_MIN_DISTANCE = 0.05
_PEER_COUNT = 51
_OUTLIER_DEVIATIONS = 3
_MAD_TO_STANDARD_DEVIATION = 1.4826


def _compute_outlier_thresholds(distances: Array, patient_counts: Array) -> Array:
    """Return each code's outlier threshold (median + 3 scaled MADs) among the codes closest in patient count."""
    order = np.argsort(patient_counts, kind="stable")
    width = min(_PEER_COUNT, len(order))
    peers = sliding_window_view(distances[order], width)
    medians = np.median(peers, axis=1)
    deviations = _MAD_TO_STANDARD_DEVIATION * np.median(np.abs(peers - medians[:, None]), axis=1)
    window_indices = np.clip(np.argsort(order) - width // 2, 0, len(peers) - 1)
    return np.asarray((medians + _OUTLIER_DEVIATIONS * deviations)[window_indices])


def _find_moved_codes(current: Embeddings, previous: Embeddings) -> list[dict[str, Any]]:
    rows = np.array([row for row, code in enumerate(current.codes) if code in previous.index], np.int64)
    if not len(rows):
        return []
    previous_rows = [previous.index[current.codes[row]] for row in rows]
    current_vectors = normalize_rows(current.vectors[rows])
    cosines = np.einsum("ij,ij->i", current_vectors, normalize_rows(previous.vectors[previous_rows]))
    previous_counts = previous.condition_patient_counts[previous_rows]
    patient_counts = np.minimum(current.condition_patient_counts[rows], previous_counts)
    sampling_noise = np.maximum(_SAMPLING_DISTANCE / np.cbrt(np.maximum(patient_counts, 1)), _MIN_DISTANCE)
    has_moved = 1 - cosines > np.maximum(sampling_noise, _compute_outlier_thresholds(1 - cosines, patient_counts))

    moved_rows = current.table.select(_COLUMNS).take(rows[has_moved]).to_pylist()
    moved = sorted(zip(moved_rows, cosines[has_moved].tolist(), strict=True), key=lambda pair: pair[1])
    return [row | {"status": "moved", "cosine": cosine} for row, cosine in moved]


def _find_exclusive_codes(embeddings: Embeddings, other: Embeddings, status: str) -> list[dict[str, Any]]:
    rows = zip(embeddings.codes, embeddings.table.select(_COLUMNS).to_pylist(), strict=True)
    return [row | {"status": status, "cosine": None} for code, row in rows if code not in other.index]


def compute_drift(current: Embeddings, previous: Embeddings) -> list[dict[str, Any]]:
    """Return the rows of the `drift` table: the codes with status `moved`, `new` and `gone`, in that order.

    Only moved codes have a `cosine`, which is with their `previous` vector; they are sorted by it, lowest first.
    """
    added = _find_exclusive_codes(current, previous, "new")
    return _find_moved_codes(current, previous) + added + _find_exclusive_codes(previous, current, "gone")
