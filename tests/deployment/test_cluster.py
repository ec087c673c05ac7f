"""`jobs/` through spark-submit, on a standalone master with two workers."""

import json
import threading
import time

import pytest

from claims_spark.outputs.schemas import TABLES_BY_WRITER
from claims_spark.prediction.models.serialization import read_model
from tests.helpers.support import ROOT, assert_equal_studies, to_submit_options

pytestmark = pytest.mark.deployment

# Two ranks and two of XGBoost's workers sum in another order, so their models are close and not equal.
MODEL_TABLES = [table.name for stage in ("evaluate", "recommend") for table in TABLES_BY_WRITER[stage]]


@pytest.fixture
def cluster(machine):
    """The options for spark-submit, and the workers' processes."""
    return machine.start_cluster()


def load_trained_model(results, name):
    return read_model(results.root / "models" / results.facts("train")["targets"]["151"]["models"][name])


def get_roc_auc(results, name):
    (value,) = results.table("metrics").to_pandas().query(f"model == '{name}' and metric == 'roc_auc'").value
    return value


def assert_ranks_ran_on_both_workers(machine):
    directories = sorted(
        rank["folder"] for rank in load_trained_model(machine.results, "eesae").metadata.training["ranks"]
    )
    assert len(directories) == 2
    for index, directory in enumerate(directories):
        assert directory.startswith(str(machine.directory / f"worker{index}"))


def kill_executors(machine, worker):
    """Kill a worker's executor in its first Python task, which reads the claims, and the next one during ALS."""

    def kill_when(condition):
        while not condition():
            time.sleep(0.05)
        for executor in worker.children():
            executor.kill()

    # The three are the executor, its Python daemon, and the worker process that the daemon forks for a task.
    kill_when(lambda: len(worker.children(recursive=True)) >= 3)
    kill_when(lambda: "sweep 1" in find_event_log(machine).read_text())


def find_event_log(machine):
    return next((machine.directory / "events").glob("app-*"))


def read_task_failures(machine):
    """Return the descriptions of jobs with a failed task and the lost executor count, from Spark's event log."""
    events = [json.loads(line) for line in find_event_log(machine).read_text().splitlines()]
    stages = {
        event["Stage Info"]["Stage ID"]: event["Properties"]["spark.job.description"]
        for event in events
        if event["Event"] == "SparkListenerStageSubmitted"
    }
    ended = [event for event in events if event["Event"] == "SparkListenerTaskEnd"]
    lost = {stages[event["Stage ID"]] for event in ended if event["Task End Reason"]["Reason"] != "Success"}
    return lost, sum(event["Event"] == "SparkListenerExecutorRemoved" for event in events)


def test_cluster_run_with_executor_loss_matches_embedded_run(machine, cluster, study, claims_folder):
    options, workers = cluster
    on_cluster = {"engine": "cluster"}
    config = machine.write_config(
        claims_folder,
        embedding=on_cluster | {"masked_recall": False},
        clustering=on_cluster,
        prediction=on_cluster | {"models": ["eesae", "xgboost"]},
    )
    (machine.directory / "events").mkdir()
    log = {"enabled": "true", "dir": machine.directory / "events", "compress": "false", "rolling.enabled": "false"}
    logging = to_submit_options({f"spark.eventLog.{key}": value for key, value in log.items()})

    threading.Thread(target=kill_executors, args=(machine, workers[0]), daemon=True).start()
    machine.submit(*options, *logging, ROOT / "jobs/run.py", "-c", config, "--verbose")
    results = machine.results
    repeated, executors_lost = read_task_failures(machine)
    assert "claims-spark ingest: reading source1" in repeated
    assert executors_lost >= 2
    assert_equal_studies(results, study, excluded_tables=MODEL_TABLES)
    assert results.facts("embed")["engine"] == "cluster"
    assert results.facts("cluster")["engine"] == "mllib"
    assert_ranks_ran_on_both_workers(machine)
    assert load_trained_model(results, "xgboost").metadata.training["workers"] == 2
    assert get_roc_auc(results, "eesae") == pytest.approx(get_roc_auc(study, "eesae"), abs=0.01)
    assert get_roc_auc(results, "xgboost") == pytest.approx(get_roc_auc(study, "xgboost"), abs=0.03)

    directory = results.root / "models" / load_trained_model(results, "eesae").metadata.model_id
    machine.submit(*options, ROOT / "jobs/score.py", "-c", config, "--model", directory)
    tested = results.table("predictions").to_pandas().query("model == 'eesae'")
    both = tested.merge(machine.results.table("scores").to_pandas(), on="patient_id")
    assert both.probability_y.tolist() == pytest.approx(tested.probability.tolist(), abs=1e-5)


@pytest.mark.petastorm
def test_pipeline_trains_on_two_ranks_with_petastorm_reader(machine, cluster, claims_folder):
    pytest.importorskip("petastorm", reason="petastorm has its own environment: `make test-petastorm`")
    config = machine.write_config(
        claims_folder, prediction={"engine": "cluster", "models": ["eesae"], "reader": "petastorm"}
    )
    machine.submit(*cluster[0], ROOT / "jobs/run.py", "-c", config, "--verbose")
    assert_ranks_ran_on_both_workers(machine)
    assert get_roc_auc(machine.results, "eesae") > 0.75
    assert machine.results.export("embeddings", machine.directory / "vectors.csv")[0] > 100
