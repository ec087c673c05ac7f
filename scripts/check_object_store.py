"""Run a study wholly on an object store, and compare it with the same study on the local disk.

The bucket must exist. Credentials and the endpoint come from the usual AWS_ variables, and Spark needs hadoop-aws:

    spark-submit --packages org.apache.hadoop:hadoop-aws:3.5.0 --conf spark.hadoop.fs.s3a.endpoint=$AWS_ENDPOINT_URL \
        --conf spark.hadoop.fs.s3a.path.style.access=true scripts/check_object_store.py s3a://bucket/new-directory
"""

import sys
import tempfile

from claims_spark import Results, Study, synthetic_claims
from claims_spark.engine.spark.session import start_session


def run_study(root: str) -> Results:
    spark = start_session({})
    synthetic_claims(spark, patients=5000, codes=200).write.csv(f"{root}/claims", header=True)
    config = {
        "source": {"path": f"{root}/claims/*.csv", "patient": "patient_id", "date": "date", "diagnoses": "dx1"},
        "embedding": {"engine": "cluster"},
        "prediction": {"targets": ["151"], "models": ["eesae", "xgboost"], "network": {"ensemble": 1}},
    }
    study = Study(spark, config, output=f"{root}/out")
    study.run()
    assert {step.action for step in study.run()} == {"skipped"}
    assert study.score(study.predict("151").models["eesae"]).count() == 5000
    study.results.export("clusters", f"{root}/exported/clusters.csv")
    return study.results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        remote, local = run_study(sys.argv[1]), run_study(directory)
        for table in ("embeddings", "clusters", "attrition", "metrics"):
            assert remote.table(table) == local.table(table), table
    print("The object store and the local disk hold equal results.")
