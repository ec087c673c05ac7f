"""Enrolled time, which is the denominator of cost per member-month."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_epoch_day
from claims_spark.records import demographics
from claims_spark.records.history import PatientAttributes

DAYS_PER_MONTH = 365.25 / 12
# Exceeds any day number, so that a patient index and a day fit in one sort key.
_PATIENT_STRIDE = 2**23


def _pack_keys(patient: Array, day: DayArray) -> Array:
    return np.asarray(patient.astype(np.int64) * _PATIENT_STRIDE + day)


@dataclass(frozen=True)
class Enrollment:
    """Sorted, disjoint, closed enrollment spans. `starts` and `ends` are packed (patient, day) keys."""

    starts: Array
    ends: Array

    @classmethod
    def from_attributes(cls, attributes: PatientAttributes, first: date, last: date) -> "Enrollment":
        """Build the spans from `first` to `last` in which each patient was enrolled and alive."""
        coverage = attributes.coverage
        death = demographics.resolve_demographics(attributes, None).death[coverage.patient]
        last_day = np.where(death == NO_DAY, to_epoch_day(last), np.minimum(death, to_epoch_day(last)))
        starts = _pack_keys(coverage.patient, np.maximum(coverage.start, to_epoch_day(first)))
        ends = _pack_keys(coverage.patient, np.minimum(coverage.end, last_day))
        # Remove overlaps: each span starts after the end of all previous spans.
        starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1] + 1)
        return cls(starts[starts <= ends], ends[starts <= ends])

    @property
    def day_count(self) -> int:
        return int((self.ends - self.starts + 1).sum())

    def get_spans(self) -> tuple[Array, Array, Array]:
        """Return the patient, the first day and the last day of each span."""
        patient = (self.starts + _PATIENT_STRIDE // 2) // _PATIENT_STRIDE
        return patient, self.starts - patient * _PATIENT_STRIDE, self.ends - patient * _PATIENT_STRIDE

    def is_enrolled(self, patient: Array, day: DayArray) -> BoolArray:
        keys = _pack_keys(patient, day)
        return np.asarray(np.searchsorted(self.starts, keys, side="right") > np.searchsorted(self.ends, keys))
