import os

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers.support import build_full_config, run_cli, run_pipeline

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign every test that requests the `spark` fixture, or has the parameter "spark", to the `spark` tier."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "spark" in [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all tests, in an odd time zone, with Delta's jars if `make` found them."""
    from claims_spark.engine.spark.session import start_session

    spark_settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -XX:TieredStopAtLevel=1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "Pacific/Auckland",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    return start_session(spark_settings, delta=bool(os.environ.get("CLAIMS_SPARK_JARS")))


@pytest.fixture(scope="session")
def claims_folder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "claims"
    assert run_cli("synth", "--patients", 8000, "--codes", 200, "--seed", 1, "--to", directory).code == 0
    return directory


@pytest.fixture(scope="session")
def study(claims_folder, tmp_path_factory):
    """The `Results` of every stage, run once on synthetic claims by the embedded engine. Tests only read them."""
    return run_pipeline(build_full_config(claims_folder, tmp_path_factory.mktemp("study") / "out"))
