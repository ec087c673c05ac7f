"""Helpers that several test files share."""

import contextlib
import io
import itertools
import os
import random
from collections import Counter, defaultdict
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from claims_spark import Results
from claims_spark.cli import main

ROOT = Path(__file__).parents[2]
VECTOR_TABLES = {"embeddings": "code", "patient_vectors": "patient_id"}
SMALL_NETWORK = {"hidden": [64, 32], "ensemble": 1, "batch_size": 128, "max_epochs": 12}


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def require_or_skip(available, reason):
    """Skip the test with `reason` unless `available`. In CI, fail instead."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_delta():
    require_or_skip(
        os.environ.get("CLAIMS_SPARK_JARS"), "Delta's jars are missing: `make jars` fetches them from Maven"
    )


def build_study_config(claims, output):
    source = {"path": str(claims), "patient": "patient_id"}
    return {
        "source": source
        | {"date": "date", "diagnoses": "dx*", "system": "icd9cm", "claim": "claim_id", "amount": "paid"},
        "patients": source | {"age": "age", "sex": "sex"},
        "output": {"path": str(output)},
        "prediction": {"targets": ["151"], "network": dict(SMALL_NETWORK), "bootstrap": 40, "cross_validate": False},
    }


def run_with_config(name, config, *arguments, engine="embedded"):
    """Save `config` beside its output directory, run command `name` in process, and return its `CommandResult`."""
    file = Path(config["output"]["path"] + ".yaml")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump({"engine": engine} | config, sort_keys=False))
    return run_cli(name, "-c", file, *arguments)


def run_pipeline(config, *arguments, engine="embedded"):
    """Run stages through the CLI and return the `Results`. `engine="spark"` requires the `spark` fixture."""
    result = run_with_config("run", config, *arguments, engine=engine)
    assert result.code == 0, result.err
    return Results(config["output"]["path"])


def get_error_message(config, *arguments, name="run", engine="embedded"):
    """Return the error message of a command that must exit with a config error (2) or a data error (3)."""
    result = run_with_config(name, config, *arguments, engine=engine)
    assert result.code in (2, 3), result
    return result.err.splitlines()[-1]


def build_input_config(directory, source=None, **sections):
    """Build a config that reads the files in `directory`/in, by default with the columns `id` and `dx*`."""
    source = {} if source is None else source
    if isinstance(source, dict):
        columns = {} if "layout" in source else {"patient": "id", "diagnoses": "dx*"}
        source = columns | {"path": str(directory / "in")} | source
    return {"source": source, "output": {"path": str(directory / "out")}, **sections}


def build_full_config(claims, output):
    """Build the config of the shared study, which enables every table."""
    config = build_study_config(claims, output)
    config["embedding"] = {"masked_recall": True, "patient_vectors": True}
    config["clustering"] = {"compare_k": [5, 20]}
    config["prediction"]["recommendations"] = 5
    return config


def run_ingest_stage(directory, source=None, engine="embedded", **sections):
    """Run the ingest stage on the files in `directory`/in and return the `Results`."""
    return run_pipeline(build_input_config(directory, source, **sections), "ingest", engine=engine)


def write_input_file(directory, name, content):
    file = directory / "in" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def read_event_tuples(results):
    events = results.table("events")
    columns = (events[name].cast("string").fill_null("") for name in ("patient_id", "date", "system", "code"))
    return sorted(zip(*(column.to_numpy().tolist() for column in columns), strict=True))


def run_cli(*arguments):
    """Run one CLI command in process and return its `CommandResult`."""
    out, err = io.StringIO(), io.StringIO()
    code = 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_error:
            code = exit_error.code
    return CommandResult(code, out.getvalue(), err.getvalue())


def read_sorted_frame(results, table):
    """Read `table` as a DataFrame whose row order does not depend on the engine."""
    frame = results.table(table).to_pandas()
    frame = frame.assign(**{name: frame[name].map(str) for name in frame if frame[name].dtype == object})
    return frame.sort_values([name for name in frame if frame[name].dtype.kind != "f"], ignore_index=True)


def assert_equal_studies(actual, expected, excluded_tables=()):
    """Assert that every public table of `expected` equals that of `actual`, within floating-point tolerance."""
    from claims_spark.outputs.schemas import get_public_tables

    tables = [table for table in get_public_tables() if table in expected and table not in excluded_tables]
    assert len(tables) >= 10
    for table in set(tables) - set(VECTOR_TABLES):
        pd.testing.assert_frame_equal(
            read_sorted_frame(actual, table), read_sorted_frame(expected, table), atol=1e-3, obj=table
        )
    for table in set(tables) & set(VECTOR_TABLES):
        left, right = (results.table(table).sort_by(VECTOR_TABLES[table]).to_pandas() for results in (actual, expected))
        np.testing.assert_allclose(np.stack(left.pop("vector")), np.stack(right.pop("vector")), atol=1e-4)
        pd.testing.assert_frame_equal(left, right, atol=1e-3, obj=table)


def to_submit_options(settings):
    """Convert Spark `settings` to `--conf` options of spark-submit."""
    return [argument for key, value in settings.items() for argument in ("--conf", f"{key}={value}")]


def generate_random_events(seed, patients=40, codes=12, max_events=30):
    """Generate distinct (patient, day, code) tuples, with both dense days and long gaps."""
    rng = random.Random(seed)
    return sorted(
        {
            (
                f"p{patient}",
                date(2020, 1, 1) + timedelta(rng.choice([rng.randrange(9), rng.randrange(900)])),
                f"c{int(codes * rng.random() ** 2)}",
            )
            for patient in range(patients)
            for _ in range(rng.randint(1, max_events))
        }
    )


def create_events_frame(spark, events):
    patients, days, codes = zip(*events, strict=True)
    columns = {"patient_id": patients, "date": days, "system": ["s"] * len(codes), "code": codes}
    return spark.createDataFrame(pa.table(columns | {"received": pa.nulls(len(codes), pa.date32())}))


def sample_visit_patients(rng, patients, mean_visits):
    """Sample the patient index of each visit. Visit counts are heavy-tailed around `mean_visits`."""
    rates = rng.lognormal(0, 1, patients)
    return np.repeat(np.arange(patients), 1 + rng.poisson(mean_visits * rates / rates.mean()))


def run_on_rows(directory, rows, *stages, source=None, **sections):
    """Run `stages` on `rows`, with columns `id`, `dx` and optionally `day` (days since 2014-01-01)."""
    columns = {"system": "made_up"} if source is None else dict(source)
    if "day" in rows:
        rows = rows.assign(day=(pd.Timestamp("2014-01-01") + pd.to_timedelta(rows.day, "D")).dt.date)
        columns["date"] = "day"
    write_input_file(directory, "claims.parquet", rows.astype({"dx": str}).to_parquet(index=False))
    return run_pipeline(build_input_config(directory, columns, **sections), *stages)


def count_pairs_naively(events, window):
    """Compute the weight and distinct patient count of each ordered code pair, directly from the definitions."""
    histories, weights, patients = defaultdict(list), Counter(), defaultdict(set)
    for patient, day, code in events:
        histories[patient].append((day, code))
    for patient, history in histories.items():
        days = sorted({day for day, _ in history})
        months = {day.year * 12 + day.month for day in days}
        empty = [date((m - 1) // 12, (m - 1) % 12 + 1, 1) for m in range(min(months), max(months)) if m not in months]
        position = {day: n for n, day in enumerate(sorted(days + empty))}
        if window.window_type == "closest":
            codes = {code for _, code in history}
            for pair in itertools.permutations(codes, 2):
                first, second = ([day for day, code in history if code == pair_code] for pair_code in pair)
                gap_days = min(abs((one - other).days) for one in first for other in second)
                if gap_days <= window.radius:
                    weights[pair] += (0.2 + 0.8 / (1 + gap_days)) / (len(codes) - 1) ** 0.5
                    patients[pair].add(patient)
            continue
        items = {(None, code) for _, code in history} if window.window_type == "patient" else history
        for day, code in items:
            for other_day, other in items:
                if (day, code) == (other_day, other) or (code == other and not window.self_pairs):
                    continue
                if window.window_type == "sequence":
                    distance = abs(position[day] - position[other_day])
                    weight = 1 / max(distance, 1) if distance <= window.radius else 0
                else:
                    weight = window.window_type == "patient" or abs((day - other_day).days) <= window.radius
                if weight:
                    weights[code, other] += weight
                    patients[code, other].add(patient)
    return dict(weights), {pair: len(patient_ids) for pair, patient_ids in patients.items()}
