"""Cluster failures are reported early, with actionable messages."""

import sys

import pandas as pd
import pytest

from tests.helpers.support import ROOT, to_submit_options

pytestmark = pytest.mark.deployment

JOB = ROOT / "jobs/run.py"


@pytest.fixture(scope="module")
def options(lasting_machine):
    return lasting_machine.start_cluster()[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a path that differs from process to process")
def test_unshared_output_directory_fails_fast(lasting_machine, options, claims_folder):
    config = lasting_machine.write_config(claims_folder, output={"path": "/proc/self/cwd/unshared"})
    console_output = lasting_machine.submit(*options, JOB, "-c", config, exit_code=4)
    assert "executors and this process do not share" in console_output
    assert list(lasting_machine.directory.glob("worker*/**/unshared")) == []
    assert list(lasting_machine.directory.glob("unshared/store/*")) == []


def test_cluster_training_rejects_dynamic_allocation(lasting_machine, options, claims_folder):
    output = lasting_machine.directory / "dynamic"
    config = lasting_machine.write_config(claims_folder, prediction={"engine": "cluster"}, output={"path": str(output)})
    dynamic = to_submit_options(
        {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.initialExecutors": 2}
    )
    console_output = lasting_machine.submit(*options, *dynamic, JOB, "-c", config, exit_code=2)
    assert "spark.dynamicAllocation.enabled; use auto" in console_output
    assert list(output.glob("store/*")) == []


def test_executor_failure_reports_exception_class(lasting_machine, options, claims_folder):
    damaged = lasting_machine.directory / "damaged.parquet"
    pd.read_parquet(claims_folder).to_parquet(damaged, compression=None)
    content = damaged.read_bytes()
    damaged.write_bytes(content[:4] + bytes(len(content) // 2) + content[4 + len(content) // 2 :])
    # The JVM reads a file that has a URI.
    mount = to_submit_options({"spark.hadoop.fs.viewfs.mounttable.default.link./mount": damaged.parent.as_uri()})
    config = lasting_machine.write_config(f"viewfs:/mount/{damaged.name}")
    console_output = lasting_machine.submit(*options, *mount, JOB, "ingest", "-c", config, exit_code=3)
    assert "a file is damaged, cut short or not readable (TProtocolException)" in console_output
    assert "Lost task" in console_output
