"""The number of patients that each rule leaves in a target's cohort, and whether they are enough to train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from claims_spark.config.targets import Target
from claims_spark.errors import DataError
from claims_spark.prediction.cohort.counts import CohortCounts
from claims_spark.prediction.cohort.splits import CROSS_VALIDATED, MIN_CROSS_VALIDATION_CASES
from claims_spark.prediction.cohort.time_windows import CohortWindow

#: The minimum number of cases, and of controls, in each split.
MIN_CASES = 5
#: Why a patient with no outcome on record is censored, with enrollment spans and without them.
CENSORED_BY_COVERAGE = "disenrolled before the horizon ended"
CENSORED_BY_SILENCE = "never seen again"
PRIOR_OUTCOME = "had the target before the horizon opened"
#: The report identifies the type of each step by these affixes of its rule.
EXCLUSION_PREFIX, PATIENTS_SUFFIX, CASES_SUFFIX = "less those: ", " patients", " cases"


class CohortSize(Protocol):
    @property
    def patient_count(self) -> int: ...
    @property
    def case_count(self) -> int: ...


@dataclass(frozen=True)
class AttritionStep:
    rule: str
    patients: int


def require_eligible_patients(counts: CohortCounts, exclusion_rules: Sequence[str]) -> None:
    """Raise DataError, naming the rule that excluded the last patients, if nobody is eligible."""
    if counts.rows.any() or not counts.excluded.any():
        return
    *earlier_rules, last_rule = [rule for rule, count in zip(exclusion_rules, counts.excluded, strict=True) if count]
    subject = (
        f"every patient who passes the earlier rules ({'; '.join(earlier_rules)})" if earlier_rules else "everyone"
    )
    raise DataError(
        f"nobody is eligible, because {subject} is excluded by this rule: {last_rule}. Relax it, choose another date, "
        "or check that the config loads the columns that it reads"
    )


def require_training_patients(counts: CohortCounts) -> None:
    """Raise DataError if every eligible row is in the test period."""
    if not counts.training_patient_count:
        raise DataError(
            "nobody is eligible before prediction.forecast.test_from, so there is no training data: choose a later one"
        )


def compute_attrition(
    counts: CohortCounts,
    target_index: int,
    target: Target,
    window: CohortWindow,
    exclusion_rules: Sequence[str],
    subsets: Mapping[str, CohortSize],
    min_codes: int,
) -> list[AttritionStep]:
    """Return the patients who remain after each rule, and then the patients and cases of each of `subsets`.

    From the step that pools the index dates on, a patient counts once for each date.
    """
    by_enrollment = window.forecast and window.has_enrollment
    exclusions = list(zip(exclusion_rules, counts.excluded, strict=True))
    if window.forecast and target.is_onset:
        exclusions.append((PRIOR_OUTCOME, counts.prior_cases[target_index]))
    if by_enrollment or counts.censored[target_index]:
        reason = CENSORED_BY_COVERAGE if by_enrollment else CENSORED_BY_SILENCE
        exclusions.append((reason, counts.censored[target_index]))
    population = "patients with a claim or enrolment" if by_enrollment else "patients with a claim"
    steps = [AttritionStep(population, counts.patient_count)]
    for rule, excluded_count in exclusions:
        steps.append(AttritionStep(EXCLUSION_PREFIX + rule, steps[-1].patients - int(excluded_count)))
    final_rules = ["counted once for each index date that is used"] if len(counts.rows) > 1 else []
    if window.event_rules:
        final_rules.append("counted once for each index event that is used")
    if min_codes:
        final_rules.append(f"{EXCLUSION_PREFIX}fewer than {min_codes} other codes")
    if final_rules:
        steps.append(AttritionStep(", ".join(final_rules), sum(subset.patient_count for subset in subsets.values())))
    for name, subset in subsets.items():
        steps.append(AttritionStep(name + PATIENTS_SUFFIX, subset.patient_count))
        if not target.is_amount:
            steps.append(AttritionStep(name + CASES_SUFFIX, subset.case_count))
    return steps


def get_skip_reason(
    target: Target, subsets: Mapping[str, CohortSize], category_count: int, min_codes: int
) -> str | None:
    """Return why no model of `target` can be trained, with the fix, or None if one can."""
    if not category_count:
        cohort_size = sum(subset.patient_count for subset in subsets.values())
        return (
            f"no code is common enough to predict {target.name} from: bring more patients, or lower "
            f"prediction.min_patients. The cohort's size is {cohort_size:,}"
        )
    case_label = "patients with a cost" if target.is_amount else "cases"
    counts = {case_label: [subset.case_count for subset in subsets.values()]}
    if not target.is_amount:
        counts["controls"] = [subset.patient_count - subset.case_count for subset in subsets.values()]
    condition, fix = (f" with {min_codes} other codes", ", or lower prediction.min_codes") if min_codes else ("", "")
    for label, subset_counts in counts.items():
        for (name, subset), count in zip(subsets.items(), subset_counts, strict=True):
            minimum = MIN_CROSS_VALIDATION_CASES if name == CROSS_VALIDATED else MIN_CASES
            if count < minimum:
                return (
                    f"the target {target.name} has too few {label}: {count} among the {subset.patient_count:,} {name} "
                    f"patients{condition}, where {minimum} are needed. Widen the target or bring more patients{fix}"
                )
    return None
