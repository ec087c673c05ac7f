"""Days' supply and lab results, from the files to the stored histories."""

import json
import re
from datetime import date

import pytest

from claims_spark.common.arrays import from_epoch_day, to_epoch_day
from tests.helpers.stored_histories import read_histories
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    run_ingest_stage,
    run_pipeline,
    run_with_config,
    write_input_file,
)

FILLS = """id,filled,posted,claim,dx,ndc,days,paid
a,2020-01-01,2020-01-03,1,E119,00093104801,30,10
a,2020-01-01,2020-01-03,1,E119,00093104801,30,10
a,2020-02-01,2020-02-03,2,E119,00093104801,90,25
a,2020-02-01,2020-03-10,2,E119,00093104801,-90,-25
b,2020-01-05,2020-01-05,3,,00378180001,30.000,0
b,2020-01-05,2020-03-10,4,,00378180001,-30,0
b,2020-01-09,2020-01-09,5,,00378180001,,7
"""
LABS = """id,drawn,posted,test,result,units
a,2020-01-01,2020-01-02,A1C,8.1,%
a,2020-01-01,2020-03-10,A1C,8.4,percent
a,2020-02-01,2020-04-01,A1C,10.2 %,
b,2020-01-01,2020-01-01,GLU,"5,6",MMOL/L
b,2020-01-02,2020-01-02,GLU,see note,mmol/l
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("measurements")
    common = {"patient": "id", "received": "posted"}
    fills = {"name": "fills", "path": str(write_input_file(directory, "fills.csv", FILLS)), "date": "filled"}
    fills |= {"diagnoses": "dx", "other_codes": {"ndc": "ndc"}, "days_supply": "days", "claim": "claim"}
    labs = {"name": "labs", "path": str(write_input_file(directory, "labs.csv", LABS)), "date": "drawn"}
    labs |= {"other_codes": {"local": "test"}, "value": "result", "unit": "units"}
    return run_ingest_stage(directory, [common | fills | {"amount": "paid"}, common | labs], shared_patient_ids=True)


def read_entries(results, field, as_of, get_values):
    entries = []
    for block in read_histories(results):
        known = getattr(block, field).select_as_of(to_epoch_day(as_of))
        ids = block.events.patient_ids.take(known.patient).to_pylist()
        days = [str(from_epoch_day(day)) for day in known.day]
        entries += zip(ids, days, block.events.tokens.take(known.code).to_pylist(), *get_values(known), strict=True)
    return sorted(entries)


def read_fills(results, as_of):
    return read_entries(results, "fills", as_of, lambda fills: [fills.days_supply])


def read_labs(results, as_of):
    return read_entries(results, "labs", as_of, lambda labs: [labs.value, labs.units["unit"].to_numpy()[labs.unit]])


def test_fills_count_once_until_reversed(results):
    assert read_fills(results, date(2020, 3, 9)) == [
        ("a", "2020-01-01", "ndc:00093104801", 30),
        ("a", "2020-02-01", "ndc:00093104801", 90),
        ("b", "2020-01-05", "ndc:00378180001", 30),
    ]


def test_negative_amount_or_days_supply_reverses_fill(results):
    assert read_fills(results, date(2020, 3, 10)) == [("a", "2020-01-01", "ndc:00093104801", 30)]


def test_lab_results_exclude_those_received_later(results):
    assert read_labs(results, date(2020, 3, 9)) == [
        ("a", "2020-01-01", "local:A1C", 8.1, "%"),
        ("b", "2020-01-01", "local:GLU", 5.6, "mmol/L"),
    ]


def test_corrected_lab_result_replaces_original(results):
    assert read_labs(results, date(2020, 4, 1))[:2] == [
        ("a", "2020-01-01", "local:A1C", 8.4, "%"),
        ("a", "2020-02-01", "local:A1C", 10.2, "%"),
    ]


def test_lab_results_make_no_encounter(results):
    encounters = results.table("encounters").to_pylist()
    assert sorted(str(row["start"]) for row in encounters) == ["2020-01-01", "2020-01-05", "2020-01-09"]


def test_fills_default_to_pharmacy_setting(tmp_path):
    write_input_file(tmp_path, "fills.csv", FILLS)
    results = run_ingest_stage(tmp_path, {"date": "filled", "diagnoses": [], "other_codes": {"NDC": "ndc"}})
    assert set(results.table("encounters")["setting"].to_pylist()) == {"pharmacy"}


def build_lab_config(directory, rows, **keys):
    write_input_file(
        directory, "labs.csv", "id,drawn,test,result,units\n" + "".join(f"a,2020-01-01,{row}\n" for row in rows)
    )
    source = {"date": "drawn", "diagnoses": [], "other_codes": {"LOINC": "test"}, "value": "result", "unit": "units"}
    return build_input_config(directory, source | keys)


def test_check_counts_empty_and_unreadable_results(tmp_path):
    config = build_lab_config(tmp_path, ["4548-4,7.2,%", "4548-4,,%", "4548-4,see note,", "4548-4,TNP,"])
    result = run_with_config("check", config)
    assert result.code == 0, result.err
    assert re.search(r"Readable\W+Empty\W+Unreadable\W+source1\W+1\W+1\W+2\b", result.out), result.out


def test_mixed_units_are_refused_with_test_and_units(tmp_path):
    message = get_error_message(build_lab_config(tmp_path, ["2345-7,99,mg/dl", "2345-7,5.5 mmol/l,"]), "ingest")
    assert re.search("loinc:2345-7 is in mg/dL .* and mmol/L .*source.derive", message)


def test_equal_units_are_not_mixed(tmp_path):
    rows = ["2345-7,99,mg/dl", "2345-7,101,MG/DL", "2345-7,98,", "2951-2,140,mEq/L", "2951-2,141,mmol/L"]
    facts = run_pipeline(build_lab_config(tmp_path, rows), "ingest").facts("ingest")
    assert [[unit["unit"] for unit in test["units"]] for test in facts["lab_tests"]] == [["mg/dL"], ["mmol/L"]]


def test_value_column_of_free_text_is_refused(tmp_path):
    message = get_error_message(build_lab_config(tmp_path, ["2345-7,Glucose,"] * 20), "ingest")
    assert "20 values of result in source1 are not lab results" in message


def test_digest_of_labs_changes_only_with_results(tmp_path):
    digests = []
    for row in ("2345-7,99,mg/dl", "2345-7,99.0,MG/DL", "2345-7,98,mg/dl"):
        run_pipeline(build_lab_config(tmp_path, [row]), "ingest", "--force")
        digests.append(json.loads((tmp_path / "out/manifest.json").read_text())["stages"]["ingest"]["digests"])
    assert digests[0]["histories.labs"] == digests[1]["histories.labs"] != digests[2]["histories.labs"]
    assert digests[0]["histories.fills"] == digests[2]["histories.fills"]
