# Databricks notebook source
# MAGIC %md
# MAGIC # Your own claims
# MAGIC Name a table and its columns. Leave `date` empty for undated claims, and `target` empty to predict nothing.
# MAGIC Install the claims-spark wheel on the cluster first.

# COMMAND ----------

dbutils.widgets.text("table", "main.raw.claims")
dbutils.widgets.text("patient", "patient_id")
dbutils.widgets.text("date", "service_date")
dbutils.widgets.text("diagnoses", "dx*", "Diagnosis columns, separated by commas")
dbutils.widgets.text("target", "", "Code prefixes to predict, separated by commas")
dbutils.widgets.text("output", "/Volumes/main/claims/studies/mine")

# COMMAND ----------

from claims_spark import Study


def listed(widget):
    return [part.strip() for part in dbutils.widgets.get(widget).split(",") if part.strip()]


config = {
    "source": {"path": listed("table"), **{key: listed(key) for key in ("patient", "date", "diagnoses")}},
    "output": {"path": dbutils.widgets.get("output")},
    "prediction": {"targets": [listed("target")] if listed("target") else []},
}
study = Study(spark, config)
display(study.table("rejected").groupBy("reason", "column").count())

# COMMAND ----------

display(study.comorbidities().where("q_value < 0.05").orderBy("lower", ascending=False).limit(100))

# COMMAND ----------

displayHTML(study.report().html)
