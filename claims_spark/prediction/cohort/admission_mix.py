"""How much of each admission target is unplanned, planned, maternity or newborn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.labels import CASE, Horizon, Outcome
from claims_spark.records.admission_types import ADMISSION_TYPE_NAMES, NO_ADMISSION, AdmissionType
from claims_spark.records.care_settings import INPATIENT


@dataclass(frozen=True)
class AdmissionShare:
    """The `patients`, counted once for each index date, whose stays in the horizon are of `admission_type`.

    `share` is their fraction of all patients with a stay, and `is_case` is whether the target counts them.
    """

    target: str
    horizon_days: int
    admission_type: str
    patients: int
    share: float | None
    is_case: bool


def is_admission_target(target: Target) -> bool:
    return INPATIENT in target.setting and not target.requires_amounts


def _get_column_name(target: Target) -> str:
    return f"admission type of {target.name}"


def build_admission_columns(horizon: Horizon, outcomes: Sequence[Outcome]) -> dict[str, Array]:
    """Return a feature-row column for each admission target: the first `AdmissionType` that would make a case.

    So a patient with both a planned and an unplanned stay is unplanned. One with no stay has NO_ADMISSION.
    """
    columns = {}
    for outcome in (outcome for outcome in outcomes if is_admission_target(outcome.target)):
        any_stay = replace(outcome, target=outcome.target.model_copy(update={"unplanned": False}))
        types = np.full(horizon.events.patient_count, NO_ADMISSION, np.int8)
        for admission_type in reversed(AdmissionType):
            stays = horizon.encounters.select_admission_type(admission_type)
            labels, _ = replace(horizon, encounters=stays).compute_labels(any_stay)
            types[labels == CASE] = admission_type
        columns[_get_column_name(outcome.target)] = types
    return columns


def count_admission_types(targets: Sequence[Target], rows: pa.Table) -> Array:
    """Return the number of feature `rows` for each of the admission `targets` and each `AdmissionType`."""
    columns = [rows[_get_column_name(target)].to_numpy() for target in targets]
    return np.array([np.bincount(types[types != NO_ADMISSION], minlength=len(AdmissionType)) for types in columns])


def compute_admission_shares(target: Target, horizon_days: int, counts: Sequence[int]) -> list[AdmissionShare]:
    """Return the shares of `counts`, which has an element for each `AdmissionType`."""
    return [
        AdmissionShare(
            target=target.name,
            horizon_days=horizon_days,
            admission_type=ADMISSION_TYPE_NAMES[admission_type],
            patients=count,
            share=count / sum(counts) if any(counts) else None,
            is_case=admission_type == AdmissionType.UNPLANNED or not target.unplanned,
        )
        for admission_type, count in zip(AdmissionType, counts, strict=True)
    ]
