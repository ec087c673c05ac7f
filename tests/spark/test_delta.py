import json

import pytest

from claims_spark import Study
from claims_spark.errors import DataError
from tests.helpers.support import require_delta

SOURCE = {"patient": "patient_id", "date": "date", "diagnoses": "dx1"}


@pytest.fixture(autouse=True)
def _delta_jars():
    require_delta()


def run_ingest(study):
    return [step.stage for step in study.run("ingest") if step.action == "ran"]


@pytest.mark.parametrize("by_name", [False, True])
def test_delta_source_is_stale_only_after_data_change(spark, claims_folder, tmp_path, by_name):
    claims = spark.read.parquet(str(claims_folder)).limit(500).repartition(3)
    name = "default.claims_in" if by_name else f"delta.`{tmp_path}/in`"
    claims.write.format("delta").saveAsTable(name) if by_name else claims.write.format("delta").save(f"{tmp_path}/in")
    study = Study(
        spark, {"source": SOURCE | {"path": name if by_name else f"{tmp_path}/in"}}, output=tmp_path / "out", quiet=True
    )
    assert run_ingest(study) == ["ingest"]
    spark.sql(f"OPTIMIZE {name}")
    assert spark.sql(f"DESCRIBE HISTORY {name}").first().operation == "OPTIMIZE"
    assert run_ingest(study) == []
    spark.sql(f"DELETE FROM {name} WHERE dx1 = '5856'")
    assert run_ingest(study) == ["ingest"]
    assert "5856" not in study.results.table("events")["code"].to_pylist()


def test_delta_output_matches_parquet_and_records_lineage(spark, study, claims_folder, tmp_path):
    output = {"path": str(tmp_path), "format": "delta", "schema": "published"}
    delta = Study(spark, {"source": SOURCE | {"path": str(claims_folder)}, "output": output}, quiet=True)
    for _ in range(2):
        delta.run("ingest", force=True)
    expected = study.frame(spark, "events")
    for frame in (spark.read.format("delta").load(f"{tmp_path}/delta/events"), spark.table("published.events")):
        assert frame.count() == expected.count()
        assert frame.exceptAll(expected).count() == 0
    (commit,) = spark.sql("DESCRIBE HISTORY published.events").collect()
    assert json.loads(commit.userMetadata)["inputs"]["settings"]["source.patient"] == ["patient_id"]

    patients = {"path": str(claims_folder), "patient": "patient_id", "age": "age", "sex": "sex"}
    config = {"source": SOURCE, "patients": patients, "output": output | {"schema": None}}
    scorer = Study(spark, config | {"source": SOURCE | {"path": str(claims_folder)}}, quiet=True)
    model = study.root / "models" / study.facts("train")["targets"]["151"]["models"]["logistic"]
    for as_of in ("2013-01-01", "2014-01-01"):
        scorer.score(model, as_of)
    single_patient_claims = spark.read.parquet(str(claims_folder)).where("patient_id = 'P1'")
    Study(spark, config, single_patient_claims, quiet=True).score(model, "2014-01-01")
    counts = spark.read.format("delta").load(f"{tmp_path}/delta/scores").groupBy("as_of").count().orderBy("as_of")
    assert [row["count"] for row in counts.collect()] == [8000, 8001]


def test_catalog_publishes_views_and_preserves_foreign_table(spark, claims_folder, tmp_path):
    claims = spark.read.parquet(str(claims_folder)).where("patient_id = 'P1'")
    for rows in (claims, claims.where("date < '2013-01-01'")):
        study = Study(
            spark, {"source": SOURCE, "output": {"path": f"{tmp_path}/a", "schema": "views"}}, rows, quiet=True
        )
        assert study.table("events").count() == spark.table("views.events").count() > 0
    spark.sql("CREATE SCHEMA theirs")
    spark.range(3).write.saveAsTable("theirs.events")
    with pytest.raises(DataError, match="not written by claims-spark"):
        Study(
            spark,
            {"source": SOURCE, "output": {"path": f"{tmp_path}/b", "format": "delta", "schema": "theirs"}},
            claims,
        ).run("ingest")
    assert spark.table("theirs.events").count() == 3
