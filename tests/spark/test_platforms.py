"""Behaviour on platforms that differ from local Spark: older clients, Unity Catalog and Hadoop's file systems."""

import tomllib
from importlib.metadata import requires

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packaging.requirements import Requirement
from pyspark.errors import AnalysisException, UnsupportedOperationException

from claims_spark import Results, Study
from claims_spark.engine.spark import delta, session
from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.engine.spark.filesystem import HadoopFileSystem
from claims_spark.errors import DataError
from tests.helpers.support import (
    ROOT,
    build_input_config,
    get_error_message,
    require_delta,
    run_with_config,
    write_input_file,
)

CLAIMS = "id,dx\n1,486\n2,4019\n"


class Killed(BaseException):
    """Simulates SIGKILL."""


def reject_statements(monkeypatch, spark, prefix, error):
    execute = spark.sql

    def execute_unless_rejected(statement, *arguments, **options):
        if statement.startswith(prefix):
            raise error
        return execute(statement, *arguments, **options)

    monkeypatch.setattr(spark, "sql", execute_unless_rejected)


def test_group_works_on_client_without_repartition_by_id(spark, tmp_path, monkeypatch):
    for frame_class in type(spark.range(1)).__mro__:
        if "repartitionById" in vars(frame_class):
            monkeypatch.delattr(frame_class, "repartitionById")
    pairs = SparkEngine(spark, str(tmp_path)).range(6).map(lambda value: [(value % 2, value)])
    assert sorted(map(sorted, pairs.partition_by(lambda pair: [pair], 2).collect())) == [[0, 2, 4], [1, 3, 5]]


def test_executors_on_shared_mount_write_files_themselves(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "is_local", lambda spark: False)
    engine = SparkEngine(spark, str(tmp_path))
    engine.validate_shared_output()
    tables = engine.range(1).map(lambda index: [pa.table({"value": [index]})])
    assert tables.write_table(engine.output / "table", pa.schema({"value": pa.int64()})) == 1
    assert "parquet-cpp" in pq.read_metadata(tmp_path / "table/part-00000.parquet").created_by
    assert list((tmp_path / "store").iterdir()) == []


def test_publish_to_existing_schema_needs_no_create_privilege(spark, tmp_path, monkeypatch):
    spark.sql("CREATE SCHEMA granted")
    reject_statements(monkeypatch, spark, "CREATE SCHEMA", AnalysisException("PERMISSION_DENIED: no CREATE SCHEMA"))
    write_input_file(tmp_path, "claims.csv", CLAIMS)
    config = build_input_config(tmp_path, output={"path": str(tmp_path / "out"), "schema": "granted"})
    Study(spark, config, quiet=True).run("ingest")
    assert spark.table("granted.events").count() == 2


@pytest.mark.parametrize("error_class", [AnalysisException, UnsupportedOperationException])
def test_masked_tables_are_read_and_written_without_history(spark, tmp_path, monkeypatch, error_class):
    require_delta()
    schema = f"masked_{error_class.__name__.lower()}"
    spark.sql(f"CREATE SCHEMA {schema}")
    spark.createDataFrame([("1", "486")], "id string, dx string").write.format("delta").saveAsTable(f"{schema}.input")
    blocked = error_class("[COLUMN_MASKS_FEATURE_NOT_SUPPORTED.DESCRIBE_HISTORY] Reading commit history is blocked")
    reject_statements(monkeypatch, spark, "DESCRIBE HISTORY", blocked)
    output = {"path": str(tmp_path), "format": "delta", "schema": schema}
    Study(spark, build_input_config(tmp_path, {"path": f"{schema}.input"}, output=output), quiet=True).run("ingest")
    assert spark.table(f"{schema}.events").count() == 1


def test_missing_privilege_is_not_reported_as_missing_table(spark, tmp_path, monkeypatch):
    def raise_permission_error(*arguments):
        raise AnalysisException("[INSUFFICIENT_PERMISSIONS] User does not have SELECT on Table 'raw.claims'")

    monkeypatch.setattr(delta, "read", raise_permission_error)
    with pytest.raises(DataError, match="does not have SELECT"):
        Study(spark, build_input_config(tmp_path, {"path": "raw.claims"}), quiet=True).run("ingest")


@pytest.mark.parametrize("name", ["default.absent", "absent.claims", "absent.raw.claims"])
def test_missing_table_is_reported_by_name(spark, tmp_path, name):
    with pytest.raises(DataError, match=f"no file, folder or table named {name}"):
        Study(spark, build_input_config(tmp_path, {"path": name}), quiet=True).run("ingest")


def test_view_casts_columns_missing_from_older_batch(spark, tmp_path):
    directory = SparkEngine(spark, str(tmp_path)).output / "scores"
    spark.range(1).write.parquet(directory.spark_uri)
    delta.write_view(spark, "old_scores", [directory], pa.schema({"id": pa.int64(), "expected_cost": pa.float64()}))
    assert spark.table("old_scores").dtypes == [("id", "bigint"), ("expected_cost", "double")]


def test_kill_during_manifest_rename_loses_no_stage(spark, tmp_path, monkeypatch):
    spark.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.killed.link./mount", tmp_path.as_uri())
    write_input_file(tmp_path, "claims.csv", CLAIMS)
    study = Study(spark, build_input_config(tmp_path), output="viewfs://killed/mount/out", quiet=True)
    study.run("ingest")
    rename = HadoopFileSystem._rename

    def delete_target_and_raise(filesystem, source, target):
        if target.endswith("/manifest.json"):
            filesystem.delete(target)
            raise Killed
        rename(filesystem, source, target)

    with monkeypatch.context() as patch:
        patch.setattr(HadoopFileSystem, "_rename", delete_target_and_raise)
        with pytest.raises(Killed):
            study.run("ingest", force=True)
    assert run_with_config("check", build_input_config(tmp_path)).code == 0
    assert Results(tmp_path / "out").table("events").num_rows == 2


def test_dependencies_include_the_pyarrow_floor_of_spark():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (extras,) = [requirement.extras for requirement in map(Requirement, dependencies) if requirement.name == "pyspark"]
    floors = [requirement for requirement in map(Requirement, requires("pyspark")) if requirement.name == "pyarrow"]
    assert any(floor.marker.evaluate({"extra": extra}) for floor in floors for extra in extras)


def test_dry_run_rejects_unknown_model(tmp_path):
    write_input_file(tmp_path, "claims.csv", CLAIMS)
    config = build_input_config(tmp_path, prediction={"targets": ["486"], "models": ["hcc"]})
    assert "hcc" in get_error_message(config, "--dry-run")
