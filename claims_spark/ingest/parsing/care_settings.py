"""Parsing of care settings, from the common spellings of the five standard ones and CMS place-of-service codes."""

import re
import unicodedata
from collections.abc import Collection, Mapping

import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.ingest.parsing.dictionary_column import is_missing
from claims_spark.records.care_settings import CARE_SETTINGS, EMERGENCY, INPATIENT, OFFICE, OUTPATIENT, PHARMACY
from claims_spark.records.history import NO_SETTING

# Spellings without spaces, punctuation or a suffix such as `visit`.
_SPELLINGS = {
    INPATIENT: "inpatient ip inp inpt inpat acuteinpatient inpatientacute inpatienthospital hospitalinpatient "
    "inpatientfacility inpatientadmission admission hospitalization hospitalisation emergencyroomandinpatient",
    EMERGENCY: "emergency er ed emer emerg erom emergencyroom emergencydepartment emergencydept emergencyroomhospital "
    "hospitalemergencyroom ae accidentemergency accidentandemergency",
    OUTPATIENT: "outpatient op opd outp outpt outpat outpatienthospital hospitaloutpatient outpatientfacility "
    "outpatientdepartment oncampusoutpatienthospital offcampusoutpatienthospital",
    OFFICE: "office ov officebased physicianoffice physiciansoffice doctorsoffice",
    PHARMACY: "pharmacy rx pharm drug drugs prescription prescriptions prescriptiondrug prescriptiondrugs "
    "retailpharmacy",
}
_BY_SPELLING = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_COMMON_POS_CODES = {11: OFFICE, 19: OUTPATIENT, 21: INPATIENT, 22: OUTPATIENT, 23: EMERGENCY}
_POS_CODES = _COMMON_POS_CODES | {
    1: PHARMACY,
    2: "telehealth",
    10: "telehealth",
    12: "home",
    20: "urgent care",
    24: "ambulatory surgery",
    31: "skilled nursing",
    34: "hospice",
    41: "ambulance",
    81: "laboratory",
}
_POS_COLUMN_NAME = re.compile(r"place.?of.?(service|se?r?vc)|(^|[^a-z])pos([^a-z]|$|co?de?)", re.IGNORECASE)
# A code may be followed by its description, as in `21 - Inpatient Hospital`.
_POS_VALUE = re.compile(r"(\d{1,2})(\.0+|\s*[-:]?\s+[^\W\d].*|[-:][^\W\d].*)?")


def get_acuity_key(name: str) -> tuple[int, str]:
    """Return a sort key that puts the five standard care settings first, most acute first, then others by name."""
    return (CARE_SETTINGS.index(name) if name in CARE_SETTINGS else len(CARE_SETTINGS)), name


def normalize_care_setting(string: str) -> str:
    """Return the standard care setting that `string` spells, or else `string` in lower case."""
    lower = " ".join(string.lower().split())
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", lower))
    stem = re.sub(r"(visit|stay|claim|care|service|encounter)s?$", "", letters)
    return _BY_SPELLING.get(stem, re.sub(r"^(\d+)\.0+$", r"\1", lower))


def _parse_pos_code(string: str) -> int | None:
    match = _POS_VALUE.fullmatch(string)
    return int(match[1]) if match else None


def is_place_of_service_column(column: str, counts: Mapping[str, int]) -> bool:
    """Return True if the name `column` indicates places of service, or most values are office and hospital codes.

    A sender's proprietary codes 1, 2, 3, ... are not places of service, even if they go beyond 23.
    """
    if _POS_COLUMN_NAME.search(column):
        return True
    common = {string: count for string, count in counts.items() if _parse_pos_code(string) in _COMMON_POS_CODES}
    return len(set(map(_parse_pos_code, common))) > 1 and 2 * sum(common.values()) > sum(counts.values())


def parse_care_setting(string: str, is_place_of_service: bool, custom_placeholders: Collection[str] = ()) -> str | None:
    """Return the care setting of `string`, or None. An unnamed place of service keeps its two digits."""
    if is_missing(string, custom_placeholders):
        return None
    pos_code = _parse_pos_code(string) if is_place_of_service else None
    if pos_code is None:
        return normalize_care_setting(string)
    return _POS_CODES.get(pos_code, f"{pos_code:02}")


def build_care_setting_column(indices: Array, names: pa.Array) -> pa.DictionaryArray:
    """Return the entry of `names` at each of `indices`, with null for NO_SETTING."""
    return pa.DictionaryArray.from_arrays(pa.array(indices, mask=indices == NO_SETTING), names)
