"""Each stay is classified once, as maternity, newborn, planned or unplanned, however it was billed."""

import random

import pandas as pd
import pytest

from claims_spark.records.admission_types import AdmissionType
from claims_spark.records.encounter_view import EncounterView
from tests.helpers.bills import SOURCE, build_bill, ingest_bills, split_stay
from tests.helpers.generated_claims import INDEX, offset_to_date, write_csv
from tests.helpers.stored_histories import read_histories
from tests.helpers.support import run_ingest_stage

KNEE_REPLACEMENT = "0SRC0J9"
HIP_REPLACEMENT = "0SR9019"
#: The diagnoses, the procedure and the expected type of a stay.
ICD10_STAYS = [
    ("J18.9", "", "unplanned"),
    ("U07.1", "", "unplanned"),
    ("M17.11", "", "unplanned"),
    ("M17.11", KNEE_REPLACEMENT, "planned"),
    ("M17", KNEE_REPLACEMENT, "planned"),
    ("M17.11 D62", KNEE_REPLACEMENT, "planned"),
    ("S72.001A M17.11", HIP_REPLACEMENT, "unplanned"),
    ("S72", HIP_REPLACEMENT, "unplanned"),
    ("Z51.11 C50.911", "", "planned"),
    ("A41.9 Z51.11", "", "unplanned"),
    ("N17.9", "0TY00Z0", "planned"),
    ("O80 Z37.0", "", "maternity"),
    ("I10 O24.419", "", "maternity"),
    ("Z34", "", "maternity"),
    ("", "10D00Z1", "maternity"),
    ("K35.80 Z33.1", "", "unplanned"),
    ("Z38.00", "", "newborn"),
    ("P59.9", "", "newborn"),
    ("J21.0 P27.1", "", "unplanned"),
    ("", "", "unplanned"),
]
ICD9_STAYS = [
    ("486", "", "unplanned"),
    ("715.36", "81.54", "planned"),
    ("715", "81.54", "planned"),
    ("820.8", "81.52", "unplanned"),
    ("414.01", "36.12", "planned"),
    ("410.71 414.01", "36.12", "unplanned"),
    ("410", "36.12", "unplanned"),
    ("428.23", "37.94", "unplanned"),
    ("V58.11", "", "planned"),
    ("V57", "", "planned"),
    ("584.9", "55.69", "planned"),
    ("650", "", "maternity"),
    ("V22", "", "maternity"),
    ("V30.00", "", "newborn"),
]


def build_stay(start, end, dx, px="", **columns):
    return build_bill("inpatient", start, end, dx=dx) | {"px": px} | columns


#: The bills of a member with one stay, and its expected type.
BILLED_STAYS = {
    "transfer to rehabilitation": ([build_stay(0, 3, "I63.9"), build_stay(3, 30, "Z44.8")], "unplanned"),
    "complication on a later bill": ([build_stay(0, 3, "Z51.11"), build_stay(4, 30, "A41.9")], "planned"),
    "physician on the first day": (
        [build_stay(0, 0, "D62", paid=900), build_stay(0, 3, "M17.11", KNEE_REPLACEMENT)],
        "planned",
    ),
    "procedure on a later bill": ([build_stay(0, 1, "M17.11"), build_stay(2, 3, "", KNEE_REPLACEMENT)], "planned"),
    "uncoded first bill": ([build_stay(0, 1, ""), build_stay(2, 3, "Z51.11")], "planned"),
    "one code on each row": (
        [build_stay(0, 3, "M17.11", claim="c"), build_stay(0, 3, "D62", KNEE_REPLACEMENT, claim="c")],
        "planned",
    ),
    "uncoded after prenatal care": ([build_bill("office", -40, dx="Z34.90"), build_stay(0, 2, "")], "maternity"),
    "uncoded long after prenatal care": ([build_bill("office", -300, dx="Z34.90"), build_stay(0, 2, "")], "unplanned"),
    "uncoded before prenatal care": ([build_bill("office", 40, dx="Z34.90"), build_stay(0, 2, "")], "unplanned"),
    "pneumonia after prenatal care": ([build_bill("office", -40, dx="Z34.90"), build_stay(0, 2, "J18.9")], "unplanned"),
}


def read_admission_types(results):
    stays = results.table("encounters").to_pandas().query("setting == 'inpatient'")
    assert stays.patient_id.is_unique
    return stays.set_index("patient_id").admission_type.to_dict()


@pytest.mark.parametrize(("system", "stays"), [("icd10cm", ICD10_STAYS), ("icd9cm", ICD9_STAYS)])
@pytest.mark.parametrize("has_claim_ids", [True, False])
def test_stay_type_follows_codes_however_stay_is_split(tmp_path, system, stays, has_claim_ids):
    rng, bills = random.Random(0), []
    for index, (diagnoses, procedure, _) in enumerate(stays * 4):
        stay_bills = split_stay(rng, 0, 20, 5000, diagnoses, max_bills=1 + index // len(stays))
        rng.choice(stay_bills)["px"] = procedure
        bills += [bill | {"id": f"p{index}"} for bill in stay_bills]
    rng.shuffle(bills)
    write_csv(tmp_path, "claims.csv", pd.DataFrame(bills).rename_axis("claim").reset_index())
    source = {key: value for key, value in SOURCE.items() if has_claim_ids or key not in ("claim", "line", "amount")}

    results = run_ingest_stage(tmp_path, source | {"system": system, "procedures": "px"})

    assert read_admission_types(results) == {f"p{index}": stay[2] for index, stay in enumerate(stays * 4)}


def test_admitting_bill_gives_principal_diagnosis(tmp_path):
    bills = [bill | {"id": name} for name, (stay_bills, _) in BILLED_STAYS.items() for bill in stay_bills]
    results = ingest_bills(tmp_path, bills, procedures="px")
    assert read_admission_types(results) == {name: expected for name, (_, expected) in BILLED_STAYS.items()}


def test_visit_has_no_admission_type(tmp_path):
    results = ingest_bills(tmp_path, [build_bill("office", 0, dx="O80"), build_bill("emergency", 5)])
    assert results.table("encounters")["admission_type"].to_pylist() == [None, None]


def test_birth_date_identifies_newborn_without_birth_code(tmp_path):
    stays = {"birth": (0, "R17"), "uncoded": (12, ""), "infection": (12, "J21.0"), "older": (60, "")}
    bills = [build_bill("inpatient", day, day + 2, dx=dx) | {"id": name} for name, (day, dx) in stays.items()]
    source = {"path": write_csv(tmp_path, "claims.csv", pd.DataFrame(bills).rename_axis("claim").reset_index())}
    members = write_csv(tmp_path, "members.csv", pd.DataFrame({"id": list(stays), "born": INDEX}))

    results = run_ingest_stage(
        tmp_path, SOURCE | source, patients={"path": members, "patient": "id", "birth_date": "born"}
    )

    expected = {"birth": "newborn", "uncoded": "newborn", "infection": "unplanned", "older": "unplanned"}
    assert read_admission_types(results) == expected


def test_later_claim_does_not_change_type_as_of_earlier_day(tmp_path):
    bills = [
        build_stay(0, 3, "M17.11", received=offset_to_date(5)),
        build_stay(1, 1, "M17.11", KNEE_REPLACEMENT, received=offset_to_date(50)),
    ]
    histories = read_histories(ingest_bills(tmp_path, bills, procedures="px", received="received"))
    (history,) = (history for history in histories if history.events.patient_count)
    first_day = int(history.visits.day.min())
    final_view = EncounterView.from_final_visits(history.visits, 1)
    views = [final_view.rewind_to(history.visits, first_day + offset) for offset in (49, 50)]
    assert [view.encounters.admission_type.tolist() for view in views] == [
        [AdmissionType.UNPLANNED],
        [AdmissionType.PLANNED],
    ]
