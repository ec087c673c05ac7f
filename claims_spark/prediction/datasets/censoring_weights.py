"""The censoring weights of one target in one horizon, from the follow-up of its rows."""

from dataclasses import dataclass, replace

import numpy as np

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.prediction.datasets.intervals import MIN_EXPOSURE

MAX_WEIGHT = 10
# Time is counted in days, or in this many equal steps if the horizon has more days.
_MAX_TIME_STEPS = 366


@dataclass(frozen=True)
class FollowUp:
    """One target's rows. Days count from the first of the horizon.

    Attributes:
        labels: The observed label, or NaN for a row that is not at risk.
        outcome_days: The day on which the row became a case or died, or else `horizon_days`.
        observed_days: The days before the row was lost, if it was.
        loss_probability: 0 or 1 where spans of enrollment decide it.
    """

    labels: Array
    outcome_days: Array
    observed_days: Array
    loss_probability: Array
    strata: Array
    horizon_days: int

    @property
    def is_lost_first(self) -> BoolArray:
        """Whether the row was lost while its outcome was still open."""
        return np.asarray((self.loss_probability > 0) & (self.observed_days <= self.outcome_days))

    @property
    def step_count(self) -> int:
        return min(self.horizon_days, _MAX_TIME_STEPS)

    def to_steps(self, days: Array) -> Array:
        return np.asarray(days.astype(np.int64) * self.step_count // self.horizon_days)

    @property
    def exposure(self) -> Array:
        """The expected fraction of the horizon that was observed."""
        fraction = 1 - self.loss_probability * (1 - self.observed_days / self.horizon_days)
        return np.where(self.labels > 0, np.maximum(fraction, MIN_EXPOSURE), fraction)


def _divide(numerator: Array, denominator: Array, default: float) -> Array:
    return np.asarray(np.divide(numerator, denominator, out=np.full(numerator.shape, default), where=denominator > 0))


@dataclass(frozen=True)
class ClassWeights:
    """The weights of one class target at one index date.

    Attributes:
        inverse_survival: 1 / G, by stratum and time step.
        unseen_fraction: The fraction of the cases expected after a loss that are not on record. The others, such as
            those of members who enroll again, stay as cases and must not be counted twice.
        control_factors: By stratum, what makes the weights add up to the number of rows at risk.
        scales: By stratum, below 1 if its controls would exceed MAX_WEIGHT. Scaling its cases too keeps its risk
            unbiased, where a cap on the controls alone would make any predictor of loss a predictor of the outcome.
    """

    inverse_survival: Array
    unseen_fraction: float
    control_factors: Array
    scales: Array

    @classmethod
    def fit(cls, rows: FollowUp, stratum_count: int) -> "ClassWeights":
        def sum_by_stratum(values: Array) -> Array:
            return np.bincount(rows.strata, values, stratum_count)

        def sum_by_step(days: Array, values: Array) -> Array:
            width = rows.step_count + 1
            sums = np.bincount(rows.strata * width + rows.to_steps(days), values, stratum_count * width)
            return sums.reshape(stratum_count, width)

        is_at_risk, is_case = ~np.isnan(rows.labels), rows.labels > 0
        loss = is_at_risk * rows.is_lost_first * rows.loss_probability
        losses = sum_by_step(rows.observed_days, loss)
        exits = losses + sum_by_step(rows.outcome_days, is_at_risk - loss)
        risk_sets = np.cumsum(exits[:, ::-1], axis=1)[:, ::-1]
        survival = np.cumprod(1 - _divide(losses, risk_sets, 0.0), axis=1)
        unit_factors = np.ones(stratum_count)
        model = cls(_divide(np.ones_like(survival), survival, 1.0).astype(np.float32), 1.0, unit_factors, unit_factors)

        expected_cases = float((model._compute_uncapped(rows) - 1)[is_case].sum())
        seen_cases = int((is_case & rows.is_lost_first).sum())
        model = replace(model, unseen_fraction=max(0.0, 1 - seen_cases / expected_cases) if expected_cases else 0.0)

        weights = model._compute_uncapped(rows)
        control_mass = np.maximum(sum_by_stratum(is_at_risk - is_case * weights), 0)
        control_counts = sum_by_stratum((weights > 0) & ~is_case)
        return replace(
            model,
            control_factors=_divide(control_mass, sum_by_stratum(~is_case * weights), 1.0),
            scales=np.minimum(_divide(MAX_WEIGHT * (control_counts + 0.5), control_mass, 1.0), 1),
        )

    def _compute_uncapped(self, rows: FollowUp) -> Array:
        inverse = self.inverse_survival[rows.strata, rows.to_steps(rows.outcome_days)].astype(np.float64)
        is_observed = ~rows.is_lost_first
        case_weights = 1 + is_observed * (inverse - 1) * self.unseen_fraction
        control_weights = (is_observed & (rows.labels == 0)) * inverse * self.control_factors[rows.strata]
        return np.asarray(np.where(rows.labels > 0, case_weights, control_weights) * self.scales[rows.strata])

    def compute_weights(self, rows: FollowUp) -> Array:
        """Return each row's weight, which is 0 if it is censored or not at risk."""
        return np.asarray(np.minimum(self._compute_uncapped(rows), MAX_WEIGHT))


@dataclass(frozen=True)
class AmountWeights:
    """The weights of one amount target at one index date. `factors` has the inverse mean exposure of each stratum."""

    factors: Array

    @classmethod
    def fit(cls, rows: FollowUp, stratum_count: int) -> "AmountWeights":
        row_counts, exposures = (np.bincount(rows.strata, values, stratum_count) for values in (None, rows.exposure))
        return cls(np.minimum(_divide(row_counts, exposures, 1.0), MAX_WEIGHT))

    def compute_weights(self, rows: FollowUp) -> Array:
        """Return each row's weight, which is 0 if it was never observed."""
        return np.asarray(rows.exposure * self.factors[rows.strata])
