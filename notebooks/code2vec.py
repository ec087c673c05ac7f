# Databricks notebook source
# MAGIC %md
# MAGIC # Code2Vec
# MAGIC GloVe vectors for diagnosis codes, clustered from the means of their CCS groups. The claims are synthetic.
# MAGIC Install the claims-spark wheel on the cluster first.

# COMMAND ----------

dbutils.widgets.text("patients", "90000")
dbutils.widgets.text("code", "585.6")
dbutils.widgets.text("output", "/Volumes/main/claims/studies/code2vec")

# COMMAND ----------

from claims_spark import Study, synthetic_claims

code = dbutils.widgets.get("code")
config = {
    "source": {"patient": "patient_id", "date": "date", "diagnoses": ["dx*"], "system": "icd9cm"},
    "output": {"path": dbutils.widgets.get("output")},
    "cooccurrence": {"window": "sequence", "self_pairs": True},
    "embedding": {"objective": "glove", "dimensions": 25},
    "clustering": {"init": "ccs"},
    "report": {"title": "Code2Vec", "note": "These claims are synthetic.", "highlight": [code, "428.0", "486"]},
}
study = Study(spark, config, claims=synthetic_claims(spark, int(dbutils.widgets.get("patients"))))
display(study.embeddings().neighbors(code))

# COMMAND ----------

display(study.table("cluster_summaries").orderBy("patients", ascending=False))

# COMMAND ----------

displayHTML(study.report().html)
