"""The price level at which a cost model was trained, its trend to other dates, and the uncertainty of its totals."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from claims_spark.common.arrays import Array, to_epoch_day
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.utilization import Quantity, multiply_scaled_costs
from claims_spark.prediction.metrics.regression import TWEEDIE_POWER

_DAYS_PER_YEAR = 365.25
# The standard deviation by which a later year's trend differs from the training period's, or from a given one.
_TREND_VOLATILITY = 0.02
_UPPER_QUANTILE = 0.975


@dataclass(frozen=True)
class CostBasis:
    """What a cost model needs to forecast from another index date, and to bound a total. The field names are stored.

    A row's cost inputs are deflated to the prices of `reference_date`, and its forecast is inflated back, so that an
    inflated prior cost does not count the trend a second time.

    Attributes:
        reference_date: The mean index date of the training rows.
        trend: The annual rate at which a forecast grows, with the standard error `trend_error`.
        price_trend: The annual rate by which cost inputs are deflated.
        dispersion: A member's variance over the longest horizon, divided by their forecast to the TWEEDIE_POWER.
        level_error: The relative standard error of the training patients' mean cost.
    """

    reference_date: date
    trend: float
    trend_error: float
    price_trend: float
    dispersion: float = 0.0
    level_error: float = 0.0

    def fit_variance(self, training: TargetSample, predicted: Array, r2: float) -> Self:
        """Return the basis with the variance of `training` that forecasts such as `predicted` leave unexplained."""
        labels = training.labels.astype(np.float64)
        mean = np.average(labels, weights=training.weights)
        variance = np.average((labels - mean) ** 2, weights=training.weights)
        dispersion = variance * (1 - max(r2, 0)) / np.mean(predicted**TWEEDIE_POWER)
        level_error = np.sqrt(variance / len(np.unique(training.patient_groups))) / mean
        return replace(self, dispersion=float(f"{dispersion:.3g}"), level_error=float(f"{level_error:.2g}"))

    def _compute_years(self, index_days: Array) -> Array:
        return np.asarray((index_days - to_epoch_day(self.reference_date)) / _DAYS_PER_YEAR)

    def deflate_inputs(self, matrix: sparse.csr_array, features: FeatureEncoder, index_days: Array) -> sparse.csr_array:
        """Return `matrix` with each row's costs at the prices of `reference_date`."""
        is_cost = np.zeros(matrix.shape[1], np.bool_)
        is_cost[
            [features.column_by_name[item.name] for item in features.measures if item.quantity == Quantity.COST]
        ] = 1
        factors = np.repeat((1 + self.price_trend) ** -self._compute_years(index_days), np.diff(matrix.indptr))
        entries = np.flatnonzero(is_cost[matrix.indices] & (factors != 1))
        data = matrix.data.copy()
        data[entries] = multiply_scaled_costs(data[entries], factors[entries])
        return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)

    def compute_factors(self, index_days: Array) -> Array:
        """Return the factor from a forecast at the prices of `reference_date` to one from each of `index_days`."""
        return np.asarray((1 + self.trend) ** self._compute_years(index_days))

    def compute_variances(self, predicted: Array, index_days: Array) -> Array:
        """Return the variance of each member's cost. `predicted` has a column for each horizon."""
        factors = self.compute_factors(index_days)[:, None]
        variances = self.dispersion * (predicted[:, -1:] / factors) ** TWEEDIE_POWER * factors**2
        # As if a member's months were independent, which overstates the variance of a shorter horizon.
        return np.asarray(variances * predicted / predicted[:, -1:])

    def compute_interval(self, total: float, variance: float, index_day: float) -> tuple[float, float]:
        """Return the 95% prediction interval of a group's cost, from the sums of its forecasts and variances.

        The total is taken to be log-normal. The errors of the level and of the trend are shared by all members.
        """
        years = self._compute_years(np.array(index_day))
        shared_variance = self.level_error**2 + (self.trend_error**2 + _TREND_VOLATILITY**2) * years**2
        log_variance = np.log1p(variance / total**2) + shared_variance
        median = total * np.exp(-log_variance / 2)
        spread = np.exp(ndtri(_UPPER_QUANTILE) * np.sqrt(log_variance))
        return float(median / spread), float(median * spread)
