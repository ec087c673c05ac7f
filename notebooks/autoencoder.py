# Databricks notebook source
# MAGIC %md
# MAGIC # The supervised autoencoder
# MAGIC Identifies gastric cancer (C16) from a patient's other codes. The claims are synthetic, with three planted
# MAGIC precursors that the ablation should find. Install the claims-spark wheel on the cluster first.

# COMMAND ----------

dbutils.widgets.text("patients", "1000000")
dbutils.widgets.text("output", "/Volumes/main/claims/studies/autoencoder")

# COMMAND ----------

from claims_spark import Study, synthetic_claims

network = {
    "hidden": [256, 64],
    "dropout": 0.5,
    "activation": "selu",
    "class_weights": True,
    "shortcut": False,
    "ensemble": 1,
    "decoder": [64, 256],
}
config = {
    "source": {"patient": "patient_id", "diagnoses": ["dx*"]},
    "output": {"path": dbutils.widgets.get("output")},
    "prediction": {"models": ["eesae", "ae_mlp", "xgboost", "naive_bayes"], "full_codes": False, "network": network},
}
claims = synthetic_claims(spark, int(dbutils.widgets.get("patients")), system="icd10cm", codes=910)
study = Study(spark, config, claims=claims)
result = study.predict("C16")
display(result.attrition)

# COMMAND ----------

display(result.metrics.where("metric IN ('roc_auc', 'precision', 'balanced_precision', 'balanced_recall')"))

# COMMAND ----------

display(result.ablation.where("rank <= 6"))

# COMMAND ----------

# A target's name selects its recommended model.
if result.recommended:
    study.score("C16").orderBy("rank").select("rank", "patient_id", "probability", "reasons").show(10, truncate=False)
