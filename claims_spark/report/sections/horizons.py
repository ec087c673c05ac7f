"""A model's results at each of its horizons."""

from collections.abc import Mapping
from dataclasses import dataclass

from claims_spark.privacy.cell_suppression import is_small_count
from claims_spark.report.sections.metrics import HEADLINE_PERCENTS, ShareableMetrics

_PERCENT = HEADLINE_PERCENTS[0]


@dataclass(frozen=True)
class HorizonResult:
    """The best model's `accuracy` at one horizon, and the fraction that each ranking reaches in its top decile."""

    days: int
    accuracy: ShareableMetrics | None = None
    model_reached: float | None = None
    baseline_reached: float | None = None


def _count_cases(accuracy: ShareableMetrics) -> list[float]:
    """Return the cases in all and, if that threshold is shareable, inside and outside the top decile."""
    assert accuracy.overall
    top = accuracy.gain_at(_PERCENT)
    total = accuracy.prevalence * accuracy.overall.patients
    return [accuracy.overall.cases, total, *([top.cases, total - top.cases] if top else [])]


def _is_separated(accuracy: ShareableMetrics, longer: list[ShareableMetrics]) -> bool:
    """Return True if no count of cases differs from that of a `longer` horizon by 1 to 10."""
    pairs = (pair for other in longer for pair in zip(_count_cases(accuracy), _count_cases(other), strict=False))
    return not any(is_small_count(round(abs(first - second))) for first, second in pairs)


def select_horizon_results(
    model: Mapping[int, ShareableMetrics], baseline: Mapping[int, ShareableMetrics]
) -> list[HorizonResult]:
    """Return a result for each horizon of `model`, in ascending order of days.

    Two horizons reveal the cases between them, so a horizon that is too close to a longer one has no figures.
    """

    def select_shareable(by_days: Mapping[int, ShareableMetrics]) -> dict[int, ShareableMetrics]:
        selected: dict[int, ShareableMetrics] = {}
        for days in sorted(by_days, reverse=True):
            if by_days[days].overall and _is_separated(by_days[days], list(selected.values())):
                selected[days] = by_days[days]
        return selected

    def get_reached(accuracy: ShareableMetrics | None) -> float | None:
        return gain.reached if accuracy and (gain := accuracy.gain_at(_PERCENT)) else None

    models, baselines = select_shareable(model), select_shareable(baseline)
    return [
        HorizonResult(days, models[days], get_reached(models[days]), get_reached(baselines.get(days)))
        if days in models
        else HorizonResult(days)
        for days in sorted(model)
    ]
