"""The gaps in the period of the claims."""

from datetime import date

import numpy as np
import pyarrow.compute as pc

from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath

_MIN_GAP_MONTHS = 3
_ONE_MONTH = np.timedelta64(1, "M")


def find_gaps(events_directory: StoragePath, first: date | None, last: date | None) -> list[tuple[date, date]]:
    """Return the first and the last month of each long run without an event between the days `first` and `last`.

    Reading stops once every month has an event, which is in the first batches unless there is a gap.
    """
    if not first or not last:
        return []
    months = np.arange(np.datetime64(first, "M"), np.datetime64(last, "M") + _ONE_MONTH)
    has_event = np.zeros(len(months), np.bool_)
    for batch in parquet.read_batches(events_directory, ["date"]):
        days = pc.unique(batch["date"]).drop_null().to_numpy(zero_copy_only=False)
        has_event |= np.isin(months, days.astype("datetime64[M]"))
        if has_event.all():
            return []
    active = months[has_event]
    steps = np.diff(active).astype(np.int64)
    # Claims that are dated by quarter or by year have regular empty months, which are not gaps.
    min_step = max(_MIN_GAP_MONTHS, np.quantile(steps, 0.5, method="lower")) if len(steps) else 0
    is_gap = steps > min_step
    starts, ends = active[:-1][is_gap] + _ONE_MONTH, active[1:][is_gap] - _ONE_MONTH
    return list(zip(starts.tolist(), ends.tolist(), strict=True))
