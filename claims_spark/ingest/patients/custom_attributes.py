"""Parsing of the custom columns of the patient tables (`patients.inputs` and `patients.attributes`)."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, mark_run_starts, to_mask
from claims_spark.ingest.parsing import amounts
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, find_missing
from claims_spark.records.custom_attributes import compute_sort_ranks, take_entries
from claims_spark.records.history import CustomAttributes
from claims_spark.sources.column_matching import match_columns, normalize_name
from claims_spark.sources.raw_batch import RawBatch

_CUSTOM_VALUE_SCHEMA = pa.schema(
    {"patient_id": pa.string(), "name": pa.string(), "text": pa.string(), "number": pa.float64()}
    | {"valid_from": pa.int32(), "available_day": pa.int32()}
)
# These are placeholders in a code column, but valid answers in a column such as `supplement` or `smoker`.
_ANSWERS = ("NONE", "UNK", "UNKNOWN")
# The error values that a spreadsheet or a program writes for a failed calculation.
_ERROR_VALUE = r"(?i)^(#(DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)|[-+]?inf(inity)?)$"


def resolve_custom_columns(patterns: Sequence[str], header: Sequence[str]) -> dict[str, str]:
    """Map each custom column to its name: the config's spelling, or the header's if a wildcard matched."""
    spellings = {normalize_name(pattern): pattern for pattern in patterns}
    return {column: spellings.get(normalize_name(column), column) for column in match_columns(patterns, header)}


def _find_blanks(strings: pa.Array) -> BoolArray:
    is_answer = to_mask(pc.is_in(pc.ascii_upper(strings), pa.array(_ANSWERS)))
    return (find_missing(strings) & ~is_answer) | to_mask(pc.match_substring_regex(strings, _ERROR_VALUE))


def parse_custom_values(
    batch: RawBatch, names: Mapping[str, str], marks: Mapping[str, str], row_keys: pa.Table, usable: BoolArray
) -> pa.Table:
    """Return a row of _CUSTOM_VALUE_SCHEMA for each filled value. `names` and the decimal `marks` are by column.

    `row_keys` has the `patient_id`, `valid_from` and `available_day` of each row of `batch`.
    """
    tables = [_CUSTOM_VALUE_SCHEMA.empty_table()]
    for mark in sorted(set(marks.values())):
        # Compiling a pattern costs more than matching a short column, so all columns' strings are matched together.
        selected = {name: column for column, name in names.items() if marks[column] == mark}
        columns = {name: DictionaryColumn.from_arrow(batch.get_column(column)) for name, column in selected.items()}
        strings = pa.concat_arrays([encoded.dictionary for encoded in columns.values()])
        offsets = np.cumsum([0, *(len(encoded.dictionary) for encoded in columns.values())])
        entries = np.stack([encoded.indices for encoded in columns.values()]) + offsets[:-1, None]
        column_indices, rows = np.nonzero(~_find_blanks(strings)[entries] & usable)
        filled = entries[column_indices, rows]
        values = {
            "name": pa.array(list(columns)).take(column_indices),
            "text": strings.take(filled),
            "number": amounts.parse_numbers(pc.utf8_rtrim(strings, "%"), mark)[filled],
        }
        values |= {name: row_keys[name].take(rows) for name in row_keys.column_names}
        tables.append(pa.table(values).select(_CUSTOM_VALUE_SCHEMA.names).cast(_CUSTOM_VALUE_SCHEMA))
    return pa.concat_tables(tables)


def build_custom_attributes(rows: pa.Table | None, patient: Array) -> CustomAttributes:
    """Return the distinct `rows` from `parse_custom_values`, sorted by patient, name, validity and value."""
    rows = _CUSTOM_VALUE_SCHEMA.empty_table() if rows is None else rows
    arrays = (rows[name].to_numpy() for name in ("valid_from", "available_day", "number"))
    attributes = CustomAttributes(rows.select(["name", "text"]), patient, *arrays)
    name_ranks, text_ranks = compute_sort_ranks(rows["name"]), compute_sort_ranks(rows["text"])
    keys = [patient, name_ranks, attributes.valid_from, text_ranks, attributes.available_day]
    order = np.lexsort([*keys, attributes.numeric_value][::-1])
    return take_entries(attributes, order[np.logical_or.reduce([mark_run_starts(key[order]) for key in keys])])
