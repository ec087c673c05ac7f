"""The columns of each horizon in the feature rows.

An outcome column such as `labels` describes the longest horizon. A shorter horizon has its own, such as `labels@30`,
with the values that a study of that horizon alone would have.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.prediction.cohort.eligibility import find_followed_patients
from claims_spark.prediction.cohort.labels import NOT_AT_RISK, Horizon, Outcome
from claims_spark.records.history import Coverage

#: The columns that `compute_outcome_columns` returns for each horizon.
OUTCOME_COLUMNS = ("labels", "outcome_days", "observed_days", "has_follow_up", "activity_mask")
_SUFFIX_SEPARATOR = "@"


def get_horizon_suffix(horizon_days: int) -> str:
    return f"{_SUFFIX_SEPARATOR}{horizon_days}"


def strip_horizon_suffix(name: str) -> str:
    return name.partition(_SUFFIX_SEPARATOR)[0]


def _compute_columns(horizon: Horizon, outcomes: Sequence[Outcome], coverage: Coverage) -> dict[str, Array]:
    labels, outcome_days = map(np.column_stack, zip(*map(horizon.compute_labels, outcomes), strict=True))
    if not horizon.window.is_observed:
        return {"labels": labels}
    columns = {"outcome_days": outcome_days.astype(np.int32), "observed_days": horizon.observed_days}
    has_follow_up = find_followed_patients(horizon.observed_days, coverage, horizon.first_day, horizon.last_day)
    if not horizon.window.has_enrollment:
        columns["activity_mask"] = horizon.compute_activity_masks()
    return columns | {"labels": np.where(has_follow_up[:, None], labels, NOT_AT_RISK), "has_follow_up": has_follow_up}


def compute_outcome_columns(horizon: Horizon, outcomes: Sequence[Outcome], coverage: Coverage) -> dict[str, Array]:
    """Return the columns of the longest `horizon` and, if it is observed, of each shorter one.

    `labels` and `outcome_days` have a column for each of `outcomes`. Without outcomes, the result is empty.
    """
    if not outcomes:
        return {}
    assert horizon.window.forecast
    columns = _compute_columns(horizon, outcomes, coverage)
    for days in horizon.window.forecast.horizon_days[:-1] if horizon.window.is_observed else ():
        shorter = _compute_columns(horizon.truncate(days), outcomes, coverage)
        columns |= {name + get_horizon_suffix(days): values for name, values in shorter.items()}
    return columns


def select_horizon_columns(rows: pa.RecordBatch, horizon_days: int | None) -> pa.RecordBatch:
    """Return `rows` with the outcome columns of `horizon_days`. None, like the longest horizon, changes nothing."""
    if horizon_days is None:
        return rows
    suffix = get_horizon_suffix(horizon_days)
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    selected = {name.removesuffix(suffix): column for name, column in columns.items() if name.endswith(suffix)}
    return pa.RecordBatch.from_pydict(columns | selected)
