"""Ingest against one pass in pyarrow, and a health plan's ingest and monthly list against another checkout."""

import contextlib
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import csv

from benchmarks import pyarrow_events
from benchmarks.harness import SYNTHETIC_SOURCE, THIS_CHECKOUT, Bench, run_command, run_in_checkout
from claims_spark import Results

_LARGE_PATIENTS = 900_000
_PLAN_MEMBERS = 450_000
_PLAN_SOURCE = SYNTHETIC_SOURCE | {"claim": "claim_id", "amount": "paid", "setting": "setting"}
_MEMBER_COLUMNS = {name: name for name in ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")}
_PREDICTION = {
    "forecast": {"index_date": "2012-12-31"},
    "targets": [{"name": "admission", "setting": "inpatient"}],
    "cross_validate": False,
    # The cost of scoring does not depend on the number of epochs.
    "network": {"max_epochs": 2},
}
_LIST_LENGTH = 1000


def _run_ingest(checkout: Path, config: Path) -> None:
    shutil.rmtree(config.with_suffix(""), ignore_errors=True)
    run_in_checkout(checkout, "run", "ingest", "-c", config)


def _split_by_month(claims: Path) -> Path:
    """Return a directory with one CSV file for each month of the Parquet `claims`, and create it if it is missing."""
    directory = claims.with_name(f"{claims.name}-monthly")
    if directory.exists():
        return directory
    unfinished = claims.with_name(f"{claims.name}-unfinished")
    unfinished.mkdir(exist_ok=True)
    options = csv.WriteOptions(quoting_style="none")
    writers: dict[int, csv.CSVWriter] = {}
    with contextlib.ExitStack() as stack:
        for batch in ds.dataset(claims).to_batches():
            months = pc.add(pc.multiply(pc.year(batch["date"]), 100), pc.month(batch["date"]))
            for month in months.unique().to_pylist():
                if month not in writers:
                    writer = csv.CSVWriter(unfinished / f"{month}.csv", batch.schema, write_options=options)
                    writers[month] = stack.enter_context(writer)
                writers[month].write(batch.filter(pc.equal(months, month)))
    return unfinished.rename(directory)


def _write_plan_config(bench: Bench, name: str, claims: Path, members: Path, **sections: Any) -> Path:
    patients = {"path": str(members), "patient": "patient_id"} | _MEMBER_COLUMNS
    return bench.write_config(name, _PLAN_SOURCE | {"path": str(claims)}, patients=patients, **sections)


def run_ingest_large(bench: Bench, patient_count: int = _LARGE_PATIENTS) -> None:
    file = bench.generate_claims(patient_count, ".csv")
    config = bench.write_config("ingest-large", SYNTHETIC_SOURCE | {"path": str(file)}, engine="embedded")
    stored = bench.directory / "one-pass.arrow"
    ours, theirs = bench.time_interleaved(
        partial(_run_ingest, THIS_CHECKOUT, config),
        partial(run_command, sys.executable, pyarrow_events.__file__, file, stored),
    )
    event_count = Results(config.with_suffix("")).facts("ingest")["events"]
    assert event_count == pyarrow_events.count_events(stored)
    note = f"{ours.seconds / theirs.seconds:.1f} times as long"
    bench.print_comparison(f"Ingest, {event_count:,} events in CSV", ours, "one pass in pyarrow", theirs, note)


def run_ingest_plan(bench: Bench, member_count: int = _PLAN_MEMBERS, engine: str = "embedded") -> None:
    checkouts = bench.checkouts
    claims, members = bench.generate_plan(member_count)
    months = _split_by_month(claims)
    configs = {side: _write_plan_config(bench, f"ingest-{side}", months, members, engine=engine) for side in checkouts}
    ours, theirs = bench.time_interleaved(*(partial(_run_ingest, checkouts[side], configs[side]) for side in checkouts))
    our_summary, their_summary = (Results(config.with_suffix("")).facts("ingest") for config in configs.values())
    for key in ("patients", "events", "money"):
        assert our_summary[key] == their_summary[key], key
    bench.print_comparison(f"Ingest, {member_count:,} members in monthly files, {engine}", ours, "checkout", theirs)


run_ingest_plan_on_spark = partial(run_ingest_plan, engine="spark")


def _export_monthly_list(checkout: Path, config: Path, last_file: Path) -> None:
    """Score and export after `last_file` has been delivered, which its new modification time stands for."""
    last_file.touch()
    output = config.with_suffix("")
    # The claims are the same as in the previous run, whose scores would therefore be reused.
    shutil.rmtree(output / "batches", ignore_errors=True)
    run_in_checkout(checkout, "score", "-c", config, "--model", "admission")
    file = config.with_suffix(".csv")
    run_in_checkout(checkout, "export", "scores", "--output", output, "--top", _LIST_LENGTH, "--to", file)


def run_monthly_list(bench: Bench, member_count: int = _PLAN_MEMBERS) -> None:
    """Each checkout scores with a model of its own, which it trains on the first run only."""
    claims, members = bench.generate_plan(member_count)
    months = _split_by_month(claims)
    functions = []
    for side, checkout in bench.checkouts.items():
        name = f"monthly-{side}-{member_count}"
        config = _write_plan_config(bench, name, months, members, engine="embedded", prediction=_PREDICTION)
        run_in_checkout(checkout, "run", "train", "-c", config)
        functions.append(partial(_export_monthly_list, checkout, config, max(months.iterdir())))
    ours, theirs = bench.time_interleaved(*functions)
    bench.print_comparison(f"A month's claims to an exported list, {member_count:,} members", ours, "checkout", theirs)
