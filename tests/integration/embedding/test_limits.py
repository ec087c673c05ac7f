"""Claims that cannot be embedded are rejected with an error that names the cause."""

from datetime import date, timedelta

import pytest

from tests.helpers.support import build_input_config, get_error_message, run_pipeline, write_input_file

SOURCE = {"system": "made_up", "date": "day"}


def write_placeholder_claims(directory, codes, days):
    """Write 20 ordinary patients, and one who has `codes` distinct codes, five times each, in cycles of `days` days."""
    ordinary = [f"{patient},2012-01-0{code + 1},c{code}" for patient in range(20) for code in range(4)]
    placeholder = [
        f"X0000,{date(2000, 1, 1) + timedelta(code % days + repeat * days)},c{code}"
        for code in range(codes)
        for repeat in range(5)
    ]
    write_input_file(directory, "claims.csv", "\n".join(["id,day,dx", *ordinary, *placeholder]))


@pytest.mark.parametrize("window", ["auto", "days", "patient"])
def test_patient_over_distinct_code_limit_is_rejected(tmp_path, window):
    write_placeholder_claims(tmp_path, codes=20_000, days=40)
    message = get_error_message(build_input_config(tmp_path, SOURCE, cooccurrence={"window": window}))
    assert "over 5,000 different codes" in message
    assert "source.drop" in message
    assert "X0000" not in message


@pytest.mark.parametrize("window", ["sequence", "days"])
def test_patient_over_daily_code_limit_is_rejected(tmp_path, window):
    write_placeholder_claims(tmp_path, codes=1001, days=1)
    assert "over 1,000 codes on one day" in get_error_message(
        build_input_config(tmp_path, SOURCE, cooccurrence={"window": window})
    )


def test_patient_at_code_limit_is_counted(tmp_path):
    rows = [f"big,c{code}" for code in range(5000)] + [f"{patient},c{code}" for patient in range(9) for code in (0, 1)]
    write_input_file(tmp_path, "claims.csv", "\n".join(["id,dx", *rows]))
    results = run_pipeline(build_input_config(tmp_path, {"system": "made_up"}), "cooccurrence")
    assert results.table("cooccurrences")["patients"].to_pylist() == [10]


@pytest.mark.parametrize("patients", [5, 20])
def test_glove_rejects_too_few_pairs(tmp_path, patients):
    write_input_file(
        tmp_path, "claims.csv", "id,dx1,dx2\n" + "".join(f"{patient},486,4019\n" for patient in range(patients))
    )
    config = build_input_config(tmp_path, {"system": "icd9cm"}, embedding={"objective": "glove"})
    assert "too few pairs of codes" in get_error_message(config, "embed")


def test_claims_without_cooccurrences_are_rejected(tmp_path):
    write_input_file(tmp_path, "claims.csv", "id,dx\n" + "".join(f"{n},{('486', '4019')[n % 2]}\n" for n in range(20)))
    assert "check source.patient" in get_error_message(build_input_config(tmp_path, {"system": "icd9cm"}))
