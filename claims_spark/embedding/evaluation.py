"""Embedding quality metrics, as defined in docs/embeddings.md: relatedness, masked-code recall and known-pair AUC."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.common.hashing import hash_to_unit_interval
from claims_spark.common.thread_pool import CancellablePool
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.embeddings import Float32Array, normalize_rows
from claims_spark.embedding.patient_vectors import encode_multi_hot
from claims_spark.records.history import EventsOnly

#: The fraction of patients that masked-code recall holds out.
HELD_OUT_FRACTION = 0.2

_MAX_SCORES_PER_BATCH = 2**21

_RELATEDNESS_NEIGHBOR_COUNT = 40
_MAX_RELATEDNESS_QUERIES = 10_000

_RECALL_TOP_K = 50

_RANDOM_PAIRS_PER_KNOWN_PAIR = 100
# Two codes match in frequency if their ranks by patient count differ by at most max(code_count / 50, 5).
_RANK_SHIFT_DIVISOR = 50
_MIN_RANK_SHIFT = 5

Scorer = Callable[[Any], Array]


def select_top_columns(scores: Array, n: int) -> NDArray[np.intp]:
    """Return the columns of each row's `n` highest scores, highest first. Ties are in no particular order."""
    n = min(n, scores.shape[1])
    best_columns = np.argpartition(scores, -n, axis=1)[:, -n:]
    order = np.argsort(-np.take_along_axis(scores, best_columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best_columns, order, axis=1)


def split_row_batches(rows: Array, width: int) -> list[Array]:
    """Split `rows` into one or more batches whose score matrices of `width` columns fit in memory."""
    return np.array_split(rows, 1 + len(rows) * width // _MAX_SCORES_PER_BATCH)


def find_nearest_rows(vectors: Float32Array, queries: Array, n: int) -> NDArray[np.intp]:
    """Return, for each row index in `queries`, the `n` other rows of the unit `vectors` with the highest cosine."""
    neighbor_count = min(n, len(vectors) - 1)

    def search_batch(batch: Array) -> NDArray[np.intp]:
        cosines = vectors[batch] @ vectors.T
        # A row is not its own neighbor.
        cosines[np.arange(len(batch)), batch] = -np.inf
        return select_top_columns(cosines, neighbor_count)

    tasks = [partial(search_batch, batch) for batch in split_row_batches(queries, len(vectors))]
    return np.concatenate(CancellablePool().run_concurrently(tasks))


def compute_relatedness(
    vectors: Float32Array, groups: Sequence[str | None], query_mask: NDArray[np.bool_] | None = None
) -> float | None:
    """Return the mean NDCG, from 0 to 1, of the codes' 40 nearest neighbors, where relevant means in the same group.

    The mean is over the codes whose group has another code and that `query_mask` selects, or over a fixed sample of
    10,000 of them. Returns None if there are none.
    """
    group_names = np.array([name or "" for name in groups], dtype=str)
    _, group_indices, group_sizes = np.unique(group_names, return_inverse=True, return_counts=True)
    relevant_counts = group_sizes[group_indices] - 1

    is_eligible = (group_names != "") & (relevant_counts > 0) & (True if query_mask is None else query_mask)
    if not is_eligible.any():
        return None
    queries = np.random.default_rng(0).permutation(np.flatnonzero(is_eligible))[:_MAX_RELATEDNESS_QUERIES]

    neighbors = find_nearest_rows(normalize_rows(vectors), queries, _RELATEDNESS_NEIGHBOR_COUNT)
    is_relevant = group_indices[neighbors] == group_indices[queries, None]

    # DCG = sum of 1 / log2(rank + 1) over the relevant neighbors; the ideal DCG ranks all of them first.
    ranks = np.arange(1, neighbors.shape[1] + 1)
    discounts = 1 / np.log2(ranks + 1)
    gains = is_relevant @ discounts
    ideal_counts = np.minimum(relevant_counts[queries], len(ranks))
    ideal_gains = np.cumsum(discounts)[ideal_counts - 1]
    return float(np.mean(gains / ideal_gains))


@dataclass(frozen=True)
class PatientCodeSets:
    """A multi-hot `matrix` with a row for each held-out patient, and each patient's uniform hash, which orders them."""

    hashes: Array
    matrix: sparse.csr_array


def exclude_held_out(seed: int, history: EventsOnly) -> Iterator[EventsOnly]:
    events = history.events
    is_kept = (hash_to_unit_interval(events.patient_ids, seed, "recall") >= HELD_OUT_FRACTION)[events.patient]
    kept = {name: getattr(events, name)[is_kept] for name in ("patient", "day", "code", "received")}
    yield EventsOnly(replace(events, **kept))


def count_code_events(history: EventsOnly) -> Iterator[pa.Table]:
    """Yield the number of `events` of each `system` and `code`."""
    codes = history.events.codes
    yield codes.append_column("events", pa.array(np.bincount(history.events.code, minlength=len(codes))))


def sample_held_out_code_sets(
    vocabulary: Vocabulary, seed: int, fraction: float, history: EventsOnly
) -> Iterator[PatientCodeSets]:
    """Yield the code sets of `fraction` of all patients, sampled from those who are held out."""
    hashes = hash_to_unit_interval(history.events.patient_ids, seed, "recall")
    sampled = np.flatnonzero(hashes < min(fraction, HELD_OUT_FRACTION))
    yield PatientCodeSets(hashes[sampled], encode_multi_hot(history.events, vocabulary)[sampled])


def concatenate_code_sets(partitions: list[PatientCodeSets]) -> sparse.csr_array:
    """Return the rows of all `partitions` in hash order, which does not depend on the partitioning."""
    order = np.argsort(np.concatenate([partition.hashes for partition in partitions]))
    return sparse.vstack([partition.matrix for partition in partitions], "csr")[order]


def _mask_random_codes(records: sparse.csr_array, seed: int) -> Array:
    """Remove one random code from each of `records` in place, and return the removed codes."""
    entries = records.indptr[:-1] + np.random.default_rng(seed).integers(np.diff(records.indptr))
    masked_codes = records.indices[entries]
    records.data[entries] = 0
    records.eliminate_zeros()
    return masked_codes


def _rank_masked_codes(records: sparse.csr_array, masked_codes: Array, score: Scorer) -> Array:
    """Return the 1-based rank of each record's masked code among its absent codes. Ties rank above it."""
    ranks = []
    for batch in split_row_batches(np.arange(len(masked_codes)), records.shape[1]):
        scores = np.array(score(records[batch]), np.float32)
        # The codes that a record still has are not candidates.
        scores[records[batch].nonzero()] = -np.inf
        masked_scores = scores[np.arange(len(batch)), masked_codes[batch]]
        ranks.append((scores >= masked_scores[:, None]).sum(axis=1))
    return np.concatenate(ranks)


def compute_masked_recall(records: Any, score: Scorer, seed: int, top_k: int = _RECALL_TOP_K) -> dict[str, float]:
    """Mask one code of each record, and return how often `score` ranks it among the `top_k` absent codes.

    `records` is a multi-hot CSR matrix, and `score` maps a batch of its rows to a score for every code. Ties rank above
    the masked code. `micro` is the mean over records and `macro` the mean over masked codes. Records with fewer than
    two codes are skipped, and the result is empty if none remain.
    """
    has_two_codes = np.diff(records.indptr) >= 2
    if not has_two_codes.any():
        return {}
    masked_records = sparse.csr_array(records[has_two_codes], dtype=np.float32)
    masked_codes = _mask_random_codes(masked_records, seed)
    is_hit = _rank_masked_codes(masked_records, masked_codes, score) <= top_k

    mask_counts = np.bincount(masked_codes)
    hit_counts = np.bincount(masked_codes, weights=is_hit)
    was_masked = mask_counts > 0
    recall_by_code = hit_counts[was_masked] / mask_counts[was_masked]
    return {"micro": float(is_hit.mean()), "macro": float(recall_by_code.mean())}


def compute_vector_recall(records: Any, vectors: Float32Array, seed: int) -> dict[str, float]:
    """Return the masked recall when a code's score is its dot product with the sum of the record's unit vectors."""
    unit_vectors = normalize_rows(vectors)
    return compute_masked_recall(records, lambda masked_records: masked_records @ unit_vectors @ unit_vectors.T, seed)


def _sample_frequency_matched_pairs(patient_counts: Array, known_pairs: Array, seed: int) -> list[list[int]]:
    """Return random pairs that match `known_pairs` in frequency, excluding self-pairs and known pairs in any order."""
    codes_by_rank = np.argsort(patient_counts, kind="stable")
    code_ranks = np.argsort(codes_by_rank)
    max_shift = max(_MIN_RANK_SHIFT, len(patient_counts) // _RANK_SHIFT_DIVISOR)

    known_ranks = np.tile(code_ranks[known_pairs], (_RANDOM_PAIRS_PER_KNOWN_PAIR, 1))
    shifts = np.random.default_rng(seed).integers(-max_shift, max_shift + 1, known_ranks.shape)
    nearby_ranks = np.clip(known_ranks + shifts, 0, len(patient_counts) - 1)
    candidates = codes_by_rank[nearby_ranks].tolist()

    excluded_pairs = {frozenset(pair) for pair in known_pairs.tolist()}
    return [[a, b] for a, b in candidates if a != b and frozenset((a, b)) not in excluded_pairs]


def compute_known_pair_auc(vectors: Float32Array, patient_counts: Array, pairs: Array, seed: int) -> float:
    """Return the probability that a known pair has a higher cosine than a frequency-matched random pair.

    `patient_counts` has a value for each code, and each of `pairs` is two row indices of `vectors`.
    """
    # scikit-learn is slow to import, and most runs have no known pairs.
    from sklearn.metrics import roc_auc_score

    random_pairs = _sample_frequency_matched_pairs(patient_counts, pairs, seed)
    all_pairs = np.array(pairs.tolist() + random_pairs)
    is_known = np.arange(len(all_pairs)) < len(pairs)

    unit_vectors = normalize_rows(vectors)
    cosines = (unit_vectors[all_pairs[:, 0]] * unit_vectors[all_pairs[:, 1]]).sum(axis=1)
    return float(roc_auc_score(is_known, cosines))
