"""Leakage check: whether each custom column's values were available on a forecast's index dates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, find_distinct_pairs, mark_run_starts, to_mask
from claims_spark.records.history import PatientAttributes

KEYS = pa.schema({"name": pa.string()})
SUMS = pa.schema(dict.fromkeys(("valid", "known", "dated"), pa.int64()))
# Below this fraction of its valid values, a column mostly indicates who has an earlier coverage span.
_MIN_AVAILABLE_FRACTION = 0.25


@dataclass(frozen=True)
class PatientAttributesOnly:
    people: PatientAttributes


@dataclass(frozen=True)
class InputTiming:
    """Counts for one custom column.

    Attributes:
        valid: The enrolled patients who had a value that described them, summed over the index dates.
        available: Those of them who had a value that had certainly been recorded by then.
        dated: The values that come from a table with a `date`, or that replace another value of their patient.
    """

    valid: int = 0
    available: int = 0
    dated: int = 0

    @property
    def is_available(self) -> bool:
        return self.available >= _MIN_AVAILABLE_FRACTION * self.valid

    @property
    def may_be_snapshot(self) -> bool:
        """Whether nothing shows that the column holds each day's values, rather than those of the extract's day."""
        return not self.dated


def _find_enrolled(attributes: PatientAttributes, day: int) -> BoolArray:
    """Return a mask of the patients who are covered on `day`, or who have no spans at all."""
    coverage = attributes.coverage
    is_enrolled = np.bincount(coverage.patient, minlength=len(attributes.in_patient_table)) == 0
    is_enrolled[coverage.patient[(coverage.start <= day) & (coverage.end >= day)]] = True
    return is_enrolled


def count_input_timing(index_days: Sequence[int], history: PatientAttributesOnly) -> Iterator[pa.Table]:
    """Yield a block's SUMS for each custom column, as `InputTiming` describes them."""
    attributes, inputs = history.people, history.people.custom_attributes
    if not len(inputs.patient):
        return
    names = inputs.values["name"].combine_chunks().dictionary_encode()
    name, name_count = names.indices.to_numpy(), len(names.dictionary)

    def count_patients(is_counted: BoolArray) -> Array:
        return np.bincount(find_distinct_pairs(inputs.patient[is_counted], name[is_counted])[1], minlength=name_count)

    valid, available = np.zeros((2, name_count), np.int64)
    for day in index_days:
        is_valid = (inputs.valid_from <= day) & _find_enrolled(attributes, day)[inputs.patient]
        valid += count_patients(is_valid)
        available += count_patients(is_valid & (inputs.available_day <= day))

    strings = inputs.values["text"].combine_chunks()
    is_change = ~mark_run_starts(inputs.patient) & ~mark_run_starts(name) & mark_run_starts(inputs.valid_from)
    is_change[1:] &= to_mask(pc.not_equal(strings[1:], strings[:-1]))
    is_dated = is_change | np.isin(inputs.patient, attributes.records.patient[attributes.records.day != NO_DAY])
    dated = np.bincount(name[is_dated], minlength=name_count)
    yield pa.table({"name": names.dictionary, "valid": valid, "known": available, "dated": dated})
