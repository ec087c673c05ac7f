"""A CPT code that lost its leading zeros is restored or rejected, and never parsed as an ICD-9 procedure."""

import pytest

from tests.helpers.input_forms import build_parquet
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)


def write_procedures(directory, column, values, file_format):
    patients = [f"p{index}" for index in range(len(values))]
    if file_format == "parquet":
        write_input_file(directory, "a.parquet", build_parquet(id=patients, **{column: values}))
    else:
        rows = "".join(f"{patient},{value}\n" for patient, value in zip(patients, values, strict=True))
        write_input_file(directory, "a.csv", f"id,{column}\n{rows}")
    return {"diagnoses": [], "procedures": column}


@pytest.mark.parametrize(
    ("column", "values", "file_format", "options", "expected"),
    [
        ("proc", [1402, 99213], "parquet", {}, ("hcpcs", "01402")),
        ("proc", [100.0, 99213.0], "parquet", {}, ("hcpcs", "00100")),
        ("proc", ["1402.0", "99213.0"], "csv", {}, ("hcpcs", "01402")),
        ("proc", [812, "G0008"], "csv", {}, ("hcpcs", "00812")),
        ("cpt_code", [1402], "parquet", {}, ("hcpcs", "01402")),
        ("proc", [1402], "parquet", {"procedure_system": "hcpcs"}, ("hcpcs", "01402")),
        ("proc", [1402, 3995], "csv", {}, ("icd9proc", "1402")),
        ("proc", ["1402", "01402", "99213"], "csv", {}, ("icd9proc", "1402")),
        ("proc", [1402, 3995, 99213], "csv", {"leading_zeros": "intact"}, ("icd9proc", "1402")),
    ],
)
def test_short_number_uses_code_system_of_column(tmp_path, column, values, file_format, options, expected):
    source = write_procedures(tmp_path, column, values, file_format)
    assert read_event_tuples(run_ingest_stage(tmp_path, source | options))[0][2:] == expected


@pytest.mark.parametrize("values", [[1402], [1402, 3995, 99213]])
def test_short_number_of_unknown_system_is_rejected(tmp_path, values):
    source = write_procedures(tmp_path, "proc", values, "parquet")
    assert "source.procedure_system" in get_error_message(build_input_config(tmp_path, source))
