"""Encoding the feature rows, and writing them to shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, append_constants, group_indices_by_key, to_mask
from claims_spark.engine.base import Dataset
from claims_spark.prediction.cohort.horizons import select_horizon_columns
from claims_spark.prediction.cohort.labels import NOT_AT_RISK
from claims_spark.prediction.cohort.splits import TEMPORAL_TEST_BUCKET, UNUSED_BUCKET, Splits
from claims_spark.prediction.datasets.batches import SERIALIZED_BATCH_SCHEMA, TrainingBatch, serialize_batch
from claims_spark.prediction.datasets.intervals import LabelLayout, compute_interval_labels, compute_interval_rates
from claims_spark.prediction.datasets.shard_reader import JOINER_BUCKET_OFFSET
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows, combine_to_batch, get_labels, get_target_values

SHARD_PARTITIONS = pa.schema({"slice": pa.int32(), "shard": pa.int32()})
SHARD_ROWS = pa.schema([*SHARD_PARTITIONS, *SERIALIZED_BATCH_SCHEMA])


def compute_horizon_labels(rows: pa.RecordBatch) -> Array:
    """Return the labels, with each amount scaled from the observed days to the whole horizon."""
    exposures = get_target_values(rows, "exposures")
    return np.asarray(get_labels(rows) / np.where(exposures > 0, exposures, 1))


def _read_by_horizon(rows: pa.RecordBatch, horizons: Sequence[int | None]) -> tuple[Array, Array, Array]:
    """Return the labels, the weights and the exposures, each by row, target and horizon."""
    selections = [select_horizon_columns(rows, days) for days in horizons]
    labels = np.dstack([compute_horizon_labels(selection) for selection in selections])
    weights = np.dstack([get_target_values(selection, "weights") for selection in selections])
    return labels, weights, np.dstack([get_target_values(selection, "exposures") for selection in selections])


def read_horizon_labels(rows: pa.RecordBatch, horizons: Sequence[int | None], target_index: int) -> tuple[Array, Array]:
    """Return one target's labels and weights, with a column for each of `horizons`. A censored label is NaN."""
    labels, weights, _ = _read_by_horizon(rows, horizons)
    return labels[:, target_index], weights[:, target_index]


def mask_ineligible_labels(labels: Array, category_counts: Array, min_codes: int) -> Array:
    """Return `labels` with NOT_AT_RISK for each row that has fewer than `min_codes` categories."""
    return np.where(category_counts >= min_codes, labels, NOT_AT_RISK)


@dataclass(frozen=True)
class ShardPlan:
    """The layout of the shards, which are encoded with `features`, a superset of each of `target_encoders`."""

    splits: Splits
    shards_per_bucket: int
    features: FeatureEncoder
    target_encoders: Sequence[FeatureEncoder]
    min_codes: int
    #: The indices of the targets that are amounts.
    amount_indices: Sequence[int] = ()
    #: The days of each horizon, or only None outside a forecast.
    horizons: Sequence[int | None] = (None,)

    @property
    def shard_count(self) -> int:
        return (TEMPORAL_TEST_BUCKET + 1) * self.shards_per_bucket

    def partition_rows(self, block: FeatureRows) -> Iterator[tuple[int, tuple[int, pa.RecordBatch]]]:
        """Yield the rows by shard. That depends on the id alone, so no result depends on the division into blocks."""
        rows = block.to_record_batch()
        buckets = self.splits.assign_buckets(rows).astype(np.int64)
        used = np.flatnonzero(buckets != UNUSED_BUCKET)
        within_bucket = (rows["draw"].to_numpy() * self.shards_per_bucket).astype(np.int64)
        for key, indices in group_indices_by_key((buckets * self.shards_per_bucket + within_bucket)[used]):
            yield key, (key, rows.take(used[indices]))

    def _partition_joiner_rows(self, block: FeatureRows) -> Iterator[tuple[int, tuple[int, pa.RecordBatch]]]:
        for real_key, (_, rows) in self.partition_rows(block):
            key = real_key + JOINER_BUCKET_OFFSET * self.shards_per_bucket
            yield key, (key, rows)

    def build_shards(self, blocks: Dataset[FeatureRows], joiners: Dataset[FeatureRows] | None) -> Dataset[pa.Table]:
        """Return the SHARD_ROWS of `blocks`, and those of the simulated `joiners` in buckets of their own."""
        others = [] if joiners is None else [(joiners, self._partition_joiner_rows)]
        partition_count = self.shard_count * (1 + len(others))
        return blocks.partition_by(self.partition_rows, partition_count, others).map(self.serialize_shard)

    def _compute_labels(self, rows: pa.RecordBatch, matrix: sparse.csr_array) -> tuple[Array, Array]:
        """Return the labels and the weights in the columns of a `LabelLayout`."""
        is_target_category = np.zeros((matrix.shape[1], len(self.target_encoders)), np.float32)
        for index, encoder in enumerate(self.target_encoders):
            columns = encoder.find_columns_in(self.features)[: len(encoder.categories)]
            is_target_category[columns, index] = ~encoder.is_group
        labels, weights, exposures = _read_by_horizon(rows, self.horizons)
        labels = mask_ineligible_labels(labels, (matrix @ is_target_category)[:, :, None], self.min_codes)
        layout = LabelLayout(len(self.target_encoders), len(self.horizons))
        interval_labels, interval_weights = labels.copy(), weights.copy()
        for index in range(layout.target_count) if layout.horizon_count > 1 else ():
            if index in self.amount_indices:
                interval_labels[:, index], interval_weights[:, index] = compute_interval_rates(
                    labels[:, index], weights[:, index], exposures[:, index], np.array(self.horizons)
                )
            else:
                interval_labels[:, index] = compute_interval_labels(labels[:, index], is_amount=False)
        return layout.merge_columns(labels, interval_labels), layout.merge_columns(weights, interval_weights)

    def serialize_shard(self, partitions: list[tuple[int, pa.RecordBatch]]) -> Iterator[pa.Table]:
        """Yield the SHARD_ROWS of one shard."""
        ordered = pa.Table.from_batches([batch for _, batch in partitions])
        rows = combine_to_batch(ordered.sort_by([("draw", "ascending"), ("index_date", "ascending")]))
        matrix = self.features.encode(rows).matrix
        upcoming = self.features.encode_categories(rows["upcoming"]) if "upcoming" in rows.schema.names else None
        labels, weights = self._compute_labels(rows, matrix)
        batch = TrainingBatch(matrix, labels, upcoming, patient_keys=rows["draw"].to_numpy())
        if "weights" in rows.schema.names:
            batch = replace(batch, weights=weights.astype(np.float32), is_censored=to_mask(rows["is_censored"]))
        chunks = serialize_batch(batch.take(np.flatnonzero(~np.isnan(batch.labels).all(axis=1))))
        bucket_and_shard = divmod(partitions[0][0], self.shards_per_bucket)
        yield from append_constants(dict(zip(SHARD_PARTITIONS.names, bucket_and_shard, strict=True)), chunks)
