"""The ratio of a statistic of new claims to its training value, and its classification as noise, drift or a fault."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from scipy.special import gammaincinv, ndtri

from claims_spark.errors import DataError
from claims_spark.privacy.cell_suppression import round_significant

# One-sided error probability of each bound. A comparison has about a thousand.
_ALPHA = 1e-4
# The training profile is one sample for all comparisons, so its errors do not add up.
_TRAINING_ALPHA = 0.01
_DRIFT_RATIO = 1.06
_MAX_SUBJECTS = 4


class Status(StrEnum):
    OK = "ok"
    #: Beyond sampling noise, and within the tolerance.
    DRIFT = "drift"
    #: Beyond the tolerance: the claims are rejected.
    FAULT = "fault"
    #: A fault whose subject is listed in `monitoring.accept`.
    ACCEPTED = "accepted"


@dataclass(frozen=True)
class Ratio:
    """An `observed` and an `expected` value, with the bounds of their ratio."""

    observed: float
    expected: float
    lower: float
    upper: float

    @property
    def value(self) -> float:
        return self.observed / self.expected if self.expected else math.inf

    def is_below(self, tolerance: float) -> bool:
        """Return True if the ratio is below `tolerance`, and noise cannot explain half of that on a log scale."""
        return self.value < tolerance and self.upper < math.sqrt(tolerance)

    def is_above(self, tolerance: float) -> bool:
        """Return True if the ratio is above `tolerance`, and noise cannot explain half of that on a log scale."""
        return self.value > tolerance and self.lower > math.sqrt(tolerance)

    def get_status(self, is_fault: bool = False, drift_ratio: float = _DRIFT_RATIO) -> Status:
        if is_fault:
            return Status.FAULT
        is_large = not 1 / drift_ratio <= self.value <= drift_ratio
        return Status.DRIFT if is_large and not self.lower <= 1 <= self.upper else Status.OK


@dataclass(frozen=True)
class Difference:
    """One row of the `monitoring` table. `advice` gives the likely cause of a fault, and its fix."""

    subject: str
    statistic: str
    dates: tuple[date | None, date | None]
    ratio: Ratio
    status: Status
    advice: str = ""

    def __str__(self) -> str:
        first, last = self.dates
        period = f" from {first} to {last}" if first else ""
        values = (self.ratio.observed, self.ratio.expected)
        observed, expected = (f"{round_significant(value, 3):,.10g}" for value in values)
        return f"{self.subject} has {self.statistic} = {observed}{period}, expected {expected}"


def _compute_count_bounds(count: float, dispersion: float, alpha: float) -> tuple[float, float]:
    """Return the quasi-Poisson bounds of `count`, whose variance is `dispersion` times its mean."""
    shape = count / dispersion
    lower = gammaincinv(shape, alpha) if count else 0.0
    return float(dispersion * lower), float(dispersion * gammaincinv(shape + 1, 1 - alpha))


def compare_rates(count: float, size: float, expected: float, training_count: float, dispersion: float) -> Ratio:
    """Return the ratio of `count / size` to the rate `expected`, which was estimated from `training_count` entries."""
    lower, upper = (bound / size for bound in _compute_count_bounds(count, dispersion, _ALPHA))
    if not expected:
        return Ratio(count / size, 0.0, math.inf if count else 0.0, math.inf)
    training_lower, training_upper = _compute_count_bounds(training_count, dispersion, _TRAINING_ALPHA)
    scale = training_count / expected
    upper = upper * scale / training_lower if training_lower > 1e-9 else math.inf
    return Ratio(count / size, expected, lower * scale / training_upper, upper)


def compute_median_margin(member_count: float) -> float:
    """Return how far from 0.5 the quantiles lie that bound the median of `member_count` independent values."""
    return float(-ndtri(_ALPHA) / 2 / math.sqrt(member_count))


def _select_first_by_subject(differences: Iterable[Difference]) -> list[Difference]:
    first: dict[str, Difference] = {}
    for row in differences:
        first.setdefault(row.subject, row)
    return list(first.values())


def require_no_faults(differences: Sequence[Difference], model_id: str) -> None:
    """Raise DataError, with each cause and its fix, if any of `differences` is a fault."""
    faults = _select_first_by_subject(row for row in differences if row.status == Status.FAULT)
    if not faults:
        return
    causes = [f"{row} ({row.advice})" for row in faults[:_MAX_SUBJECTS]]
    causes += [f"also {', '.join(row.subject for row in faults[_MAX_SUBJECTS:])}"] if faults[_MAX_SUBJECTS:] else []
    new = [row.subject for row in _select_first_by_subject(differences) if not row.ratio.expected]
    hint = f" Not in the training claims: {', '.join(new[:_MAX_SUBJECTS])}." if new else ""
    raise DataError(
        f"these claims would give wrong scores with the model {model_id}: {'; '.join(causes)}.{hint} If a difference "
        f"is intended, train a model on claims like these, or list its subject in monitoring.accept, as in "
        f'["{faults[0].subject}"]'
    )


def describe_drift(differences: Sequence[Difference]) -> str | None:
    """Return a sentence on the accepted faults and the largest drifts among `differences`, if there are any."""

    def get_priority(row: Difference) -> tuple[bool, float]:
        return row.status != Status.ACCEPTED, -abs(math.log(min(max(row.ratio.value, 1e-3), 1e3)))

    changed = sorted((row for row in differences if row.status != Status.OK), key=get_priority)
    changed = _select_first_by_subject(changed)
    return f"Drift from the training claims: {'; '.join(map(str, changed[:_MAX_SUBJECTS]))}." if changed else None
