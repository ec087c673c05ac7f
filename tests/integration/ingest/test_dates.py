"""Claim date parsing: invalid dates are rejected, and ambiguous dates require `date_format`."""

from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)


def write_dates(directory, days, name="a.csv"):
    write_input_file(
        directory, name, "id,day,dx\n" + "".join(f'p{index},"{day}",486\n' for index, day in enumerate(days))
    )


def get_event_dates(results):
    return [day for _, day, *_ in read_event_tuples(results)]


@pytest.mark.parametrize(
    "write_options",
    [
        {"use_deprecated_int96_timestamps": True, "store_schema": False},
        {"coerce_timestamps": "us"},
        {"coerce_timestamps": "ms"},
    ],
    ids=["int96", "microseconds", "milliseconds"],
)
@pytest.mark.parametrize("end", [datetime(9999, 12, 31), datetime(2999, 12, 31, 23, 59, 59)], ids=["9999", "2999"])
def test_parquet_max_date_is_treated_as_placeholder(tmp_path, write_options, end):
    start = datetime(2014, 1, 1)
    (tmp_path / "in").mkdir()
    claims = {"id": ["a", "a"], "day": [start, end], "dx": ["486", "4280"]}
    pq.write_table(pa.table(claims), tmp_path / "in/a.parquet", **write_options)
    patient_columns = {"id": ["a"], "died": [end], "from": [start], "to": [end]}
    pq.write_table(pa.table(patient_columns), tmp_path / "p.parquet", **write_options)
    patients = {"path": str(tmp_path / "p.parquet"), "patient": "id", "death_date": "died"}
    patients |= {"coverage_start": "from", "coverage_end": "to"}
    results = run_ingest_stage(tmp_path, {"date": "day", "max_rejected": 0.5}, patients=patients)
    [patient] = results.table("patients").to_pylist()
    assert patient["death_date"] is None
    assert patient["coverage"] == [{"start": date(2014, 1, 1), "end": date(2999, 12, 31)}]
    assert get_event_dates(results) == ["2014-01-01"]
    assert results.table("rejected")["reason"].to_pylist() == ["placeholder date"]


@pytest.mark.parametrize("source", [{}, {"date_format": "%Y-%m-%d"}], ids=["inferred", "declared"])
def test_incomplete_or_invalid_date_is_rejected(tmp_path, source):
    invalid_dates = ["2013--9-15", "2013-09--1", "2013/-9/15", "-9/15/2013", "2013-00-15", "2013-09-", "20130900"]
    invalid_dates += ["2013 -9 15", "2013-09-99", "2013-02-30", "2013-09"]
    write_dates(tmp_path, ["2014-01-31"] * 30 + invalid_dates)
    results = run_ingest_stage(tmp_path, {"date": "day", "max_rejected": 0.5} | source)
    assert set(get_event_dates(results)) == {"2014-01-31"}
    assert sorted(results.table("rejected")["value"].to_pylist()) == sorted(invalid_dates)


@pytest.mark.parametrize(
    "days", [["15/05/30", "14/11/02"], ["15-05-30", "14-11-02"], ["15.05.13", "14.11.12"], ["10/11/12", "11/12/13"]]
)
def test_ambiguous_year_position_requires_date_format(tmp_path, days):
    write_dates(tmp_path, days)
    assert "date_format" in get_error_message(build_input_config(tmp_path, {"date": "day"}))


@pytest.mark.parametrize("unambiguous_dates", [["30/05/2015", "02/11/2014"], ["05/30/15", "11/02/14"]])
def test_year_position_is_inferred_per_file(tmp_path, unambiguous_dates):
    write_dates(tmp_path, unambiguous_dates, "a.csv")
    write_dates(tmp_path, ["15/05/30", "14/11/02"], "b.csv")
    message = get_error_message(build_input_config(tmp_path, {"date": "day"}))
    assert "b.csv" in message
    assert "date_format" in message


def test_suggested_date_format_works_verbatim(tmp_path):
    write_dates(tmp_path, ["15/05/30", "14/11/02"])
    suggestion = (
        get_error_message(build_input_config(tmp_path, {"date": "day"})).partition(": set ")[2].split(" or ")[0]
    )
    assert get_event_dates(run_ingest_stage(tmp_path, {"date": "day"} | yaml.safe_load(suggestion))) == [
        "2015-05-30",
        "2014-11-02",
    ]


@pytest.mark.parametrize(
    "days",
    [
        ["2015-05-30", "2014-11-02"],
        ["20150530", "20141102"],
        ["5/30/2015", "11/2/2014"],
        ["05/30/15", "11/02/14"],
        ["30.05.2015", "02.11.2014"],
        ["30MAY2015:00:00:00", "02NOV2014:00:00:00"],
        ["30-MAY-15", "02-NOV-14"],
        ["May 30, 2015", "November 2, 2014"],
        ["2015. 5. 30.", "2014. 11. 2."],
        ["2015-05-30T23:30:00-08:00", "2014-11-02 00:00:00.000"],
    ],
    ids=lambda days: days[0],
)
def test_unambiguous_dates_need_no_format(tmp_path, days):
    write_dates(tmp_path, days)
    assert get_event_dates(run_ingest_stage(tmp_path, {"date": "day"})) == ["2015-05-30", "2014-11-02"]


def test_full_year_of_two_digit_year_dates_needs_no_format(tmp_path):
    days = [date(2014, month, day) for month in range(1, 13) for day in range(1, 29)]
    write_dates(tmp_path, [f"{day:%d/%m/%y}" for day in days])
    assert sorted(get_event_dates(run_ingest_stage(tmp_path, {"date": "day"}))) == [str(day) for day in days]


def test_day_month_order_is_inferred_per_file(tmp_path):
    write_dates(tmp_path, ["30/05/2015", "02/11/2014"], "a.csv")
    write_dates(tmp_path, ["05/30/2015", "11/02/2014"], "b.csv")
    assert get_event_dates(run_ingest_stage(tmp_path, {"date": "day"})) == ["2015-05-30", "2014-11-02"]
