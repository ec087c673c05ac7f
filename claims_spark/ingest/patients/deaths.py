"""Detection of the death dates that contradict a patient's birth date, claims or other death dates."""

import numpy as np

from claims_spark.common.arrays import NO_DAY, Array, DayArray, compute_group_max, compute_group_min
from claims_spark.ingest.parsing.dates import get_month_bounds

#: Why a death date is rejected, by index. One that is accepted has the index 0.
DEATH_REASONS = ("", "death before birth", "death followed by months of claims", "conflicting death dates")
_BEFORE_BIRTH, _FOLLOWED_BY_CLAIMS, _CONFLICTING = range(1, len(DEATH_REASONS))
# Equipment rentals and automatic refills are billed for about this long after a death.
_GRACE_PERIOD_DAYS = 62
# One row may have the exact day of a death, and another the first or last day of its month.
_MAX_DISAGREEMENT_DAYS = 31


def _get_last_day_alive(claim_patient: Array, claim_day: DayArray, patient_count: int) -> DayArray:
    """Return each patient's last claim day before the month of their last claim, which may be misdated."""
    last_month_start = get_month_bounds(compute_group_max(claim_patient, claim_day, patient_count, NO_DAY))[0]
    in_prior_month = claim_day < last_month_start[claim_patient]
    return compute_group_max(claim_patient[in_prior_month], claim_day[in_prior_month], patient_count, NO_DAY)


def find_impossible_deaths(
    patient: Array, birth: DayArray, death: DayArray, claim_patient: Array, claim_day: DayArray, patient_count: int
) -> Array:
    """Return an index into DEATH_REASONS for each patient row, which has a `patient`, a `birth` and a `death`.

    A death is compared by the end of its month, since its day is often imputed. It is rejected if it precedes the
    patient's birth, or if the patient has claims in two calendar months beyond the grace period. If a patient's
    remaining deaths disagree, all of them are rejected.
    """
    reasons = np.zeros(len(death), np.int8)
    has_death = death != NO_DAY
    if not has_death.any():
        return reasons
    month_end = get_month_bounds(death)[1]
    alive_on = _get_last_day_alive(claim_patient, claim_day, patient_count)[patient]
    reasons[has_death & (alive_on > month_end + _GRACE_PERIOD_DAYS)] = _FOLLOWED_BY_CLAIMS
    earliest_birth = compute_group_min(patient[birth != NO_DAY], birth[birth != NO_DAY], patient_count, NO_DAY)
    reasons[has_death & (month_end < earliest_birth[patient])] = _BEFORE_BIRTH

    remaining = has_death & (reasons == 0)
    first = compute_group_min(patient[remaining], death[remaining], patient_count, NO_DAY)
    last = compute_group_max(patient[remaining], death[remaining], patient_count, NO_DAY)
    reasons[remaining & (last - first > _MAX_DISAGREEMENT_DAYS)[patient]] = _CONFLICTING
    return reasons
