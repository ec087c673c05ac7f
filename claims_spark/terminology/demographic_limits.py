"""The sex and ages to which a diagnosis is limited.

The classes are those of the Medicare Code Editor: female, male, maternity, newborn, pediatric and adult. The lists
cover the sections and codes that are limited by their definition, and not every code that the editor lists.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from claims_spark.terminology.gem_crosswalk import get_icd_version
from claims_spark.terminology.systems.registry import Code, remove_dots

_MAX_AGE = 124


@dataclass(frozen=True)
class DemographicLimits:
    """The `sex` that a diagnosis requires, or None for either, and its inclusive range of ages in years."""

    sex: str | None = None
    min_age: int = 0
    max_age: int = _MAX_AGE


@dataclass(frozen=True)
class CodeRanges:
    """ICD diagnoses as space-separated prefixes and inclusive ranges of prefixes, such as `185 600-608`."""

    icd9: str
    icd10: str

    def __contains__(self, code: Code) -> bool:
        system, value = code
        ranges = _parse_ranges({9: self.icd9, 10: self.icd10}.get(get_icd_version(system) or 0, ""))
        return any(first <= value and value[: len(last)] <= last for first, last in ranges)


@cache
def _parse_ranges(ranges: str) -> list[tuple[str, str]]:
    bounds = (item.split("-") for item in remove_dots(ranges).split())
    return [(ends[0], ends[-1]) for ends in bounds]


def _list_breast_cancer_codes(sex_digit: int) -> str:
    return " ".join(f"C50.{site}{sex_digit}" for site in "012345689")


_FEMALE = CodeRanges(
    "016.6-016.7 054.11-054.12 112.1 131.01 174 179-184 198.6 218-221 233.1-233.3 236.0-236.3 256 302.73 302.76 456.6 "
    "614-679 752.0-752.4 792.3 795.0-795.1 867.4-867.5 878.4-878.7 939.1-939.2 V07.4 V10.40-V10.44 V13.1-V13.2 V22-V24 "
    "V25.1 V27-V28 V45.51 V49.81 V72.3-V72.4 V76.2 V88.0 V91",
    "A18.17-A18.18 A34 A56.02 A56.11 A59.01 A60.03-A60.04 B37.3 C51-C58 C79.6 D06 D07.0-D07.3 D25-D28 D39 E28 E89.4 "
    "F52.22 F52.31 F52.5 F53 I86.3 L29.2 M83.0 N70-N98 N99.2-N99.3 O00-O9A Q50-Q52 Q96-Q97 R87 S31.4 "
    "S37.4-S37.6 T19.2-T19.3 Z01.4 Z12.4 Z32-Z37 Z39 Z3A Z78.0 Z85.40-Z85.44 Z90.71-Z90.72 Z97.5 "
    f"{_list_breast_cancer_codes(1)}",
)
_MALE = CodeRanges(
    "016.4-016.5 054.13 072.0 131.03 175 185-187 214.4 222 233.4-233.6 236.4-236.6 257 302.74-302.75 456.4 600-608 "
    "752.5-752.6 758.7 790.93 792.2 878.0-878.3 939.3 V10.45-V10.49 V26.52 V50.2 V76.44-V76.45",
    "A18.14-A18.15 A59.02 A60.01-A60.02 B26.0 C60-C63 D07.4-D07.6 D17.6 D29 D40 E29 E89.5 F52.21 F52.32 F52.4 I86.1 "
    f"L29.1 N40-N53 Q53-Q55 Q98 R86 R97.2 S31.2-S31.3 Z12.5 Z41.2 Z85.45-Z85.49 Z98.52 {_list_breast_cancer_codes(2)}",
)
_MATERNITY = CodeRanges("630-679 V22-V24 V27-V28 V91", "A34 F53 M83.0 O00-O9A Z33-Z37 Z39 Z3A")
_NEWBORN = CodeRanges("760-779 V20.3 V29-V39", "A33 P00-P96 Z00.11 Z05 Z38")
_PEDIATRIC = CodeRanges("259.1 783.41 995.5 V20 V85.5", "E30.1 R62.51 R68.1 T74.4 Z00.1 Z68.5")
_ADULT = CodeRanges(
    "185 290 331.0 332.0 362.50-362.52 366.1 414.0 440 496 600 606 607.84 627-628 733.01 783.7 797 V49.81 V85.0-V85.4",
    "C61 F00-F03 G20 G30 H25 H35.3 I25.1 I25.7 I70 M81.0 N40 N46 N52 N95 N97 R54 R62.7 Z68.1-Z68.4 Z78.0",
)
_AGE_RANGES = ((_NEWBORN, 0, 0), (_MATERNITY, 12, 55), (_PEDIATRIC, 0, 20), (_ADULT, 15, _MAX_AGE))


def get_demographic_limits(code: Code) -> DemographicLimits:
    """Return the limits of a code or category. A code outside ICD has none."""
    sex = "F" if code in _FEMALE else "M" if code in _MALE else None
    for codes, min_age, max_age in _AGE_RANGES:
        if code in codes:
            return DemographicLimits(sex, min_age, max_age)
    return DemographicLimits(sex)


def merge_demographic_limits(codes: Iterable[Code]) -> DemographicLimits:
    """Return the narrowest limits that allow each of `codes`."""
    limits = set(map(get_demographic_limits, codes)) or {DemographicLimits()}
    sexes = {limit.sex for limit in limits}
    sex = sexes.pop() if len(sexes) == 1 else None
    return DemographicLimits(sex, min(limit.min_age for limit in limits), max(limit.max_age for limit in limits))
