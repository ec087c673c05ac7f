"""Visits count each payment once, and support as-of queries for any date."""

import random

import pandas as pd
import pytest

from tests.helpers.stored_histories import read_histories, read_population, read_visits
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    run_ingest_stage,
    run_with_config,
    write_input_file,
)

HEADER = "id,claim,day,received,dx,paid,place"
SOURCE = {"date": "day", "received": "received", "claim": "claim", "amount": "paid", "setting": "place"}
NEVER = "2999-12-31"


def ingest_rows(directory, rows, **source):
    write_input_file(directory, "a.csv", "\n".join([HEADER, *rows, "z,999,2014-01-01,,4019,1,"]) + "\n")
    return run_ingest_stage(directory, SOURCE | source)


def get_visit_rows(results):
    visits = read_visits(results).query("patient != 'z'")
    return sorted(visits[["day", "setting", "amount", "received", "until"]].itertuples(index=False, name=None))


def test_claim_without_code_amount_or_id_is_visit(tmp_path):
    rows = ["a,1,2014-01-01,,,40,ER", "a,2,2014-01-02,,486,,IP", "a,,2014-01-03,2013-01-01,,,"]
    assert get_visit_rows(ingest_rows(tmp_path, rows)) == [
        ("2014-01-01", "emergency", 40, "2014-01-01", NEVER),
        ("2014-01-02", "inpatient", 0, "2014-01-02", NEVER),
        ("2014-01-03", "", 0, "2014-01-03", NEVER),
    ]


def test_source_without_claim_ids_has_visits(tmp_path):
    results = ingest_rows(tmp_path, ["a,1,2014-01-01,2014-02-01,,40,ER"], claim=None, amount=None)
    assert get_visit_rows(results) == [("2014-01-01", "emergency", 0, "2014-02-01", NEVER)]
    assert not read_population(results)["has_amounts"]


def test_undated_claims_produce_no_visits(tmp_path):
    results = ingest_rows(tmp_path, ["a,1,,,486,40,ER"], date=None, received=None)
    assert read_visits(results).empty
    assert set(results.table("claims")["setting"].to_pylist()) == {"emergency", None}


def test_reversed_claim_has_one_visit_until_reversal(tmp_path):
    rows = [
        "a,1,2014-01-01,2014-02-01,486,100,OP",
        "a,1,2014-01-01,2014-02-01,4019,100,OP",
        "a,1,2014-01-01,2014-03-01,486,-100,OP",
        "a,1,2014-01-01,2014-04-01,486,90,IP",
    ]
    assert get_visit_rows(ingest_rows(tmp_path, rows)) == [
        ("2014-01-01", "inpatient", 90, "2014-04-01", NEVER),
        ("2014-01-01", "outpatient", 100, "2014-02-01", "2014-03-01"),
    ]


def test_duplicate_updates_amount_and_setting_when_received(tmp_path):
    rows = [
        "a,1,2014-01-01,2014-02-01,486,,OP",
        "a,1,2014-01-01,2014-03-01,486,70,ER",
        "a,1,2014-01-01,2014-04-01,,70,",
    ]
    results = ingest_rows(tmp_path, rows)
    assert get_visit_rows(results) == [
        ("2014-01-01", "emergency", 70, "2014-03-01", NEVER),
        ("2014-01-01", "outpatient", 0, "2014-02-01", "2014-03-01"),
    ]
    assert sorted(results.table("claims")["setting"].to_pylist(), key=str) == [None, "emergency"]


def generate_overlapping_rows(seed, patient_count=1500):
    """Return rows with few distinct ids, dates and amounts, so that they duplicate and adjust each other."""
    rng = random.Random(seed)
    rows = []
    for patient in range(patient_count):
        for _ in range(rng.randint(2, 8)):
            amount = rng.choice([40, 40, 60, 100, 0])
            rows.append(
                {
                    "id": f"p{patient}",
                    "claim": rng.choice(["1", "1", "2", "2", "3", ""]),
                    # The line id is the absolute amount, so no two rows conflict.
                    "line": amount,
                    "day": f"2014-01-0{rng.choice([1, 1, 1, 2, 4])}",
                    "received": f"2014-01-0{rng.randint(1, 5)}",
                    "dx": rng.choice(["486", "486", "4280", ""]),
                    "paid": rng.choice([amount, amount, amount, -amount, -amount, ""]),
                    "place": rng.choice(["IP", "ER", "office", ""]),
                    "status": rng.choice("PPPPPR"),
                }
            )
    return pd.DataFrame(rows)


def select_as_of(results, day):
    """Return the visits and the codes that were active on `day`."""
    visits = read_visits(results).query("received <= @day < until")
    day_offset = (pd.Timestamp(day) - pd.Timestamp(0)).days
    codes = set()
    for events in (history.events for history in read_histories(results)):
        ids, tokens, withdrawn = events.patient_ids.to_pylist(), events.tokens.to_pylist(), events.withdrawn
        for records, is_active in (
            (events, events.received <= day_offset),
            (withdrawn, (withdrawn.received <= day_offset) & (day_offset < withdrawn.until)),
        ):
            active_events = zip(
                records.patient[is_active], records.day[is_active], records.code[is_active], strict=True
            )
            codes.update((ids[patient], event_day, tokens[code]) for patient, event_day, code in active_events)
    return sorted(visits.drop(columns="until").itertuples(index=False, name=None)), codes


@pytest.mark.parametrize(
    ("seed", "source"),
    [
        (0, {}),
        (1, {"position": "line"}),
        pytest.param(2, {"reversal": {"when": "status = 'R'"}}, marks=pytest.mark.spark),
    ],
    ids=["negative copies", "a row for each code", "marked reversals"],
)
def test_later_rows_do_not_change_as_of_snapshot(request, tmp_path, seed, source):
    engine = "spark" if "reversal" in source and request.getfixturevalue("spark") else "embedded"

    def ingest_frame(name, rows):
        write_input_file(tmp_path / name, "a.csv", rows.to_csv(index=False))
        return run_ingest_stage(tmp_path / name, SOURCE | {"line": "line"} | source, engine=engine)

    rows = generate_overlapping_rows(seed)
    full_results = ingest_frame("all", rows)
    final = read_visits(full_results).query("until == @NEVER")
    assert final.amount.sum() == float(full_results.facts("ingest")["money"]["kept"])
    for day in ["2014-01-03"] if engine == "spark" else ["2014-01-02", "2014-01-03", "2014-01-04"]:
        truncated_results = ingest_frame(day, rows.query("day <= @day and received <= @day"))
        assert select_as_of(full_results, day) == select_as_of(truncated_results, day)
        assert select_as_of(truncated_results, day)[0] == select_as_of(truncated_results, "2015-01-01")[0]


def test_changed_setting_changes_only_visits_digest(tmp_path):
    def compute_digests(name, care_setting, **sections):
        rows = "".join(f"p{n % 50},{n},2014-01-01,,486,5,{care_setting if n == 7 else 'office'}\n" for n in range(200))
        write_input_file(tmp_path / name, "a.csv", f"{HEADER}\n{rows}")
        stage_digests = run_ingest_stage(tmp_path / name, SOURCE, **sections).manifest.stages["ingest"].digests
        return stage_digests["histories.visits"], stage_digests["histories.events"]

    first, changed = compute_digests("first", "IP"), compute_digests("changed", "ER")
    assert first[0] != changed[0]
    assert first[1] == changed[1]
    assert compute_digests("partitioned", "inpatient", events_per_task=30) == first


def test_source_without_codes_contributes_cost(tmp_path):
    medical = write_input_file(tmp_path, "a.csv", f"{HEADER}\na,1,2014-01-01,,486,100,IP\n")
    drugs = write_input_file(tmp_path, "b.csv", "id,fill,day,paid\na,1,2014-01-05,7\nb,2,2014-01-06,8\n")
    pharmacy = {"path": str(drugs), "patient": "id", "date": "day", "claim": "fill", "amount": "paid"}
    pharmacy["setting"] = {"name": "Rx"}
    sources = [SOURCE | {"path": str(medical), "patient": "id", "diagnoses": "dx"}, pharmacy]
    config = build_input_config(tmp_path, sources, shared_patient_ids=True)

    stdout = run_with_config("check", config).out
    assert [line.split() for line in stdout.splitlines() if line.startswith(("inpatient", "pharmacy"))] == [
        ["inpatient", "1", "100.00"],
        ["pharmacy", "2", "15.00"],
    ]
    population = read_population(run_ingest_stage(tmp_path, sources, shared_patient_ids=True))
    assert population["care_settings"] == ["inpatient", "pharmacy"]
    assert population["has_amounts"]
    assert "columns of codes" in get_error_message(build_input_config(tmp_path, [pharmacy]))
