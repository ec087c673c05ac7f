"""Training data on disk: Parquet files of serialized batches. All targets of a study use the same shards."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from claims_spark.common.arrays import Array, group_indices_by_key
from claims_spark.errors import DataError
from claims_spark.prediction.cohort.splits import (
    BUCKET_COUNT,
    CROSS_VALIDATED,
    SPLITS,
    TEMPORAL_TEST_BUCKET,
    TEST,
    Splits,
)
from claims_spark.prediction.datasets import petastorm_reader
from claims_spark.prediction.datasets.batches import LabelCounts, TrainingBatch, deserialize_batch
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath
from claims_spark.storage.tensors import deserialize_arrays

ReaderName = Literal["pyarrow", "petastorm"]
#: The rows of simulated joiners are in their patient's bucket plus this.
JOINER_BUCKET_OFFSET = TEMPORAL_TEST_BUCKET + 1
_SHUFFLE_BUFFER_ROWS = 2**17


class WorkerRank(NamedTuple):
    """The `worker_index`, from 0, of one of `world_size` processes that train together."""

    worker_index: int
    world_size: int

    @property
    def stride(self) -> slice:
        """This rank's items of a sequence that is assigned round-robin."""
        return slice(self.worker_index, None, self.world_size)


SINGLE_PROCESS = WorkerRank(0, 1)


@dataclass(frozen=True)
class TargetSample:
    """A sample of one target's rows, with weights that correct for subsampling and censoring.

    It unpacks as `matrix, labels, weights`, which are the arguments of a scikit-learn `fit`. A sample from
    `sample_labels` has a column of `labels` and of `weights` for each label column.
    """

    matrix: sparse.csr_array
    labels: NDArray[np.float32]
    weights: NDArray[np.float32]
    patient_keys: Array | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.matrix, self.labels, self.weights))

    @property
    def patient_groups(self) -> Array:
        """A key for each row that is equal for the rows of one patient. Without `patient_keys`, all differ."""
        return np.arange(len(self.labels)) if self.patient_keys is None else self.patient_keys

    @classmethod
    def create_empty(cls, column_count: int) -> "TargetSample":
        return cls(sparse.csr_array((0, column_count), dtype=np.float32), *np.zeros((2, 0), np.float32))


@dataclass(frozen=True)
class Shard:
    """A file with one row group. `cached_batches` has its contents if it is kept in memory."""

    file: StoragePath
    patient_count: int
    label_counts: LabelCounts
    cached_batches: Sequence[TrainingBatch] = ()

    @classmethod
    def from_file(cls, file: StoragePath) -> "Shard":
        with parquet.open_file(file) as reader:
            chunks = reader.read(["position", "patients", "tally"]).sort_by("position").to_pydict()
        label_counts = LabelCounts.from_sum([LabelCounts(**deserialize_arrays(data)) for data in chunks["tally"]])
        return cls(file, sum(chunks["patients"]), label_counts)


def _read_chunks(file: StoragePath) -> list[tuple[int, bytes]]:
    with parquet.open_file(file) as reader:
        chunks = reader.read(["position", "pack"], use_threads=False).to_pydict()
    return list(zip(chunks["position"], chunks["pack"], strict=True))


@dataclass(frozen=True)
class ShardDataset:
    """The rows of one split, with the labels of all targets, in a fixed random order."""

    files: Sequence[Shard]
    reader: ReaderName = "pyarrow"

    @property
    def patient_count(self) -> int:
        return sum(shard.patient_count for shard in self.files)

    @property
    def label_counts(self) -> LabelCounts:
        return LabelCounts.from_sum([shard.label_counts for shard in self.files])

    def _stream_shards(self, shards: Sequence[Shard], rank: WorkerRank) -> Iterator[list[TrainingBatch]]:
        """Yield the batches of each of the `shards` that are assigned to `rank`."""
        local_shards = shards[rank.stride]
        if all(shard.cached_batches for shard in local_shards):
            yield from (list(shard.cached_batches) for shard in local_shards)
            return
        if self.reader == "petastorm":
            contents = petastorm_reader.stream_serialized_batches([shard.file for shard in shards], *rank)
        else:
            contents = (_read_chunks(shard.file) for shard in local_shards)
        for shard in local_shards:
            chunks = [deserialize_batch(data) for _, data in sorted(next(contents, []))]
            row_count = sum(map(len, chunks))
            if row_count != shard.patient_count:
                raise DataError(
                    f"{self.reader} read {row_count:,} of the {shard.patient_count:,} patients in {shard.file}; "
                    "run with --force"
                )
            yield chunks

    def iter_batches(self) -> Iterator[TrainingBatch]:
        """Yield every row, in the stored order."""
        return (batch for chunks in self._stream_shards(self.files, SINGLE_PROCESS) for batch in chunks)

    def sample_rows(self, limit: int) -> TrainingBatch:
        """Return about `limit` rows at most. The order is random, so each batch's first rows are an unbiased sample."""
        fraction = min(1.0, limit / self.patient_count)
        batches = [batch.slice_rows(0, math.ceil(fraction * len(batch))) for batch in self.iter_batches()]
        return TrainingBatch.concatenate(batches)

    def _shuffle_shards(self, seed: Sequence[int]) -> list[Shard]:
        return [self.files[index] for index in np.random.default_rng(seed).permutation(len(self.files))]

    def count_epoch_rows(self, seed: Sequence[int], rank: WorkerRank) -> int:
        return sum(shard.patient_count for shard in self._shuffle_shards(seed)[rank.stride])

    def iter_epoch(
        self, steps: int, seed: Sequence[int], rank: WorkerRank = SINGLE_PROCESS
    ) -> Iterator[TrainingBatch | None]:
        """Yield each row of `rank` once, in exactly `steps` batches of nearly equal size. An empty batch is None.

        `seed` assigns the shards to the ranks, and shuffles the rows of a few shards at a time.
        """
        random = np.random.default_rng([*seed, rank.worker_index])
        row_count = self.count_epoch_rows(seed, rank)
        stream = self._stream_shards(self._shuffle_shards(seed), rank)
        buffer: TrainingBatch | None = None
        offset = 0
        for start, stop in pairwise(step * row_count // steps for step in range(steps + 1)):
            size = stop - start
            if not size:
                yield None
                continue
            if buffer is None or offset + size > len(buffer):
                batches = [] if buffer is None else [buffer.slice_rows(offset, len(buffer))]
                buffer = _refill_buffer(batches, stream, size, random)
                offset = 0
            yield buffer.slice_rows(offset, offset + size)
            offset += size


def _refill_buffer(
    batches: list[TrainingBatch], stream: Iterator[list[TrainingBatch]], min_rows: int, random: np.random.Generator
) -> TrainingBatch:
    """Return the remaining `batches` of a buffer, shuffled with enough shards from `stream`."""
    size = sum(map(len, batches))
    for chunks in stream:
        batches += chunks
        size += sum(map(len, chunks))
        if size >= max(_SHUFFLE_BUFFER_ROWS, min_rows):
            break
    return TrainingBatch.concatenate(batches).take(random.permutation(size))


@dataclass(frozen=True)
class ShardIndex:
    """All shards of a study, by split bucket."""

    by_bucket: Mapping[int, Sequence[Shard]]
    reader: ReaderName = "pyarrow"

    def select_buckets(self, buckets: Iterable[int]) -> ShardDataset:
        return ShardDataset([shard for bucket in buckets for shard in self.by_bucket.get(bucket, ())], self.reader)


def cache_shards(shards: ShardIndex, buckets: Iterable[int]) -> ShardIndex:
    """Load the shards of `buckets` into memory, so that a small cohort is not read for every epoch and fit."""

    def cache_shard(shard: Shard) -> Shard:
        return replace(shard, cached_batches=list(ShardDataset([shard], shards.reader).iter_batches()))

    cached = {bucket: list(map(cache_shard, shards.by_bucket.get(bucket, ()))) for bucket in buckets}
    return ShardIndex(cached, shards.reader)


@dataclass(frozen=True)
class TargetDataset:
    """The cohort of the target at `target_index`, restricted to the input `columns` if they are given."""

    shards: ShardDataset
    target_index: int = 0
    columns: Array | None = None

    @property
    def patient_count(self) -> int:
        return sum(int(shard.label_counts.members[self.target_index]) for shard in self.shards.files)

    @property
    def case_count(self) -> int:
        return sum(int(shard.label_counts.cases[self.target_index]) for shard in self.shards.files)

    def shard_for_rank(self, rank: WorkerRank) -> "TargetDataset":
        return replace(self, shards=replace(self.shards, files=self.shards.files[rank.stride]))

    def _compute_sampling_rates(self, limit: int) -> Array:
        """Return the fractions of the controls and of the cases to keep. Cases may take up to half of `limit`."""
        case_count = min(self.case_count, limit // 2) if self.patient_count > limit else self.case_count
        control_count = self.patient_count - self.case_count
        return np.minimum(1, [(limit - case_count) / max(control_count, 1), case_count / max(self.case_count, 1)])

    def sample_rows(self, limit: int, seed: int = 0) -> TargetSample:
        """Return about `limit` rows at most, with weights that undo the sampling."""
        sample = self.sample_labels(limit, [self.target_index], seed)
        return replace(sample, labels=sample.labels[:, 0], weights=sample.weights[:, 0])

    def iter_pages(self, page_rows: int) -> Iterator[TargetSample]:
        """Yield the rows of an unlimited `sample_rows`, in runs of whole shards with about `page_rows` each."""
        shards = [shard for shard in self.shards.files if shard.label_counts.members[self.target_index]]
        sizes = np.array([shard.patient_count for shard in shards], np.int64)
        for _, indices in group_indices_by_key((sizes.cumsum() - sizes) // page_rows):
            page = replace(self, shards=replace(self.shards, files=[shards[index] for index in indices]))
            sample = page.sample_rows(page.patient_count)
            page_mean, mean = (item.shards.label_counts.mean_weights[self.target_index] for item in (page, self))
            yield replace(sample, weights=sample.weights * np.float32(page_mean / mean))

    def sample_labels(self, limit: int, label_columns: Sequence[int], seed: int = 0) -> TargetSample:
        """Return a sample like `sample_rows`, of the rows that have a label in any of `label_columns`."""
        rates = self._compute_sampling_rates(limit)
        random = np.random.default_rng(seed)
        selected = list(label_columns)

        def get_rates(labels: Array) -> Array:
            return rates[(labels > 0).any(axis=1).astype(int)]

        batches = []
        for batch in self.shards.iter_batches():
            labels = batch.labels[:, selected]
            is_kept = ~np.isnan(labels).all(axis=1) & (random.random(len(labels)) < get_rates(labels))
            weights = batch.get_weights()[:, selected]
            target_batch = TrainingBatch(batch.matrix, labels, weights=weights, patient_keys=batch.patient_keys)
            batches.append(target_batch if is_kept.all() else target_batch.take(np.flatnonzero(is_kept)))
        rows = TrainingBatch.concatenate(batches)
        matrix = rows.matrix
        if self.columns is not None and len(self.columns) < matrix.shape[1]:
            matrix = matrix[:, self.columns]
        mean_weights = self.shards.label_counts.mean_weights[selected]
        weights = rows.get_weights() / mean_weights / get_rates(rows.labels)[:, None]
        return TargetSample(matrix, rows.labels, weights.astype(np.float32), rows.patient_keys)


def select_cohort_subsets(shards: ShardIndex, splits: Splits, target_index: int) -> dict[str, TargetDataset]:
    """Return a target's cohort in disjoint subsets: one for each split, or one for all the folds together."""
    buckets = {split: splits.get_buckets(split) for split in SPLITS}
    if splits.is_cross_validated:
        buckets = {CROSS_VALIDATED: list(range(BUCKET_COUNT))} | ({TEST: buckets[TEST]} if splits.test_from else {})
    return {name: TargetDataset(shards.select_buckets(subset), target_index) for name, subset in buckets.items()}
