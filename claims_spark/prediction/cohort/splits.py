"""The train, validation and test splits. All rows of a patient, at every index date, are in the same split.

A seeded hash of the id assigns each patient to one of ten buckets, and a fold assigns each bucket to a split.
"""

from dataclasses import asdict, dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.common.hashing import hash_to_unit_interval
from claims_spark.prediction.cohort.counts import CohortCounts

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
#: The name of the union of all folds.
CROSS_VALIDATED = "cross-validated"
BUCKET_COUNT = 10
#: The bucket of the rows that are tested on later index dates, and that of the rows that are not used.
TEMPORAL_TEST_BUCKET, UNUSED_BUCKET = BUCKET_COUNT, -1
_FOLD_COUNT = 5
# With fewer cases than this, a tenth of them is too few for early stopping, calibration or testing.
_MIN_SINGLE_FOLD_CASES = 500
MIN_CROSS_VALIDATION_CASES = 25
# Above this, five models cost more than a user would expect, and `cross_validate: true` must ask for them.
_MAX_CROSS_VALIDATED_ROWS = 250_000
# At most this fraction of the training patients is moved to a temporal test set.
_MAX_MOVED_FRACTION = 0.2


def compute_split_buckets(ids: pa.Array, seed: int) -> Array:
    return (hash_to_unit_interval(ids, seed, "split") * BUCKET_COUNT).astype(np.int8)


@dataclass(frozen=True)
class Fold:
    """The buckets of one model. `validation` is for early stopping and calibration. The field names are stored."""

    train: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]

    @classmethod
    def from_holdout(cls, validation: tuple[int, ...], test: tuple[int, ...]) -> "Fold":
        return cls(tuple(bucket for bucket in range(BUCKET_COUNT) if bucket not in validation + test), validation, test)


SINGLE_FOLD = Fold.from_holdout(validation=(8,), test=(9,))


@dataclass(frozen=True)
class Splits:
    """The assignment of a study's rows to splits. The field names are stored.

    With `test_from`, the rows from that date on are the test set. No patient is in both sets: one who is eligible in
    both periods is tested with probability `tested_share`, and trains otherwise. New patients are tested with the same
    probability, so that they are not over-represented.
    """

    folds: tuple[Fold, ...] = (SINGLE_FOLD,)
    test_from: date | None = None
    tested_share: float = 1.0

    @classmethod
    def from_counts(cls, counts: CohortCounts, test_from: date | None, cross_validate: bool | None) -> "Splits":
        if cross_validate is None:
            has_few_cases = (counts.cases >= MIN_CROSS_VALIDATION_CASES) & (counts.cases < _MIN_SINGLE_FOLD_CASES)
            cross_validate = bool(has_few_cases.any() and counts.rows.sum() <= _MAX_CROSS_VALIDATED_ROWS)
        pairs = [(2 * fold, 2 * fold + 1) for fold in range(_FOLD_COUNT)]
        if not test_from:
            rotating = tuple(Fold.from_holdout(((pair[1] + 1) % BUCKET_COUNT,), pair) for pair in pairs)
            return cls(rotating if cross_validate else (SINGLE_FOLD,))
        validation_buckets = pairs if cross_validate else [(8,)]
        folds = tuple(Fold.from_holdout(buckets, (TEMPORAL_TEST_BUCKET,)) for buckets in validation_buckets)
        max_moved = _MAX_MOVED_FRACTION * counts.training_patient_count
        return cls(folds, test_from, min(1.0, max_moved / max(counts.in_both_periods, 1)))

    @property
    def is_cross_validated(self) -> bool:
        return len(self.folds) > 1

    @property
    def validates_every_row(self) -> bool:
        """True if each training row is also in the validation set of another fold."""
        return set(self.get_buckets(TRAIN)) <= set(self.get_buckets(VALIDATION))

    def get_buckets(self, split: str) -> list[int]:
        """Return the buckets that are in `split` in any fold."""
        return sorted({bucket for fold in self.folds for bucket in asdict(fold)[split]})

    def assign_buckets(self, rows: pa.RecordBatch) -> Array:
        """Return each row's bucket, which may be TEMPORAL_TEST_BUCKET or UNUSED_BUCKET."""
        buckets = np.asarray(rows["slice"].to_numpy())
        if not self.test_from:
            return buckets
        is_later = to_mask(pc.greater_equal(rows["index_date"], self.test_from))
        is_tested = rows["draw"].to_numpy() < self.tested_share
        is_moved = is_tested & to_mask(rows["in_both_periods"])
        later_buckets = np.where(is_tested, TEMPORAL_TEST_BUCKET, UNUSED_BUCKET)
        return np.where(is_later, later_buckets, np.where(is_moved, UNUSED_BUCKET, buckets))

    def is_in_split(self, split: str, rows: pa.RecordBatch) -> BoolArray:
        """Return a mask of the `rows` that are in `split` in any fold."""
        return np.isin(self.assign_buckets(rows), self.get_buckets(split))

    def find_holdout_folds(self, buckets: Array) -> Array:
        """Return a fold that did not train on each of `buckets`, or -1 if all did or, as in a temporal test, none."""
        folds = np.full(TEMPORAL_TEST_BUCKET + 1, -1)
        for index, fold in enumerate(self.folds):
            folds[list(fold.validation if self.test_from else fold.test)] = index
        return np.asarray(folds[buckets])
