"""Loss to follow-up, inferred from claim dates in a study without enrollment spans."""

from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array, BoolArray

QUARTER_COUNT = 4
# An activity mask has a bit for each of this many equal intervals of the horizon, and one more for any later day. The
# time from the start of each quarter to the horizon's end is an even number of intervals.
_INTERVAL_COUNT = 24
_QUARTER_STARTS = range(0, _INTERVAL_COUNT, _INTERVAL_COUNT // QUARTER_COUNT)
# Ratio of the silent patients to their Lincoln-Petersen estimate, if claim rates are exponentially distributed.
_HETEROGENEITY_FACTOR = 2
_MIN_LOSS_PROBABILITY = 2 / 3
# If fewer of a target's non-cases than this are seen again, a later claim is nearly the outcome itself.
_MIN_FRACTION_SEEN_AGAIN = 0.1


def compute_activity_masks(patient: Array, offset: Array, horizon_days: int, has_died: BoolArray) -> Array:
    """Return a bit mask for each patient of the intervals of the horizon in which they have a claim.

    `patient` and `offset` describe each claim; `offset` is its day, counted from the first of the horizon. A patient
    who `has_died` has a recorded death, which shows that they were not lost.
    """
    masks = has_died.astype(np.int32) << _INTERVAL_COUNT
    is_later = offset >= 0
    interval = np.minimum(offset[is_later].astype(np.int64) * _INTERVAL_COUNT // horizon_days, _INTERVAL_COUNT)
    np.bitwise_or.at(masks, patient[is_later], (1 << interval).astype(np.int32))
    return masks


def _is_active(masks: Array, start: int, stop: int = _INTERVAL_COUNT + 1) -> BoolArray:
    return np.asarray(masks & ((1 << stop) - (1 << start)) != 0)


def find_silent_quarters(masks: Array) -> Array:
    """Return the first quarter from whose start each patient is never seen again, or QUARTER_COUNT if there is none."""
    return np.sum([_is_active(masks, start) for start in _QUARTER_STARTS], axis=0)


def _estimate_chance_silence(counts: Array) -> Array:
    """Return the capture-recapture estimate of how many are silent by chance, for each row of `counts`."""
    _, late_only, early_only, both = counts.T
    # Those who leave midway are seen early only, so the smaller count is the better one.
    return np.asarray(_HETEROGENEITY_FACTOR * late_only * np.minimum(early_only, late_only) / np.maximum(both, 1))


def _estimate_loss_probabilities(counts: Array) -> Array:
    """Return the fraction of each stratum's silent rows that were lost, or 0 if it may be below _MIN_LOSS_PROBABILITY.

    `counts` has a row for each stratum, with its rows that are seen never, late only, early only, and in both halves.
    """
    silent, seen = counts[:, 0], counts[:, 1:].sum(axis=1)
    # In sparse claims, such as inpatient ones alone, bursts distort a stratum's estimate, so the pooled one is a floor.
    pooled_odds = _estimate_chance_silence(counts.sum(axis=0)) / max(seen.sum(), 1)
    floor = seen * pooled_odds * min(pooled_odds, 1)
    # A pseudocount of 1 keeps a small stratum from being censored on the evidence of a zero count.
    is_loss = np.maximum(_estimate_chance_silence(counts + 1), floor) <= (1 - _MIN_LOSS_PROBABILITY) * silent
    expected = np.maximum(_estimate_chance_silence(counts), floor)
    return np.where(is_loss, np.maximum(1 - expected / np.maximum(silent, 1), _MIN_LOSS_PROBABILITY), 0)


@dataclass(frozen=True)
class SilenceModel:
    """The probability that a patient who is never seen again has left, for claims without spans of enrollment.

    Treating all silence as loss would drop the healthy controls and keep every case. So a capture-recapture estimate
    gives the number who would be silent by chance, from how many are seen in one half of the remaining time and not in
    the other. Where that explains less than a third of a stratum's silence, its silent patients are censored.
    """

    #: By stratum, target and silent quarter. It is 0 where the silent patients remain controls.
    probabilities: Array

    @classmethod
    def fit(cls, masks: Array, strata: Array, stratum_count: int, is_non_case: BoolArray) -> "SilenceModel":
        """Fit to rows with activity `masks` and `strata`. `is_non_case` has a column for each target."""
        probabilities = np.zeros((stratum_count, is_non_case.shape[1], QUARTER_COUNT + 1))
        for quarter, start in enumerate(_QUARTER_STARTS):
            is_present = _is_active(masks, _QUARTER_STARTS[quarter - 1], start) if quarter else masks >= 0
            middle = (start + _INTERVAL_COUNT) // 2
            pattern = (2 * _is_active(masks, start, middle) + _is_active(masks, middle))[is_present]
            counts = np.bincount(4 * strata[is_present] + pattern, minlength=4 * stratum_count).reshape(-1, 4)
            non_cases = is_non_case[is_present]
            is_informative = non_cases[pattern > 0].sum(axis=0) > _MIN_FRACTION_SEEN_AGAIN * non_cases.sum(axis=0)
            probabilities[:, :, quarter] = np.outer(_estimate_loss_probabilities(counts), is_informative)
        return cls(probabilities)

    def predict_loss(self, masks: Array, strata: Array, horizon_days: int) -> tuple[Array, Array]:
        """Return each row's probability of loss for each target, and its observed days if it was lost.

        The loss is dated midway between the last claim and the start of the silent quarter.
        """
        quarters = find_silent_quarters(masks)
        intervals_to_last_claim = np.frexp(masks)[1]
        intervals = (intervals_to_last_claim + quarters * _QUARTER_STARTS.step) / 2
        days = np.minimum(np.ceil(intervals * horizon_days / _INTERVAL_COUNT), horizon_days)
        return self.probabilities[strata, :, quarters], days.astype(np.int32)
