"""Detection of code columns, and normalization of each code to one canonical form."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)

COMMON_CODES = ["4019", "25000", "4280", "5856", "486"]


def get_codes(results):
    return sorted({code for *_, code in read_event_tuples(results)})


def write_column(directory, values, name="a.csv"):
    write_input_file(
        directory, name, "id,dx\n" + "".join(f'p{index},"{value}"\n' for index, value in enumerate(values))
    )


def write_parquet(directory, codes):
    (directory / "in").mkdir()
    pq.write_table(pa.table({"id": range(len(codes)), "dx": codes}), directory / "in/a.parquet")


@pytest.mark.parametrize("code", ["E11.9", "250.01"])
@pytest.mark.parametrize(
    "other_columns",
    [
        {"dx_version": "10", "dx_count": "2"},
        {"dx1_poa": "Y", "dx_date": "20190304", "dx_type": "ICD-10", "dx_seq": "1"},
        {"dx_description": "Type 2 diabetes, 250 mg"},
    ],
    ids=["numbers", "flags", "prose"],
)
def test_wildcard_excludes_non_code_columns(tmp_path, code, other_columns):
    values = ",".join(f'"{value}"' for value in other_columns.values())
    write_input_file(
        tmp_path,
        "a.csv",
        f"id,dx1,{','.join(other_columns)}\n" + "".join(f"p{index},{code},{values}\n" for index in range(30)),
    )
    results = run_ingest_stage(tmp_path)
    assert get_codes(results) == [code.replace(".", "")]
    assert results.facts("ingest")["sources"]["source1"]["columns_left_out"] == sorted(other_columns)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("dx_days", ["365", "180"]),
        ("dx_count", ["2.0", "3.0"]),
        ("DXCCS1", ["108", "158"]),
        ("dx_clinic", ["102", "205", "310"]),
    ],
)
def test_wildcard_rejects_code_like_numeric_column(tmp_path, name, values):
    rows = [f"p{index},{COMMON_CODES[index % 5]},{values[index % len(values)]}\n" for index in range(30)]
    write_input_file(tmp_path, "a.csv", f"id,dx1,{name}\n" + "".join(rows))
    assert name in get_error_message(build_input_config(tmp_path), name="check")


def test_wildcard_rejects_small_numbers_in_short_file(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx1,dx_v\na,250.00,9.0\nb,E11.9,10.0\n")
    assert "dx_v holds only small numbers" in get_error_message(build_input_config(tmp_path))


def test_explicit_code_column_of_small_numbers_is_rejected(tmp_path):
    write_input_file(
        tmp_path, "a.csv", "id,dx1,lines\n" + "".join(f"p{index},250.01,{index % 3 + 1}\n" for index in range(30))
    )
    assert "lines holds only small numbers" in get_error_message(
        build_input_config(tmp_path, {"diagnoses": ["dx1", "lines"]})
    )


@pytest.mark.parametrize("values", [("4019", "486", "V4511"), ("401", "250", "428"), ("I10", "E11.9", "N18.6")])
def test_wildcard_includes_code_columns_with_any_name(tmp_path, values):
    rows = "".join(f"p{index},{','.join(values)},\n" for index in range(30))
    write_input_file(tmp_path, "a.csv", "id,dx_principal,dx_admitting,dx2,dx_other\n" + rows)
    assert get_codes(run_ingest_stage(tmp_path)) == sorted(value.replace(".", "") for value in values)


@pytest.mark.parametrize(
    ("value", "codes"),
    [
        ("E11 9", ["E119"]),
        ("I50 22", ["I5022"]),
        ("e11 9; I50 22", ["E119", "I5022"]),
        ("E11 9 I50 22", ["E119", "I5022"]),
        ("S72 001A", ["S72001A"]),
        ("250 01", ["25001"]),
        ("V45 11", ["V4511"]),
        ("401 9 250 01", ["25001", "4019"]),
        ("486 401.9", ["4019", "486"]),
        ("I10 N18.6", ["I10", "N186"]),
        ("38.9; 486", ["0389", "486"]),
    ],
)
def test_space_inside_code_does_not_split_it(tmp_path, value, codes):
    write_column(tmp_path, [value, *["585.6"] * 5])
    assert get_codes(run_ingest_stage(tmp_path)) == sorted([*codes, "5856"])


@pytest.mark.parametrize("value", ["E 11.9", "V 45.11", "250.0 2", "E11. 9"])
def test_code_fragment_is_rejected_instead_of_padded(tmp_path, value):
    write_column(tmp_path, [value, *["585.6"] * 5])
    results = run_ingest_stage(tmp_path, {"max_rejected": 0.5})
    assert get_codes(results) == ["5856"]
    assert [rejected.split() for rejected in results.table("rejected")["value"].to_pylist()] == [value.split()]


def write_desynpuf(directory, name, sepsis_code):
    rows = [
        f"{name}{index},{name}{index},20090304,{code}\n" for index, code in enumerate([*COMMON_CODES, sepsis_code] * 10)
    ]
    write_input_file(directory, name, "DESYNPUF_ID,CLM_ID,CLM_FROM_DT,ICD9_DGNS_CD_1\n" + "".join(rows))


def test_lost_leading_zeros_are_detected_per_file(tmp_path):
    write_desynpuf(tmp_path, "intact.csv", "0389")
    write_desynpuf(tmp_path, "stripped.csv", "389")
    message = get_error_message(build_input_config(tmp_path, {"layout": "desynpuf"}))
    assert "stripped.csv" in message
    assert "leading zeros" in message


def test_lost_leading_zeros_are_detected_per_column(tmp_path):
    rows = [f"p{index},0389,{code}\n" for index, code in enumerate([*COMMON_CODES, "389"] * 5)]
    write_input_file(tmp_path, "a.csv", "id,dx1,dx2\n" + "".join(rows))
    assert "dx2 has lost its leading zeros" in get_error_message(build_input_config(tmp_path))


def test_file_without_leading_zero_codes_is_accepted(tmp_path):
    write_desynpuf(tmp_path, "a.csv", "0389")
    write_desynpuf(tmp_path, "b.csv", "3899")
    assert get_codes(run_ingest_stage(tmp_path, {"layout": "desynpuf"})) == sorted([*COMMON_CODES, "0389", "3899"])


@pytest.mark.parametrize("dtype", [pa.int64(), pa.int16(), pa.float64(), pa.decimal128(19, 0)], ids=str)
def test_numeric_column_of_undotted_codes_is_rejected(tmp_path, dtype):
    write_parquet(tmp_path, pa.array([4019, 25000, 428, 585, 486, 389]).cast(dtype))
    assert "389 may be 0389" in get_error_message(build_input_config(tmp_path))


def test_numeric_column_is_accepted_if_zeros_declared_intact(tmp_path):
    write_parquet(tmp_path, [4019, 389])
    assert get_codes(run_ingest_stage(tmp_path, {"leading_zeros": "intact"})) == ["389", "4019"]


def test_numeric_dotted_codes_recover_leading_zeros(tmp_path):
    write_parquet(tmp_path, [38.9, 401.9, 486.0, 8.45, 42.0])
    assert get_codes(run_ingest_stage(tmp_path)) == ["00845", "0389", "042", "4019", "486"]


@pytest.mark.parametrize("system", ["icd10", "icd10cm"])
def test_icd10_padding_is_removed(tmp_path, system):
    write_column(tmp_path, ["I10X", "I10", "I10.X", "i10x", "I10-", "I10.", "X59X", "T78.40XA"])
    assert get_codes(run_ingest_stage(tmp_path, {"system": system})) == ["I10", "T7840XA", "X59"]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (["0002-7597-01", "00002759701", "2759701", "0"], "00002759701"),
        (["00002-7597-01", "0002759701", "2759701.0", "00000000000"], "00002759701"),
        (["50090-347-01", "50090-0347-1", "50090034701", "00000-0000-00"], "50090034701"),
    ],
)
def test_ndc_formats_normalize_to_one_code(tmp_path, values, code):
    write_column(tmp_path, values)
    events = read_event_tuples(run_ingest_stage(tmp_path, {"diagnoses": [], "other_codes": {"ndc": "dx"}}))
    assert events == [(patient, "", "ndc", code) for patient in ("p0", "p1", "p2")]


@pytest.mark.parametrize("source", [{"procedure_system": "hcpcs"}, {}], ids=["declared", "inferred"])
def test_procedure_modifier_is_removed(tmp_path, source):
    write_column(tmp_path, ["99213-25", "99213", "99213 25", "99213:25:GT", "99213.0", "g0439-gt"])
    events = read_event_tuples(run_ingest_stage(tmp_path, {"diagnoses": [], "procedures": "dx"} | source))
    assert [event[2:] for event in events] == [("hcpcs", "99213")] * 5 + [("hcpcs", "G0439")]


@pytest.mark.parametrize("code", ["4019", "401.9"])
@pytest.mark.parametrize(("missing", "values"), [(["-9", "-1"], ["-9", "-1"]), ([-9, -15], ["-9.0", "-15"])])
def test_declared_negative_placeholders_count_as_empty(tmp_path, code, missing, values):
    write_column(tmp_path, [code] * 3 + values)
    results = run_ingest_stage(tmp_path, {"missing": missing})
    assert get_codes(results) == ["4019"]
    assert results.facts("ingest")["values"]["empty"] == 2


@pytest.mark.parametrize("code", ["4019", "401.9"])
def test_undeclared_placeholder_error_names_source_missing(tmp_path, code):
    write_column(tmp_path, [code, code, code, "-9", "-1"])
    assert "source.missing" in get_error_message(build_input_config(tmp_path))


@pytest.mark.parametrize(
    ("values", "expected_count"),
    [
        (["401", "250", "428", "038", "389"], 0),
        (["401", "250", "428", "389", "V45"], 0),
        (["4019", "25001", "428", "0389"], 10),
    ],
)
def test_shortened_count_is_zero_without_longer_codes(tmp_path, values, expected_count):
    write_column(tmp_path, values * 10)
    assert run_ingest_stage(tmp_path).facts("ingest")["systems"]["icd9cm"]["shortened"] == expected_count
