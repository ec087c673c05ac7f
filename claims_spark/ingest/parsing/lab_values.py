"""Parsing of lab results as laboratories write them, such as `7.2 %`, `<=0,5`, `1:160` and `not detected`."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from claims_spark.records.measurements import ResultForm
from claims_spark.sources.decimal_marks import COMMA, POINT
from claims_spark.terminology.lab_units import normalize_unit

_COMPARATORS = {
    ResultForm.AT_MOST: r"<=|=<|≤|<or=|< or =",
    ResultForm.AT_LEAST: r">=|=>|≥|>or=|> or =",
    ResultForm.BELOW: r"<|less than|lt|below|under",
    ResultForm.ABOVE: r">|greater than|more than|gt|above|over",
    ResultForm.NUMBER: r"=|~|",
}
_COMPARATOR = "|".join(f"(?P<{form.name}>{pattern})" for form, pattern in _COMPARATORS.items())
#: An abnormal flag or a remark that follows a result.
_FLAG = r"\s*(\*+|!+|\((h|l|hh|ll|a|n|hi|lo|high|low|calc)\)|(?<![a-z/])(h|l|hh|ll|a|hi|lo|high|low|abnormal|normal))$"
_UNIT = r"%.*|(x ?|(?<= ))10[*^e]?\d+/\w+|[a-zμ]*/[a-zμ].*|fl|pg|s|sec|seconds|mm ?hg|g|mg|kg|cm|ratio|index|units?"
_NUMBER = r"[-+]?(\d+([.,]\d+)*[.,]?|[.,]\d+|\d{1,3}( \d{3})+([.,]\d+)?)(e[-+]?\d{1,2})?"
_QUANTITY = re.compile(rf"(?:{_COMPARATOR})\s*(?P<number>{_NUMBER})\s*(?P<unit>{_UNIT})?")
_TITER = re.compile(r"(?P<below><\s*)?(?:[<>]=?|[≤≥])?\s*1\s*:\s*(?P<dilution>\d{1,6})")
#: A count under the microscope, such as `0-2`.
_RANGE = re.compile(rf"(?P<low>0|[1-9]\d{{0,2}})\s*-\s*(?P<high>[1-9]\d{{0,2}})\s*(?P<unit>{_UNIT})?")
_GRADES = {
    r"neg(ative)?|n|\(-\)|(not|non|none|un)[ -]?(detected|detectable|reactive|seen|present)|nr|nd|absent|nil"
    r"|no growth|no|false|normal": 0.0,
    r"trace|tr|\+/?-|±|equivocal|borderline|indeterminate|weak(ly)? (positive|reactive)|rare|few": 0.5,
    r"pos(itive)?|p|\(\+\)|detected|reactive|present|yes|true|abnormal|small|1\+|\+": 1.0,
    r"moderate|mod|2\+|\+\+": 2.0,
    r"large|many|3\+|\+\+\+": 3.0,
    r"4\+|\+\+\+\+": 4.0,
}


class LabValue(NamedTuple):
    """A result's `value`, which is NaN if it is unreadable, and the normalized `unit` that is written after it."""

    value: float = math.nan
    form: ResultForm = ResultForm.NUMBER
    unit: str = ""


def _parse_number(string: str, mark: str) -> float:
    """Parse `string`, or return NaN. The decimal `mark` decides only a number such as `1,234`."""
    for decimal in (mark, COMMA if mark == POINT else POINT):
        thousands = COMMA if decimal == POINT else POINT
        pattern = rf"[-+]?(\d*|[1-9]\d{{0,2}}([{thousands} ]\d{{3}})+)([{decimal}]\d*)?(e.*)?"
        if re.fullmatch(pattern, string):
            return float(string.replace(thousands, "").replace(" ", "").replace(decimal, POINT))
    return math.nan


def _parse_normalized(string: str, mark: str) -> LabValue | None:
    if match := _QUANTITY.fullmatch(string):
        form = next(form for form in _COMPARATORS if match[form.name] is not None)
        return LabValue(_parse_number(match["number"], mark), form, normalize_unit(match["unit"] or ""))
    if match := _TITER.fullmatch(string):
        # A titer below the lowest dilution is a negative result.
        return (
            LabValue(0.0, ResultForm.QUALITATIVE)
            if match["below"]
            else LabValue(float(match["dilution"]), ResultForm.TITER)
        )
    if (match := _RANGE.fullmatch(string)) and int(match["low"]) < int(match["high"]):
        return LabValue(float(match["high"]), ResultForm.AT_MOST, normalize_unit(match["unit"] or ""))
    for pattern, grade in _GRADES.items():
        if re.fullmatch(rf"({pattern})\.?", string):
            return LabValue(grade, ResultForm.QUALITATIVE)
    return None


@lru_cache(maxsize=2**16)
def parse_lab_value(string: str, mark: str = POINT) -> LabValue:
    """Parse one result. `mark` is the usual decimal mark of its file."""
    normalized = " ".join(unicodedata.normalize("NFKC", string).casefold().replace("−", "-").split())
    return _parse_normalized(re.sub(_FLAG, "", normalized), mark) or _parse_normalized(normalized, mark) or LabValue()
