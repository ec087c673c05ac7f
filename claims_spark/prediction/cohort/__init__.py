"""Cohort definition: time windows, eligibility, labels, splits and attrition."""
