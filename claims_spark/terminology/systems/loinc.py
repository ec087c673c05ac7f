"""LOINC, the codes of laboratory tests: a number, a dash and a check digit, as in 4548-4.

LOINC's own names are licensed, so none is built in. The common tests have the short names that clinicians use.
"""

import re
from functools import cached_property

from claims_spark.terminology.systems.base import CodeSystem

_CODES_BY_NAME = {
    "HbA1c": "4548-4 4549-2 17856-6 59261-8",
    "Glucose": "2345-7 2339-0 14749-6",
    "Fasting glucose": "1558-6",
    "Creatinine": "2160-0 38483-4 14682-9",
    "eGFR": "33914-3 48642-3 48643-1 62238-1 69405-9 77147-7 88293-6 88294-4 98979-8",
    "BUN": "3094-0 6299-2",
    "Urine albumin-to-creatinine ratio": "9318-7 14959-1",
    "Urine microalbumin": "14957-5",
    "Urine protein": "20454-5 5804-0 2888-6",
    "Sodium": "2951-2 2947-0",
    "Potassium": "2823-3 6298-4",
    "Chloride": "2075-0 2069-3",
    "Bicarbonate": "2028-9 1963-8",
    "Anion gap": "33037-3 10466-1 1863-0",
    "Calcium": "17861-6 2000-8",
    "Magnesium": "19123-9 2601-3",
    "Phosphate": "2777-1",
    "Uric acid": "3084-1",
    "Total cholesterol": "2093-3",
    "LDL cholesterol": "13457-7 18262-6 2089-1",
    "HDL cholesterol": "2085-9",
    "Triglycerides": "2571-8",
    "Albumin": "1751-7",
    "Total protein": "2885-2",
    "Bilirubin": "1975-2",
    "ALT": "1742-6",
    "AST": "1920-8",
    "Alkaline phosphatase": "6768-6",
    "GGT": "2324-2",
    "Hemoglobin": "718-7",
    "Hematocrit": "4544-3 20570-8",
    "White cell count": "6690-2 26464-8",
    "Red cell count": "789-8",
    "Platelet count": "777-3 26515-7",
    "MCV": "787-2",
    "RDW": "788-0",
    "INR": "6301-6 34714-6",
    "Ferritin": "2276-4",
    "Iron": "2498-4",
    "Vitamin B12": "2132-9",
    "Vitamin D": "1989-3 62292-8",
    "TSH": "3016-3 11579-0 11580-8",
    "Free T4": "3024-7",
    "PTH": "2731-8",
    "PSA": "2857-1",
    "CRP": "1988-5 30522-7",
    "ESR": "4537-7 30341-2",
    "BNP": "30934-4",
    "NT-proBNP": "33762-6",
    "Troponin I": "10839-9",
    "Troponin T": "6598-7",
    "Lactate": "2524-7",
}
#: Tests of singly charged ions, for which 1 mEq/L is 1 mmol/L.
_MONOVALENT_TESTS = ("Sodium", "Potassium", "Chloride", "Bicarbonate", "Anion gap", "Lactate")
MONOVALENT_TOKENS = [f"loinc:{code}" for name in _MONOVALENT_TESTS for code in _CODES_BY_NAME[name].split()]
_CODE = re.compile(r"0*(\d{1,7})(?:\s*([-‐‑–—_])\s*)?(\d)(?:\.0)?", re.ASCII)


def compute_check_digit(number: str) -> str:
    """Return the check digit of the part of a code before its dash, by the Luhn algorithm."""
    products = (int(digit) * (1 if index % 2 else 2) for index, digit in enumerate(reversed(number)))
    return str(-sum(sum(divmod(product, 10)) for product in products) % 10)


class Loinc(CodeSystem):
    """A value that is not a LOINC code is kept as written, since feeds put local codes in the same column."""

    name = "loinc"
    display_name = "LOINC"

    def normalize(self, raw_code: str) -> str:
        """Drop leading zeros, and restore the dash of a number that ends in its check digit."""
        match = _CODE.fullmatch(raw_code)
        if match and (match[2] or compute_check_digit(match[1]) == match[3]):
            return f"{match[1]}-{match[3]}"
        return raw_code

    def has_code(self, code: str) -> bool:
        """Return True if `code` has the form of a LOINC code and a valid check digit."""
        return bool(re.fullmatch(r"\d+-\d", code, re.ASCII)) and compute_check_digit(code[:-2]) == code[-1]

    @cached_property
    def short_names(self) -> dict[str, str]:
        return {code: name for name, codes in _CODES_BY_NAME.items() for code in codes.split()}

    def get_description(self, code: str) -> str | None:
        return self.short_names.get(code)
