"""The columns of a score that describe the patient: age, sex, attributes, main conditions and last admission."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import (
    NO_DAY,
    Array,
    build_list_column,
    compute_group_max,
    to_date_column,
    to_epoch_day,
)
from claims_spark.prediction.features.attributes import get_string_column_name
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.prediction.features.code_index import ResolvedCodes, get_category_token
from claims_spark.prediction.features.code_labels import describe_codes
from claims_spark.records.encounter_view import EncounterView
from claims_spark.storage.arrow_types import STRING, STRING_MAP
from claims_spark.terminology.conditions import compute_severity, is_main_condition
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems.registry import parse_code_token

_MAX_CONDITIONS = 5
_COPIED_COLUMNS = ("patient_id", "index_date", "age", "sex", "last_admission")


def extract_last_admission(snapshot: HistorySnapshot) -> dict[str, pa.Array]:
    """Return the first day of each patient's latest stay that was known on the day, even before the look-back."""
    window, visits, patient_count = snapshot.window, snapshot.history.visits, snapshot.history.events.patient_count
    if window.as_of is None:
        return {"last_admission": pa.nulls(patient_count, pa.date32())}
    day = to_epoch_day(window.as_of)
    if snapshot.lookback:
        stays = snapshot.lookback.stays
    else:
        stays = EncounterView.from_final_visits(visits, patient_count).stays
    is_past = stays.start <= day
    last_days = compute_group_max(stays.patient[is_past], stays.start[is_past], patient_count, NO_DAY)
    return {"last_admission": to_date_column(last_days)}


@dataclass(frozen=True)
class MemberDetails:
    """The columns of the patient tables to copy, and what is needed to name a patient's conditions."""

    descriptions: Descriptions
    attributes: Sequence[str] = ()
    diagnosis_systems: Collection[str] = ()

    def _build_attributes(self, patients: pa.RecordBatch) -> pa.Array:
        row_count, width = len(patients), len(self.attributes)
        columns = [patients[get_string_column_name(name)].cast(STRING) for name in self.attributes]
        rows, names = np.divmod(np.arange(row_count * width), max(width, 1))
        values = pa.concat_arrays([pa.array([], STRING), *columns]).take(names * row_count + rows)
        offsets = pa.array(np.arange(row_count + 1) * width, pa.int32())
        return pa.MapArray.from_arrays(offsets, pa.array(self.attributes, STRING).take(names), values).cast(STRING_MAP)

    def _list_conditions(self, codes: ResolvedCodes, contributions: sparse.csr_array) -> pa.Array:
        """Return each patient's main conditions, one to a category, by severity and then contribution."""
        tokens = codes.tokens.to_pylist()
        parsed = [parse_code_token(token) for token in tokens]
        severity = np.array([compute_severity(code) for code in parsed], np.int64)
        is_main = np.array([is_main_condition(code, self.diagnosis_systems) for code in parsed], bool)
        entries = np.flatnonzero(is_main[codes.token_indices])
        rows, indices, columns = (
            each[entries] for each in (codes.row_indices, codes.token_indices, codes.columns[:, 0])
        )
        strength = np.zeros(len(entries))
        if (columns >= 0).any():
            strength[columns >= 0] = contributions[rows[columns >= 0], columns[columns >= 0]]
        lengths = np.array([len(code) for _, code in parsed], np.int64)
        alphabetical = pc.rank(codes.tokens).to_numpy()
        order = np.lexsort((alphabetical[indices], -lengths[indices], -strength, -severity[indices], rows))
        rows, indices = rows[order], indices[order]
        _, categories = np.unique([get_category_token(token) for token in tokens], return_inverse=True)
        firsts = _find_first_occurrences(rows * len(tokens) + categories[indices])
        selected = firsts[np.arange(len(firsts)) - np.searchsorted(rows[firsts], rows[firsts]) < _MAX_CONDITIONS]
        names = describe_codes(codes.tokens, indices[selected], self.descriptions)
        return build_list_column(rows[selected], names, codes.shape[0])

    def build_columns(
        self, patients: pa.RecordBatch, codes: ResolvedCodes, contributions: sparse.csr_array
    ) -> dict[str, pa.Array]:
        copied = {name: patients[name] for name in _COPIED_COLUMNS if name in patients.schema.names}
        conditions = self._list_conditions(codes, contributions)
        return copied | {"conditions": conditions, "attributes": self._build_attributes(patients)}


def _find_first_occurrences(keys: Array) -> Array:
    """Return the ascending indices of the first occurrence of each of `keys`."""
    return np.sort(np.unique(keys, return_index=True)[1])
