"""The dates of a patient table: months, open starts, deaths, pooled formats, and ages on shifted dates."""

import json
import random
from datetime import date

import pandas as pd
import pytest

from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.records import demographics
from claims_spark.storage.block_codec import read_blocks
from tests.helpers.stored_histories import read_custom_attributes, read_histories
from tests.helpers.support import build_input_config, get_error_message, run_pipeline, run_with_config, write_input_file

COVERAGE_COLUMNS = {"coverage_start": "start", "coverage_end": "end"}
VITAL_COLUMNS = {"birth_date": "born", "death_date": "died"}
OPEN_END = date(2999, 12, 31)


def build_config(directory, members, claims=(("a", "2022-06-01"),), **patient_options):
    claim_file = write_input_file(
        directory, "claims.csv", "id,day,dx\n" + "".join(f"{patient_id},{day},I10\n" for patient_id, day in claims)
    )
    patients = {"path": str(write_input_file(directory, "members.csv", members)), "patient": "id"} | patient_options
    return build_input_config(directory, {"path": str(claim_file), "date": "day"}, patients=patients)


def read_column(config, name):
    patients = run_pipeline(config, "ingest").table("patients")
    return dict(zip(patients["patient_id"].to_pylist(), patients[name].to_pylist(), strict=True))


def read_spans(config):
    return [(span["start"], span["end"]) for span in read_column(config, "coverage")["a"]]


def count_rejections(config):
    outcome = run_with_config("check", config, "--json")
    assert outcome.code == 0, outcome.err
    return {rejection["reason"]: rejection["count"] for rejection in json.loads(outcome.out)["rejects"]}


@pytest.mark.parametrize(
    ("start", "end", "date_format"),
    [
        ("2022-01", "2023-12", "%Y-%m"),
        ("2022-01", "2023-12", None),
        ("202201", "202312", None),
        ("1/2022", "12/2023", None),
        ("Jan 2022", "December 2023", None),
        ("Jan-22", "Dec-23", None),
        ("2022", "2023", None),
        ("2022", "2023", "%Y"),
        ("2022-01-01", "2023-12", None),
    ],
)
def test_coverage_ends_on_last_day_of_period(tmp_path, start, end, date_format):
    config = build_config(tmp_path, f"id,start,end\na,{start},{end}\n", date_format=date_format, **COVERAGE_COLUMNS)
    assert read_spans(config) == [(date(2022, 1, 1), date(2023, 12, 31))]


def test_full_date_under_month_format_keeps_its_day(tmp_path):
    config = build_config(tmp_path, "id,start,end\na,2022-01,2023-12-05\n", date_format="%Y-%m", **COVERAGE_COLUMNS)
    assert read_spans(config) == [(date(2022, 1, 1), date(2023, 12, 5))]


@pytest.mark.parametrize("end", ["9999-12", "999912", "999999", "9999"])
def test_placeholder_month_is_open_end(tmp_path, end):
    assert read_spans(build_config(tmp_path, f"id,start,end\na,202201,{end}\n", **COVERAGE_COLUMNS)) == [
        (date(2022, 1, 1), OPEN_END)
    ]


@pytest.mark.parametrize("month_format", ["%Y%m", "%Y-%m-%d"])
def test_single_month_column_covers_each_month(tmp_path, month_format):
    members = "id,month\n" + "".join(f"a,{date(2024, month, 1):{month_format}}\n" for month in (2, 4))
    config = build_config(tmp_path, members, coverage_start="month", coverage_end="month")
    assert read_spans(config) == [(date(2024, 2, 1), date(2024, 2, 29)), (date(2024, 4, 1), date(2024, 4, 30))]


def test_attribute_dated_by_month_is_available_at_month_end(tmp_path):
    config = build_config(tmp_path, "id,month,plan\na,2022-02,PPO\n", date="month", date_format="%Y-%m", inputs="plan")
    assert read_custom_attributes(run_pipeline(config, "ingest")) == {("a", "plan"): ("PPO", None, date(2022, 2, 28))}


@pytest.mark.parametrize("start", ["1900-01-01", "1753-01-01", "0001-01-01", "00000000", ""])
@pytest.mark.parametrize(("born", "expected"), [("1960-05-05", date(1960, 5, 5)), ("", date(1900, 1, 1))])
def test_open_start_covers_from_birth(tmp_path, start, born, expected):
    config = build_config(
        tmp_path, f"id,born,start,end\na,{born},{start},2023-06-30\n", birth_date="born", **COVERAGE_COLUMNS
    )
    assert read_spans(config) == [(expected, date(2023, 6, 30))]


def test_start_in_year_9999_produces_no_span(tmp_path):
    assert read_spans(build_config(tmp_path, "id,start,end\na,9999-12-31,9999-12-31\n", **COVERAGE_COLUMNS)) == []


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2/1/2010", "12/31/2010", (date(2010, 2, 1), date(2010, 12, 31))),
        ("2/1/2010", "31/12/2010", (date(2010, 1, 2), date(2010, 12, 31))),
        ("02/01/10", "12/31/10", (date(2010, 2, 1), date(2010, 12, 31))),
        ("2/1/2010", "12/31/9999", (date(2010, 2, 1), OPEN_END)),
    ],
)
def test_day_month_order_is_inferred_across_columns(tmp_path, start, end, expected):
    assert read_spans(build_config(tmp_path, f"id,start,end\na,{start},{end}\n", **COVERAGE_COLUMNS)) == [expected]


def test_conflicting_date_columns_leave_order_ambiguous(tmp_path):
    members = "id,born,start,end\na,25/03/1950,2/1/2010,12/31/2010\n"
    message = get_error_message(build_config(tmp_path, members, birth_date="born", **COVERAGE_COLUMNS))
    assert "start could be day-first or month-first" in message


def test_claim_date_order_is_inferred_from_discharge_column(tmp_path):
    write_input_file(tmp_path, "claims.csv", "id,day,left,dx\na,2/1/2010,20/1/2010,486\n")
    results = run_pipeline(build_input_config(tmp_path, {"date": "day", "discharge": "left"}), "ingest")
    assert results.table("events")["date"].to_pylist() == [date(2010, 1, 2)]


def build_monthly_claims(months):
    return [("a", f"2022-{month:02}-15") for month in months]


@pytest.mark.parametrize(
    ("rows", "claim_months", "expected"),
    [
        (["1950-03-04,1949-01-01"], [], {"death before birth": 1}),
        (["1950-03-04,2022-06-30", "1950-03-04,2024-06-30"], [1], {"conflicting death dates": 2}),
        (["1950-03-04,2022-02-10"] * 12, range(1, 13), {"death followed by months of claims": 1}),
    ],
    ids=["before birth", "two deaths", "claims after death"],
)
def test_impossible_death_is_rejected_and_counted(tmp_path, rows, claim_months, expected):
    members = "id,born,died\nb,1950-01-01,\n" + "".join(f"a,{row}\n" for row in rows)
    config = build_config(
        tmp_path, members, [("b", "2022-01-01"), *build_monthly_claims(claim_months)], **VITAL_COLUMNS
    )
    assert count_rejections(config) == expected
    assert read_column(config, "death_date")["a"] is None


@pytest.mark.parametrize(
    ("rows", "claim_months", "expected"),
    [
        (["1950-03-04,2022-02-01"], [1, 2, 3, 4], date(2022, 2, 1)),
        (["1950-03-04,2022-02-10"], [1, 2, 12], date(2022, 2, 10)),
        (["2022-02-10,2022-02-01"], [2], date(2022, 2, 1)),
        (["1950-03-04,2022-04-12", "1950-03-04,2022-04-30"], [1], date(2022, 4, 12)),
        (["1950-03-04,2022-01-31", "1950-03-04,2022-12-20"], range(1, 13), date(2022, 12, 20)),
        (["1950-03,2022-04"], [4], date(2022, 4, 30)),
    ],
    ids=["late bills", "one misdated claim", "imputed in month of birth", "imputed day", "corrected", "month only"],
)
def test_plausible_death_is_kept(tmp_path, rows, claim_months, expected):
    members = "id,born,died\n" + "".join(f"a,{row}\n" for row in rows)
    config = build_config(tmp_path, members, build_monthly_claims(claim_months), **VITAL_COLUMNS)
    assert read_column(config, "death_date") == {"a": expected}


def test_column_of_impossible_deaths_is_rejected(tmp_path):
    members = "id,born,died\na,1950-01-01,\n" + "".join(f"p{index},1950-03-04,1949-01-01\n" for index in range(20))
    assert "patients.death_date=died" in get_error_message(build_config(tmp_path, members, **VITAL_COLUMNS))


@pytest.mark.parametrize("footer", ["Total,,,", "Grand total,2015,,", ",,Total,", "Exported on 3 March 2024,,,"])
def test_footer_row_is_not_parsed_as_member(tmp_path, footer):
    members = f"id,born,sex,died\na,1950-03-04,F,\n{footer}\n"
    config = build_config(tmp_path, members, sex="sex", **VITAL_COLUMNS)
    assert count_rejections(config) == {"row of totals or notes": 1}
    assert list(read_column(config, "sex")) == ["a"]


def test_age_on_shifted_dates_is_age_at_claim_date(tmp_path):
    rng = random.Random(0)
    ages = {f"p{index}": rng.randrange(20, 90) for index in range(150)}
    years = {patient_id: rng.randrange(2100, 2200) for patient_id in ages}
    members = "id,born\n" + "".join(
        f"{patient_id},{years[patient_id] - age}-03-01\n" for patient_id, age in ages.items()
    )
    claims = [(patient_id, f"{year}-06-01") for patient_id, year in years.items()]
    config = build_config(tmp_path, members, claims, birth_date="born")
    config["prediction"] = {"targets": ["N18"], "min_patients": 5, "min_codes": 1}
    with open(config["source"]["path"], "a") as file:
        file.writelines(f"{patient_id},{day},N18.6\n" for patient_id, day in claims[::2])
    feature_directory = run_pipeline(config, "cohort").get_directories("profiles")[0]
    rows = pd.concat(block.rows.to_pandas() for block in read_blocks(feature_directory, FeatureRows))
    assert dict(zip(rows.patient_id, rows.age, strict=True)) == ages


def test_age_on_unshifted_dates_is_age_at_reference_date(tmp_path):
    results = run_pipeline(build_config(tmp_path, "id,born\na,1950-03-04\n", birth_date="born"), "ingest")
    (history,) = (history for history in read_histories(results) if history.events.patient_count)
    assert demographics.resolve_demographics(history.people, date(2024, 12, 31), history.events).age.tolist() == [74]


def test_engines_agree_on_spans_deaths_and_inputs(spark, tmp_path):
    rows = ["a,1950-03-04,2022-02-10,,2022-06,HMO", "a,1950-03-04,2022-02-10,2022-07,,PPO", "Total,,,,,"]
    members = "\n".join(["id,born,died,start,end,plan", *rows])

    def ingest_on_engine(engine):
        claims = build_monthly_claims(range(1, 13))
        config = build_config(tmp_path / engine, members, claims, inputs="plan", **VITAL_COLUMNS, **COVERAGE_COLUMNS)
        results = run_pipeline(config, "ingest", engine=engine)
        rejections = results.table("rejected").select(["row", "reason"]).sort_by("row").to_pylist()
        return results.table("patients").to_pylist(), rejections, read_custom_attributes(results, date(2022, 12, 31))

    assert ingest_on_engine("spark") == ingest_on_engine("embedded")
