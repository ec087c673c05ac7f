"""Timed commands through each interface: the command line, spark-submit and `Study`."""

import os
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyspark

from benchmarks.harness import CLI, Bench, run_command
from claims_spark import Results, Study

#: `embedded` is the command line on that engine, and `Study` runs in a local Spark session.
INTERFACES = ("embedded", "spark-submit", "Study")
_SPARK_HOME = Path(pyspark.__file__).parent
_JOBS = Path(__file__).parents[1] / "jobs"


def submit_job(command: str, *arguments: object, settings: dict[str, str] | None = None) -> None:
    options = [argument for setting in (settings or {}).items() for argument in ("--conf", "=".join(setting))]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_HOME": str(_SPARK_HOME)}
    environment["SPARK_SCALA_VERSION"] = "2.13"
    job = _JOBS / f"{command}.py"
    run_command(_SPARK_HOME / "bin/spark-submit", "--driver-memory", "4g", *options, job, *arguments, env=environment)


def invoke_command(bench: Bench, interface: str, command: str, config: Path, *arguments: object) -> None:
    """Invoke `command`, which is `run` or `score`, through `interface`."""
    if interface == "Study":
        study = Study(bench.spark, config, quiet=True)
        study.run(*map(str, arguments)) if command == "run" else study.score(str(arguments[-1]))
    elif interface == "spark-submit":
        submit_job(command, "-c", config, *arguments, settings={"spark.sql.shuffle.partitions": "8"})
    else:
        run_command(*CLI, command, "-c", config, *arguments, "--set", f"engine={interface}")


def time_stages(bench: Bench, name: str, config: Path, interface: str, *arguments: str) -> Results:
    output = config.with_suffix("")
    shutil.rmtree(output, ignore_errors=True)
    timing = replace(bench, repeats=1).time_call(partial(invoke_command, bench, interface, "run", config, *arguments))
    results = Results(output)
    bench.print_row(
        name,
        interface,
        f"{results.facts('ingest')['events']:,} events",
        f"{timing.seconds:.0f} s",
        f"{timing.peak_gb:.1f} GB, driver {timing.driver_gb:.1f}",
        f"{sum(file.stat().st_size for file in output.rglob('*') if file.is_file()) / 2**30:.1f} GB stored",
        ", ".join(f"{stage} {record.seconds:.1f}" for stage, record in results.manifest.stages.items()),
    )
    return results


def time_score(bench: Bench, name: str, config: Path, interface: str, model: object) -> None:
    timing = replace(bench, repeats=1).time_call(
        partial(invoke_command, bench, interface, "score", config, "--model", model)
    )
    bench.print_row(name, interface, "score", f"{timing.seconds:.1f} s", f"{timing.peak_gb:.1f} GB")
