"""The standard care settings."""

INPATIENT, EMERGENCY, OUTPATIENT, OFFICE, PHARMACY = "inpatient", "emergency", "outpatient", "office", "pharmacy"
#: In order of decreasing acuity.
CARE_SETTINGS = (INPATIENT, EMERGENCY, OUTPATIENT, OFFICE, PHARMACY)
#: The setting of a lab result without an amount, which is a measurement and makes no encounter.
LAB_RESULT = "lab result"
