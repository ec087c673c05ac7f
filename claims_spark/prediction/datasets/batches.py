"""Sparse training batches with a label for each target, and their serialized form in Parquet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix
from claims_spark.storage.tensors import NamedArrays, deserialize_arrays, serialize_arrays

#: Arrays are serialized into binary values because petastorm cannot read lists of unequal length.
SERIALIZED_BATCH_SCHEMA = pa.schema(
    {"position": pa.int32(), "patients": pa.int32(), "tally": pa.binary(), "pack": pa.binary()}
)
_ROWS_PER_CHUNK = 4096
_OPTIONAL_ARRAYS = ("weights", "is_censored", "patient_keys")


def _slice_csr_rows(matrix: sparse.csr_array, start: int, stop: int) -> sparse.csr_array:
    # SciPy's own slicing checks and copies far more than this does.
    indptr = matrix.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return build_csr_matrix(matrix.data[entries], matrix.indices[entries], indptr - indptr[0], matrix.shape[1])


@dataclass(frozen=True)
class TrainingBatch:
    """Encoded rows. `labels` has a column for each target, which is NaN for a patient who is not in its cohort.

    Attributes:
        upcoming: In a forecast, a one for each category that the patient has in the horizon.
        weights: The censoring weight of each label, or None if all are 1.
        is_censored: Whether each patient was lost before the horizon ended, so that `upcoming` is incomplete.
        patient_keys: A number that the rows of one patient share, or None if each row is a different patient.
    """

    matrix: sparse.csr_array
    labels: Array
    upcoming: sparse.csr_array | None = None
    weights: Array | None = None
    is_censored: BoolArray | None = None
    patient_keys: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> "TrainingBatch":
        return self._map_fields(lambda values: values[rows])

    def _map_fields(self, select: Callable[[Any], Any]) -> "TrainingBatch":
        return TrainingBatch(**{name: select(values) for name, values in vars(self).items() if values is not None})

    def get_weights(self) -> Array:
        return np.ones_like(self.labels) if self.weights is None else self.weights

    def slice_rows(self, start: int, stop: int) -> "TrainingBatch":
        return self._map_fields(
            lambda values: _slice_csr_rows(values, start, stop) if sparse.issparse(values) else values[start:stop]
        )

    @classmethod
    def concatenate(cls, batches: Sequence["TrainingBatch"]) -> "TrainingBatch":
        """Concatenate `batches`, in all of which the same optional fields are set."""

        def concatenate_arrays(blocks: list[Any]) -> Any:
            return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)

        names = [name for name, values in vars(batches[0]).items() if values is not None]
        return cls(**{name: concatenate_arrays([getattr(batch, name) for batch in batches]) for name in names})


@dataclass(frozen=True)
class LabelCounts:
    """For each target: the number of `members` of its cohort, and of `cases`, whose label is above zero.

    `total` is the weighted sum of the members' labels, and `weight` the sum of their censoring weights.
    """

    members: Array
    cases: Array
    total: Array
    weight: Array

    @classmethod
    def from_batch(cls, batch: TrainingBatch) -> "LabelCounts":
        is_member = ~np.isnan(batch.labels)
        weights = (batch.get_weights() * is_member).astype(np.float64)
        total = (weights * np.nan_to_num(batch.labels)).sum(axis=0)
        return cls(is_member.sum(axis=0), (batch.labels > 0).sum(axis=0), total, weights.sum(axis=0))

    @property
    def mean_weights(self) -> Array:
        """Training divides the weights by these, so that censoring does not change the strength of a penalty."""
        return np.where(self.members > 0, self.weight / np.maximum(self.members, 1), 1)

    @classmethod
    def from_sum(cls, counts: Sequence["LabelCounts"]) -> "LabelCounts":
        return cls(*(np.sum([getattr(item, field.name) for item in counts], axis=0) for field in fields(cls)))


def _to_arrays(name: str, matrix: sparse.csr_array) -> NamedArrays:
    components = {"indptr": matrix.indptr, "columns": matrix.indices, "shape": np.array(matrix.shape)}
    arrays = {f"{name} {key}": values for key, values in components.items()}
    return arrays if (matrix.data == 1).all() else arrays | {f"{name} values": matrix.data}


def _from_arrays(name: str, arrays: NamedArrays) -> sparse.csr_array:
    columns = arrays[f"{name} columns"]
    values = arrays[f"{name} values"] if f"{name} values" in arrays else np.ones(len(columns), np.float32)
    return build_csr_matrix(values, columns, arrays[f"{name} indptr"], int(arrays[f"{name} shape"][1]))


def serialize_batch(batch: TrainingBatch) -> pa.Table:
    """Return `batch` as serialized chunks. `position` records their order, which an engine's writer may change."""
    rows = []
    for position in range(math.ceil(len(batch) / _ROWS_PER_CHUNK)):
        chunk = batch.slice_rows(position * _ROWS_PER_CHUNK, (position + 1) * _ROWS_PER_CHUNK)
        arrays = _to_arrays("inputs", chunk.matrix) | {"labels": chunk.labels.astype(np.float32)}
        if chunk.upcoming is not None:
            arrays |= _to_arrays("upcoming", chunk.upcoming)
        arrays |= {name: getattr(chunk, name) for name in _OPTIONAL_ARRAYS if getattr(chunk, name) is not None}
        label_counts = serialize_arrays(vars(LabelCounts.from_batch(chunk)))
        data = serialize_arrays(arrays)
        rows.append({"position": position, "patients": len(chunk), "tally": label_counts, "pack": data})
    return pa.Table.from_pylist(rows, SERIALIZED_BATCH_SCHEMA)


def deserialize_batch(data: bytes) -> TrainingBatch:
    """Deserialize one value of the `pack` column."""
    arrays = deserialize_arrays(data)
    upcoming = _from_arrays("upcoming", arrays) if "upcoming indptr" in arrays else None
    optional = {name: arrays[name] for name in _OPTIONAL_ARRAYS if name in arrays}
    return TrainingBatch(_from_arrays("inputs", arrays), arrays["labels"], upcoming, **optional)
