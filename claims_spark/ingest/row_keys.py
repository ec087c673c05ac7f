"""The steps that the claim and patient parsers share: each row's patient id and date, and the row counters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_mask
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.parsing import dates
from claims_spark.ingest.parsing.dictionary_column import find_rounded, parse_encoded_identifiers
from claims_spark.ingest.rejected_values import NO_PATIENT, ROUNDED_PATIENT, RejectedValues
from claims_spark.sources.raw_batch import ROW_ERROR_REASONS, RawBatch, RowError

_MALFORMED_REASONS = (ROW_ERROR_REASONS[RowError.WRONG_WIDTH], ROW_ERROR_REASONS[RowError.OPEN_QUOTE])
#: The reasons why a row has no patient id. A row that has one has the index 0.
PATIENT_ID_REASONS = ("", *_MALFORMED_REASONS, NO_PATIENT, ROUNDED_PATIENT)


def parse_patient_ids(batch: RawBatch, names: Sequence[str], prefix: str) -> tuple[pa.DictionaryArray, Array]:
    """Return each row's patient id from the columns `names`, and its index into PATIENT_ID_REASONS."""
    ids = parse_encoded_identifiers(batch, names, prefix)
    reasons = to_mask(ids.is_null()) * np.int8(PATIENT_ID_REASONS.index(NO_PATIENT))
    for column in map(batch.get_column, names if ids.null_count else ()):
        reasons[find_rounded(column.dictionary)[column.indices.to_numpy()]] = PATIENT_ID_REASONS.index(ROUNDED_PATIENT)
    return ids, np.where(batch.errors == RowError.NONE, reasons, batch.errors)


def count_rows(source: str, batch: RawBatch, is_total: BoolArray, usable: BoolArray) -> Counters:
    """Return new counters with the number of rows of `batch` by outcome."""
    counters = Counters()
    counters.add(CounterName.ROWS, len(batch), source)
    counters.add(CounterName.FILTERED_ROWS, np.count_nonzero(~batch.is_kept), source)
    counters.add(CounterName.ROWS_OF_TOTALS, np.count_nonzero(is_total), source)
    counters.add(CounterName.UNUSABLE_ROWS, np.count_nonzero(batch.is_kept & ~is_total & ~usable), source)
    return counters


@dataclass(frozen=True)
class RowDates:
    """Each row's day from the first filled column of `names`, whose index is in `columns`."""

    names: Sequence[str]
    days: DayArray
    reasons: Array
    columns: Array

    @classmethod
    def from_batch(
        cls, batch: RawBatch, names: Sequence[str], formats: Mapping[str, str], period_ends: bool = False
    ) -> "RowDates":
        """Parse the columns `names`. With `period_ends`, a month or a year with no day gives its last day."""
        days = np.full(len(batch), NO_DAY, np.int32)
        reasons = np.full(len(batch), dates.MISSING, np.int8)
        columns = np.zeros(len(batch), np.int8)
        for index, name in enumerate(names):
            parsed = dates.parse_days(batch.get_column(name), formats[name], allow_periods=period_ends)
            is_first_filled = (reasons == dates.MISSING) & (parsed.reasons != dates.MISSING)
            np.copyto(days, parsed.last_days if period_ends else parsed.days, where=is_first_filled)
            np.copyto(reasons, parsed.reasons, where=is_first_filled)
            columns[is_first_filled] = index
        return cls(names, days, reasons, columns)

    def reject_undated(self, mask: BoolArray, rejected: RejectedValues, codes_lost: Array | None = None) -> None:
        """Reject the rows under `mask` that have no day."""
        for index, name in enumerate(self.names):
            reasons = self.reasons * (mask & (self.columns == index))
            rejected.add_by_reason(reasons, dates.REASONS, name, codes_lost)
