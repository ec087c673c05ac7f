"""Numba kernels that count code pairs, one row of the co-occurrence matrix at a time.

A row is summed in dense accumulators as long as the vocabulary, so the full matrix is never materialized.
Weights are integers, so no sum depends on the order of its terms.
"""

import numpy as np

from claims_spark.common.jit import jit_kernel
from claims_spark.common.kernels import Int32Array, Int64Array

# Sparse rows in CSR form, with two values for each entry: `indptr`, `columns`, `weights` and `patients`.
CsrRows = tuple[Int64Array, Int32Array, Int64Array, Int32Array]

# The modes of `count_rows`, which say what the weight of a pair depends on.
BY_DISTANCE = 0  # the distance between its two events
BY_LENGTH = 1  # the number of events in the window
BY_ORDER = 2  # which of its two events came first

# Under BY_ORDER one weight holds two counts of patients:
#     (those who had the row's code earlier) + LATER_UNIT * (those who had it later)
LATER_UNIT = 2**32

# The columns of `events`.
_CODE = 0
_POSITION = 1

# The columns of `windows`. The window of an event is `events[start:stop]`.
_EVENT = 0
_PATIENT = 1
_START = 2
_STOP = 3

# The columns of the accumulators. The first two are also those of `totals`.
_WEIGHT = 0
_PATIENT_COUNT = 1
_LAST_STAMP = 2

# `count_closest` and `count_inseparable` keep a patient's stamp, times this, and a value for that patient in one slot.
_STAMP_STEP = 2**32


@jit_kernel
def build_event_windows(
    rows: Int32Array, row_count: int, patient: Int32Array, position: Int32Array, radius: int
) -> tuple[Int64Array, Int32Array]:
    """Group events by their row of the matrix with a counting sort, and find the window around each.

    `rows`, `patient` and `position` have a value for each event, and are ordered by patient and then by time.
    An event's window is the range of its patient's events that lie within `radius` positions of it.

    Returns `row_starts` and `windows`. The events of row r are `windows[row_starts[r] : row_starts[r + 1]]`,
    each given as its index, its patient, and the start and stop of its window.
    """
    event_count = len(rows)
    row_sizes = np.zeros(row_count + 1, np.int64)
    for row in rows:
        row_sizes[row + 1] += 1
    row_starts = np.cumsum(row_sizes)

    next_free = row_starts.copy()
    windows = np.empty((event_count, 4), np.int32)
    # The events are in order, so neither end of the window ever has to move back.
    start = 0
    stop = 0
    for event, row in enumerate(rows):
        while patient[start] != patient[event] or position[event] - position[start] > radius:
            start += 1
        while stop < event_count and patient[stop] == patient[event] and position[stop] - position[event] <= radius:
            stop += 1
        window = windows[next_free[row]]
        window[_EVENT] = event
        window[_PATIENT] = patient[event]
        window[_START] = start
        window[_STOP] = stop
        next_free[row] += 1
    return row_starts, windows


@jit_kernel
def _allocate_rows(row_count: int, capacity: int) -> CsrRows:
    """Return sparse rows with no entries yet, and room for `capacity` of them."""
    indptr = np.zeros(row_count + 1, np.int64)
    columns = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.int64)
    patients = np.empty(capacity, np.int32)
    return indptr, columns, weights, patients


@jit_kernel
def _flush_row(
    accumulators: Int64Array, last_code: int, columns: Int32Array, weights: Int64Array, patients: Int32Array, size: int
) -> int:
    """Append the counts of the codes up to `last_code` to arrays that hold `size` entries, and return the new size.

    The counts are reset to zero, ready for the next row.
    """
    for code in range(last_code + 1):
        if accumulators[code, _PATIENT_COUNT]:
            columns[size] = code
            weights[size] = accumulators[code, _WEIGHT]
            patients[size] = accumulators[code, _PATIENT_COUNT]
            accumulators[code, _WEIGHT] = 0
            accumulators[code, _PATIENT_COUNT] = 0
            size += 1
    return size


@jit_kernel
def _bound_entry_count(rows: Int64Array, row_starts: Int64Array, windows: Int32Array) -> int:
    """Return an upper bound on the number of entries that `count_rows` makes for `rows`."""
    entries = 0
    for row in rows:
        window_event_count = 0
        for occurrence in range(row_starts[row], row_starts[row + 1]):
            window_event_count += windows[occurrence, _STOP] - windows[occurrence, _START]
        columns_in_triangle = row + 1
        entries += min(window_event_count, columns_in_triangle)
    return entries


@jit_kernel
def count_rows(
    rows: Int64Array,
    row_starts: Int64Array,
    windows: Int32Array,
    events: Int32Array,
    mode: int,
    weight_table: Int64Array,
    self_pairs: bool,
    totals: Int64Array,
) -> CsrRows:
    """Return `rows` of the lower triangle: each pair's summed weight and number of distinct patients.

    `row_starts` and `windows` come from `build_event_windows`, and `events` has each event's code and position.
    `weight_table` is indexed by distance or by window length, depending on `mode`; BY_ORDER ignores it. With
    `self_pairs`, two events with the same code form a pair. `totals` receives each row's patient count and its weight
    over all codes, in both triangles.
    """
    capacity = _bound_entry_count(rows, row_starts, windows)
    indptr, columns, weights, patients = _allocate_rows(len(rows), capacity)

    code_count = len(totals)
    accumulators = np.zeros((code_count + 1, 3), np.int64)
    # A pair that a row does not keep is added to a dummy slot, which is cheaper than a branch.
    dummy_slot = code_count
    # Each patient of each row gets a new stamp, so that a slot can detect whether it has already counted that patient.
    stamp = 0

    # weights[row, partner] = sum of weight(event, other), over the row's events
    #                         and the other events in their windows that have the code `partner`
    for index, row in enumerate(rows):
        row_weight = 0
        previous_patient = -1
        for occurrence in range(row_starts[row], row_starts[row + 1]):
            event = windows[occurrence, _EVENT]
            patient = windows[occurrence, _PATIENT]
            start = windows[occurrence, _START]
            stop = windows[occurrence, _STOP]
            position = events[event, _POSITION]

            is_new_patient = patient != previous_patient
            previous_patient = patient
            stamp += is_new_patient
            totals[row, _PATIENT_COUNT] += is_new_patient

            # Unsigned indices spare Numba its check for negative ones.
            for other in range(np.uint32(start), np.uint32(stop)):
                partner = events[other, _CODE]
                other_position = events[other, _POSITION]
                if mode == BY_DISTANCE:
                    weight = weight_table[np.uint32(abs(other_position - position))]
                elif mode == BY_LENGTH:
                    weight = weight_table[stop - start]
                else:
                    weight = (position < other_position) + LATER_UNIT * (position > other_position)

                # The conditions are used as 0 or 1, because the CPU could not predict branches on them.
                is_pair = (partner != row) | (self_pairs & (other != event))
                is_kept = is_pair & (partner <= row)
                row_weight += weight * is_pair
                slot = np.uint32(dummy_slot + (partner - dummy_slot) * is_kept)
                accumulators[slot, _WEIGHT] += weight
                accumulators[slot, _PATIENT_COUNT] += accumulators[slot, _LAST_STAMP] != stamp
                accumulators[slot, _LAST_STAMP] = stamp

        totals[row, _WEIGHT] = row_weight
        size = indptr[index]
        has_events = previous_patient >= 0
        if has_events:
            size = _flush_row(accumulators, row, columns, weights, patients, size)
        indptr[index + 1] = size

    size = indptr[-1]
    return indptr, columns[:size], weights[:size], patients[:size]


@jit_kernel
def count_closest(
    rows: Int64Array,
    row_starts: Int64Array,
    windows: Int32Array,
    events: Int32Array,
    day_weights: Int64Array,
    patient_weights: Int64Array,
    totals: Int64Array,
) -> CsrRows:
    """Return `rows` of the lower triangle, counting each pair once per patient, at its two closest events.

    The weight is `day_weights[days apart] * patient_weights[patient]`. `day_weights` must be positive and
    non-increasing, and `rows` ascending. The other parameters are those of `count_rows`.
    """
    indptr, columns, weights, patients = _allocate_rows(len(rows), _bound_entry_count(rows, row_starts, windows))
    accumulators = np.zeros((len(totals), 3), np.int64)
    stamp = 0
    previous_row = -1

    for index, row in enumerate(rows):
        # Entries above the diagonal are accumulated too, and cleared before the first row that would read them.
        accumulators[previous_row + 1 : row + 1] = 0
        previous_row = row
        row_weight = 0
        previous_patient = -1
        other = np.uint32(0)
        last = row_starts[row + 1] - 1
        for occurrence in range(row_starts[row], last + 1):
            patient = windows[occurrence, _PATIENT]
            day = events[windows[occurrence, _EVENT], _POSITION]
            is_new_patient = patient != previous_patient
            previous_patient = patient
            stamp += is_new_patient * _STAMP_STEP
            totals[row, _PATIENT_COUNT] += is_new_patient

            # An event is visited once, from the nearest occurrence of the row's code. So the window resumes where the
            # last one ended, and ends halfway to the patient's next.
            other = max(other, np.uint32(windows[occurrence, _START]))
            stop = np.uint32(windows[occurrence, _STOP])
            last_day = day + len(day_weights)
            if occurrence < last and windows[occurrence + 1, _PATIENT] == patient:
                last_day = (day + events[windows[occurrence + 1, _EVENT], _POSITION]) // 2

            factor = patient_weights[patient]
            while other < stop and events[other, _POSITION] <= last_day:
                partner = np.uint32(events[other, _CODE])
                stored = accumulators[partner, _LAST_STAMP]
                best_so_far = max(stored, stamp)
                best = max(best_so_far, stamp + day_weights[np.uint32(abs(events[other, _POSITION] - day))])
                increase = (best - best_so_far) * factor
                accumulators[partner, _WEIGHT] += increase
                accumulators[partner, _PATIENT_COUNT] += stored < stamp
                accumulators[partner, _LAST_STAMP] = best
                row_weight += increase
                other = np.uint32(other + 1)

        # A code does not pair with itself.
        totals[row, _WEIGHT] = row_weight - accumulators[row, _WEIGHT]
        accumulators[row] = 0
        size = indptr[index]
        if previous_patient >= 0:
            size = _flush_row(accumulators, row, columns, weights, patients, size)
        indptr[index + 1] = size

    size = indptr[-1]
    return indptr, columns[:size], weights[:size], patients[:size]


@jit_kernel
def count_code_days(patient: Int32Array, code: Int32Array, code_count: int) -> Int32Array:
    """Return, for each event, its patient's number of events with its code. The events must be sorted by patient."""
    day_counts = np.empty(len(patient), np.int32)
    counts = np.zeros(code_count, np.int32)
    start = 0
    for stop in range(1, len(patient) + 1):
        counts[code[stop - 1]] += 1
        if stop == len(patient) or patient[stop] != patient[start]:
            for event in range(start, stop):
                day_counts[event] = counts[code[event]]
            for event in range(start, stop):
                counts[code[event]] = 0
            start = stop
    return day_counts


@jit_kernel
def count_inseparable(
    rows: Int64Array, row_starts: Int64Array, windows: Int32Array, code: Int32Array, days: Int32Array, code_count: int
) -> CsrRows:
    """Return rows whose `patients` are those in whom one code of the pair never occurs on a day without the other.

    Each window holds the events of one day, and `days` is the result of `count_code_days`. The weights are zero.
    """
    indptr, columns, weights, patients = _allocate_rows(len(rows), _bound_entry_count(rows, row_starts, windows))
    accumulators = np.zeros((code_count, 3), np.int64)
    stamp = 0
    for index, row in enumerate(rows):
        previous_patient = -1
        for occurrence in range(row_starts[row], row_starts[row + 1]):
            stamp += (windows[occurrence, _PATIENT] != previous_patient) * _STAMP_STEP
            previous_patient = windows[occurrence, _PATIENT]
            row_day_count = days[windows[occurrence, _EVENT]]
            for other in range(windows[occurrence, _START], windows[occurrence, _STOP]):
                partner = code[other]
                if partner < row:
                    shared_days = max(accumulators[partner, _LAST_STAMP] - stamp, 0) + 1
                    accumulators[partner, _LAST_STAMP] = stamp + shared_days
                    accumulators[partner, _PATIENT_COUNT] += shared_days == min(row_day_count, days[other])
        size = indptr[index]
        if previous_patient >= 0:
            size = _flush_row(accumulators, row, columns, weights, patients, size)
        indptr[index + 1] = size

    size = indptr[-1]
    return indptr, columns[:size], weights[:size], patients[:size]


@jit_kernel
def merge_rows(
    limits: Int64Array, indptrs: Int64Array, columns: Int32Array, weights: Int64Array, patients: Int32Array
) -> CsrRows:
    """Return the sum of partial counts of the same rows from disjoint partitions of the patients.

    `columns`, `weights` and `patients` are the partitions' arrays, concatenated; `indptrs[partition]` points into them.
    `limits` has the highest column that each row can have.
    """
    entries_per_row = (indptrs[:, 1:] - indptrs[:, :-1]).sum(axis=0)
    capacity = np.minimum(entries_per_row, limits + 1).sum()
    indptr, out_columns, out_weights, out_patients = _allocate_rows(len(limits), capacity)

    accumulators = np.zeros((limits.max() + 1, 2), np.int64)
    for row, limit in enumerate(limits):
        max_column = -1
        for partition in range(len(indptrs)):
            for entry in range(indptrs[partition, row], indptrs[partition, row + 1]):
                column = columns[entry]
                accumulators[column, _WEIGHT] += weights[entry]
                accumulators[column, _PATIENT_COUNT] += patients[entry]
                max_column = max(max_column, column)
        last_code = min(max_column, limit)
        indptr[row + 1] = _flush_row(accumulators, last_code, out_columns, out_weights, out_patients, indptr[row])

    size = indptr[-1]
    return indptr, out_columns[:size], out_weights[:size], out_patients[:size]
