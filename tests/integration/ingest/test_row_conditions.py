"""`keep`, `drop` and `reversal.when` select rows by their values, on either engine."""

import pytest

from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)

SOURCE = {"date": "day", "claim": "claim", "amount": "paid"}
STATUSES = ["PAID", "Denied", "denied - duplicate", "", "NULL", "01", "1.0", "0", "UNKNOWN"]


def write_statuses(directory):
    rows = [f"p{index},{index},2014-01-01,486,10,{status},{index % 2}" for index, status in enumerate(STATUSES)]
    write_input_file(directory, "a.csv", "\n".join(["id,claim,day,dx,paid,status,parity", *rows]) + "\n")


def get_kept_indices(results):
    return [int(patient[1:]) for patient, *_ in read_event_tuples(results)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"drop": {"status": "DENIED"}}, [0, 2, 3, 4, 5, 6, 7, 8]),
        ({"drop": {"status": "denied*"}}, [0, 3, 4, 5, 6, 7, 8]),
        ({"keep": {"status": ["paid", 1]}}, [0, 5, 6]),
        ({"keep": {"status": 0}}, [7]),
        ({"keep": {"status": None}}, [3, 4, 8]),
        ({"keep": {"status": "unknown"}}, [8]),
        ({"keep": {"status": "*"}}, [0, 1, 2, 5, 6, 7]),
        ({"keep": {"status": "denied*", "parity": 1}}, [1]),
        ({"keep": [{"status": "paid"}, {"parity": 1}]}, [0, 1, 3, 5, 7]),
        ({"keep": {"parity": 1}, "drop": {"status": "denied"}}, [3, 5, 7]),
        ({"keep": {"absent": "", "parity": 1}, "optional": "absent"}, [1, 3, 5, 7]),
        ({"keep": {"dx": "486", "id": "p2"}}, [2]),
    ],
)
def test_ingest_selects_rows_by_value(tmp_path, rules, expected):
    write_statuses(tmp_path)
    results = run_ingest_stage(tmp_path, SOURCE | rules)
    assert get_kept_indices(results) == expected
    assert float(results.facts("ingest")["money"]["filtered"]) == 10 * (len(STATUSES) - len(expected))


@pytest.mark.usefixtures("spark")
def test_drop_combines_with_sql_filter_on_derived_column(tmp_path):
    write_statuses(tmp_path)
    rules = {"derive": {"initial": "left(status, 1)"}, "drop": {"initial": "d"}, "filter": "parity = '0'"}
    assert get_kept_indices(run_ingest_stage(tmp_path, SOURCE | rules, engine="spark")) == [0, 4, 6, 8]


def test_drop_applies_to_patient_table(tmp_path):
    write_statuses(tmp_path)
    rows = "".join(f"p{index},F,active\np{index},M,deleted\n" for index in range(len(STATUSES)))
    (tmp_path / "members.csv").write_text("id,sex,state\n" + rows)
    patients = {"path": str(tmp_path / "members.csv"), "patient": "id", "sex": "sex", "drop": {"state": "deleted"}}
    assert set(run_ingest_stage(tmp_path, SOURCE, patients=patients).table("patients")["sex"].to_pylist()) == {"F"}


def test_keep_does_not_hide_malformed_row(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx,status\na,486,PAID\nb,486,PAID\nc,486,PAID,extra\n")
    assert run_ingest_stage(tmp_path, {"keep": {"status": "PAID"}, "max_rejected": 1}).count_rows("rejected") == 1


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"drop": {"statsu": "DENIED"}}, "source.drop: no column statsu"),
        ({"reversal": {"when": {"statsu": "R"}}}, "source.reversal.when: no column statsu"),
        ({"keep": {"status": []}}, "at least 1 item"),
        ({"drop": {}}, "at least 1 item"),
    ],
)
def test_ingest_rejects_invalid_condition(tmp_path, rules, message):
    write_statuses(tmp_path)
    assert message in get_error_message(build_input_config(tmp_path, SOURCE | rules))


def test_reversal_by_value_needs_no_spark(tmp_path):
    rows = "a,1,2014-01-01,486,100,P\na,1,2014-01-01,486,100,R\nb,2,2014-01-01,4280,7,P\n"
    write_input_file(tmp_path, "a.csv", "id,claim,day,dx,paid,status\n" + rows)
    results = run_ingest_stage(tmp_path, SOURCE | {"reversal": {"when": {"status": "R"}}})
    assert results.table("claims")["amount"].to_pylist() == [7]


def test_amount_without_claim_id_counts_each_row(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,day,dx,paid\na,2014-01-01,486,10\na,2014-01-01,486,10\nTotal,,,20\n")
    results = run_ingest_stage(tmp_path, {"date": "day", "amount": "paid"})
    assert results.table("claims")["amount"].to_pylist() == [10, 10]
