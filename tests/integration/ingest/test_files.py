"""File discovery, file formats, and redaction of patient data in messages."""

import gzip
import json
import re
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from claims_spark import Results
from tests.helpers.input_forms import CLEAN_CSV, EXPECTED_EVENTS, build_parquet, build_workbook, get_rejected_rows
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_cli,
    run_ingest_stage,
    run_with_config,
    write_input_file,
)


def get_patient_ids(results):
    return sorted({patient for patient, *_ in read_event_tuples(results)})


@pytest.mark.parametrize("name", ["licensed_providers.csv", "_2014_q4.csv", "readmissions.csv", "notices.txt"])
def test_data_file_is_read_regardless_of_name(tmp_path, name):
    write_input_file(tmp_path, "claims.csv", "id,dx\na,486\n")
    file = write_input_file(tmp_path, name, "id,dx\nb,4019\n")
    assert get_patient_ids(run_ingest_stage(tmp_path)) == ["a", "b"]
    assert get_patient_ids(run_ingest_stage(tmp_path / "named", {"path": str(file)})) == ["b"]


def test_check_lists_all_skipped_files(tmp_path):
    write_input_file(tmp_path, "claims.csv", "id,dx\na,486\n")
    skipped = {"README.md": "# Claims", "LICENSE.txt": "Open", ".old.csv": "id,dx\nb,486\n", "none.csv": ""}
    for name, content in skipped.items():
        write_input_file(tmp_path, name, content)
    stdout = run_with_config("check", build_input_config(tmp_path)).out
    assert [name for name in skipped if name not in stdout] == []
    files = json.loads(run_with_config("check", build_input_config(tmp_path), "--json").out)["sources"]["source1"][
        "files"
    ]
    assert files["found"] == 5
    assert files["read"] == ["claims.csv"]


@pytest.mark.parametrize(
    "note", ["cough, fever, chills\nsee GP", "see GP\ncough, fever, chills", "cough, fever\r\nrest, 2 days, fluids\n"]
)
def test_quoted_field_with_commas_and_newlines_is_one_row(tmp_path, note):
    write_input_file(tmp_path, "claims.csv", f'id,dx,note\n1,486,"{note}"\n2,4019,\n')
    results = run_ingest_stage(tmp_path)
    assert read_event_tuples(results) == [("1", "", "icd9cm", "486"), ("2", "", "icd9cm", "4019")]
    assert get_rejected_rows(results) == []


@pytest.mark.parametrize("path", ["dt/year=2020", "dt*", "dt/*/*.parquet", "dt/year=2020/deleted.parquet", "."])
def test_delta_table_files_are_not_read_as_parquet(tmp_path, path):
    write_input_file(tmp_path, "dt/year=2020/deleted.parquet", build_parquet(id=["gone"], dx=["486"]))
    write_input_file(tmp_path, "dt/year=2020/current.parquet", build_parquet(id=["here"], dx=["486"]))
    write_input_file(tmp_path, f"dt/_delta_log/{0:020}.json", '{"remove": {"path": "year=2020/deleted.parquet"}}\n')
    assert "is a Delta table" in get_error_message(
        build_input_config(tmp_path, {"path": f"{tmp_path}/in/{path}"}), "ingest"
    )


def test_iceberg_table_files_are_not_read_as_parquet(tmp_path):
    write_input_file(tmp_path, "data/deleted.parquet", build_parquet(id=["gone"], dx=["486"]))
    write_input_file(tmp_path, "metadata/v2.metadata.json", "{}")
    assert "is an Iceberg table" in get_error_message(
        build_input_config(tmp_path, {"path": f"{tmp_path}/in/data"}), "ingest"
    )


@pytest.mark.parametrize(
    "name", ["member_id=W123456789/part-0.parquet", "W123456789/claims.parquet", "claims_W123456789.parquet"]
)
def test_check_redacts_patient_id_in_path(tmp_path, name):
    write_input_file(tmp_path, name, build_parquet(id=["W123456789"] * 2, dx=["486", "banana"]))
    for arguments in ([], ["--json"]):
        outcome = run_with_config("check", build_input_config(tmp_path), *arguments)
        assert "not a code" in outcome.out
        assert "123456789" not in outcome.out + outcome.err


def test_headerless_file_error_omits_values(tmp_path):
    write_input_file(tmp_path, "claims.csv", "W123456789,2014-05-30,E119\nW223456789,2014-06-01,I10\n")
    message = get_error_message(build_input_config(tmp_path), "ingest").replace(str(tmp_path), "")
    assert "no header" in message
    assert not re.search("123456789|E119|2014", message)


def test_partition_directories_add_columns_to_csv_files(tmp_path):
    write_input_file(tmp_path, "year=2014/plan=a%2Fb/claims.csv", "id,dx\n1,486\n")
    write_input_file(tmp_path, "year=2015/plan=c/claims.csv", "id,dx\n1,4019\n")
    results = run_ingest_stage(tmp_path, {"patient": ["year", "plan", "id"]})
    assert [(re.split(r"[^\w/]", patient), code) for patient, _, _, code in read_event_tuples(results)] == [
        (["2014", "a/b", "1"], "486"),
        (["2015", "c", "1"], "4019"),
    ]


def test_sas_transport_file_is_read(tmp_path):
    rows = pd.DataFrame({"ID": [1234567890123.0, 7.0], "DAY": [date(2014, 5, 30)] * 2, "DX1": ["0389", "486"]})
    pyreadstat.write_xport(rows.assign(DX2=["", "V5861"]), str(write_input_file(tmp_path, "claims.xpt", b"")))
    assert read_event_tuples(run_ingest_stage(tmp_path, {"date": "day"})) == [
        ("1234567890123", "2014-05-30", "icd9cm", "0389"),
        ("7", "2014-05-30", "icd9cm", "486"),
        ("7", "2014-05-30", "icd9cm", "V5861"),
    ]


def test_all_claim_sheets_of_workbook_are_read(tmp_path):
    header = ["id", "day", "dx1", "dx2"]
    spring = [["Claims of 2014"], [], header, ["007", date(2014, 5, 30), "0389", "25000"], [7, "2014-06-01", "486"]]
    winter = [header, [7, datetime(2014, 12, 2, 23, 30), "V5861", "E8809"], [], [7, "2014-02-30", "486"]]
    write_input_file(
        tmp_path,
        "claims.xlsx",
        build_workbook(notes=[["Made by", "On"], ["us", "Monday"]], spring=spring, winter=winter),
    )
    results = run_ingest_stage(tmp_path, {"date": "day", "max_rejected": 1})
    assert set(read_event_tuples(results)) == EXPECTED_EVENTS
    assert get_rejected_rows(results) == [(4, "impossible date")]


def test_workbook_can_contain_claims_and_patients(tmp_path):
    content = build_workbook(claims=[["id", "dx"], ["a", "486"]], members=[["id", "age"], ["a", 70]])
    results = run_ingest_stage(
        tmp_path, patients={"path": str(write_input_file(tmp_path, "a.xlsx", content)), "patient": "id", "age": "age"}
    )
    assert get_patient_ids(results) == ["a"]
    assert results.table("patients")["age"].to_pylist() == [70]


def test_concatenated_files_with_reordered_header_are_rejected(tmp_path):
    write_input_file(tmp_path, "claims.csv", "id,dx,pr\n" + "a,486,3995\n" * 500 + "id,pr,dx\nb,5856,4019\n")
    assert "second header in another order" in get_error_message(build_input_config(tmp_path), "ingest")


def test_numeric_codes_in_workbook_are_rejected(tmp_path):
    write_input_file(
        tmp_path, "claims.xlsx", build_workbook(claims=[["id", "dx"], ["a", 389], ["b", 4019], ["c", "V5861"]])
    )
    assert "lost its leading zeros" in get_error_message(build_input_config(tmp_path), "ingest")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("claims.sas7bdat", CLEAN_CSV, "damaged SAS file"),
        ("claims.xpt", CLEAN_CSV, "damaged SAS file"),
        ("claims.xlsx", build_workbook(claims=[["id", "dx"]])[:-200], "damaged workbook"),
        ("claims.parquet", build_parquet(id=["a"], dx=["486"])[:-20], "damaged or unfinished Parquet"),
        ("claims.zip", b"PK\3\4", "holds ZIP"),
        ("claims.csv", gzip.compress(CLEAN_CSV.encode()), "end its name in .gz"),
    ],
    ids=range(6),
)
def test_unreadable_file_error_names_file(tmp_path, name, content, message):
    write_input_file(tmp_path, "good.csv", CLEAN_CSV)
    write_input_file(tmp_path, name, content)
    assert re.search(f"{name} .*{message}", get_error_message(build_input_config(tmp_path), "ingest"))


def test_long_decimal_ids_keep_all_digits(tmp_path):
    ids = ["100000000000000000", "123456789012345678", "123456789012345679"]
    column = pa.array([Decimal(patient_id) for patient_id in ids], pa.decimal128(38, 10))
    write_input_file(tmp_path, "claims.parquet", build_parquet(id=column, dx=["486"] * 3))
    assert get_patient_ids(run_ingest_stage(tmp_path)) == ids


@pytest.mark.parametrize(
    ("days", "expected_date"),
    [
        (["05/03/2014", "06/03/2014"], "2014-03-05"),
        (["2014-03", "2014-11"], "2014-03-01"),
        (["201403", "201411"], "2014-03-01"),
        (["MAR-2014", "NOV-2014"], "2014-03-01"),
        (["19873", "19875"], "2014-05-30"),
    ],
)
def test_suggested_date_format_works_verbatim_in_config_file(tmp_path, days, expected_date):
    write_input_file(tmp_path, "claims.csv", "id,day,dx\n" + "".join(f"a,{day},486\n" for day in days))
    config = build_input_config(tmp_path, {"date": "day"})
    suggestion = re.search(r"date_format: \S+", get_error_message(config, "ingest"))[0]
    file = tmp_path / "out.yaml"
    file.write_text(file.read_text().replace("source:\n", f"source:\n  {suggestion}\n"))
    assert run_cli("run", "-c", file, "ingest").code == 0
    assert read_event_tuples(Results(tmp_path / "out"))[0][1] == expected_date


@pytest.mark.parametrize("date_format", [None, "DD-MON-RR", "DD-MON-YY HH24:MI:SS"])
def test_oracle_dates_are_parsed(tmp_path, date_format):
    write_input_file(tmp_path, "claims.csv", "id,day,dx\na,30-MAY-14 01.02.03.000000 PM,486\na,01-JUN-14,486\n")
    results = run_ingest_stage(tmp_path, {"date": "day", "date_format": date_format})
    assert [day for _, day, *_ in read_event_tuples(results)] == ["2014-05-30", "2014-06-01"]


@pytest.mark.slow
def test_file_just_under_column_limit_is_read_completely(tmp_path):
    column_count = 9_990
    codes = ["486", "4019", "0389", "25000", "V5861"]
    rows = [["id", *(f"dx{index}" for index in range(1, column_count))]]
    rows += [[f"p{index}", *[code] * (column_count - 2), "5856"] for index, code in enumerate(codes)]
    write_input_file(tmp_path, "claims.csv", "".join(",".join(row) + "\n" for row in rows))
    results = run_ingest_stage(tmp_path)
    expected = [(f"p{index}", "", "icd9cm", value) for index, code in enumerate(codes) for value in (code, "5856")]
    assert read_event_tuples(results) == sorted(expected)
    assert results.facts("ingest")["values"]["values"] == len(codes) * (column_count - 1)
