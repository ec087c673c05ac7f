"""A target's cohort flow, built from its rows of the `attrition` table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from claims_spark.prediction.cohort import attrition, splits, time_windows
from claims_spark.prediction.cohort.attrition import CASES_SUFFIX, EXCLUSION_PREFIX, PATIENTS_SUFFIX, AttritionStep

# A rule may end with the config key that it comes from, as in `(population.min_age)`.
_CONFIG_KEY_SUFFIX = re.compile(r" \([a-z_]+\.[^()]+\)$")
_PURPOSES = {
    splits.TRAIN: "To train the models",
    splits.VALIDATION: "To tune and choose a model",
    splits.TEST: "To test the models",
    splits.CROSS_VALIDATED: "To train and assess the models in turn (cross-validation)",
}
_DISPLAY_REASONS = {
    attrition.PRIOR_OUTCOME: "already had it",
    attrition.CENSORED_BY_COVERAGE: "left before the forecast period ended",
    attrition.CENSORED_BY_SILENCE: "never seen again, so presumed to have left",
    time_windows.DIED: "died before the forecast period",
    time_windows.DISENROLLED: "left before the forecast period",
    time_windows.SHORT_ENROLLMENT: "not enrolled on the day of the forecast",
    time_windows.NO_HISTORY: "no recent claim before the forecast",
}


@dataclass(frozen=True)
class Exclusion:
    """The patient counts `before` and `after` an exclusion rule."""

    reason: str
    before: int
    after: int


@dataclass(frozen=True)
class SubsetSize:
    """The size of one subset of the cohort. `case_count` is None for a cost target."""

    purpose: str
    patient_count: int
    case_count: int | None


@dataclass(frozen=True)
class CohortFlow:
    """A CONSORT-style cohort flow. With several index dates, `pooled` and `subsets` count patient-dates."""

    population: AttritionStep
    exclusions: list[Exclusion]
    pooled: AttritionStep | None
    subsets: list[SubsetSize]

    @classmethod
    def from_steps(cls, steps: Sequence[AttritionStep]) -> "CohortFlow":
        exclusions, pooled, subsets = [], None, []
        counts = {step.rule: step.patients for step in steps}
        for previous, step in pairwise(steps):
            if step.rule.startswith(EXCLUSION_PREFIX):
                reason = _CONFIG_KEY_SUFFIX.sub("", step.rule.removeprefix(EXCLUSION_PREFIX))
                exclusions.append(Exclusion(_DISPLAY_REASONS.get(reason, reason), previous.patients, step.patients))
            elif step.rule.endswith(PATIENTS_SUFFIX):
                name = step.rule.removesuffix(PATIENTS_SUFFIX)
                subsets.append(SubsetSize(_PURPOSES.get(name, name), step.patients, counts.get(name + CASES_SUFFIX)))
            elif not step.rule.endswith(CASES_SUFFIX):
                pooled = AttritionStep(step.rule.replace(EXCLUSION_PREFIX, "without those with "), step.patients)
        # A rule that excluded nobody may have had no data, as with deaths that are not recorded.
        return cls(steps[0], [rule for rule in exclusions if rule.after < rule.before], pooled, subsets)

    @property
    def eligible_count(self) -> int:
        """The number of distinct patients who remain after all exclusions."""
        return self.exclusions[-1].after if self.exclusions else self.population.patients

    @property
    def main_exclusion(self) -> Exclusion | None:
        return max(self.exclusions, key=lambda exclusion: exclusion.before - exclusion.after, default=None)
