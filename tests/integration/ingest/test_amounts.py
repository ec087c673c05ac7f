"""Amounts sum to the total paid, and cancelling a claim removes its codes."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)

HEADER = "id,claim,day,dx,paid"
SOURCE = {"date": "day", "claim": "claim", "amount": "paid"}
UNRELATED_ROW = "z,999,2014-01-01,4019,1"


def ingest_rows(directory, rows, header=HEADER, engine="embedded", **source):
    write_input_file(directory, "a.csv", "\n".join([header, *rows]) + "\n")
    return run_ingest_stage(directory, SOURCE | source, engine=engine)


def sum_amounts(results):
    return sum(filter(None, results.table("claims")["amount"].to_pylist()))


def get_codes(results, patient="a"):
    return sorted({code for patient_id, *_, code in read_event_tuples(results) if patient_id == patient})


def get_reconciled_amounts(results):
    return {category: Decimal(amount) for category, amount in results.facts("ingest")["money"].items()}


@pytest.mark.parametrize(
    "total",
    [
        "Total,,,,30000.00",
        ",,,,30000.00",
        ',,Grand total,,"$30,000.00"',
        "TOTAL:,300,,300,30000",
        "p1,Subtotal,2014-01-01,,30000",
        "Summe,,,,30000",
        "All patients,,2014-01-01,,30000",
        "p1,,2014-01-01,Total,30000",
    ],
)
def test_total_row_is_not_counted_twice(tmp_path, total):
    results = ingest_rows(tmp_path, [*(f"p{index},{index},2014-01-01,486,100.00" for index in range(300)), total])
    assert sum_amounts(results) == 30_000
    assert get_reconciled_amounts(results)["rejected"] == 30_000


def test_subtotal_rows_do_not_exceed_rejection_limit(tmp_path):
    rows = [row for index in range(5) for row in (f"p{index},{index},2014-01-01,486,10", f"p{index} Total,,,,10")]
    assert sum_amounts(ingest_rows(tmp_path, rows)) == 50


@pytest.mark.parametrize("row", ["a,1,2014-01-01,,40", "a,,2014-01-01,,40", "a,1,2014-01-01,Total hip,40"])
def test_claim_without_code_keeps_amount(tmp_path, row):
    assert sum_amounts(ingest_rows(tmp_path, [row, UNRELATED_ROW], max_rejected=1)) == 41


def test_rejected_amount_over_limit_fails_ingest(tmp_path):
    rows = [*(f"p{index},{index},2014-01-01,486,1" for index in range(300)), "a,x,never,486,300"]
    write_input_file(tmp_path, "a.csv", "\n".join([HEADER, *rows]))
    assert "50.0% of the rows, codes or money" in get_error_message(build_input_config(tmp_path, SOURCE))


@pytest.mark.parametrize(("amounts", "total"), [((40, 40, 40), 120), ((40, 50, 60), 150)])
def test_lines_on_different_dates_are_summed(tmp_path, amounts, total):
    rows = [f"a,1,2014-01-0{day},486,{amount}" for day, amount in enumerate(amounts, 1)]
    assert sum_amounts(ingest_rows(tmp_path, rows)) == total


def test_amount_in_scientific_notation_is_parsed(tmp_path):
    assert sum_amounts(ingest_rows(tmp_path, ["a,1,2014-01-01,486,1.2345E+03", "a,2,2014-01-01,486,5e-1"])) == 1235


def test_missing_value_marker_has_no_amount(tmp_path):
    rows = [
        f"a,{index},2014-01-01,486,{amount}" for index, amount in enumerate(["-9", "-9.00", "refused", "999", "-90"])
    ]
    results = ingest_rows(tmp_path, rows, missing=["-9", "Refused", "999"])
    assert sum_amounts(results) == 909
    assert results.count_rows("claims") == 5
    assert results.count_rows("rejected") == 0


def test_duplicate_row_is_counted_once(tmp_path):
    results = ingest_rows(tmp_path, ["a,1,2014-01-01,486,40", "a,1,2014-01-01,4019,40", "a,1,2014-01-01,486,40"])
    assert sum_amounts(results) == 40
    assert get_codes(results) == ["4019", "486"]


def test_conflicting_amounts_for_one_claim_are_rejected(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,claim,dx,paid\na,1,486,5\na,1,486,6\n")
    assert "source.line" in get_error_message(build_input_config(tmp_path, {"claim": "claim", "amount": "paid"}))


CANCELLATION_CASES = {
    "new id": ["a,1,2014-01-01,486,100", "a,2,2014-01-01,486,-100"],
    "later day": ["a,1,2014-01-01,486,100", "a,2,2014-02-01,486,(100.00)"],
    "a credit": ["a,1,2014-01-01,486,100", "a,2,2014-01-01,486,100.00 CR"],
    "copy first": ["a,2,2014-01-01,486,-100", "a,1,2014-01-01,486,100"],
    "same id": ["a,1,2014-01-01,486,100", "a,1,2014-01-01,486,-100"],
    "a row for each code": [
        f"a,{index},2014-01-01,{dx},{amount}" for index, amount in ((1, 100), (2, -100)) for dx in ("486", "V451")
    ],
    "lines": ["a,1,2014-01-01,486,40", "a,1,2014-01-02,486,60", "a,2,2014-01-01,486,-40", "a,2,2014-01-02,486,-60"],
    "lines in one sum": ["a,1,2014-01-01,486,40", "a,1,2014-01-02,486,60", "a,2,2014-01-01,486,-100"],
    "an unpaid line": [
        "a,1,2014-01-01,486,40",
        "a,1,2014-01-02,V451,0",
        "a,2,2014-01-01,486,-40",
        "a,2,2014-01-02,V451,0",
    ],
}


@pytest.mark.parametrize("case", CANCELLATION_CASES)
def test_negative_copy_cancels_claim(tmp_path, case):
    results = ingest_rows(tmp_path, [*CANCELLATION_CASES[case], UNRELATED_ROW])
    assert sum_amounts(results) == 1
    assert get_codes(results) == []
    assert results.count_rows("claims") == 1


@pytest.mark.parametrize(
    ("rows", "total", "codes"),
    [
        (["a,1,2014-01-01,486,100", "a,2,2014-01-01,486,-30"], 70, ["486"]),
        (["a,1,2014-01-01,486,100", "a,2,2014-03-01,5856,-100"], 0, ["486", "5856"]),
        (["a,1,2014-01-01,486,100", "b,2,2014-01-01,486,-100"], 0, ["486"]),
        (["a,1,2014-01-01,486,100", "a,2,2014-01-01,486,100", "a,3,2014-01-01,486,-100"], 100, ["486"]),
        (["a,1,2014-01-01,486,40", "a,1,2014-01-02,V451,60", "a,2,2014-01-01,486,-40"], 60, ["V451"]),
    ],
    ids=["a part", "another visit", "another patient", "one of two", "one line"],
)
def test_negative_row_cancels_only_matching_rows(tmp_path, rows, total, codes):
    results = ingest_rows(tmp_path, rows)
    assert sum_amounts(results) == total
    assert get_codes(results) == codes


@pytest.mark.parametrize("rebill", [90, 100])
def test_rebill_after_negative_copy_is_kept(tmp_path, rebill):
    rows = ["a,1,2014-01-01,486,100", "a,1,2014-01-01,486,-100", f"a,1,2014-01-01,4280,{rebill}"]
    results = ingest_rows(tmp_path, rows)
    assert sum_amounts(results) == rebill
    assert get_codes(results) == ["4280"]


def test_reversal_matches_claim_id_formatted_as_float(spark, tmp_path):
    rows = [
        "a,101,2014-01-01,486,100,P,",
        "a,102,2014-01-09,486,-100,R,101.0",
        "b,201,2014-01-01,486,70,P,",
        "b,201,2014-01-02,4280,30,P,",
        "b,202,2014-01-09,,,R,201.00",
        "c,301,2014-01-09,486,-5,R,17.0",
        f"{UNRELATED_ROW},P,",
    ]
    reversal = {"when": "status = 'R'", "reverses": "reverses"}
    results = ingest_rows(tmp_path, rows, f"{HEADER},status,reverses", "spark", reversal=reversal)
    assert sum_amounts(results) == 1
    assert [event[0] for event in read_event_tuples(results)] == ["z"]
    assert results.facts("ingest")["sources"]["source1"]["unmatched_reversals"] == 1


def test_rebill_with_reversed_claim_id_is_kept(spark, tmp_path):
    # Each patient has an original, a reversal and a rebill, in a different sender convention.
    scenarios = {
        "negative": [(1, "486", 100, "P"), (1, "486", -100, "R"), (1, "4280", 90, "P")],
        "positive": [(1, "486", 100, "P"), (1, "486", 100, "R"), (1, "4280", 90, "P")],
        "no amount": [(1, "486", 100, "P"), (1, "", "", "R"), (1, "4280", 90, "P")],
        "same amount": [(1, "486", 90, "P"), (1, "486", -90, "R"), (1, "4280", 90, "P")],
        "newest first": [(3, "4280", 90, "P"), (2, "486", -100, "R"), (1, "486", 100, "P")],
    }
    rows = [
        f"{patient_id},1,2014-01-0{','.join(map(str, row))}"
        for patient_id, scenario_rows in scenarios.items()
        for row in scenario_rows
    ]
    results = ingest_rows(tmp_path, rows, f"{HEADER},status", "spark", reversal={"when": "status = 'R'"})
    claims = [(row["patient_id"], row["code"], row["amount"]) for row in results.table("claims").to_pylist()]
    assert sorted(claims) == [(patient_id, "4280", 90) for patient_id in sorted(scenarios)]
    assert {event[3] for event in read_event_tuples(results)} == {"4280"}


def test_claim_id_is_scoped_to_data_source(tmp_path):
    header = "claim_id,claim_line_number,person_id,claim_start_date,paid_amount,diagnosis_code_type,diagnosis_code_1"
    rows = [f"1,1,a,2019-03-04,50,icd-10-cm,I10,{name}" for name in ("medicare", "medicaid", "medicaid")]
    write_input_file(tmp_path, "a.csv", "\n".join([f"{header},data_source", *rows]))
    results = run_ingest_stage(tmp_path, {"layout": "tuva"})
    assert sum_amounts(results) == 100
    assert results.count_rows("claims") == 2


def test_claim_id_is_scoped_to_patient(tmp_path):
    assert sum_amounts(ingest_rows(tmp_path, ["a,1,2014-01-01,486,50", "b,1,2014-01-01,486,50"])) == 100


CLAIM_SCENARIOS = ["paid", "repeated", "cancelled", "rebilled", "adjusted", "undated", "anonymous", "totalled"]
AMOUNT_FORMATTERS = ["{:.2f}".format, '"${:,.2f}"'.format, lambda amount: f"({-amount})" if amount < 0 else f"{amount}"]


def build_claim_rows(index, patient, amount, scenario):
    """Return `(fields, amount, reconciliation category)` for each row of one claim in `scenario`."""
    day = f"2014-01-{index + 1:02}"
    claim = f"{patient},{index},{day},486"
    copy = f"{patient},copy{index},{day},486"
    return {
        "paid": [(claim, amount, "kept")],
        "repeated": [(claim, amount, "kept"), (claim, amount, "merged")],
        "cancelled": [(claim, amount, "reversed"), (copy, -amount, "reversed")],
        "rebilled": [(claim, amount, "reversed"), (claim, -amount, "reversed"), (claim, amount + 1, "kept")],
        "adjusted": [(claim, amount, "kept"), (f"{patient},copy{index},{day},5856", -amount / 2, "kept")],
        "undated": [(f"{patient},{index},9999-12-31,486", amount, "rejected")],
        "anonymous": [(f",{index},{day},486", amount, "rejected")],
        "totalled": [(claim, amount, "kept"), ("Total,,,", amount, "rejected")],
    }[scenario]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 10**8), st.sampled_from(CLAIM_SCENARIOS)), max_size=25),
    st.sampled_from(AMOUNT_FORMATTERS),
    st.randoms(use_true_random=False),
)
@pytest.mark.slow
def test_each_amount_is_reconciled_in_expected_category(tmp_path_factory, claims, format_amount, rng):
    rows = [
        row
        for index, (patient, half_cents, scenario) in enumerate(claims)
        for row in build_claim_rows(index, patient, Decimal(2 * half_cents).scaleb(-2), scenario)
    ]
    expected = {"merged": 0, "reversed": 0, "rejected": 0, "filtered": 0, "kept": 1}
    for _, amount, category in rows:
        expected[category] += amount
    lines = [f"{fields},{format_amount(amount)}" for fields, amount, _ in rows]
    split_index = rng.randint(0, len(lines))
    directory = tmp_path_factory.mktemp("money")
    write_input_file(directory, "b.csv", "\n".join([HEADER, *lines[split_index:], UNRELATED_ROW]))
    results = ingest_rows(directory, lines[:split_index], max_rejected=1)
    assert get_reconciled_amounts(results) == expected | {"read": sum(expected.values())}
    assert sum_amounts(results) == expected["kept"]


ROW_STRATEGY = st.tuples(
    st.sampled_from(["a", "a", "b", "", "Total"]),
    st.sampled_from(["1", "1.0", "2", ""]),
    st.sampled_from(["2014-01-01", "2014-01-01", "2014-01-02", "", "9999-12-31"]),
    st.sampled_from(["486", "4280", "", "junk"]),
    st.sampled_from(["10.10", "-10.10", "20.20", "-20.20", "-30.30", "0", ""]),
)


@given(st.lists(ROW_STRATEGY, max_size=20))
@pytest.mark.slow
def test_kept_and_excluded_amounts_sum_to_amount_read(tmp_path_factory, rows):
    # The line id is the absolute amount, so no two rows conflict.
    lines = [",".join([*row, row[-1].lstrip("-")]) for row in rows]
    directory = tmp_path_factory.mktemp("money")
    results = ingest_rows(directory, [*lines, f"{UNRELATED_ROW},1"], f"{HEADER},line", line="line", max_rejected=1)
    amounts = get_reconciled_amounts(results)
    assert amounts.pop("read") == sum(amounts.values()) == 1 + sum(Decimal(row[-1] or 0) for row in rows)
    assert amounts["kept"] == sum_amounts(results)
