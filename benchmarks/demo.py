"""The demo on Spark, against that of another checkout."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, run_in_checkout


def run_demo_command(checkout: Path, output: Path) -> None:
    shutil.rmtree(output, ignore_errors=True)
    run_in_checkout(checkout, "demo", "--output", output)


def run_demo(bench: Bench) -> None:
    """A first run of each side compiles its Numba kernels, and is not timed."""
    demos = [partial(run_demo_command, checkout, bench.directory / "demo") for checkout in bench.checkouts.values()]
    ours, theirs = bench.time_interleaved(*demos, warm_up=True)
    bench.print_comparison("The demo, on Spark", ours, "checkout", theirs)
