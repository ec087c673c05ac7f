"""Measurement of time and memory, and the inputs that the suites share."""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import yaml

from claims_spark import Results, Study

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

CLI = [sys.executable, "-m", "claims_spark"]
SYNTHETIC_SOURCE = {"patient": "patient_id", "date": "date", "diagnoses": "dx*"}
THIS_CHECKOUT = Path(__file__).parents[1]
_STDERR_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Timing:
    """A measurement. `driver_gb` is the peak RSS of the largest Python process that is not a Spark worker."""

    seconds: float
    peak_gb: float
    driver_gb: float
    value: Any = None


def _measure_rss_gb() -> tuple[float, float]:
    total, driver, current_process = 0, 0, psutil.Process()
    # Between fork and exec, a JVM's child has its parent's RSS and command line, and must not be counted twice.
    jvms: dict[str, int] = {}
    for process in [current_process, *current_process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            size, command = process.memory_info().rss, " ".join(process.cmdline())
            if "/java " in command:
                jvms[command] = size
            else:
                total += size
            if process.name().startswith("python") and ".daemon" not in command:
                driver = max(driver, size)
    return (total + sum(jvms.values())) / 2**30, driver / 2**30


@contextlib.contextmanager
def _sample_memory() -> Iterator[list[tuple[float, float]]]:
    samples, done = [_measure_rss_gb()], threading.Event()

    def poll_memory() -> None:
        while not done.wait(0.25):
            samples.append(_measure_rss_gb())

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def run_command(*command: object, **options: Any) -> None:
    """Run `command` with its output suppressed. On failure, print the end of its stderr and raise."""
    process = subprocess.run(
        list(map(str, command)), **{"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    )
    if process.returncode:
        sys.stderr.buffer.write((process.stderr or b"")[-_STDERR_TAIL_BYTES:])
    process.check_returncode()


def run_in_checkout(checkout: Path, *arguments: object) -> None:
    """Run the command line of the project in `checkout`."""
    run_command(*CLI, *arguments, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)})


@dataclass
class Bench:
    """The options of a benchmark run.

    `directory` caches generated inputs, `glove` contains Stanford's executables, and `data` the public data sets.
    `checkout` is another checkout of the project, to compare with.
    """

    directory: Path
    glove: Path | None
    data: Path | None
    repeats: int
    seed: int
    checkout: Path | None = None

    @property
    def checkouts(self) -> dict[str, Path]:
        if not self.checkout:
            raise SystemExit("this benchmark needs --checkout, the directory of another checkout of the project")
        return {"ours": THIS_CHECKOUT, "theirs": self.checkout}

    @cached_property
    def spark(self) -> "SparkSession":
        from claims_spark.engine.spark.session import start_session

        return start_session({})

    def time_call(self, function: Callable[[], Any], warm_up: bool = False) -> Timing:
        """Return the median time of `function` and the peak RSS of this process tree. Repeats stop after 25 s."""
        if warm_up:
            function()
        seconds: list[float] = []
        with _sample_memory() as samples:
            while len(seconds) < self.repeats and sum(seconds) < 25:
                started = time.perf_counter()
                value = function()
                seconds.append(time.perf_counter() - started)
        return Timing(statistics.median(seconds), *map(max, zip(*samples, strict=True)), value)

    def time_interleaved(self, *functions: Callable[[], Any], warm_up: bool = False) -> list[Timing]:
        """Return the median time of each of `functions`. Runs are interleaved, since a shared machine's speed drifts.

        The memory and the value are those of the last run.
        """
        single_run = replace(self, repeats=1)
        rounds = [
            [single_run.time_call(function, warm_up and index == 0) for function in functions]
            for index in range(self.repeats)
        ]
        return [
            replace(timings[-1], seconds=statistics.median(timing.seconds for timing in timings))
            for timings in zip(*rounds, strict=True)
        ]

    def print_comparison(self, workload: str, ours: Timing, peer: str, theirs: Timing, note: str = "") -> None:
        memory = f"{ours.peak_gb:.1f} / {theirs.peak_gb:.1f} GB"
        self.print_row(
            workload,
            peer,
            f"{ours.seconds:.3g} s",
            f"{theirs.seconds:.3g} s",
            f"{theirs.seconds / ours.seconds:.1f}x",
            memory,
            note,
        )

    def print_row(self, *values: object) -> None:
        print(
            "| " + " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in values) + " |",
            flush=True,
        )

    def _synthesize_claims(self, path: Path, patient_count: int, **options: object) -> None:
        if not path.exists():
            flags = [argument for name, value in options.items() for argument in (f"--{name.replace('_', '-')}", value)]
            run_command(*CLI, "synth", "--patients", patient_count, "--seed", self.seed, "--to", path, *flags)

    def generate_claims(self, patient_count: int, suffix: str = "", **shape: object) -> Path:
        path = self.directory / ("-".join(map(str, ["claims", patient_count, self.seed, *shape.values()])) + suffix)
        self._synthesize_claims(path, patient_count, **shape)
        return path

    def generate_plan(self, patient_count: int, **shape: object) -> tuple[Path, Path]:
        """Return the paths of a synthetic health plan's claims and members."""
        name = "-".join(map(str, ["plan", patient_count, self.seed, *shape.values()]))
        claims, members = self.directory / f"{name}-claims", self.directory / f"{name}-members"
        self._synthesize_claims(claims, patient_count, members=members, **shape)
        return claims, members

    def write_config(self, name: str, source: dict[str, Any] | list[dict[str, Any]], **sections: Any) -> Path:
        file = self.directory / f"{name}.yaml"
        file.write_text(yaml.safe_dump({"source": source, "output": {"path": str(self.directory / name)}, **sections}))
        return file

    def run_stage(self, name: str, stage: str, source: dict[str, Any], **sections: Any) -> Results:
        study = Study(self.spark, self.write_config(name, source, **sections), quiet=True)
        study.run(stage)
        return study.results

    @property
    def nhds_source(self) -> dict[str, Any]:
        if not self.data:
            raise SystemExit("this benchmark needs --data, the directory that contains nhds2010/")
        return {
            "path": str(self.data / "nhds2010"),
            "patient": "record_id",
            "diagnoses": "dx[0-9]*",
            "system": "icd9cm",
        }
