"""Each input variant produces the clean file's events, or an error that names the cause."""

import gzip
import itertools
import re
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.ingest.parsing import dates
from claims_spark.sources.discovery import find_files
from claims_spark.sources.formats import delimited
from claims_spark.storage.path import StoragePath
from tests.helpers.input_forms import (
    CLEAN_CSV,
    EQUIVALENT_CSVS,
    EXPECTED_EVENTS,
    build_csv_with_dates,
    build_parquet,
    get_rejected_rows,
)
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)


@pytest.fixture
def ingest_file(tmp_path):
    """Return a function that ingests a file, returns its events, and sets its own `results` attribute."""
    counter = itertools.count()

    def ingest_file(content, name="claims.csv", **source_options):
        directory = tmp_path / str(next(counter))
        write_input_file(directory, name, content)
        ingest_file.results = run_ingest_stage(directory, {"date": "day", "max_rejected": 1} | source_options)
        return set(read_event_tuples(ingest_file.results))

    return ingest_file


@pytest.fixture
def get_ingest_error(tmp_path):
    """Return a function that ingests an invalid file and returns the error message."""

    def get_ingest_error(content, name="claims.csv", **source_options):
        write_input_file(tmp_path, name, content)
        return get_error_message(build_input_config(tmp_path, {"date": "day"} | source_options), "ingest")

    return get_ingest_error


def get_codes(events):
    return {code for *_, code in events}


def build_code_csv(*values):
    return "id,day,dx\n" + "".join(f'p{index},2014-01-01,"{value}"\n' for index, value in enumerate(values))


def build_amount_csv(*values):
    return "id,day,dx,claim,paid\n" + "".join(
        f'a,2014-01-01,486,{index},"{value}"\n' for index, value in enumerate(values)
    )


@pytest.mark.parametrize("dialect", EQUIVALENT_CSVS)
def test_csv_dialect_produces_expected_events(ingest_file, dialect):
    assert ingest_file(EQUIVALENT_CSVS[dialect]) == EXPECTED_EVENTS
    assert get_rejected_rows(ingest_file.results) == []


def test_gzip_file_is_decompressed(ingest_file):
    assert ingest_file(gzip.compress(CLEAN_CSV.encode()), "claims.CSV.GZ") == EXPECTED_EVENTS


def test_declared_utf16_is_decoded(ingest_file):
    assert ingest_file(CLEAN_CSV.encode("utf-16"), encoding="utf-16") == EXPECTED_EVENTS


def test_declared_cp1252_is_decoded(ingest_file):
    assert ("é7", "2014-05-30", "icd9cm", "0389") in ingest_file(
        CLEAN_CSV.replace("007", "é7").encode("cp1252"), encoding="cp1252"
    )


@pytest.mark.parametrize(
    ("days", "date_format"),
    [
        (("19873", "19875", "20059"), "sas"),
        (("41789", "41791", "41975.5"), "excel"),
        (("05302014", "06012014", "12022014"), "MMddyyyy"),
    ],
)
def test_declared_date_format_is_parsed(ingest_file, days, date_format):
    assert ingest_file(build_csv_with_dates(*days), date_format=date_format) == EXPECTED_EVENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV.replace("007", "é7").encode("cp1252"), "not utf-8 text: set `encoding`"),
        ((CLEAN_CSV + "1,2014-01-01,486,\n" * 30_000 + "é7,2014-01-01,486,\n").encode("cp1252"), "not utf-8 text"),
        (CLEAN_CSV.encode("utf-16-le"), "not utf-8 text"),
        (
            build_csv_with_dates("05/03/2014", "06/01/2014", "12/02/2014"),
            "could be day-first or month-first.*date_format",
        ),
        (build_csv_with_dates("30/05/2014", "06/13/2014", "12/02/2014"), "mixes day-first and month-first"),
        (build_csv_with_dates("19873", "19875", "20059"), 'date_format: "sas"'),
        (build_code_csv("389", "4019", "25000"), "dx has lost its leading zeros.*389 may be 0389"),
        (build_code_csv("42", "401"), "lost its leading zeros"),
        (build_parquet(id=["a", "b"], day=[20140101] * 2, dx=[389, 4019]), "lost its leading zeros"),
        (CLEAN_CSV.replace("day", "days"), "source.date: no column day in claims.csv; did you mean days"),
        (CLEAN_CSV.replace("dx2", "DX1"), "two columns named"),
        ("", "is empty"),
        (CLEAN_CSV + "7,2014-01-01," + "4" * 2**21 + ",\n", "limit of 1 MB"),
        (CLEAN_CSV + "7,2014-01-01,486,\n" * 300 + "7," * 2**20, "limit of 1 MB"),
        ("id,day,dx," + ",".join(f"c{index}" for index in range(10_000)), "limit of 10,000"),
    ],
    ids=range(15),
)
def test_unreadable_input_error_names_cause(get_ingest_error, content, message):
    assert re.search(message, get_ingest_error(content))


def test_truncated_gzip_file_is_rejected(get_ingest_error):
    rows = "".join(f"{index},2014-01-01,486,\n" for index in range(50_000))
    assert "cut short" in get_ingest_error(gzip.compress((CLEAN_CSV + rows).encode())[:-5000], "claims.csv.gz")


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (("38", "38.9", "428", "401.9", "8.45"), {"038", "0389", "428", "4019", "00845"}),
        (("486.0", "401.90", "250.00"), {"486", "4019", "25000"}),
        (("4019.0", "486.0", "25000.0"), {"4019", "486", "25000"}),
        (("389", "0389", "4019"), {"389", "0389", "4019"}),
        (("401", "250", "585"), {"401", "250", "585"}),
        (("518.81, J96.00", "I1A.0", "U99.9"), {"51881", "J9600", "I1A0", "U999"}),
    ],
)
def test_damaged_and_unlisted_codes_are_normalized(ingest_file, values, codes):
    assert get_codes(ingest_file(build_code_csv(*values))) == codes


@pytest.mark.parametrize("dtype", [pa.float32(), pa.float64(), pa.decimal128(5, 2)])
def test_numeric_code_with_lost_trailing_zero_maps_to_parent(ingest_file, dtype):
    codes = pa.array([Decimal(code) for code in ("38.9", "428.0", "250.01")]).cast(pa.string()).cast(dtype)
    content = build_parquet(
        id=[1234567890123456.0] * 3, day=pa.array([datetime(2014, 1, 1, 23)] * 3, pa.timestamp("ns")), dx=codes
    )
    assert ingest_file(content) == {
        ("1234567890123456", "2014-01-01", "icd9cm", code) for code in ("0389", "428", "25001")
    }


def test_icd_version_precedence_is_column_then_syntax_then_date(ingest_file):
    rows = ["a,2015-09-30,E8809,", "b,2015-10-01,E8809,", "c,2016-01-01,E8809,9", "d,2014-01-01,E8809,0"]
    rows += ["e,2014-01-01,E88.09,", "f,2016-01-01,4019,", "g,2014-01-01,I10,", "h,2014-01-01,E119,"]
    events = ingest_file("id,day,dx,v\n" + "\n".join(rows), version="v")
    assert {patient for patient, _, system, _ in events if system == "icd9cm"} == {"a", "c", "f"}
    assert len(events) == 8


def test_declared_system_overrides_version_column(ingest_file):
    assert ingest_file("id,day,dx,v\na,2150-01-01,E8809,10", version="v", system="icd9cm") == {
        ("a", "2150-01-01", "icd9cm", "E8809")
    }


def test_diagnoses_procedures_and_drugs_use_separate_systems(ingest_file):
    events = ingest_file(
        "id,day,dx,pr,rx\na,2014-01-01,5856,5856,0002-1433", procedures="pr", other_codes={"ndc": "rx"}
    )
    assert {event[2:] for event in events} == {("icd9cm", "5856"), ("icd9proc", "5856"), ("ndc", "00002-1433")}


def test_invalid_values_are_rejected_with_row_numbers(ingest_file):
    invalid_rows = [
        "8,2014-02-30,486,",
        "",
        "8,9999-12-31,486,",
        "8,486",
        ",2014-01-01,486,",
        "8,,486,",
        "8,2014-01-01,F_,banana",
        "1.2E+11,2014-01-01,486,",
    ]
    assert ingest_file(CLEAN_CSV + "\n".join(invalid_rows)) == EXPECTED_EVENTS
    assert get_rejected_rows(ingest_file.results) == [
        (5, "impossible date"),
        (7, "placeholder date"),
        (8, "row with more or fewer fields than the header"),
        (9, "no patient id"),
        (10, "no date"),
        (11, "masked code"),
        (11, "not a code of its system"),
        (12, "patient id rounded by a spreadsheet"),
    ]


@pytest.mark.parametrize("unclosed_row", ['8,"2014-01-01,486,,\n', '8,2014-01-01,486,,"a note\n'])
def test_rows_after_unclosed_quote_are_all_counted(ingest_file, unclosed_row):
    assert (
        ingest_file(CLEAN_CSV.replace("\n", ",note\n") + unclosed_row + "9,2014-01-01,486,,\n" * 20) == EXPECTED_EVENTS
    )
    assert len(get_rejected_rows(ingest_file.results)) == 21


@given(st.lists(st.text('ab,"\n', max_size=12), min_size=20, max_size=60), st.integers(60, 300))
@pytest.mark.slow
def test_block_size_does_not_change_parsed_rows(tmp_path, monkeypatch, notes, block_bytes):
    quoted = ['"<' + note.replace('"', '""') + '>"' for note in notes]
    content = "id,note,a,b,c,d,e,f,g,h,i,j,k,l\n" + "".join(
        f"{index},{note}{',1' * 12}\n" for index, note in enumerate(quoted)
    )
    monkeypatch.setattr(delimited, "_BYTES_PER_BLOCK", block_bytes)
    (file,) = find_files([StoragePath.parse(write_input_file(tmp_path, "a.csv", content))]).files
    blocks = list(delimited.inspect_delimited(file, "utf-8", ["id"], {}).read_batches(0, ["id", "note"]))
    assert [note for rows in blocks for note in rows.get_column("note").to_pylist()] == [f"<{note}>" for note in notes]
    assert [row_number for rows in blocks for row_number in rows.row_numbers] == list(range(2, len(notes) + 2))


@given(
    st.dates(date(1901, 1, 1), date(2250, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y", "%Y/%m/%d"]),
)
def test_date_round_trips_through_each_format(day, date_format):
    assert date(1970, 1, 1) + timedelta(dates.parse_day(day.strftime(date_format), dates.MONTH_FIRST).day) == day


@pytest.mark.parametrize(
    "amount_strings", [["1234.5", "-12", ""], ["$1,234.50", "(12.00)", "NA"], ["1.234,50 €", "12,00-", "?"]]
)
def test_amount_formats_are_parsed(ingest_file, amount_strings):
    ingest_file(build_amount_csv(*amount_strings), claim="claim", amount="paid")
    paid = {row["claim_id"]: row["amount"] for row in ingest_file.results.table("claims").to_pylist()}
    assert paid == {"0": Decimal("1234.5"), "1": -12, "2": None}
    assert get_rejected_rows(ingest_file.results) == []


def test_ambiguous_amount_requires_decimal_option(get_ingest_error):
    assert "set decimal" in get_ingest_error(build_amount_csv("1,234", "12"), claim="claim", amount="paid")


def test_date_error_suggests_month_first_before_day_first(get_ingest_error):
    message = get_ingest_error(CLEAN_CSV.splitlines()[0] + "\n1,01022014,486,\n2,03042014,486,\n")
    assert message.index("%m%d%Y") < message.index("%d%m%Y")
