"""Lab results, their units and their codes, as laboratories write them."""

import math
import random

import pytest

from claims_spark.ingest.parsing.lab_values import parse_lab_value
from claims_spark.records.measurements import ResultForm
from claims_spark.terminology.lab_units import normalize_unit
from claims_spark.terminology.systems.loinc import Loinc


@pytest.mark.parametrize(
    ("string", "value", "form", "unit"),
    [
        ("7.2", 7.2, "NUMBER", ""),
        ("5,6", 5.6, "NUMBER", ""),
        ("-2.5", -2.5, "NUMBER", ""),
        (".5", 0.5, "NUMBER", ""),
        ("1,250", 1250, "NUMBER", ""),
        ("1\xa0250,5", 1250.5, "NUMBER", ""),
        ("1.2E+05", 120_000, "NUMBER", ""),
        ("7.2 %", 7.2, "NUMBER", "%"),
        ("140MG/DL", 140, "NUMBER", "mg/dL"),
        ("4.1 mmol/L", 4.1, "NUMBER", "mmol/L"),
        ("4.1 mmol/L L", 4.1, "NUMBER", "mmol/L"),
        ("7.5 x10E3/uL", 7.5, "NUMBER", "10^3/uL"),
        ("10.2 H", 10.2, "NUMBER", ""),
        ("10.2*", 10.2, "NUMBER", ""),
        (">60", 60, "ABOVE", ""),
        ("> OR = 60", 60, "AT_LEAST", ""),
        ("≥60 mL/min/1.73 m²", 60, "AT_LEAST", "mL/min/1.73m2"),
        ("<5", 5, "BELOW", ""),
        ("less than 0,1", 0.1, "BELOW", ""),
        ("<=0.5", 0.5, "AT_MOST", ""),
        ("0-2", 2, "AT_MOST", ""),
        ("1:160", 160, "TITER", ""),
        ("<1:40", 0, "QUALITATIVE", ""),
        ("NEG", 0, "QUALITATIVE", ""),
        ("Not  Detected", 0, "QUALITATIVE", ""),
        ("non-reactive", 0, "QUALITATIVE", ""),
        ("trace", 0.5, "QUALITATIVE", ""),
        ("Positive (A)", 1, "QUALITATIVE", ""),
        ("detected", 1, "QUALITATIVE", ""),
        ("2+", 2, "QUALITATIVE", ""),
    ],
)
def test_parse_lab_value_reads_notation(string, value, form, unit):
    assert parse_lab_value(string) == (value, ResultForm[form], unit)


@pytest.mark.parametrize(
    "string", ["see note", "QNS", "not done", "120/80", "2020-01-02", "1.2.3", "5 or 6", "12 cancelled", "not positive"]
)
def test_parse_lab_value_does_not_guess(string):
    assert math.isnan(parse_lab_value(string).value)


def test_parse_lab_value_inverts_number_formatting():
    rng = random.Random(0)
    for _ in range(200):
        digits = rng.randrange(4)
        value = round(rng.lognormvariate(3, 3), digits)
        string = f"{value:,.{digits}f}"
        assert parse_lab_value(string, ".").value == value
        assert parse_lab_value(string.translate(str.maketrans(".,", ",.")), ",").value == value


SPELLINGS = [
    ["mg/dL", "mg/dl", "MG/DL", "mg / dL", "mg per dL", "mg/dL (calc)"],
    ["g/dL", "gm/dl", "G/DL"],
    ["mmol/L", "MMOL/L", "mmol/liter"],
    ["umol/L", "µmol/l", "μmol/L", "mcmol/L"],
    ["%", "percent", "% of total Hgb"],
    ["mmol/mol"],
    ["ng/mL", "ug/L", "mcg/L"],
    ["mU/L", "mIU/L", "uIU/mL", "m[IU]/L"],
    ["U/L", "IU/L", "units/L"],
    ["10^3/uL", "K/uL", "x10E3/uL", "10*3/uL", "Thousand/uL", "10^9/L", "K/cumm"],
    ["10^6/uL", "M/uL", "Million/uL", "10*12/L"],
    ["mL/min/1.73m2", "mL/min/{1.73_m2}", "mL/min/1.73", "mL/min/1.73 sq m"],
    ["mg/g", "mcg/mg creat", "mg/g{creat}"],
    ["", "ratio", "{INR}", "(calc)"],
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda spellings: spellings[0])
def test_normalize_unit_merges_spellings(spellings):
    assert set(map(normalize_unit, spellings)) == {spellings[0]}


@pytest.mark.parametrize("string", ["4548-4", "04548-4", "45484", "4548 - 4", "4548–4", "45484.0"])
def test_loinc_normalizes_spelling(string):
    assert Loinc().parse(string) == "4548-4"


@pytest.mark.parametrize("string", ["45485", "A1C"])
def test_loinc_keeps_local_code(string):
    assert Loinc().parse(string) == string


def test_named_loinc_codes_have_valid_check_digit():
    assert [code for code in Loinc().short_names if not Loinc().has_code(code)] == []
