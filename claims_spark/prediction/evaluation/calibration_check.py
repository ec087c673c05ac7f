"""Whether a saved model is still calibrated, judged from the metrics of a validation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

# Each metric is 1 for a calibrated model. Its description, and the deviation that is too small to act on.
_CHECKED_METRICS = {
    "observed_over_expected": ("observed ÷ expected", 0.05),
    "predicted_over_actual": ("predicted ÷ actual", 0.02),
    "calibration_slope": ("the calibration slope", 0.1),
}


@dataclass(frozen=True)
class CalibrationCheck:
    """One metric at one horizon, with its 95% interval."""

    metric: str
    horizon_days: int | None
    value: float
    lower: float
    upper: float

    @classmethod
    def from_metrics(cls, rows: Iterable[Mapping[str, Any]]) -> list[Self]:
        """Return the checks of one model's `rows` of `validation`. A metric without an interval is omitted."""
        return [
            cls(row["metric"], row["horizon_days"], row["value"], row["lower"], row["upper"])
            for row in rows
            if row["metric"] in _CHECKED_METRICS and row["lower"] is not None
        ]

    @property
    def has_failed(self) -> bool:
        """True if the whole interval is outside the tolerance, so neither noise nor a trivial bias fails a model."""
        _, tolerance = _CHECKED_METRICS[self.metric]
        return self.lower > 1 + tolerance or self.upper < 1 - tolerance

    def __str__(self) -> str:
        description, _ = _CHECKED_METRICS[self.metric]
        horizon = f" at {self.horizon_days} days" if self.horizon_days else ""
        return f"{description}{horizon} is {self.value:.2f} ({self.lower:.2f} to {self.upper:.2f})"


def describe_calibration(checks: list[CalibrationCheck]) -> str:
    """Return the conclusion as a sentence. It quotes the failed `checks`, or else those of the longest horizon."""
    if failed := [check for check in checks if check.has_failed]:
        return (
            f"The model is no longer calibrated: {'; '.join(map(str, failed))}. "
            "`claims-spark recalibrate` corrects this, and `claims-spark run` trains a new model."
        )
    longest = [check for check in checks if check.horizon_days == checks[-1].horizon_days]
    return f"The model is still calibrated: {'; '.join(map(str, longest))}."
