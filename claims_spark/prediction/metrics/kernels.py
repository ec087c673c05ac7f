"""Numba kernels of the ranking metrics. Every matrix is C-contiguous float64, with a column for each resample.

`cases` and `controls` are cumulative weights, with a row for each threshold from no patients to all.
"""

import numpy as np

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.common.jit import jit_kernel


@jit_kernel
def accumulate_weights(weights: Array, order: Array, is_case: BoolArray, boundaries: Array) -> tuple[Array, Array]:
    """Return the weights of the cases and the controls among the first n rows of `order`, for each of `boundaries`."""
    column_count = weights.shape[1]
    counts = np.empty((2, len(boundaries), column_count))
    totals = np.zeros((2, column_count))
    start = 0
    for index, stop in enumerate(boundaries):
        for position in range(start, stop):
            label, row = int(is_case[position]), order[position]
            for column in range(column_count):
                totals[label, column] += weights[row, column]
        for label in range(2):
            for column in range(column_count):
                counts[label, index, column] = totals[label, column]
        start = stop
    return counts[1], counts[0]


@jit_kernel
def compute_roc_auc(cases: Array, controls: Array) -> Array:
    """Return the area under the ROC curve, by the trapezoid rule."""
    areas = np.zeros(cases.shape[1])
    for index in range(1, len(cases)):
        for column in range(len(areas)):
            width = controls[index, column] - controls[index - 1, column]
            areas[column] += width * (cases[index, column] + cases[index - 1, column]) / 2
    for column in range(len(areas)):
        areas[column] /= cases[-1, column] * controls[-1, column]
    return areas


@jit_kernel
def compute_average_precision(cases: Array, controls: Array) -> Array:
    """Return the mean precision over the thresholds, weighted by the cases that each adds."""
    areas = np.zeros(cases.shape[1])
    for index in range(1, len(cases)):
        for column in range(len(areas)):
            added_cases = cases[index, column] - cases[index - 1, column]
            precision = cases[index, column] / (cases[index, column] + controls[index, column])
            areas[column] += added_cases * precision if added_cases else 0.0
    for column in range(len(areas)):
        areas[column] /= cases[-1, column]
    return areas


@jit_kernel
def compute_top_precision(cases: Array, controls: Array, fraction: float) -> Array:
    """Return the precision among the top `fraction` of the weight, interpolating between thresholds."""
    precisions = np.empty(cases.shape[1])
    for column in range(len(precisions)):
        screened = (cases[-1, column] + controls[-1, column]) * fraction
        index = 1
        while index < len(cases) - 1 and cases[index, column] + controls[index, column] < screened:
            index += 1
        cases_above = cases[index - 1, column]
        flagged_above = cases_above + controls[index - 1, column]
        overlap = (screened - flagged_above) / (cases[index, column] + controls[index, column] - flagged_above)
        precisions[column] = (cases_above + overlap * (cases[index, column] - cases_above)) / screened
    return precisions


@jit_kernel
def count_multiplicities(resamples: Array, patient_indices: Array) -> Array:
    """Return how often each row of `resamples`, which are patient indices, has each of `patient_indices`."""
    resample_count, patient_count = resamples.shape
    counts = np.zeros((patient_count, resample_count), np.int16)
    for column in range(resample_count):
        for patient in resamples[column]:
            counts[patient, column] += 1
    weights = np.empty((len(patient_indices), resample_count))
    for row, patient in enumerate(patient_indices):
        for column in range(resample_count):
            weights[row, column] = counts[patient, column]
    return weights
