"""Patient counts of a study, before splitting and encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, compute_group_max
from claims_spark.prediction.cohort.eligibility import ELIGIBLE


@dataclass(frozen=True)
class CohortCounts:
    """Patient counts, which add up over blocks. A patient is excluded only if that is so at every index date.

    Attributes:
        excluded: The patients that each of the plan's `exclusion_rules` removes.
        prior_cases: For each target, the eligible patients who are not at risk of it.
        cases: For each target, the patients who are a case, or have any cost, at a training date.
        censored: For each target, the patients at risk who are censored at every index date. `censoring` counts them.
        rows: The eligible patients at each index date, or the eligible index events.
        followed: Those of them who do not disenroll before the horizon ends.
        training_patient_count: The patients who are eligible at a training date.
        in_both_periods: Those of them who are also eligible at a test date.
    """

    patient_count: int
    excluded: Array
    prior_cases: Array
    cases: Array
    censored: Array
    rows: Array
    followed: Array
    training_patient_count: int
    in_both_periods: int

    def __add__(self, other: "CohortCounts") -> "CohortCounts":
        return CohortCounts(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def zero_counts(self) -> "CohortCounts":
        """Return counts of the same shape that are all zero."""
        return CohortCounts(*(getattr(self, field.name) * 0 for field in fields(self)))


@dataclass(frozen=True)
class Candidates:
    """Parallel arrays with an entry for each patient and index date, eligible or not.

    Attributes:
        failed_rule: The index of the first exclusion rule that applies, or ELIGIBLE.
        is_tested: Whether the index date is in the test period.
        is_followed: Whether the patient does not disenroll before the horizon ends.
        labels: The label of each target, at the longest horizon.
    """

    patient: Array
    window_index: Array
    failed_rule: Array
    is_tested: BoolArray
    is_followed: BoolArray
    labels: Array

    @classmethod
    def concatenate(cls, chunks: Sequence["Candidates"]) -> "Candidates":
        return cls(*(np.concatenate([getattr(chunk, field.name) for chunk in chunks]) for field in fields(cls)))


def count_cohort(
    candidates: Candidates, is_counted: BoolArray, rule_count: int, window_count: int, in_test_period: BoolArray
) -> tuple[CohortCounts, BoolArray]:
    """Return the counts of a block's `is_counted` patients, and a mask of those who are in both periods.

    A patient with no entry in `candidates` fails the first rule. Those `in_test_period` belong to that period even
    without an eligible entry in it.
    """

    def mark_patients(is_selected: BoolArray) -> BoolArray:
        return np.bincount(candidates.patient[is_selected], minlength=len(is_counted)) > 0

    is_eligible = (candidates.failed_rule == ELIGIBLE) & is_counted[candidates.patient]
    is_training_row = is_eligible & ~candidates.is_tested
    ever_eligible = mark_patients(is_eligible)
    is_training = mark_patients(is_training_row)
    in_both_periods = is_training & (in_test_period | mark_patients(is_eligible & candidates.is_tested))
    at_risk_counts = [mark_patients(is_eligible & ~np.isnan(labels)).sum() for labels in candidates.labels.T]
    # A patient counts under the rule that excluded them at the date on which they passed the most rules.
    last_rules = compute_group_max(candidates.patient, candidates.failed_rule, len(is_counted), 0)
    counts = CohortCounts(
        patient_count=int(is_counted.sum()),
        excluded=np.bincount(last_rules[is_counted & ~ever_eligible], minlength=rule_count),
        prior_cases=ever_eligible.sum() - np.array(at_risk_counts),
        cases=np.array([mark_patients(is_training_row & (labels > 0)).sum() for labels in candidates.labels.T]),
        censored=np.zeros(candidates.labels.shape[1], np.int64),
        rows=np.bincount(candidates.window_index[is_eligible], minlength=window_count),
        followed=np.bincount(candidates.window_index[is_eligible & candidates.is_followed], minlength=window_count),
        training_patient_count=int(is_training.sum()),
        in_both_periods=int(in_both_periods.sum()),
    )
    return counts, in_both_periods
