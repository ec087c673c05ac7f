"""Training rows of members whose history is cut short, as if they had joined during the look-back.

Few members of a stable plan are new on its index dates, and a model that has seen none takes a short history for a
healthy one. These rows have the real outcomes. They train a model and calibrate its short histories. No
metric reads them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, to_epoch_day
from claims_spark.common.hashing import hash_to_unit_interval
from claims_spark.prediction.cohort import event_histories
from claims_spark.prediction.cohort.index_events import IndexEvents
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows, build_feature_rows
from claims_spark.prediction.features.families.coverage import IS_NEW_MEMBER
from claims_spark.records.history import Coverage, ForecastHistory


def _find_covered_patients(coverage: Coverage, day: int) -> Array:
    return np.unique(coverage.patient[(coverage.start <= day) & (coverage.end >= day)])


def _select_patients(history: ForecastHistory, patients: Array, index_day: int) -> ForecastHistory:
    """Return a block of only `patients`. Events that all end on `index_day` shift no day."""
    is_selected = np.bincount(patients, minlength=history.events.patient_count) > 0
    events = IndexEvents(patients, *np.full((3, len(patients)), index_day, np.int32))
    return event_histories.align_histories(event_histories.sort_by_patient(history, is_selected), events, index_day)


def _list_test_members(plan: ExtractionPlan, history: ForecastHistory) -> pa.Array:
    """Return the ids of the patients who are covered on a test date, which include all who are eligible on one."""
    is_member = np.zeros(history.events.patient_count, np.bool_)
    for window in plan.windows:
        if window.is_tested and window.as_of:
            is_member[_find_covered_patients(history.people.coverage, to_epoch_day(window.as_of))] = True
    return history.events.patient_ids.filter(pa.array(is_member))


def build_joiner_rows(plan: ExtractionPlan, fraction: float, history: ForecastHistory) -> Iterator[FeatureRows]:
    """Yield rows for `fraction` of the members on each training date, who join on a uniform day of the look-back."""
    test_members = _list_test_members(plan, history)
    for window_index, window in enumerate(plan.windows):
        assert window.forecast and window.as_of
        index_day = to_epoch_day(window.as_of)
        members = _find_covered_patients(history.people.coverage, index_day)
        draws = hash_to_unit_interval(history.events.patient_ids.take(members), plan.seed, f"join {window.as_of}")
        is_selected = draws < fraction
        if window.is_tested or not is_selected.any():
            continue
        join_days = index_day - (draws[is_selected] / fraction * window.forecast.lookback_days).astype(np.int32)
        joiners = event_histories.truncate_history(
            _select_patients(history, members[is_selected], index_day), join_days
        )
        for block in build_feature_rows(replace(plan, windows=[window]), joiners):
            rows = block.rows
            columns = {
                "window_index": pa.array(np.full(len(rows), window_index, np.int16)),
                "in_both_periods": pc.is_in(rows["patient_id"], test_members),
                # Real joiners may differ from other members in more than their history.
                IS_NEW_MEMBER: pa.array(np.zeros(len(rows), np.bool_)),
            }
            yield replace(block, rows=pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns))
