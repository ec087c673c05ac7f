"""Bootstrap confidence intervals. Patients are resampled as clusters, with their rows at every index date."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtri, stdtrit

from claims_spark.common.arrays import Array

#: By model and metric: the point estimate, followed by the value in each resample.
BootstrapSamples = dict[str, dict[str, Array]]
# The probability in each tail of a 95% interval.
_TAIL_PROBABILITY = 0.025
_MIN_DEGREES_OF_FREEDOM = 3
_WEIGHTS_PER_CHUNK = 2**20


class MetricCalculator(Protocol):
    def compute_metrics(self, weights: Array) -> dict[str, Array]:
        """Return every metric of one model, for each column of the row `weights`."""


def _generate_weights(patients: Array, resample_count: int, seed: int) -> Iterator[Array]:
    """Yield a column of ones, and then chunks of resamples as the multiplicity of each row's patient."""
    from claims_spark.prediction.metrics.kernels import count_multiplicities

    yield np.ones((len(patients), 1))
    distinct, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = len(distinct)
    random = np.random.default_rng(seed)
    chunk_size = max(1, _WEIGHTS_PER_CHUNK // len(patients))
    for start in range(0, resample_count, chunk_size):
        resamples = random.integers(patient_count, size=(min(chunk_size, resample_count - start), patient_count))
        yield count_multiplicities(resamples, patient_indices)


def run_bootstrap(
    models: Mapping[str, MetricCalculator],
    patients: Array,
    resample_count: int,
    seed: int,
    row_weights: Array | None = None,
) -> BootstrapSamples:
    """Return the bootstrap samples of `models`, clustered by `patients`. `row_weights` multiply every resample.

    Every model gets the same resamples, so the difference between two models' samples is a paired comparison.
    """
    samples: dict[str, dict[str, list[Array]]] = {name: defaultdict(list) for name in models}
    for counts in _generate_weights(patients, resample_count, seed):
        weights = counts if row_weights is None else counts * row_weights[:, None]
        for name, model in models.items():
            # A resample may have no cases or no positive predictions. `compute_interval` handles the NaN metrics.
            with np.errstate(divide="ignore", invalid="ignore"):
                metrics = model.compute_metrics(weights)
            for metric, value in metrics.items():
                samples[name][metric].append(value)
    return {name: {metric: np.concatenate(chunks) for metric, chunks in samples[name].items()} for name in models}


@dataclass(frozen=True)
class MeanOutcome:
    """A calculator of one model-independent metric: the `mean` of `labels`."""

    labels: Array

    def compute_metrics(self, weights: Array) -> dict[str, Array]:
        return {"mean": self.labels @ weights / weights.sum(axis=0)}


def add_excess_variance(samples: Array, mean_outcomes: Array, excess_variance: float) -> Array:
    """Return a metric's `samples` with more variance, by the fraction `excess_variance` of the part due to the model.

    That part is the residual of a regression on `mean_outcomes`, the samples of the mean outcome. Each resample gets a
    multiple of its neighbor's residual, which is independent of it, and keeps comparisons between models paired.
    """
    defined = 1 + np.flatnonzero(np.isfinite(samples[1:]))
    if not excess_variance or not len(defined):
        return samples
    design = np.column_stack([np.ones(len(defined)), mean_outcomes[defined]])
    residuals = samples[defined] - design @ np.linalg.lstsq(design, samples[defined], rcond=None)[0]
    widened = samples.copy()
    widened[defined] += np.sqrt(excess_variance) * np.roll(residuals, 1)
    return widened


def estimate_degrees_of_freedom(deviations: Array, groups: Array) -> Array:
    """Return Satterthwaite's degrees of freedom for the sum of the squared `deviations` in each of `groups`."""
    squares = deviations**2
    sums, sums_of_squares = np.bincount(groups, squares), np.bincount(groups, squares**2)
    estimates = np.divide(sums**2, sums_of_squares, out=np.full(len(sums), np.inf), where=sums_of_squares > 0)
    return np.asarray(np.maximum(estimates, _MIN_DEGREES_OF_FREEDOM))


def compute_student_factor(labels: Array, weights: Array, patients: Array) -> float:
    """Return the ratio of Student's quantile to the normal one, by which the bootstrap's spread is too small.

    The bootstrap takes the sample's variance as exact. Where a few patients hold most of it, as with rare cases or
    with cost, it has few degrees of freedom, which Satterthwaite's formula gives.
    """
    deviations = weights * (labels - np.average(labels, weights=weights))
    by_patient = np.bincount(np.unique(patients, return_inverse=True)[1], deviations)
    (degrees_of_freedom,) = estimate_degrees_of_freedom(by_patient, np.zeros(len(by_patient), np.intp))
    return float(stdtrit(degrees_of_freedom, _TAIL_PROBABILITY) / ndtri(_TAIL_PROBABILITY))


def _to_finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def compute_interval(samples: Array) -> dict[str, float | None]:
    """Return the first sample as `value`, with the 95% percentile interval of the others as `lower` and `upper`.

    Resamples in which the metric is undefined are left out. A result that is not finite is None.
    """
    value = _to_finite_or_none(samples[0])
    resampled = samples[1:]
    defined = resampled[~np.isnan(resampled)]
    if len(defined) == 0:
        return {"value": value, "lower": None, "upper": None}
    # This method never interpolates, which would give NaN next to an infinite sample.
    lower, upper = (sign * np.quantile(sign * defined, _TAIL_PROBABILITY, method="inverted_cdf") for sign in (1, -1))
    return {"value": value, "lower": _to_finite_or_none(lower), "upper": _to_finite_or_none(upper)}
