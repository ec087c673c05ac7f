"""Small-cell suppression, modeled on the cell-size policy of US Medicare, and the rounding rules.

The report and the shareable exports both round with these functions, so comparing them narrows no count.
"""

import math
from typing import Any

MIN_SHARED_PATIENTS = 11
_MIN_STEP = 10
_AMOUNT_DIGITS = 3


def is_small_count(count: Any, min_patients: int = MIN_SHARED_PATIENTS) -> Any:
    """Return True where `count`, a scalar or an array, is positive and below `min_patients`."""
    return (count > 0) & (count < min_patients)


def get_count_step(min_patients: int = MIN_SHARED_PATIENTS) -> int:
    """Return the multiple of 10 to which counts are rounded. It spans all the counts below `min_patients`."""
    return _MIN_STEP * max(1, math.ceil((min_patients - 1) / _MIN_STEP))


def round_count(count: float, min_patients: int = MIN_SHARED_PATIENTS) -> int:
    """Round `count` to the nearest step. The lowest value spans at least a step: by default 20, for 11 to 24."""
    step = get_count_step(min_patients)
    return step * max(math.ceil(min_patients / step + 0.5), (int(count) + step // 2) // step)


def get_count_range(count: float, min_patients: int = MIN_SHARED_PATIENTS) -> tuple[int, int]:
    """Return the lowest and the highest shareable count that round as `count` does."""
    rounded, half_step = round_count(count, min_patients), get_count_step(min_patients) // 2
    is_lowest = rounded == round_count(min_patients, min_patients)
    return min_patients if is_lowest else rounded - half_step, rounded + half_step - 1


def round_significant(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else value


def round_amount(amount: float) -> float:
    """Round `amount` to three significant digits, and at least to a multiple of 10."""
    if abs(amount) < 10**_AMOUNT_DIGITS:
        return round(amount, -1) + 0.0
    return round_significant(amount, _AMOUNT_DIGITS)
