"""Spark and the embedded engine produce the same events and rejected rows for every input format."""

import bz2
import gzip
import random
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from claims_spark.engine.spark import task_reads
from tests.helpers.input_forms import (
    CLEAN_CSV,
    EQUIVALENT_CSVS,
    EXPECTED_EVENTS,
    build_parquet,
    build_workbook,
    get_rejected_rows,
)
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)

DATED_SOURCE = {"date": "day", "max_rejected": 1}
INVALID_ROWS = "8,2014-02-30,486,\n\n8,486\n"
EXPECTED_REJECTIONS = [(5, "impossible date"), (7, "row with more or fewer fields than the header")]


@pytest.fixture(params=["tasks", "jvm"])
def file_reader(request, spark, monkeypatch):
    """Read the input files in Python tasks, as on a mount, or in the JVM, as from a URI."""
    if request.param == "jvm":
        monkeypatch.setattr(task_reads, "is_supported", lambda table: False)


@pytest.fixture
def small_splits(spark, file_reader, monkeypatch):
    monkeypatch.setattr(task_reads, "_BYTES_PER_SPLIT", 3000)
    spark.conf.set("spark.sql.files.maxPartitionBytes", "3000")
    yield
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


def ingest_on_both_engines(directory, source):
    """Assert that both engines agree, and return the events and the `(file, row, reason)` of each rejection."""
    outputs = []
    for engine in ("embedded", "spark"):
        results = run_ingest_stage(directory / engine, {"path": str(directory / "in")} | source, engine=engine)
        rejected = results.table("rejected").to_pylist()
        rejections = sorted((row["file"].partition("/in/")[2], row["row"], row["reason"]) for row in rejected)
        outputs.append((read_event_tuples(results), rejections, results.facts("ingest")["sources"]["source1"]["rows"]))
    assert outputs[1] == outputs[0]
    return outputs[0][:2]


def build_expected_events(form_values):
    """Return the clean file's events for each of `form_values`, the values of the partition column `form`."""
    return sorted((f"{form}:{patient}", *rest) for form in form_values for patient, *rest in EXPECTED_EVENTS)


@pytest.mark.usefixtures("file_reader")
def test_engines_agree_on_all_csv_dialects(tmp_path):
    for index, content in enumerate(EQUIVALENT_CSVS.values()):
        write_input_file(tmp_path, f"form={index}/claims.csv", content)
    events, rejections = ingest_on_both_engines(tmp_path, DATED_SOURCE | {"patient": ["form", "id"]})
    assert events == build_expected_events(range(len(EQUIVALENT_CSVS)))
    assert rejections == []


@pytest.mark.usefixtures("file_reader")
def test_engines_agree_on_special_file_names_and_compression(tmp_path):
    csv_bytes = (CLEAN_CSV + INVALID_ROWS).encode()
    names = ["a b.csv", "100%25.csv", "a+b#c.csv", "[1]{a,b}*?.csv", "_a.csv", "12:30.csv", "청구é.CSV", "a\\b", "x=1"]
    files = dict.fromkeys(names, csv_bytes) | {
        "a.csv.gz": gzip.compress(csv_bytes),
        "A.CSV.GZ": gzip.compress(csv_bytes),
    }
    files |= {"a.csv.bz2": bz2.compress(csv_bytes), "a.csv.zst": pa.compress(csv_bytes, "zstd", asbytes=True)}
    files |= {
        "_folder/a.csv": csv_bytes,
        "a b[0]/a.csv": csv_bytes,
        "plain.deflate": csv_bytes,
        "a.gzip": gzip.compress(csv_bytes),
    }
    paths = [f"form={index}/{name}" for index, name in enumerate(files)]
    for path, content in zip(paths, files.values(), strict=True):
        write_input_file(tmp_path, path, content)
    events, rejections = ingest_on_both_engines(tmp_path, DATED_SOURCE | {"patient": ["form", "id"]})
    assert events == build_expected_events(range(len(files)))
    assert rejections == sorted((path, *rejection) for path in paths for rejection in EXPECTED_REJECTIONS)


@pytest.mark.usefixtures("file_reader")
@pytest.mark.parametrize("encoding", ["utf-16", "cp949"])
def test_engines_agree_on_declared_encoding(tmp_path, encoding):
    write_input_file(tmp_path, "claims.csv", (CLEAN_CSV + INVALID_ROWS).replace("007", "김7").encode(encoding))
    events, rejections = ingest_on_both_engines(tmp_path, DATED_SOURCE | {"encoding": encoding})
    assert set(events) == {(patient.replace("007", "김7"), *rest) for patient, *rest in EXPECTED_EVENTS}
    assert rejections == [("claims.csv", *rejection) for rejection in EXPECTED_REJECTIONS]


@pytest.mark.usefixtures("small_splits")
@pytest.mark.deployment
def test_engines_agree_on_file_with_multiple_spark_splits(tmp_path):
    rng = random.Random(0)
    note_generators = {
        "plain": lambda: "none",
        "quoted": lambda: '"a, ""b"""',
        "breaks": lambda: '"' + "seen, and\n" * rng.randrange(6) + '"',
        "one_long_note": lambda: '"' + "seen\n" * 1500 * (rng.random() < 0.004) + '"',
        "inches": lambda: rng.choice(['5" cut', '"seen\nagain\nand\nagain"']),
    }
    expected_events, expected_rejections = [], []
    for name, generate_note in note_generators.items():
        rows = []
        for index in range(300):
            is_invalid = index % 37 == 5
            rows.append(f"{name}{index},2014-02-{30 if is_invalid else 10},486,{generate_note()}\r\n")
            if is_invalid:
                expected_rejections.append((f"{name}.csv", index + 3, "impossible date"))
            else:
                expected_events.append((f"{name}{index}", "2014-02-10", "icd9cm", "486"))
        write_input_file(tmp_path, f"{name}.csv", "Claims\r\nid,day,dx,note\r\n" + "".join(rows))
    assert ingest_on_both_engines(tmp_path, DATED_SOURCE) == (sorted(expected_events), sorted(expected_rejections))


@pytest.mark.usefixtures("spark")
def test_sql_filter_preserves_row_numbers(tmp_path):
    write_input_file(tmp_path, "claims.csv", CLEAN_CSV + INVALID_ROWS + "9,2014-02-30,486,\n9,2014-01-01,486,\n")
    results = run_ingest_stage(tmp_path, DATED_SOURCE | {"filter": "id != '9'"}, engine="spark")
    assert set(read_event_tuples(results)) == EXPECTED_EVENTS
    assert get_rejected_rows(results) == EXPECTED_REJECTIONS


@pytest.mark.usefixtures("file_reader")
def test_engines_agree_on_typed_files(spark, tmp_path):
    frame = spark.sql(
        "SELECT * FROM VALUES ('spark', timestamp'2014-05-30 23:30:00Z', '0389', 2014), "
        "('spark', timestamp'9999-12-31 00:00:00Z', '486', 2014) AS claims(id, day, dx, year)"
    )
    frame.coalesce(1).write.partitionBy("year").parquet(str(tmp_path / "in" / "spark"))
    evening = datetime(2014, 5, 30, 23, 30)
    in_new_york = pa.array([evening.replace(tzinfo=ZoneInfo("America/New_York"))])
    long_id = pa.array([Decimal("123456789012345678")], pa.decimal128(38, 10))
    files = {
        "nanoseconds": build_parquet(id=["nanoseconds"], day=pa.array([evening], pa.timestamp("ns")), dx=["0389"]),
        "zoned": build_parquet(ID=["zoned"], DAY=in_new_york, dx=[["0389"]], other=[{"a": 1}]),
        "123456789012345678": build_parquet(id=long_id, day=[evening.date()], dx=[38.9], dx2=[None]),
        "ff01": build_parquet(id=[b"\xff\x01"], day=[20140530], dx=pa.array(["0389"]).dictionary_encode()),
        "255": build_parquet(
            id=pa.array([255], pa.uint8()), day=["2014-05-30"], dx=pa.array(["0389"], pa.large_string())
        ),
    }
    for name, content in files.items():
        write_input_file(tmp_path, f"{name}.parquet", content)
    write_input_file(
        tmp_path, "no_rows.parquet", build_parquet(**dict.fromkeys(["id", "day", "dx"], pa.array([], pa.string())))
    )
    write_input_file(tmp_path, "no_rows.csv", "id,day,dx\n")
    write_input_file(tmp_path, "book.xlsx", build_workbook(claims=[["id", "day", "dx"], ["excel", evening, "0389"]]))
    rows = pd.DataFrame({"id": ["sas"], "day": [date(2014, 5, 30)], "dx": ["0389"]})
    pyreadstat.write_xport(rows, str(tmp_path / "in" / "claims.xpt"))

    events, rejections = ingest_on_both_engines(tmp_path, DATED_SOURCE)
    assert events == sorted((patient, "2014-05-30", "icd9cm", "0389") for patient in [*files, "spark", "excel", "sas"])
    assert [rejection[1:] for rejection in rejections] == [(2, "placeholder date")]


@pytest.mark.usefixtures("file_reader")
@pytest.mark.parametrize(
    ("name", "suffix", "message"),
    [("a.csv.gz", b"", "cut short"), ("a.csv", "é,2014-01-01,486,\n".encode("cp1252"), "not utf-8 text")],
    ids=["cut", "encoding"],
)
def test_engines_report_corruption_late_in_file(tmp_path, name, suffix, message):
    csv_bytes = (CLEAN_CSV + "".join(f"{index},2014-01-01,486,\n" for index in range(50_000))).encode() + suffix
    write_input_file(tmp_path, name, gzip.compress(csv_bytes)[:-5000] if name.endswith(".gz") else csv_bytes)
    for engine in ("embedded", "spark"):
        assert message in get_error_message(build_input_config(tmp_path, DATED_SOURCE), "ingest", engine=engine)
