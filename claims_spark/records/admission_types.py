"""Classification of stays as maternity, newborn, planned or unplanned, from the roles of their claims' codes."""

from enum import IntEnum

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, mark_run_starts
from claims_spark.records.payments import Payments
from claims_spark.terminology.admission_roles import PRINCIPAL_ROLES, AdmissionRole

NO_ADMISSION = -1


class AdmissionType(IntEnum):
    UNPLANNED = 0
    PLANNED = 1
    MATERNITY = 2
    NEWBORN = 3


ADMISSION_TYPE_NAMES = tuple(admission_type.name.lower() for admission_type in AdmissionType)


def has_role(roles: Array, role: AdmissionRole) -> BoolArray:
    """Return whether each of `roles` has any flag of `role`."""
    return np.asarray((roles & np.uint8(role)) != 0)


def combine_roles(group_indices: Array, roles: Array, is_principal: BoolArray, group_count: int) -> Array:
    """Return the union of each group's `roles`, with PRINCIPAL_ROLES taken only from the entries `is_principal`."""
    roles = np.where(is_principal, roles, roles & ~np.uint8(PRINCIPAL_ROLES))
    combined = np.zeros(group_count, np.uint8)
    combined[group_indices[is_principal]] = roles[is_principal]
    # `ufunc.at` is slow, so it gets only the few entries that add a flag.
    remaining = np.flatnonzero(roles & ~combined[group_indices])
    np.bitwise_or.at(combined, group_indices[remaining], roles[remaining])
    return combined


def compute_stay_roles(payments: Payments, stay: Array, is_inpatient: BoolArray, stay_count: int) -> Array:
    """Return the roles of each stay. `stay` has the index of the stay during which each of `payments` starts.

    The principal diagnosis is that of the admitting facility's bill: of the claims with a diagnosis, the inpatient one
    that starts first, then ends last, then costs most. Neither a physician's claim nor a transfer to rehabilitation
    replaces it. Claims that tie contribute equally, so the order of the rows has no effect.
    """
    has_diagnosis = has_role(payments.roles, AdmissionRole.DIAGNOSIS)
    keys = [stay, ~has_diagnosis, ~is_inpatient, payments.day, -payments.end, -np.abs(payments.amount)]
    order = np.lexsort(keys[::-1])
    ranks = np.cumsum(np.logical_or.reduce([mark_run_starts(key[order]) for key in keys]))
    first_ranks = np.maximum.accumulate(np.where(mark_run_starts(stay[order]), ranks, 0))
    return combine_roles(stay[order], payments.roles[order], ranks == first_ranks, stay_count)


def classify_stays(roles: Array, follows_maternity_care: BoolArray) -> Array:
    """Return the `AdmissionType` of stays with `roles`. `follows_maternity_care` decides one without a diagnosis."""
    is_maternity = has_role(roles, AdmissionRole.MATERNITY)
    is_maternity |= follows_maternity_care & ~has_role(roles, AdmissionRole.DIAGNOSIS)
    is_newborn = has_role(roles, AdmissionRole.BIRTH | AdmissionRole.PERINATAL)
    is_planned = has_role(roles, AdmissionRole.POTENTIALLY_PLANNED_PROCEDURE) & ~has_role(roles, AdmissionRole.ACUTE)
    is_planned |= has_role(roles, AdmissionRole.ALWAYS_PLANNED_DIAGNOSIS | AdmissionRole.ALWAYS_PLANNED_PROCEDURE)
    choices = [AdmissionType.MATERNITY, AdmissionType.NEWBORN, AdmissionType.PLANNED]
    return np.select([is_maternity, is_newborn, is_planned], choices, AdmissionType.UNPLANNED).astype(np.int8)
