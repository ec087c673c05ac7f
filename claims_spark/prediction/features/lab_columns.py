"""The columns of the feature rows that hold each patient's latest lab results, and their display as text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, mark_run_starts, to_epoch_day
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.records.history import OPEN_END
from claims_spark.records.measurements import LabResults, ResultForm

_COLUMN_PREFIX = "lab_"
_UPPER_LIMITS = (ResultForm.BELOW, ResultForm.AT_MOST)
_LOWER_LIMITS = (ResultForm.ABOVE, ResultForm.AT_LEAST)
_PREFIXES = {
    ResultForm.BELOW: "<",
    ResultForm.AT_MOST: "<=",
    ResultForm.ABOVE: ">",
    ResultForm.AT_LEAST: ">=",
    ResultForm.TITER: "1:",
}
_GRADE_NAMES = {0: "negative", 0.5: "trace or equivocal", 1: "positive"}
_MONTHS = "January February March April May June July August September October November December".split()


def _select_known_results(snapshot: HistorySnapshot) -> LabResults:
    """Return the results that may be inputs: in a forecast, those of the look-back that the index date knew."""
    window = snapshot.window
    last_day = to_epoch_day(window.as_of) if window.as_of and not window.uses_every_claim else OPEN_END - 1
    if window.forecast:
        labs = snapshot.history.labs
        return labs.select(labs.day > last_day - window.forecast.lookback_days).select_as_of(last_day)
    labs = snapshot.history.labs.select_as_of(OPEN_END - 1)
    return labs.select(labs.day <= last_day)


def select_input_results(unit_by_token: Mapping[str, str], snapshot: HistorySnapshot) -> LabResults:
    """Return the known results of the tests in `unit_by_token`, without those that name another unit."""
    labs = _select_known_results(snapshot)
    tokens = pa.array(list(unit_by_token), pa.string())
    test = pc.index_in(snapshot.history.events.tokens, tokens).fill_null(len(tokens)).to_numpy()[labs.code]
    unit = labs.units["unit"].take(labs.unit)
    expected = pa.array([*unit_by_token.values(), ""]).take(test)
    is_comparable = pc.or_(pc.equal(unit, expected), pc.or_(pc.equal(unit, ""), pc.equal(expected, "")))
    return labs.select((test < len(tokens)) & arrays.to_mask(is_comparable))


def extract_lab_columns(unit_by_token: Mapping[str, str], snapshot: HistorySnapshot) -> dict[str, pa.Array]:
    """Return the list columns from which `LatestResults` is read."""
    events = snapshot.history.events
    labs = select_input_results(unit_by_token, snapshot)
    is_first = mark_run_starts(labs.patient) | mark_run_starts(labs.code)
    latest = np.flatnonzero(np.roll(is_first, -1))
    as_of = snapshot.window.as_of if snapshot.window.forecast else None
    days_ago = to_epoch_day(as_of) - labs.day[latest] if as_of else np.zeros(len(latest), np.int32)
    fields = {
        "token": events.tokens.take(labs.code[latest]),
        "days_ago": pa.array(days_ago, pa.int32()),
        "value": pa.array(labs.value[latest]),
        "form": pa.array(labs.form[latest]),
        "previous_value": pa.array(np.where(is_first[latest], np.nan, labs.value[latest - 1])),
        "previous_form": pa.array(np.where(is_first[latest], np.int8(ResultForm.NUMBER), labs.form[latest - 1])),
    }
    patient = labs.patient[latest]
    return {
        _COLUMN_PREFIX + name: arrays.build_list_column(patient, values, events.patient_count)
        for name, values in fields.items()
    }


def _format_value(value: float, form: int) -> str:
    if form == ResultForm.QUALITATIVE:
        return _GRADE_NAMES.get(value, f"{value:g}+")
    return _PREFIXES.get(ResultForm(form), "") + np.format_float_positional(value, 7, fractional=False, trim="-")


@dataclass(frozen=True)
class LatestResults:
    """The latest result of each feature `row` and `test`. `previous_value` is NaN if there is no earlier one."""

    row: Array
    test: Array
    days_ago: Array
    value: Array
    form: Array
    previous_value: Array
    previous_form: Array

    @classmethod
    def from_rows(cls, rows: pa.RecordBatch, tokens: list[str]) -> Self:
        """Read the results of the tests `tokens`, into which `test` is an index."""
        lists = rows[f"{_COLUMN_PREFIX}token"]
        row = np.repeat(np.arange(len(rows)), pc.list_value_length(lists).to_numpy())
        test = pc.index_in(lists.flatten(), pa.array(tokens, pa.string())).fill_null(-1).to_numpy()
        names = ("days_ago", "value", "form", "previous_value", "previous_form")
        return cls(row, test, *(rows[_COLUMN_PREFIX + name].flatten().to_numpy() for name in names)).select(test >= 0)

    def select(self, selection: Array | BoolArray) -> Self:
        return type(self)(**{name: values[selection] for name, values in vars(self).items()})

    @property
    def is_numeric(self) -> BoolArray:
        return np.asarray(self.form != ResultForm.QUALITATIVE)

    def compute_changes(self) -> Array:
        """Return the change from the previous number, or NaN if there is none or a limit such as `>60` hides it."""
        change = self.value - self.previous_value
        may_have_risen = np.isin(self.form, _LOWER_LIMITS) | np.isin(self.previous_form, _UPPER_LIMITS)
        may_have_fallen = np.isin(self.form, _UPPER_LIMITS) | np.isin(self.previous_form, _LOWER_LIMITS)
        is_known = np.where(change > 0, ~may_have_fallen, ~may_have_risen)
        return np.where(is_known & self.is_numeric & (self.previous_form != ResultForm.QUALITATIVE), change, np.nan)

    def format_results(self, unit: str, index_days: Array) -> list[str]:
        """Return a phrase for each result. `index_days` has the index date of each feature row, or NO_DAY."""
        phrases = []
        for index, change in enumerate(self.compute_changes().tolist()):
            phrase = _format_value(self.value[index], self.form[index])
            if unit and self.form[index] not in (ResultForm.QUALITATIVE, ResultForm.TITER):
                phrase += unit if unit == "%" else f" {unit}"
            if (index_day := index_days[self.row[index]]) != NO_DAY:
                day = arrays.from_epoch_day(index_day - self.days_ago[index])
                phrase += f" on {day.day} {_MONTHS[day.month - 1]} {day.year}"
            if abs(change) > 0:
                previous = _format_value(self.previous_value[index], self.previous_form[index])
                phrase += f", {'up' if change > 0 else 'down'} from {previous}"
            phrases.append(phrase)
        return phrases
