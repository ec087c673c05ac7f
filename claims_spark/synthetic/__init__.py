"""Synthetic claims and health plan enrollment, with real codes and planted associations."""

from claims_spark.synthetic.clinical.plan import ClinicalPlan
from claims_spark.synthetic.tables import SyntheticClaims

__all__ = ["ClinicalPlan", "SyntheticClaims"]
