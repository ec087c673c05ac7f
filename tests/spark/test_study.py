"""One study on local Spark."""

import stat
from pathlib import Path

import pytest

from claims_spark import Study
from claims_spark.errors import ClaimsError
from tests.helpers.support import (
    assert_equal_studies,
    build_full_config,
    build_input_config,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)


def get_job_descriptions(spark, group):
    store = spark.sparkContext._jsc.sc().statusStore()
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup(group)
    return [store.job(job).description().get() for job in jobs]


@pytest.fixture(scope="module")
def spark_results(spark, claims_folder, tmp_path_factory):
    """The `Results` of the shared study on Spark, with more tasks and a user-set job description."""
    config = build_full_config(claims_folder, tmp_path_factory.mktemp("spark") / "out") | {"events_per_task": 50_000}
    spark.sparkContext.setJobGroup("study", "the user's own")
    study = Study(spark, config, quiet=True)
    study.run()
    return study.results


def test_spark_tables_match_embedded_engine(spark_results, study):
    assert spark_results.count_rows("histories") == 4 != study.count_rows("histories")
    assert spark_results.manifest.stages["ingest"].digests == study.manifest.stages["ingest"].digests
    assert spark_results.facts("cluster")["engine"] == "scipy"
    assert_equal_studies(spark_results, study)


def test_spark_commits_large_tables(spark_results):
    for table in ("events", "claims", "patients", "cooccurrences", "episodes"):
        assert (spark_results.get_directories(table)[0] / "_SUCCESS").exists(), table


def test_no_row_of_a_local_study_is_read_or_written_by_the_jvm(spark_results, spark):
    context = spark.sparkContext
    context._jsc.sc().listenerBus().waitUntilEmpty()
    tracker = context.statusTracker()
    stage_ids = {stage for job in tracker.getJobIdsForGroup("study") for stage in tracker.getJobInfo(job).stageIds}
    stages = [context._jsc.sc().statusStore().lastStageAttempt(stage_id) for stage_id in stage_ids]
    assert {stage.inputBytes() + stage.outputBytes() for stage in stages} == {0}


def test_spark_output_is_accessible_only_to_owner(spark_results):
    modes = {stat.S_IMODE(path.stat().st_mode) for path in Path(spark_results.root).rglob("*")}
    assert modes == {0o600, 0o700}


def test_jobs_are_labeled_and_user_description_is_restored(spark_results, spark):
    descriptions = get_job_descriptions(spark, "study")
    assert [description for description in descriptions if not description.startswith("claims-spark ")] == []
    assert {"claims-spark ingest: writing events", "claims-spark cooccurrence: counting"} <= set(descriptions)
    assert spark.sparkContext.getLocalProperty("spark.job.description") == "the user's own"


@pytest.mark.parametrize(("table", "root"), [("claims", "viewfs://claims/mount"), ("default", "viewfs:/mount")])
def test_input_and_output_work_on_viewfs_mount(spark, tmp_path, table, root):
    spark.sparkContext._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{table}.link./mount", tmp_path.as_uri())
    write_input_file(
        tmp_path, "a.csv", "id,dx\n" + "".join(f"{n},{400 + n % 3}1\n{n},{410 + n % 4}1\n" for n in range(99))
    )
    study = Study(
        spark, build_input_config(tmp_path, {"path": f"{root}/in/*.csv"}), output=f"{root}/mounted", quiet=True
    )
    assert study.table("cooccurrences").count() > 0
    assert read_event_tuples(study.results) == read_event_tuples(run_ingest_stage(tmp_path))
    assert (tmp_path / "mounted/manifest.json").exists()
    assert {step.action for step in study.run("cooccurrence")} == {"skipped"}


def test_hdfs_path_without_host_creates_no_local_directory(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_file(tmp_path, "a.csv", "id,dx\n1,486\n")
    with pytest.raises(ClaimsError, match="Incomplete HDFS URI, no host"):
        Study(spark, build_input_config(tmp_path), output="hdfs:/user/me/out", quiet=True).run("ingest")
    assert [entry.name for entry in tmp_path.iterdir()] == ["in"]
