"""As-of lookup of the custom columns of the patient tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, DayArray, mark_run_starts, to_epoch_day
from claims_spark.records.history import CustomAttributes, PatientAttributes
from claims_spark.records.population import normalize_column_name


@dataclass(frozen=True)
class AttributeValues:
    """One column's value for each patient of a block. `strings` is null, and `numbers` NaN, where there is none."""

    strings: pa.Array
    numbers: Array


def compute_sort_ranks(strings: pa.ChunkedArray) -> Array:
    """Return integers with the same sort order as `strings`."""
    encoded = strings.combine_chunks().dictionary_encode()
    return np.asarray(pc.rank(encoded.dictionary).to_numpy()[encoded.indices.to_numpy()])


def take_entries(attributes: CustomAttributes, indices: Array) -> CustomAttributes:
    arrays = (attributes.patient, attributes.valid_from, attributes.available_day, attributes.numeric_value)
    return CustomAttributes(attributes.values.take(indices), *(array[indices] for array in arrays))


def select_attributes_as_of(
    patient_attributes: PatientAttributes, day: date | DayArray | None, require_recorded: bool = True
) -> CustomAttributes:
    """Select, per patient and name, the latest value that was available on `day` (on any day if it is None).

    `day` is one date, or an epoch day for each patient. Unless `require_recorded`, a value that was valid on `day` is
    selected even if it may have been recorded later. A dated value overrides an undated one. Ties on `valid_from` go
    to the string that sorts first.
    """
    attributes = patient_attributes.custom_attributes
    available_day = attributes.available_day if require_recorded else attributes.valid_from
    indices = np.arange(len(available_day))
    if day is not None:
        last_day = to_epoch_day(day) if isinstance(day, date) else day[attributes.patient]
        indices = indices[available_day <= last_day]
    name_ranks = compute_sort_ranks(attributes.values["name"])
    is_name_start = mark_run_starts(attributes.patient[indices]) | mark_run_starts(name_ranks[indices])
    is_day_start = is_name_start | mark_run_starts(attributes.valid_from[indices])
    is_last_day = np.roll(is_name_start[is_day_start], -1)
    return take_entries(attributes, indices[is_day_start][is_last_day])


def get_attribute_values(
    people: PatientAttributes, names: Sequence[str], day: date | DayArray | None, require_recorded: bool = False
) -> dict[str, AttributeValues]:
    """Return each patient's value on `day` of the columns `names` of `patients.attributes` or `patients.inputs`.

    A value on a coverage span applies from the span's start, so a later span's value is never returned. Whatever
    predicts an outcome must `require_recorded`, because a span's row may be updated in place until the span ends.
    """
    if not names:
        return {}
    attributes = select_attributes_as_of(people, day, require_recorded)
    stored_names = attributes.values["name"].combine_chunks().dictionary_encode()
    keys = [normalize_column_name(name) for name in names]
    stored_keys = pa.array([normalize_column_name(name) for name in stored_names.dictionary.to_pylist()], pa.string())
    name_indices = pc.index_in(stored_keys, pa.array(keys)).fill_null(-1).to_numpy()[stored_names.indices.to_numpy()]
    requested = np.flatnonzero(name_indices >= 0)
    entries = np.full((len(names), len(people.in_patient_table)), -1, np.int32)
    entries[name_indices[requested], attributes.patient[requested]] = requested
    strings = attributes.values["text"].combine_chunks().cast(pa.string())
    numbers = np.append(attributes.numeric_value, np.nan)
    indices_by_name = {name: entries[keys.index(key)] for name, key in zip(names, keys, strict=True)}
    return {
        name: AttributeValues(strings.take(pa.array(indices, mask=indices < 0)), numbers[indices])
        for name, indices in indices_by_name.items()
    }
