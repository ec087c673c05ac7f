"""Hashed ids of a model's training patients. They stay in the study's output, so that a model holds no patient data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import date
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, group_indices_by_key, to_epoch_day
from claims_spark.common.hashing import hash_strings
from claims_spark.prediction.cohort.splits import TRAIN, VALIDATION, Splits, compute_split_buckets
from claims_spark.prediction.features.extraction import ROWS_PER_BLOCK, FeatureRows, combine_to_batch
from claims_spark.records.history import NO_AGE, NO_SEX, SEX_NAMES
from claims_spark.storage import parquet
from claims_spark.storage.block_codec import get_block_schema, read_blocks, to_row, write_rows
from claims_spark.storage.path import StoragePath

_DIRECTORY = "learners"
TRAINING_IDS_FILE = "part-0.parquet"
_NO_BUCKET = -1
_DAYS_PER_YEAR = 365.25
_AGE_TOLERANCE_YEARS = 1.05


class IdNormalization(StrEnum):
    """How ids are rewritten before they are hashed and matched."""

    #: In lower case, without punctuation, spaces or leading zeros.
    NORMALIZED = "normalized"
    # These serve a list that holds only the hashes of the ids as they were written.
    UNCHANGED = "unchanged"
    UPPER = "upper"
    LOWER = "lower"

    def apply(self, ids: pa.Array) -> pa.Array:
        if self == IdNormalization.UNCHANGED:
            return ids
        if self == IdNormalization.UPPER:
            return pc.utf8_upper(ids)
        if self == IdNormalization.LOWER:
            return pc.utf8_lower(ids)
        return pc.utf8_ltrim(pc.replace_substring_regex(pc.utf8_lower(ids), r"[^\pL\pN]+", ""), "0")


@dataclass(frozen=True)
class TrainingPatientIds:
    """A block with one entry for each patient.

    `hashes` are of the ids as written, and `keys` of the normalized ids. `ages` are on the index `days`, which are
    NO_DAY outside a forecast. The split `buckets` are stored because another spelling of an id would give another.
    """

    hashes: Array
    keys: Array
    ages: Array
    sexes: Array
    days: Array
    buckets: Array

    def take(self, indices: Array) -> "TrainingPatientIds":
        return TrainingPatientIds(*(getattr(self, field.name)[indices] for field in fields(self)))


@dataclass(frozen=True)
class _HashesOnly:
    """A block of a list of model format 2."""

    hashes: Array


@dataclass(frozen=True)
class MarkedFeatureRows:
    """Feature rows, and whether the patient of each `has_trained` the model."""

    rows: pa.RecordBatch
    has_trained: BoolArray
    #: Whether a training patient had the row's id, but another sex or age.
    has_id_collision: BoolArray


def hash_patients(
    rows: pa.RecordBatch, normalization: IdNormalization = IdNormalization.NORMALIZED
) -> TrainingPatientIds:
    """Return an entry for each of `rows`, whose key is the hash of its id after `normalization`."""
    return TrainingPatientIds(
        hashes=hash_strings(rows["patient_id"]),
        keys=hash_strings(normalization.apply(rows["patient_id"])),
        ages=rows["age"].fill_null(NO_AGE).to_numpy(),
        sexes=pc.index_in(rows["sex"], pa.array(SEX_NAMES)).fill_null(NO_SEX).to_numpy(),
        days=rows["index_date"].cast(pa.int32()).fill_null(NO_DAY).to_numpy(),
        buckets=rows["slice"].to_numpy(),
    )


def select_training_ids(splits: Splits, block: FeatureRows) -> Iterator[TrainingPatientIds]:
    """Yield the patients of `block` who are in a training or validation split."""
    rows = block.to_record_batch()
    indices = np.flatnonzero(splits.is_in_split(TRAIN, rows) | splits.is_in_split(VALIDATION, rows))
    ids = hash_patients(rows).take(indices)
    yield ids.take(np.unique(ids.hashes, return_index=True)[1])


def get_training_ids_directory(output: StoragePath, name: str) -> StoragePath:
    return output / _DIRECTORY / name


def write_training_ids(ids: Iterable[TrainingPatientIds], directory: StoragePath) -> None:
    """Write the blocks of `ids` to one file, atomically."""
    write_rows(map(to_row, ids), get_block_schema(TrainingPatientIds), directory / TRAINING_IDS_FILE)


def list_id_normalizations(directory: StoragePath) -> list[IdNormalization]:
    """Return the normalizations under which ids can match the keys of the list in `directory`."""
    with parquet.open_file(directory / TRAINING_IDS_FILE) as reader:
        if "keys" in reader.schema_arrow.names:
            return [IdNormalization.NORMALIZED]
    return [IdNormalization.UNCHANGED, IdNormalization.UPPER, IdNormalization.LOWER]


def read_training_ids(directory: StoragePath) -> Iterator[TrainingPatientIds]:
    """Yield the blocks of the list in `directory`. A list of model format 2 has no demographics and no buckets."""
    if IdNormalization.NORMALIZED in list_id_normalizations(directory):
        yield from read_blocks(directory, TrainingPatientIds)
        return
    for block in read_blocks(directory, _HashesOnly):
        unknown = (np.full(len(block.hashes), value) for value in (NO_AGE, NO_SEX, NO_DAY, _NO_BUCKET))
        yield TrainingPatientIds(block.hashes, block.hashes, *unknown)


def _mark_none(rows: pa.Table) -> MarkedFeatureRows:
    return MarkedFeatureRows(combine_to_batch(rows), *np.zeros((2, len(rows)), np.bool_))


def mark_as_unseen(block: FeatureRows) -> Iterator[MarkedFeatureRows]:
    yield _mark_none(block.rows)


def _find_indices(candidates: Array, values: Array) -> Array:
    """Return the index in `candidates`, which is not empty, of each of `values`, or -1."""
    order = np.argsort(candidates, kind="stable")
    indices = order[np.minimum(np.searchsorted(candidates[order], values), len(candidates) - 1)]
    return np.where(candidates[indices] == values, indices, -1)


@dataclass(frozen=True)
class TrainingIdJoin:
    """A partitioned hash join of feature rows and training ids, so that no process holds the whole list.

    `seed` is that of the model's split buckets. `training_date` dates the training ages outside a forecast, and `as_of`
    the rows' ages. If `checks_demographics`, a matching id with another sex or age belongs to another patient.
    """

    partition_count: int
    normalization: IdNormalization = IdNormalization.NORMALIZED
    seed: int = 0
    training_date: date | None = None
    as_of: date | None = None
    checks_demographics: bool = True

    def _group_by_partition(self, hashes: Array) -> Iterator[tuple[int, Array]]:
        return group_indices_by_key((hashes % self.partition_count).astype(np.int64))

    def partition_rows(self, block: FeatureRows) -> Iterator[tuple[int, pa.Table | TrainingPatientIds]]:
        keys = hash_strings(self.normalization.apply(block.rows["patient_id"].combine_chunks()))
        for partition, indices in self._group_by_partition(keys):
            yield partition, block.rows.take(indices)

    def partition_ids(self, ids: TrainingPatientIds) -> Iterator[tuple[int, pa.Table | TrainingPatientIds]]:
        for partition, indices in self._group_by_partition(ids.keys):
            yield partition, ids.take(indices)

    def _find_conflicts(self, training: TrainingPatientIds, current: TrainingPatientIds) -> BoolArray:
        """Return True where the entries of `training` and `current` at one index cannot be the same person."""
        elapsed_years = np.zeros(len(current.ages))
        if self.training_date and self.as_of:
            training_days = np.where(training.days == NO_DAY, to_epoch_day(self.training_date), training.days)
            current_days = np.where(current.days == NO_DAY, to_epoch_day(self.as_of), current.days)
            elapsed_years = (current_days - training_days) / _DAYS_PER_YEAR
        # A recorded age, unlike one from a birth date, may lag, so any change up to the elapsed time is consistent.
        age_change = current.ages - training.ages
        has_other_age = np.abs(age_change - elapsed_years / 2) > np.abs(elapsed_years) / 2 + _AGE_TOLERANCE_YEARS
        has_other_age &= (current.ages != NO_AGE) & (training.ages != NO_AGE)
        has_other_sex = (current.sexes != training.sexes) & (current.sexes != NO_SEX) & (training.sexes != NO_SEX)
        return np.asarray(has_other_age | has_other_sex)

    def _mark_block(self, table: pa.Table, training_ids: TrainingPatientIds) -> MarkedFeatureRows:
        rows = combine_to_batch(table)
        entries = hash_patients(rows, self.normalization)
        # Two ids of one plan may normalize to the same key, so an exact match has precedence.
        exact = _find_indices(training_ids.hashes, entries.hashes)
        indices = np.where(exact >= 0, exact, _find_indices(training_ids.keys, entries.keys))
        matches = training_ids.take(indices)
        is_collision = (indices >= 0) & self._find_conflicts(matches, entries) & self.checks_demographics
        has_trained = (indices >= 0) & ~is_collision
        from_id = compute_split_buckets(self.normalization.apply(rows["patient_id"]), self.seed)
        training_buckets = np.where(matches.buckets == _NO_BUCKET, from_id, matches.buckets)
        buckets = np.where(has_trained, training_buckets, entries.buckets)
        table = table.set_column(table.column_names.index("slice"), "slice", pa.array(buckets.astype(np.int8)))
        return MarkedFeatureRows(combine_to_batch(table), has_trained, is_collision)

    def mark_rows(self, items: list[pa.Table | TrainingPatientIds]) -> Iterator[MarkedFeatureRows]:
        """Yield one partition's marked rows. A training patient gets the split bucket that they had in training."""
        tables = [item for item in items if isinstance(item, pa.Table)]
        if not tables:
            return
        rows = pa.concat_tables(tables)
        id_blocks = [item for item in items if isinstance(item, TrainingPatientIds)]
        if id_blocks:
            names = [field.name for field in fields(TrainingPatientIds)]
            columns = (np.concatenate([getattr(block, name) for block in id_blocks]) for name in names)
            training_ids = TrainingPatientIds(*columns)
            training_ids = training_ids.take(np.argsort(training_ids.hashes))
        for start in range(0, len(rows), ROWS_PER_BLOCK):
            block = rows[start : start + ROWS_PER_BLOCK]
            yield self._mark_block(block, training_ids) if id_blocks else _mark_none(block)


def count_matches(block: MarkedFeatureRows) -> Iterator[Array]:
    """Yield a block's number of training patients and its number of id collisions."""
    yield np.array([block.has_trained.sum(), block.has_id_collision.sum()])
