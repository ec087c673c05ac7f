"""Normalization of the units of lab results, so that the spellings of one unit compare equal."""

import re
import unicodedata
from functools import lru_cache

#: Applied in order to a lower-case unit without spaces.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^ml/min.*1[.,]73.*", "ml/min/1.73m2"),
        (r"\{.*?\}|\(calc\)|[\[\]()]|\.$", ""),
        (r"μ|micro|mc(?=g|l|mol|iu)", "u"),
        (r"milli", "m"),
        (r"gms?|grams?", "g"),
        (r"lit(er|re)s?", "l"),
        (r"^(percent|pct|%.*)$", "%"),
        (r"(?<=[a-z])per(?=[a-z])", "/"),
        (r"(iu|units?)(?=/|$)", "u"),
        (r"^sec(ond)?s?$", "s"),
        (r"/(hr|hour)$", "/h"),
        (r"(cu?mm|mm\^?3)$", "ul"),
        (r"^(x?10[*^e]?3|x?1000|k|th|thou|thous|thousands?)/", "10^3/"),
        (r"^(x?10[*^e]?6|m|mil|mill|mons?)/", "10^6/"),
        (r"^x?10[*^e]?(9|12)/", r"10^\1/"),
        (r"^cells?/", "/"),
        (r"/?cre(at(inine)?)?$", ""),
        (r"^(ratio|calc|titer|titre|index|1|-+|n/?a|null|none)$", ""),
    )
)
#: The conventional spelling of each common unit, and the other units of the same size.
_EQUAL_UNITS = {
    "ng/mL": ["ug/l"],
    "pg/mL": ["ng/l"],
    "mg/L": ["ug/ml"],
    "g/L": ["mg/ml"],
    "mg/g": ["ug/mg"],
    "mU/L": ["uu/ml"],
    "U/L": ["mu/ml"],
    "U/mL": ["ku/l"],
    "umol/L": ["nmol/ml"],
    "10^3/uL": ["10^9/l", "/nl"],
    "10^6/uL": ["10^12/l", "/pl"],
    "/uL": ["10^6/l"],
    # Laboratories often omit the body surface area from the unit of an eGFR.
    "mL/min/1.73m2": ["ml/min"],
    "mEq/L": [],
    "mmHg": [],
    "fL": [],
}
_SPELLINGS = {unit: name for name, others in _EQUAL_UNITS.items() for unit in (name.lower(), *others)}


@lru_cache(maxsize=2**12)
def normalize_unit(raw_unit: str) -> str:
    """Return the conventional spelling of `raw_unit`, or the empty string if it names no unit."""
    unit = re.sub(r"\s", "", unicodedata.normalize("NFKC", raw_unit).casefold()).replace("×", "x")
    for pattern, replacement in _REWRITES:
        unit = pattern.sub(replacement, unit)
    return _SPELLINGS.get(unit) or re.sub(r"(/[dmu]?)l$", r"\1L", unit)
