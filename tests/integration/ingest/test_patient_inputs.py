"""Custom columns of a patient table are available from the date of their row, and not before."""

import random
from datetime import date, timedelta

import pytest

from tests.helpers.stored_histories import read_custom_attributes, read_population
from tests.helpers.support import build_input_config, get_error_message, run_ingest_stage, write_input_file

COVERAGE_COLUMNS = {"coverage_start": "start", "coverage_end": "end"}


def write_tables(directory, patient_csv, **patient_options):
    claims = write_input_file(directory, "claims.csv", "id,day,dx\na,2014-01-01,486\n")
    patients = {
        "path": str(write_input_file(directory, "people.csv", patient_csv)),
        "patient": "id",
        "min_matched": 0,
    } | patient_options
    return {"source": {"path": str(claims), "date": "day"}, "patients": patients}


def ingest_patients(directory, patient_csv, **patient_options):
    return run_ingest_stage(directory, **write_tables(directory, patient_csv, **patient_options))


def test_values_are_stored_as_strings_and_numbers(tmp_path):
    patient_csv = (
        "id;PLAN;score;died\na; Gold ;1.234,5;\nb;None;0,25;2015-01-01\nc;;NA;\nd;007;12%;\ne;;#DIV/0!;\nf;;５;\n"
    )
    results = ingest_patients(tmp_path, patient_csv, inputs=["Plan", "sco*"], death_date="died")
    assert read_custom_attributes(results) == {
        ("a", "Plan"): ("Gold", None, None),
        ("a", "score"): ("1.234,5", 1234.5, None),
        ("b", "Plan"): ("None", None, None),
        ("b", "score"): ("0,25", 0.25, None),
        ("d", "Plan"): ("007", 7, None),
        ("d", "score"): ("12%", 12, None),
        ("f", "score"): ("５", 5, None),
    }
    assert read_population(results)["custom_columns"] == ["Plan", "score"]
    assert read_population(results)["has_deaths"]


def test_ambiguous_number_requires_decimal_option(tmp_path):
    patient_csv = "id;score\na;1,234\nb;2\n"
    assert "set decimal" in get_error_message(
        build_input_config(tmp_path, **write_tables(tmp_path, patient_csv, inputs="score"))
    )
    assert (
        read_custom_attributes(ingest_patients(tmp_path, patient_csv, inputs="score", decimal=","))["a", "score"][1]
        == 1.234
    )


def test_missing_column_error_names_column(tmp_path):
    message = get_error_message(
        build_input_config(tmp_path, **write_tables(tmp_path, "id,plan_type\na,HMO\n", inputs="plantype"))
    )
    assert "patients.inputs: no column plantype" in message
    assert "plan_type" in message


def test_row_with_invalid_span_is_not_available_early(tmp_path):
    patient_csv = (
        "id,start,end,plan\na,2015-01-01,2014-01-01,PPO\nb,2015-02-30,2015-12-31,PPO\nc,2013-01-01,2013-12-31,HMO\n"
    )
    assert "patients.max_rejected" in get_error_message(
        build_input_config(tmp_path, **write_tables(tmp_path, patient_csv, **COVERAGE_COLUMNS))
    )
    results = ingest_patients(tmp_path, patient_csv, inputs="plan", max_rejected=1, **COVERAGE_COLUMNS)
    assert list(read_custom_attributes(results, date(2014, 12, 31))) == [("c", "plan")]


@pytest.mark.parametrize("patient_options", [COVERAGE_COLUMNS, {"date": "end"}], ids=["enrollment", "dated rows"])
def test_latest_available_value_is_selected(tmp_path, patient_options):
    rng = random.Random(0)
    days = [date(2014, month, 1) for month in range(1, 6)]
    rows = [(f"p{rng.randrange(60)}", rng.choice(days), *rng.choices(["", "1", "2", "x"], k=2)) for _ in range(300)]
    patient_csv = "id,start,end,u,v\n" + "".join(
        f"{patient_id},{day - timedelta(20)},{day},{u},{v}\n" for patient_id, day, u, v in rows
    )
    results = run_ingest_stage(
        tmp_path, **write_tables(tmp_path, patient_csv, inputs=["u", "v"], **patient_options), events_per_task=100
    )
    for day in [date(2013, 1, 1), *days, None]:
        expected = {}
        for patient_id, available_date, *strings in rows:
            for name, string in zip("uv", strings, strict=True):
                if string and available_date <= (day or date.max):
                    expected.setdefault((patient_id, name), []).append((-available_date.toordinal(), string))
        actual = {
            key: (-available_date.toordinal(), string)
            for key, (string, _, available_date) in read_custom_attributes(results, day).items()
        }
        assert actual == {key: min(values) for key, values in expected.items()}


def test_changed_attribute_changes_patient_digest(tmp_path):
    def compute_digest(name, rows):
        return (
            ingest_patients(tmp_path / name, f"id,plan\n{rows}", inputs="plan")
            .manifest.stages["ingest"]
            .digests["histories.people"]
        )

    assert (
        compute_digest("first", "a,HMO\n")
        == compute_digest("repeated", "a,HMO\na,HMO\n")
        != compute_digest("changed", "a,PPO\n")
    )
