import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyspark
import pytest
import yaml

from claims_spark import Results
from tests.helpers.support import ROOT, build_full_config, to_submit_options

SPARK_HOME = Path(pyspark.__file__).parent


class Machine:
    """Starts Spark's programs on loopback, with the package coming from a wheel and not from the checkout."""

    def __init__(self, directory, site, stack):
        self.directory, self._stack = directory, stack
        self.environment = os.environ | {
            "SPARK_HOME": str(SPARK_HOME),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": str(site),
        }

    def find_free_port(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    def start(self, program, *arguments, port=None):
        command = [SPARK_HOME / "bin" / program, *map(str, arguments)]
        with open(self.directory / "servers.log", "a") as log:
            process = psutil.Popen(command, env=self.environment, cwd=self.directory, stdout=log, stderr=log)
        self._stack.callback(self._kill, process)
        deadline = time.monotonic() + 120
        while port:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert time.monotonic() < deadline, (self.directory / "servers.log").read_text()
            time.sleep(0.3)
        return process

    def _kill(self, process):
        for descendant in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()

    def run(self, *command, exit_code=0, **environment):
        """Run `command`, assert its `exit_code`, and return its stdout and stderr."""
        process = subprocess.run(
            list(map(str, command)),
            env=self.environment | environment,
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert process.returncode == exit_code, process.stdout[-3000:] + process.stderr[-6000:]
        return process.stdout + process.stderr

    def submit(self, *arguments, exit_code=0):
        return self.run(SPARK_HOME / "bin/spark-submit", *arguments, exit_code=exit_code)

    def start_cluster(self):
        """Start a standalone master with two workers, and return the spark-submit options and worker processes."""
        port = self.find_free_port()
        local = ["--host", "127.0.0.1", "--webui-port", 0]
        self.start("spark-class", "org.apache.spark.deploy.master.Master", *local, "--port", port, port=port)
        url = f"spark://127.0.0.1:{port}"
        worker = ["spark-class", "org.apache.spark.deploy.worker.Worker", *local, "--cores", 1, "--memory", "2g"]
        workers = [self.start(*worker, "--work-dir", self.directory / f"worker{n}", url) for n in range(2)]
        settings = {
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.sql.shuffle.partitions": 2,
            "spark.ui.enabled": "false",
        }
        return ["--master", url, *to_submit_options(settings)], workers

    def write_config(self, claims, **changes):
        """Write the config of the shared study with `changes` merged into its sections, and return its path."""
        config = build_full_config(claims, self.directory / "out")
        for section, values in changes.items():
            config[section] = config.get(section, {}) | values
        (self.directory / "study.yaml").write_text(yaml.safe_dump(config))
        return self.directory / "study.yaml"

    @property
    def results(self):
        return Results(self.directory / "out")


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The unpacked wheel, with the kernels that Numba has compiled in the checkout. It checks their source itself."""
    directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "zipfile", "-e", *directory.glob("*.whl"), directory / "site"], check=True)
    for cache in ROOT.glob("claims_spark/**/__pycache__"):
        destination = directory / "site" / cache.relative_to(ROOT)
        shutil.copytree(cache, destination, ignore=shutil.ignore_patterns("*.pyc", "*.tmp*"))
    return directory / "site"


@pytest.fixture
def machine(tmp_path, site):
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path, site, stack)


@pytest.fixture(scope="module")
def lasting_machine(tmp_path_factory, site):
    """A module-scoped `Machine`, for tests that share a cluster."""
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path_factory.mktemp("machine"), site, stack)
