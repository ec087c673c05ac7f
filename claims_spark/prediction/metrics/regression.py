"""Metrics and calibration for forecasts of an amount, such as next year's cost."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array

#: Costs have many zeros and a long tail, as Tweedie's distribution has with a power between 1 and 2.
TWEEDIE_POWER = 1.4
DECILES = 10
_TOP_PERCENT = 10
_MIN_SLOPE = 1e-3


def compute_tweedie_loss(logits: Array, amounts: Array) -> Array:
    """Return each row's negative log likelihood, up to a constant. `logits` are the logs of the expected amounts."""
    mean_term = np.exp((2 - TWEEDIE_POWER) * logits) / (2 - TWEEDIE_POWER)
    return np.asarray(mean_term + amounts * np.exp((1 - TWEEDIE_POWER) * logits) / (TWEEDIE_POWER - 1))


def fit_amount_calibration(logits: Array, amounts: Array, weights: Array) -> tuple[float, float]:
    """Return the positive slope of a Poisson regression on `logits`, and the intercept that matches the totals."""
    from sklearn.linear_model import PoissonRegressor

    slope = _MIN_SLOPE
    if np.ptp(logits) > 0:
        standardized = ((logits - logits.mean()) / logits.std())[:, None]
        regression = PoissonRegressor(alpha=1e-9, solver="newton-cholesky")
        regression.fit(standardized, amounts / amounts.mean(), weights)
        slope = max(float(regression.coef_[0] / logits.std()), _MIN_SLOPE)
    return slope, float(np.log((weights @ amounts) / (weights @ np.exp(slope * logits))))


class _Moments(NamedTuple):
    """Weighted moments. The forecasts and the amounts are centered first, for numerical precision."""

    expected: Array
    amount: Array
    squared_expected: Array
    squared_amount: Array
    product: Array
    squared_error: Array
    absolute_error: Array

    @staticmethod
    def compute_terms(expected: Array, amounts: Array) -> Array:
        """Return a row of ones and then a row for each field, with a column for each patient."""
        errors = amounts - expected
        expected, amounts = expected - expected.mean(), amounts - amounts.mean()
        moments = [expected, amounts, expected**2, amounts**2, expected * amounts]
        return np.stack([np.ones(len(errors)), *moments, errors**2, np.abs(errors)])

    @classmethod
    def from_terms(cls, terms: Array, weights: Array) -> "_Moments":
        sums = terms @ weights
        return cls(*sums[1:] / sums[0])

    @property
    def r_squared(self) -> Any:
        return 1 - self.squared_error / (self.squared_amount - self.amount**2)

    @property
    def slope(self) -> Any:
        """The least-squares slope of the amounts on the forecasts."""
        return (self.product - self.expected * self.amount) / (self.squared_expected - self.expected**2)


def compute_r_squared(expected: Array, amounts: Array, weights: Array) -> Any:
    return _Moments.from_terms(_Moments.compute_terms(expected, amounts), weights).r_squared


def assign_deciles(predicted: Array, weights: Array) -> Array:
    """Return each row's decile, from 0. Deciles ascend by `predicted`, and hold equal sums of `weights`."""
    # Patients are in random order, so ties are broken at random.
    order = np.argsort(predicted, kind="stable")
    weight_below = np.empty(len(order))
    weight_below[order] = np.cumsum(weights[order]) - weights[order]
    return np.asarray(weight_below * DECILES // weights.sum(), np.int64)


class RegressionMetrics:
    """One model's metrics under any row weights. `row_weights` determine the deciles."""

    def __init__(self, expected: Array, amounts: Array, row_weights: Array | None = None) -> None:
        self._row_weights = np.ones(len(amounts)) if row_weights is None else row_weights
        self._amounts = amounts
        self._terms = _Moments.compute_terms(expected, amounts)
        self._decile = assign_deciles(expected, self._row_weights)
        self._expected_by_decile = self._group_by_decile(expected)
        self._amounts_by_decile = self._group_by_decile(amounts)

    def _group_by_decile(self, values: Array) -> sparse.csc_array:
        """Return a matrix with a column for each patient, whose value is in the row of their decile."""
        return sparse.csc_array((values, self._decile, np.arange(len(values) + 1)), (DECILES, len(values)), float)

    def compute_metrics(self, weights: Array) -> dict[str, Any]:
        moments = _Moments.from_terms(self._terms, weights)
        expected_sums = self._expected_by_decile @ weights
        actual_sums = self._amounts_by_decile @ weights
        metrics = {
            "r2": moments.r_squared,
            "mean_absolute_error": moments.absolute_error,
            "calibration_slope": moments.slope,
            "predicted_over_actual": expected_sums.sum(axis=0) / actual_sums.sum(axis=0),
            f"cost_share_top_{_TOP_PERCENT}": actual_sums[-1] / actual_sums.sum(axis=0),
        }
        ratios = expected_sums / actual_sums
        return metrics | {f"predicted_over_actual_decile_{decile}": ratio for decile, ratio in enumerate(ratios, 1)}

    def compute_calibration_curve(self, min_patients: int) -> Iterator[tuple[float, float]]:
        """Yield each decile's mean forecast and mean amount, if every decile has `min_patients` with a cost."""
        if np.bincount(self._decile, self._amounts > 0, DECILES).min() < min_patients:
            return
        sizes = np.bincount(self._decile, self._row_weights)
        expected = self._expected_by_decile @ self._row_weights / sizes
        actual = self._amounts_by_decile @ self._row_weights / sizes
        yield from zip(expected.tolist(), actual.tolist(), strict=True)
