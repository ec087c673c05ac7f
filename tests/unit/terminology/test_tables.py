"""The built-in descriptions, groups and chronic indicators."""

import subprocess
import sys

import pytest

from claims_spark.terminology.descriptions import get_official_description
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.icd10_tables import read_cm_order, read_who_descriptions
from claims_spark.terminology.systems.registry import get_code_system


@pytest.mark.parametrize(
    ("system", "code", "expected"),
    [
        ("icd9cm", "425", "Cardiomyopathy"),
        ("icd9cm", "780", "General symptoms"),
        ("icd9cm", "V45", "Other postprocedural states"),
        ("icd9cm", "583", "Nephritis and nephropathy not specified as acute or chronic"),
        ("icd9cm", "585", "Chronic kidney disease (CKD)"),
        ("icd9cm", "30510", "Tobacco use disorder"),
        ("icd9cm", "5857", None),
        ("icd10cm", "C50", "Malignant neoplasm of breast"),
        ("icd10cm", "Z34", "Encounter for supervision of normal pregnancy"),
        ("icd10cm", "M545", "Low back pain"),
        ("icd10cm", "H8141", "Vertigo of central origin, right ear"),
        ("icd10cm", "T781XXA", "Other adverse food reactions, not elsewhere classified, initial encounter"),
        ("icd10cm", "S3011XA", "Contusion of abdominal wall, initial encounter"),
        ("icd10cm", "I64", "Stroke, not specified as haemorrhage or infarction"),
        ("icd10", "E14", "Unspecified diabetes mellitus"),
        ("icd10", "I64", "Stroke, not specified as haemorrhage or infarction"),
        ("icd10", "J450", "Predominantly allergic asthma"),
        ("icd10", "D649", "Anaemia, unspecified"),
        ("icd10", "M5456", "Low back pain"),
        ("icd10", "I849", "Haemorrhoids"),
        ("icd10pcs", "0DT", None),
    ],
)
def test_descriptions_match_official_text(system, code, expected):
    assert get_official_description(system, code) == expected


def test_every_code_and_parent_has_description():
    icd9 = get_code_system("icd9cm")
    parents = {code[:length] for code in icd9.descriptions for length in range(len(icd9.get_category(code)), len(code))}
    assert [code for code in parents if not get_official_description("icd9cm", code)] == []
    every_year = [*read_cm_order(), *get_code_system("icd10cm").groups]
    assert [code for code in every_year if not get_official_description("icd10cm", code)] == []


@pytest.mark.parametrize(
    ("system", "code", "group"),
    [
        ("icd9cm", "250", "49 Diabetes mellitus without complication"),
        ("icd9cm", "272", "53 Disorders of lipid metabolism"),
        ("icd9cm", "599", "159 Urinary tract infections"),
        ("icd10cm", "E11", "END002 Diabetes mellitus without complication"),
        ("icd10cm", "N39", "GEN004 Urinary tract infections"),
        ("icd10cm", "S52", "INJ004 Fracture of the upper limb, initial encounter"),
        ("icd10", "E14", "END002 Diabetes mellitus without complication"),
        ("icd10", "E1421", "END003 Diabetes mellitus with complication"),
        ("icd10", "I64", "CIR020 Cerebral infarction"),
        ("icd10", "J450", "RSP009 Asthma"),
        ("icd10", "B24", "INF006 HIV infection"),
    ],
)
def test_unlisted_code_falls_back_to_related_group(system, code, group):
    assert Grouping().get_main_group(system, code) == group


def test_every_who_disease_category_has_group():
    grouping = Grouping()
    diseases = [code for code in read_who_descriptions() if len(code) == 3 and code[0] not in "VWXY"]
    assert [code for code in diseases if not grouping.get_main_group("icd10", code)] == []


@pytest.mark.parametrize(
    ("system", "chronic", "acute"),
    [
        ("icd9cm", "250 25000 401 493 428 311 2963 272 530", "460 465 486 813 8208 599"),
        ("icd10cm", "E11 E11A I10 J45 I50 F32 F32A F33 E78 G20A1", "J00 J06 J18 S52 S72001A N39"),
        ("icd10", "E14 E149 I10 J450 I500 F329 E780 M0690", "J00 J189 S720 T12"),
        ("hcpcs", "", "99213"),
        ("omop", "", "201826"),
    ],
)
def test_is_chronic_separates_chronic_from_acute_codes(system, chronic, acute):
    is_chronic = get_code_system(system).is_chronic
    assert list(filter(is_chronic, f"{chronic} {acute}".split())) == chronic.split()


def test_icd9_lookup_does_not_load_icd10_tables():
    script = """
import sys
opened = []
sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)
from claims_spark.terminology.descriptions import get_official_description
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories
in_use = CodesInUse([("icd9cm", "5856"), ("icd9cm", "V451")], ["icd9cm"], Grouping())
find_leaking_categories(["585", "V45", "ccs:158"], in_use), get_official_description("icd9cm", "V45")
print(*(name.rpartition("/")[2] for name in opened if name.endswith((".txt", ".csv", ".xml", ".json", ".gz"))))
"""
    opened = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert set(opened) == {
        "CMS32_DESC_LONG_DX.txt",
        "CCS-SingleDiagnosisGrouper.txt",
        "icd9cm_parent_titles.txt",
        "ccsr_titles.txt",
    }
