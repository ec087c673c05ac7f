# Databricks notebook source
# MAGIC %md
# MAGIC # Unplanned admissions
# MAGIC Forecasts unplanned admissions in 90 days and in a year from claims, fills and lab results, and makes a list for
# MAGIC nurses to call. The plan is synthetic. Install the claims-spark wheel on the cluster first.

# COMMAND ----------

dbutils.widgets.text("patients", "50000")
dbutils.widgets.text("output", "/Volumes/main/claims/studies/admissions")

# COMMAND ----------

from claims_spark import Study, synthetic_clinical_plan

for name, frame in synthetic_clinical_plan(spark, int(dbutils.widgets.get("patients"))).items():
    frame.createOrReplaceTempView(f"synthetic_{name}")

claims = {
    "path": "synthetic_claims",
    "patient": "patient_id",
    "date": "date",
    "discharge": "discharge_date",
    "diagnoses": ["dx*"],
    "procedures": ["icd_procedure"],
    "other_codes": {"hcpcs": ["hcpcs"]},
    "claim": "claim_id",
    "amount": "paid",
    "setting": "setting",
}
pharmacy = {
    "path": "synthetic_pharmacy",
    "patient": "patient_id",
    "date": "fill_date",
    "other_codes": {"ndc": ["ndc"]},
    "days_supply": "days_supply",
    "claim": "claim_id",
    "amount": "paid",
}
labs = {
    "path": "synthetic_labs",
    "patient": "patient_id",
    "date": "collection_date",
    "other_codes": {"loinc": ["loinc"]},
    "value": "result",
    "unit": "unit",
}
members = {
    "path": "synthetic_members",
    "patient": "patient_id",
    "birth_date": "birth_date",
    "sex": "sex",
    "death_date": "death_date",
    "coverage_start": "coverage_start",
    "coverage_end": "coverage_end",
    "attributes": ["line_of_business", "region"],
}
config = {
    "source": [claims, pharmacy, labs],
    "shared_patient_ids": True,
    "patients": members,
    "output": {"path": dbutils.widgets.get("output")},
    "prediction": {
        "forecast": {"index_date": ["2022-12-31", "2023-12-31", "2024-12-31"], "horizon_days": [90, 365]},
        "targets": [{"name": "admission", "setting": "inpatient", "unplanned": True}],
        "subgroups": ["line_of_business"],
    },
}
study = Study(spark, config)
result = study.predict("admission")
display(result.metrics.where("metric IN ('roc_auc', 'average_precision')"))

# COMMAND ----------

# `ratio` is predicted over actual admissions.
display(study.table("calibration").where("dimension = 'line_of_business'"))

# COMMAND ----------

study.score(result.models["blend"])
display(study.worklist("admission", top=100, horizon=365))
