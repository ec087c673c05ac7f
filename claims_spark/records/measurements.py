"""The fills and the lab results of a block as they were known on a day. `history.py` describes the conventions."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray, DayArray, mark_run_starts


class ResultForm(IntEnum):
    """The notation of a lab result, which determines the meaning of its value."""

    NUMBER = 0
    #: The value is the limit, as in `<5`.
    BELOW = 1
    AT_MOST = 2
    ABOVE = 3
    AT_LEAST = 4
    #: The value is the dilution: 160 for `1:160`.
    TITER = 5
    #: The value is 0 for negative, 0.5 for trace, 1 for positive, and the grade for `1+` to `4+`.
    QUALITATIVE = 6


@dataclass(frozen=True)
class _Measurements:
    """Numbers that belong to events, unordered and with duplicates. Each is valid during `[received, until)`."""

    patient: Array
    day: DayArray
    code: Array
    received: DayArray
    until: DayArray

    def select(self, selection: Array | BoolArray) -> Self:
        columns = {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        return replace(self, **{name: column[selection] for name, column in columns.items()})

    def _sort_valid(self, as_of: int | DayArray, *tiebreakers: Array) -> tuple[Self, BoolArray]:
        """Return the entries that are valid on `as_of`, sorted, and a mask of the last entry of each event."""
        day = as_of[self.patient] if isinstance(as_of, np.ndarray) else as_of
        valid = np.flatnonzero((self.received <= day) & (day < self.until))
        keys = [key[valid] for key in (self.patient, self.code, self.day, *tiebreakers)]
        order = np.lexsort(keys[::-1])
        is_first = np.logical_or.reduce([mark_run_starts(key[order]) for key in keys[:3]])
        return self.select(valid[order]), np.roll(is_first, -1)


@dataclass(frozen=True)
class Fills(_Measurements):
    """The rows that have a `source.days_supply`. It is negative on a row that reverses a fill."""

    days_supply: Array

    @classmethod
    def create_empty(cls) -> Self:
        return cls(*np.zeros((6, 0), np.int32))

    def select_as_of(self, as_of: int | DayArray) -> Self:
        """Return the fills known on `as_of`, which is one day or a day for each patient.

        The result has one entry, the longest supply, for each patient, code and day, and is sorted in that order.
        """
        fills, is_last = self._sort_valid(as_of, self.days_supply)
        net_counts = np.diff(np.cumsum(np.sign(fills.days_supply))[is_last], prepend=0)
        return fills.select(np.flatnonzero(is_last)[net_counts > 0])


@dataclass(frozen=True)
class LabResults(_Measurements):
    """The rows that have a readable `source.value`.

    `form` is a `ResultForm`. `unit` is a row index into `units`, whose column `unit` has normalized spellings and the
    empty string for none.
    """

    value: Array
    form: Array
    unit: Array
    units: pa.Table

    @classmethod
    def create_empty(cls) -> Self:
        empty = np.zeros(0, np.int32)
        units = pa.table({"unit": pa.array([], pa.string())})
        return cls(empty, empty, empty, empty, empty, np.zeros(0), np.zeros(0, np.int8), empty, units)

    def select_as_of(self, as_of: int | DayArray) -> Self:
        """Return the results known on `as_of`, which is one day or a day for each patient.

        The result has one entry for each patient, code and day, and is sorted in that order. That entry is the last
        one received, which corrects the others. Among equals it is a number if there is one, and the highest.
        """
        results, is_last = self._sort_valid(
            as_of, self.received, self.form != ResultForm.QUALITATIVE, self.value, self.form
        )
        return results.select(is_last)
