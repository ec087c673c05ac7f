"""The days' supply of fills and the values of lab results: parsed with their rows, then resolved with their claims."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.ingest.claims.final_action import FinalActionClaims
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.inference.parse_plan import SourcePlan
from claims_spark.ingest.parsing.amounts import parse_numbers
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.ingest.parsing.lab_values import LabValue, parse_lab_value
from claims_spark.ingest.rejected_values import RejectedValues
from claims_spark.records.history import OPEN_END
from claims_spark.records.measurements import Fills, LabResults, ResultForm
from claims_spark.sources.raw_batch import RawBatch, build_constant_column
from claims_spark.terminology.lab_units import normalize_unit
from claims_spark.terminology.systems.loinc import MONOVALENT_TOKENS

UNREADABLE_DAYS_SUPPLY = "unreadable days' supply"
UNREADABLE_RESULT = "unreadable lab result"
#: The column of the index, in a row's list of codes, of the code that its days' supply or value belongs to.
MEASURED_CODE = "measured_code"

#: A longer supply is a placeholder such as 999.
_MAX_DAYS_SUPPLY = 400


def _find_filled(column: DictionaryColumn, placeholders: Collection[str]) -> BoolArray:
    """Return a mask of the filled rows. A placeholder such as 0 or 999 is meant for codes, and is a valid value."""
    sentinels = {value for value in placeholders if not re.fullmatch(r"\d{1,4}", value)}
    return column.map(lambda string: not is_missing(string, sentinels), np.bool_)


def parse_days_supply(batch: RawBatch, plan: SourcePlan, usable: BoolArray, rejected: RejectedValues) -> Array:
    """Return each row's days' supply, or 0 if it has none."""
    if not plan.columns.days_supply:
        return np.zeros(len(batch), np.int16)
    name = plan.columns.days_supply[0]
    column = DictionaryColumn.from_arrow(batch.get_column(name))
    strings = pc.replace_substring_regex(column.dictionary, r"(?i)\s*d(ays?)?$", "")
    days = parse_numbers(strings, plan.files[batch.file_index].measurement_marks[name])[column.indices]
    is_filled = _find_filled(column, plan.placeholders)
    rejected.add(np.flatnonzero(usable & is_filled & np.isnan(days)), name, UNREADABLE_DAYS_SUPPLY)
    return np.where(is_filled & (np.abs(days) <= _MAX_DAYS_SUPPLY), np.rint(days), 0).astype(np.int16)


def _parse_units(batch: RawBatch, plan: SourcePlan, values: list[LabValue], value_indices: Array) -> pa.Array:
    """Return each row's unit: the one written in its value, or else that of the `unit` column."""
    column = batch.get_column(plan.columns.unit[0]) if plan.columns.unit else build_constant_column("", len(batch))
    declared = ["" if is_missing(unit) else normalize_unit(unit) for unit in column.dictionary.to_pylist()]
    has_inline_unit = np.array([bool(value.unit) for value in values], np.bool_)[value_indices]
    indices = np.where(has_inline_unit, len(declared) + value_indices, column.indices.to_numpy())
    units = pa.array([*declared, *(value.unit for value in values)], pa.string())
    return units.dictionary_encode().take(indices)


def parse_lab_columns(
    batch: RawBatch, plan: SourcePlan, usable: BoolArray, rejected: RejectedValues, counters: Counters
) -> dict[str, Array | pa.Array]:
    """Return the columns `value`, which is NaN for a row with no readable result, `form` and `unit`."""
    if not plan.columns.value:
        form = np.zeros(len(batch), np.int8)
        return {"value": np.full(len(batch), np.nan), "form": form, "unit": build_constant_column("", len(batch))}
    name = plan.columns.value[0]
    column = DictionaryColumn.from_arrow(batch.get_column(name))
    mark = plan.files[batch.file_index].measurement_marks[name]
    values = [parse_lab_value(string, mark) for string in column.dictionary.to_pylist()]
    is_filled = _find_filled(column, plan.placeholders)
    numbers = np.where(is_filled, np.array([value.value for value in values])[column.indices], np.nan)
    is_unreadable = is_filled & np.isnan(numbers)
    rejected.add(np.flatnonzero(usable & is_unreadable), name, UNREADABLE_RESULT)
    for key, mask in {"readable": ~np.isnan(numbers), "empty": ~is_filled, "unreadable": is_unreadable}.items():
        counters.add(CounterName.LAB_VALUES, (usable & mask).sum(), plan.name, key)
    forms = np.array([value.form for value in values], np.int8)[column.indices]
    return {"value": numbers, "form": forms, "unit": _parse_units(batch, plan, values, column.indices)}


@dataclass(frozen=True)
class MeasurementBuilder:
    """A partition's claim `rows`, each row's `patient` index, and the `code` index of each of their codes."""

    rows: pa.Table
    patient: Array
    code: Array
    final_action: FinalActionClaims

    def _build_versions(self, is_measured: BoolArray) -> tuple[Array, dict[str, Array]]:
        """Return the row index and the common fields of each interval in which a row of `is_measured` was active."""
        code_counts = pc.list_value_length(self.rows["codes"]).to_numpy()
        position = self.rows[MEASURED_CODE].to_numpy()
        is_measured = is_measured & (position < code_counts)
        withdrawn = self.final_action.withdrawn
        active = np.flatnonzero(is_measured & ~self.final_action.cancelled)
        is_closed = is_measured[withdrawn.rows]
        row = np.concatenate([active, withdrawn.rows[is_closed]])
        return row, {
            "patient": self.patient[row],
            "day": self.rows["day"].to_numpy()[row],
            "code": self.code[(np.cumsum(code_counts) - code_counts + position)[row]],
            "received": np.concatenate([self.final_action.valid_from[active], withdrawn.valid_from[is_closed]]),
            "until": np.concatenate([np.full(len(active), OPEN_END, np.int32), withdrawn.valid_to[is_closed]]),
        }

    def build_fills(self) -> Fills:
        if "days_supply" not in self.rows.column_names:
            return Fills.create_empty()
        days_supply = self.rows["days_supply"].to_numpy()
        row, fields = self._build_versions(days_supply != 0)
        return Fills(**fields, days_supply=days_supply[row].astype(np.int32))

    def build_lab_results(self, tokens: pa.Array) -> LabResults:
        """Return the results. `tokens` are the distinct codes, into which `code` is an index."""
        if "value" not in self.rows.column_names:
            return LabResults.create_empty()
        row, fields = self._build_versions(~to_mask(pc.is_nan(self.rows["value"])))
        form = self.rows["form"].to_numpy()[row]
        # A qualitative result has no unit, whatever its row says.
        units = pc.if_else(form == ResultForm.QUALITATIVE, "", self.rows["unit"].take(row).cast(pa.string()))
        is_monovalent = to_mask(pc.is_in(tokens, pa.array(MONOVALENT_TOKENS)))[fields["code"]]
        units = pc.if_else(is_monovalent & to_mask(pc.equal(units, "mEq/L")), "mmol/L", units)
        encoded = units.combine_chunks().dictionary_encode()
        return LabResults(
            **fields,
            value=self.rows["value"].to_numpy()[row],
            form=form,
            unit=encoded.indices.to_numpy(),
            units=pa.table({"unit": encoded.dictionary}),
        )
