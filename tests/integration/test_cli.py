import json
import os
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

from claims_spark.outputs.schemas import BATCH_TABLES, get_public_tables, get_writer_name
from claims_spark.storage.file_writers import write_tables
from claims_spark.storage.path import StoragePath
from tests.helpers.support import run_cli, write_input_file


def test_neighbors_command_lists_related_codes(study, tmp_path):
    out = ["--output", study.root]
    code, stdout, _ = run_cli("neighbors", "585.6", *out)
    assert code == 0
    assert "585.3" in stdout
    assert "Chronic kidney disease" in stdout


def test_export_suppresses_small_counts(study, tmp_path):
    out = ["--output", study.root]
    pairs = study.table("cooccurrences").to_pandas()
    stdout = run_cli("export", "cooccurrences", *out, "--to", tmp_path / "p.parquet")[1]
    shared = pd.read_parquet(tmp_path / "p.parquet")
    assert f"Left out {len(pairs) - len(shared):,} rows" in stdout
    assert shared.patients.min() == 20
    assert len(shared) > 0.95 * (pairs.patients >= 11).sum()


def test_export_writes_all_rows_without_threshold(study, tmp_path):
    out = ["--output", study.root]
    # The study is no forecast, so it has no admission target.
    tables = {name for name in get_public_tables() if get_writer_name(name) not in BATCH_TABLES} - {"admission_types"}
    for table in tables:
        assert run_cli("export", table, *out, "--to", tmp_path / "t.csv", "--min-patients", 0)[0] == 0
        exported = pd.read_csv(tmp_path / "t.csv", low_memory=False)
        assert list(exported) == list(get_public_tables()[table].columns)
        assert len(exported) == len(study.table(table))


def test_csv_export_escapes_spreadsheet_formulas(tmp_path):
    table = pa.table({"text": ["=1+1", "@x", "+A1", "-A1", "-1000006", "plain"]})
    write_tables([table], table.schema, StoragePath.parse(tmp_path / "t.csv"))
    assert pd.read_csv(tmp_path / "t.csv").text.tolist() == ["'=1+1", "'@x", "'+A1", "'-A1", "-1000006", "plain"]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["--set", "source.patient=idd"], 2, "no column idd in a.csv; did you mean id?"),
        (["--set", "sede=1"], 2, "unknown key sede; did you mean seed?"),
        (["embedd"], 2, "did you mean embed?"),
        (["train"], 2, "needs prediction.targets"),
        (["--set", "source.path=nothing/*.csv"], 3, "no files at"),
    ],
)
def test_user_error_prints_one_line_and_sets_exit_code(tmp_path, arguments, exit_code, message):
    file = write_input_file(tmp_path, "a.csv", "id,dx\na,486\n")
    (tmp_path / "c.yaml").write_text(
        f"engine: embedded\nsource: {{path: {file}, patient: id, diagnoses: dx}}\noutput: {{path: {tmp_path}/out}}"
    )
    code, out, err = run_cli("run", "-c", tmp_path / "c.yaml", "--json", *arguments)
    error_lines = [line for line in err.splitlines() if not line.startswith("Engine: ")]
    assert code == exit_code
    assert json.loads(out)["exit_code"] == exit_code
    assert len(error_lines) == 1
    assert message in error_lines[0]


def test_missing_java_prints_one_line_error(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    command = [sys.executable, "-m", "claims_spark", "synth", "--spark", "--patients", "5", "--to", tmp_path / "c.csv"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 4
    assert process.stderr.count("\n") == 1
    assert "needs Java 17" in process.stderr
