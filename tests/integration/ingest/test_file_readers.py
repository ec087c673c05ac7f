"""SAS formats and encodings, decimal commas in workbooks, and mistyped paths."""

from datetime import date
from decimal import Decimal

import pandas as pd
import pyreadstat
import pytest

from claims_spark.engine import selection
from tests.helpers.input_forms import build_workbook
from tests.helpers.stored_histories import read_custom_attributes
from tests.helpers.support import (
    build_input_config,
    read_event_tuples,
    run_ingest_stage,
    run_with_config,
    write_input_file,
)

SAS_DAY = (date(2014, 5, 30) - date(1960, 1, 1)).days
SAS_EVENING = SAS_DAY * 86_400 + 20 * 3600


@pytest.mark.parametrize(
    ("sas_format", "value"),
    [
        *((name, SAS_EVENING) for name in ("DTDATE9.", "E8601DN10.", "E8601DZ20.", "DATETIME22.3")),
        *((name, SAS_DAY) for name in ("DATE9.", "YYMMDDN8.", "E8601DA10.", "WORDDATE18.", "MONYY7.")),
    ],
)
def test_sas_date_format_is_parsed(tmp_path, sas_format, value):
    rows = pd.DataFrame({"id": ["a", "b"], "day": [float(value), None], "dx": "0389"})
    pyreadstat.write_xport(
        rows, str(write_input_file(tmp_path, "claims.xpt", b"")), variable_format={"day": sas_format}
    )
    results = run_ingest_stage(tmp_path, {"date": "day", "max_rejected": 1})
    assert read_event_tuples(results) == [("a", "2014-05-30", "icd9cm", "0389")]


@pytest.mark.parametrize(("encoding", "name"), [("euc-kr", "환자"), ("shift-jis", "患者"), ("latin-1", "Zoë")])
def test_sas_strings_are_decoded(tmp_path, encoding, name):
    file = write_input_file(tmp_path, "claims.xpt", b"")
    encoded = name.encode(encoding)
    placeholder = b"Q" * len(encoded)
    pyreadstat.write_xport(pd.DataFrame({"id": [placeholder.decode()], "dx": "0389"}), str(file))
    file.write_bytes(file.read_bytes().replace(placeholder, encoded))
    assert read_event_tuples(run_ingest_stage(tmp_path, {"encoding": encoding})) == [(name, "", "icd9cm", "0389")]


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook_amounts_mix_decimal_commas_with_numbers(tmp_path, decimal):
    rows = [["a", "401.9", "c1", "1.234,50", 0.5], ["a", 250.01, "c2", 80, 1.25], ["a", "486", "c3", 1.234, 2.5]]
    write_input_file(tmp_path, "claims.xlsx", build_workbook(claims=[["id", "dx", "claim", "paid", "fee"], *rows]))
    results = run_ingest_stage(tmp_path, {"claim": "claim", "amount": ["paid", "fee"], "decimal": decimal})
    assert sum(results.table("claims")["amount"].to_pylist()) == Decimal("1319.984")
    assert [event[-1] for event in read_event_tuples(results)] == ["25001", "4019", "486"]


def test_workbook_attributes_mix_decimal_commas_with_numbers(tmp_path):
    content = build_workbook(claims=[["id", "dx"], ["a", "486"]], members=[["id", "score"], ["a", "0,75"], ["b", 1.5]])
    patients = {"path": str(write_input_file(tmp_path, "plan.xlsx", content)), "patient": "id", "inputs": "score"}
    assert sorted(
        number for _, number, _ in read_custom_attributes(run_ingest_stage(tmp_path, patients=patients)).values()
    ) == [0.75, 1.5]


@pytest.mark.parametrize(
    ("path", "suggestion"), [("claimz", "claims?"), ("claims.cvs", "claims.csv?"), ("in/claimz", "")]
)
def test_mistyped_path_does_not_start_spark(tmp_path, monkeypatch, path, suggestion):
    (tmp_path / "claims").mkdir()
    (tmp_path / "claims.csv").write_text("id,dx\na,486\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(selection, "detect_existing_session", lambda: None)
    outcome = run_with_config("check", build_input_config(tmp_path, {"path": path}), engine="auto")
    assert outcome.code == 3
    assert "no such path" in outcome.err
    assert suggestion in outcome.err
    assert "Engine: Spark" not in outcome.err
