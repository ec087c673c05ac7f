"""Per-block counts from which each source's completeness is estimated: volume, covered members and lag."""

from datetime import date

import numpy as np

from claims_spark.common.arrays import Array, expand_ranges, mark_run_starts, to_epoch_months
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.records.encounters import pack_day_keys, unpack_day_keys
from claims_spark.records.enrollment import Enrollment
from claims_spark.records.history import OPEN_END, PatientAttributes, Visits
from claims_spark.records.payments import Payments

#: Longer lags are counted as this many months.
MAX_LAG_MONTHS = 24
_CALENDAR = (date(1900, 1, 1), date(2999, 1, 1))


def _count_lags(counters: Counters, source: str, day: Array, change_day: Array, sign: int) -> None:
    """Count payments by service month and lag, with the `sign` +1 when received and -1 when reversed."""
    month = to_epoch_months(day)
    keys = month * (MAX_LAG_MONTHS + 1)
    if (change_day != day).any():
        keys += np.clip(to_epoch_months(change_day) - month, 0, MAX_LAG_MONTHS)
    counters.add_histogram(CounterName.VISITS_BY_LAG, source, keys, sign)


def _count_by_patient_and_day(counters: Counters, source: str, keys: Array, spans: tuple[Array, Array, Array]) -> None:
    """Count the covered payments by day, and add the squared number of payments of each patient and month.

    `keys` has the `pack_day_keys` of the payments, and is sorted in place. `spans` are those of the enrollment.
    """
    keys.sort()
    patient, day = unpack_day_keys(keys)
    is_start = mark_run_starts(patient) | mark_run_starts(to_epoch_months(day))
    sizes = np.diff(np.flatnonzero(is_start), append=len(keys))
    counters.add(CounterName.SQUARED_VISITS, int(sizes @ sizes), source)
    # There are far fewer spans than payments, so the spans are the ones to search for.
    member, start, end = spans
    first_indices = np.searchsorted(keys, pack_day_keys(member, start))
    _, covered = expand_ranges(first_indices, np.searchsorted(keys, pack_day_keys(member, end), "right"))
    counters.add_histogram(CounterName.COVERED_VISITS_BY_DAY, source, day[covered])


def _count_source(counters: Counters, source: str, payments: Payments, spans: tuple[Array, Array, Array]) -> None:
    is_final = payments.until == OPEN_END
    final = slice(None) if is_final.all() else is_final
    received = np.maximum(payments.received, payments.day)
    counters.add_histogram(CounterName.VISITS_BY_DAY, source, payments.day[final])
    counters.add_histogram(CounterName.VISITS_BY_RECEIVED_DAY, source, received)
    counters.add(CounterName.VISITS_RECEIVED_LATER, np.count_nonzero(is_final & (received > payments.end)), source)
    _count_by_patient_and_day(counters, source, pack_day_keys(payments.patient[final], payments.day[final]), spans)
    _count_lags(counters, source, payments.day, received, 1)
    _count_lags(counters, source, payments.day[~is_final], payments.until[~is_final], -1)


def count_activity(counters: Counters, visits: Visits, attributes: PatientAttributes) -> None:
    """Add a block's counts to `counters`, with each source's index in the config as the source key.

    A source's members are those who have any claim in it, so that other sources' members do not dilute its rate.
    """
    member, start, end = spans = Enrollment.from_attributes(attributes, *_CALENDAR).get_spans()
    claimants = {}
    for index in range(visits.source.max(initial=-1) + 1):
        payments = visits.select(visits.source == index)
        if not len(payments.patient):
            continue
        source = str(index)
        claimants[source] = np.zeros(len(attributes.in_patient_table), np.bool_)
        claimants[source][payments.patient] = True
        counters.add_histogram(CounterName.COVERAGE_CHANGES, source, start[claimants[source][member]])
        counters.add_histogram(CounterName.COVERAGE_CHANGES, source, end[claimants[source][member]] + 1, -1)
        _count_source(counters, source, payments, spans)
    for source, in_one in claimants.items():
        for other, in_other in claimants.items():
            counters.add(CounterName.SHARED_PATIENTS, (in_one & in_other).sum(), source, other)
