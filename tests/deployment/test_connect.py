import sys

import pytest

from tests.helpers.support import assert_equal_studies

pytestmark = pytest.mark.deployment

# Serverless compute does not support the methods that this script sets to None.
CLIENT = """
import sys
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.conf import RuntimeConf
DataFrame.cache = DataFrame.persist = DataFrame.checkpoint = DataFrame.localCheckpoint = RuntimeConf.set = None
from claims_spark import Results
from claims_spark.cli import main
main(["run", "-c", sys.argv[1], "--verbose"])
model = "out/models/" + Results("out").facts("train")["targets"]["151"]["models"]["eesae"]
for command in ("score", "validate"):
    main([command, "-c", sys.argv[1], "--model", model, "--verbose"])
"""


# The weights are incompressible, and exceed the 128 MiB that Spark Connect allows a plan.
LARGE_CLOSURE = """
import numpy as np
from claims_spark.engine.spark.session import start_session
from claims_spark.engine.spark.engine import SparkEngine
weights = np.random.default_rng(0).random(140 * 2**17)
values = SparkEngine(start_session({}), "out", verbose=True).range(1).map(lambda index: [weights[-1]])
assert values.collect() == values.collect() == [weights[-1]]
"""


@pytest.fixture(scope="module")
def server_url(lasting_machine):
    machine = lasting_machine
    port = machine.find_free_port()
    settings = [
        "spark.connect.grpc.binding.address=127.0.0.1",
        f"spark.connect.grpc.binding.port={port}",
        "spark.sql.ansi.enabled=true",
        "spark.ui.enabled=false",
        "spark.sql.shuffle.partitions=2",
    ]
    server = [
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
        "--master",
        "local[2]",
        "--driver-memory",
        "2g",
    ]
    machine.start(
        "spark-submit",
        *server,
        *(argument for setting in settings for argument in ("--conf", setting)),
        "spark-internal",
        port=port,
    )
    return f"sc://127.0.0.1:{port}"


def test_closure_may_exceed_the_plan_size_limit(machine, server_url):
    machine.run(sys.executable, "-c", LARGE_CLOSURE, SPARK_REMOTE=server_url)


def test_pipeline_runs_on_spark_connect_in_ansi_mode(machine, server_url, study, claims_folder):
    changes = {
        "source": {"query": "SELECT * FROM {source}", "filter": "dx1 IS NOT NULL"},
        "embedding": {"engine": "cluster", "masked_recall": False},
    }
    machine.run(sys.executable, "-c", CLIENT, machine.write_config(claims_folder, **changes), SPARK_REMOTE=server_url)
    assert_equal_studies(machine.results, study)
    assert machine.results.facts("cluster")["engine"] == "scipy"
    assert machine.results.manifest.stages.keys() == study.manifest.stages.keys()
    assert len(machine.results.table("scores")) == 8000
