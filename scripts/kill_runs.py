"""Kill runs at random moments. No output may be lost or mixed, and each rerun must match an undisturbed run."""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from claims_spark import Results
from claims_spark.outputs.schemas import get_public_tables

CONFIG = """
source: {patient: patient_id, date: date, diagnoses: dx1}
clustering: {engine: driver, stability_runs: 0}
comorbidity: {enabled: false}
episodes: {enabled: false}
prediction: {targets: ["585"], models: [naive_bayes], bootstrap: 20}
report: {enabled: false}
"""
CLI = [sys.executable, "-m", "claims_spark"]


def start_run(claims: str, output: str) -> subprocess.Popen[bytes]:
    command = [*CLI, "run", "-c", "study.yaml", "--output", output, "--set", f"source.path={claims}"]
    return subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def read_tables(output: str) -> dict[str, list[str]]:
    results = Results(output)
    return {name: sorted(map(str, results.table(name).to_pylist())) for name in get_public_tables() if name in results}


def copy_first_output(name: str) -> str:
    shutil.rmtree(name, ignore_errors=True)
    return str(shutil.copytree("first", name, symlinks=True))


def kill_runs(runs: int, seed: int, engine: str) -> None:
    Path("study.yaml").write_text(f"{CONFIG}engine: {engine}")
    for name, patients in (("old", 2000), ("new", 2200)):
        subprocess.run([*CLI, "synth", "--patients", str(patients), "--codes", "100", "--to", name], check=True)
    assert start_run("old", "first").wait() == 0
    started = time.monotonic()
    assert start_run("new", copy_first_output("undisturbed")).wait() == 0
    seconds, before, after = time.monotonic() - started, read_tables("first"), read_tables("undisturbed")
    assert before != after
    for run_index in range(runs):
        # Skewed towards the end, where the tables are published.
        delay = seconds * random.Random(seed + run_index).random() ** 0.5
        process = start_run("new", copy_first_output("killed"))
        time.sleep(delay)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        remaining = read_tables("killed")
        assert remaining in (before, after), {
            name: (remaining[name] == before[name], remaining[name] == after[name]) for name in remaining
        }
        assert start_run("new", "killed").wait() == 0
        assert read_tables("killed") == after, "the rerun differs"
        print(
            f"killed at {delay:.1f} of {seconds:.1f} s: the {'old' if remaining == before else 'new'} set was whole",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=["embedded", "spark"], default="embedded")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        kill_runs(**vars(parser.parse_args()))
