"""Patient vectors: the mean of the vectors of each patient's distinct codes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import find_distinct_pairs
from claims_spark.embedding.cooccurrence.vocabulary import OUT_OF_VOCABULARY, Vocabulary
from claims_spark.embedding.embeddings import Float32Array, to_vector_column
from claims_spark.records.history import Events, EventsOnly


def encode_multi_hot(events: Events, vocabulary: Vocabulary) -> sparse.csr_array:
    """Return a multi-hot matrix with a row for each patient in `events` and a column for each code in `vocabulary`."""
    code = vocabulary.get_indices(events.tokens)[events.code]
    rows, columns = find_distinct_pairs(events.patient[code != OUT_OF_VOCABULARY], code[code != OUT_OF_VOCABULARY])
    indptr = np.searchsorted(rows, np.arange(events.patient_count + 1)).astype(np.int32)
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, indptr), (events.patient_count, len(vocabulary)))


def compute_patient_vectors(
    vocabulary: Vocabulary, unit_vectors: Float32Array, history: EventsOnly
) -> Iterator[pa.Table]:
    """Yield each patient's mean of `unit_vectors`; a zero vector, with `codes` 0, if none of their codes has one."""
    active_patients = np.unique(history.events.patient)
    matrix = encode_multi_hot(history.events, vocabulary)[active_patients]
    code_counts = np.diff(matrix.indptr)
    means = (matrix @ unit_vectors / np.maximum(code_counts, 1)[:, None]).astype(np.float32)
    ids = history.events.patient_ids.take(active_patients)
    yield pa.table({"patient_id": ids, "codes": code_counts, "vector": to_vector_column(means)})
