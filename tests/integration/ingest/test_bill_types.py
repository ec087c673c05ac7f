"""A replacement or void bill supersedes the bill that it corrects, from its available date."""

import random
from datetime import date, timedelta
from typing import NamedTuple

import pytest

from tests.helpers.stored_histories import read_visits
from tests.helpers.support import read_event_tuples, run_ingest_stage, write_input_file

TUVA_HEADER = (
    "person_id,claim_id,bill_type_code,paid_amount,claim_start_date,claim_end_date,diagnosis_code_1,paid_date,"
    "claim_line_number,facility_npi,diagnosis_code_type"
)


class Bill(NamedTuple):
    """One claim line. `start`, `end` and `paid_on` count days from 1 January 2023."""

    claim_id: str
    bill_type: str
    amount: int
    start: int = 60
    end: int = 63
    code: str = "J189"
    paid_on: int | None = None
    line: int = 1
    provider: str = ""


def format_day(offset):
    return "" if offset is None else str(date(2023, 1, 1) + timedelta(offset))


def ingest_tuva(directory, bills_by_patient, engine="embedded"):
    lines = [TUVA_HEADER, "bystander,z,,1,2023-01-05,2023-01-05,I10,,1,,icd-10-cm"]
    for patient, bills in bills_by_patient.items():
        for bill in bills:
            fields = [patient, *bill[:3], format_day(bill.start), format_day(bill.end), bill.code]
            lines.append(",".join(map(str, [*fields, format_day(bill.paid_on), bill.line, bill.provider, "icd-10-cm"])))
    write_input_file(directory, "medical_claim.csv", "\n".join(lines) + "\n")
    return run_ingest_stage(directory, {"layout": "tuva"}, engine=engine)


def get_amounts(results, patient):
    return sorted(row["amount"] for row in results.table("claims").to_pylist() if row["patient_id"] == patient)


ORIGINAL = Bill("A", "111", 9000)
#: Each patient's bills, and the amounts that remain.
CASES = {
    "replacement": ([ORIGINAL, Bill("B", "117", 9500)], [9500]),
    "replacement with the same id": ([ORIGINAL, Bill("A", "117", 9500)], [9500]),
    "replacement with a leading zero": ([Bill("A", "0111", 9000), Bill("B", "0117", 9500)], [9500]),
    "replacement listed first": ([Bill("B", "117", 9500), ORIGINAL], [9500]),
    "replacement with other dates": ([ORIGINAL, Bill("B", "117", 9500, 59, 62)], [9500]),
    "replacement with fewer lines": ([ORIGINAL, Bill("A", "111", 50, line=2), Bill("B", "117", 9500)], [9500]),
    "replacement without original": ([Bill("B", "117", 9500)], [9500]),
    "two replacements": ([ORIGINAL, Bill("B", "117", 9500), Bill("C", "117", 9700)], [9700]),
    "two replacements with one id": (
        [Bill("A", "111", 9000, paid_on=70), Bill("A", "117", 9700, paid_on=90), Bill("A", "117", 9500, paid_on=80)],
        [9700],
    ),
    "payer adjustment": ([ORIGINAL, Bill("B", "11I", 8000)], [8000]),
    "offset and replacement": ([ORIGINAL, Bill("B", "117", -9000), Bill("C", "117", 9500)], [9500]),
    "partial refund": ([ORIGINAL, Bill("B", "117", -200)], [-200, 9000]),
    "void": ([ORIGINAL, Bill("B", "118", 9000)], []),
    "void with the same id": ([ORIGINAL, Bill("A", "118", 0)], []),
    "negative void": ([ORIGINAL, Bill("B", "118", -9000)], []),
    "negative void on its posting date": ([ORIGINAL, Bill("B", "118", -9000, 90, 90)], []),
    "void without original": ([Bill("B", "118", 9000)], []),
    "void of a replacement": ([ORIGINAL, Bill("B", "117", 9000), Bill("C", "118", 9000)], []),
    "void and then replacement": ([ORIGINAL, Bill("B", "118", 9000), Bill("C", "117", 9500)], [9500]),
    "void and then new bill": ([ORIGINAL, Bill("B", "118", -9000), Bill("C", "111", 9000)], [9000]),
    "void and then new bill with one id": ([ORIGINAL, Bill("A", "118", 9000), Bill("A", "111", 8000)], [8000]),
    "interim bills": (
        [Bill("A", "112", 40, 1, 30), Bill("B", "114", 50, 31, 40), Bill("C", "117", 60, 31, 40)],
        [40, 60],
    ),
    "late charge": ([ORIGINAL, Bill("B", "115", 30)], [30, 9000]),
    "readmission on the day of discharge": ([ORIGINAL, Bill("B", "117", 500, 63, 66)], [500, 9000]),
    "professional claim in the stay": ([Bill("P", "", 80), Bill("B", "118", 9000)], [80]),
    "other class of bill": ([Bill("A", "131", 80), Bill("B", "117", 9500)], [80, 9500]),
    "other provider": ([Bill("A", "111", 80, provider="1"), Bill("B", "117", 9500, provider="2")], [80, 9500]),
    "one of two visits": (
        [Bill("A", "131", 80, 5, 5, "I10"), Bill("B", "131", 90, 5, 5, "E119"), Bill("C", "137", 95, 5, 5, "E119")],
        [80, 95],
    ),
    "bill paid after the void": ([Bill("A", "118", 0, paid_on=70), Bill("B", "111", 9000, paid_on=80)], [9000]),
}


@pytest.fixture(scope="module", params=["embedded", pytest.param("spark", marks=pytest.mark.spark)])
def case_results(request, tmp_path_factory):
    if request.param == "spark":
        request.getfixturevalue("spark")
    bills = {name: bills for name, (bills, _) in CASES.items()}
    return ingest_tuva(tmp_path_factory.mktemp("bills"), bills, request.param)


@pytest.mark.parametrize("case", CASES)
def test_tuva_applies_frequency_code(case_results, case):
    assert get_amounts(case_results, case) == CASES[case][1]


def test_void_removes_diagnoses(case_results):
    assert "void" not in {patient for patient, *_ in read_event_tuples(case_results)}


def test_superseded_amounts_are_reconciled(case_results):
    amounts_by_category = {name: float(amount) for name, amount in case_results.facts("ingest")["money"].items()}
    assert amounts_by_category["kept"] == 1 + sum(sum(amounts) for _, amounts in CASES.values())
    assert amounts_by_category["kept"] + amounts_by_category["reversed"] == amounts_by_category["read"]


def test_tuva_part_b_bill_is_outpatient(tmp_path):
    claims = ingest_tuva(tmp_path, {"a": [Bill("A", "121", 30, code="Z23")]}).table("claims").to_pylist()
    assert [claim["setting"] for claim in claims if claim["patient_id"] == "a"] == ["outpatient"]


def get_amounts_as_of(results, offset):
    visits = read_visits(results)
    active = visits[(visits.received <= format_day(offset)) & (visits.until > format_day(offset))]
    return sorted(zip(active.patient, active.day, active.amount, strict=True))


def test_original_counts_until_its_correction_is_paid(tmp_path):
    bills = [Bill("A", "111", 9000, paid_on=70), Bill("B", "117", 9500, paid_on=100), Bill("C", "118", 0, paid_on=130)]
    results = ingest_tuva(tmp_path, {"a": bills})
    amounts = [
        [amount for patient, _, amount in get_amounts_as_of(results, offset) if patient == "a"]
        for offset in (69, 70, 99, 100, 129, 130)
    ]
    assert amounts == [[], [9000], [9000], [9500], [9500], []]


def generate_bills(rng):
    """Return random bills with close dates, shared ids and equal amounts, each with a distinct `paid_on`."""
    bills = []
    for paid_on in rng.sample(range(10, 40), rng.randint(2, 7)):
        start = rng.randrange(3)
        bill_type = rng.choice(["111", "111", "117", "118", "131", "137"])
        amount = rng.choice([100, 100, 200, -100])
        code = rng.choice(["I10", "E119"])
        line = rng.randint(1, 2)
        # One claim id has one amount for each line and sign, because conflicting amounts are an error.
        claim_id = f"{rng.choice('AB')}{abs(amount)}"
        bills.append(Bill(claim_id, bill_type, amount, start, start + rng.randrange(3), code, paid_on, line))
    return bills


@pytest.mark.parametrize("offset", [20, 30])
def test_later_bills_do_not_change_as_of_snapshot(tmp_path, offset):
    rng = random.Random(offset)
    bills = {f"p{index}": generate_bills(rng) for index in range(300)}
    available_bills = {
        patient: [bill for bill in patient_bills if bill.paid_on <= offset] for patient, patient_bills in bills.items()
    }
    expected = get_amounts_as_of(ingest_tuva(tmp_path / "earlier", available_bills), offset)
    assert get_amounts_as_of(ingest_tuva(tmp_path / "all", bills), offset) == expected


def test_cms_rif_original_counts_until_replacement_is_processed(tmp_path):
    header = "BENE_ID|CLM_ID|CLM_PMT_AMT|CLM_FREQ_CD|NCH_WKLY_PROC_DT|CLM_FROM_DT|PRNCPAL_DGNS_CD|ICD_DGNS_CD1"
    rows = "a|1|9000|1|10-Mar-2023|01-Mar-2023|J189|\na|2|9500|7|21-Apr-2023|01-Mar-2023|J189|\n"
    write_input_file(tmp_path, "claims.csv", f"{header}\n{rows}")
    results = run_ingest_stage(tmp_path, {"layout": "cms_rif"})
    assert get_amounts_as_of(results, 100) == [("a", "2023-03-01", 9000)]
    assert get_amounts_as_of(results, 110) == [("a", "2023-03-01", 9500)]


def test_cms_rif_applies_frequency_code(tmp_path):
    header = (
        "BENE_ID|CLM_ID|CLM_PMT_AMT|NCH_CLM_TYPE_CD|CLM_FAC_TYPE_CD|CLM_SRVC_CLSFCTN_TYPE_CD|CLM_FREQ_CD|"
        "CLM_FROM_DT|PRNCPAL_DGNS_CD|ICD_DGNS_CD1|REV_CNTR"
    )
    claims = ["a|1|9000|60|1|1|1", "a|2|9500|60|1|1|7", "b|3|9000|60|1|1|1", "b|4|9000|60|1|1|8", "c|5|30|40|1|2|1"]
    rows = [f"{claim}|01-Mar-2023|J189|J189|{center}" for claim in claims for center in ("0120", "0001")]
    write_input_file(tmp_path, "claims.csv", "\n".join([header, *rows]) + "\n")
    actual = run_ingest_stage(tmp_path, {"layout": "cms_rif"}).table("claims").sort_by("patient_id").to_pylist()
    assert [(row["patient_id"], row["amount"], row["setting"]) for row in actual] == [
        ("a", 9500, "inpatient"),
        ("c", 30, "outpatient"),
    ]
