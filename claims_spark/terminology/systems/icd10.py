"""ICD-10: the US clinical modification, the WHO's edition, and the US procedure codes."""

import json
import re
from collections.abc import Mapping
from functools import cached_property

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.code_table import CodeTable
from claims_spark.terminology.reference_data import get_data_path, read_bundled_table, read_code_descriptions
from claims_spark.terminology.systems.base import CodeSystem, Rewrite, index_by_category
from claims_spark.terminology.systems.concepts import CCS_PROCEDURES, CCSR
from claims_spark.terminology.systems.icd10_fallbacks import find_fallback_code
from claims_spark.terminology.systems.icd10_tables import read_cm_descriptions, read_cm_order, read_who_descriptions
from claims_spark.terminology.systems.procedure_groups import read_ccs_groups

_END_OF_CODE = r"($|[^\w.])"
_CATEGORY_LENGTH = 3
# National editions assign their own meanings to the characters after this length.
_WHO_CODE_LENGTH = 4
_CM_DESCRIPTIONS_FILE = "ICD_10_CM_2024_release/icd10cm-codes-2024.txt"
_RETIRED_DESCRIPTIONS_FILE = "icd10cm_retired_titles.txt"
_RETIRED_WHO_DESCRIPTIONS = {"I84": "Haemorrhoids", "N180": "End-stage renal disease"}
_ENCOUNTERS = {"A": "initial encounter", "D": "subsequent encounter", "S": "sequela"}


def _get_cm_description(code: str) -> str | None:
    description = read_cm_descriptions().get(code) or read_bundled_table(_RETIRED_DESCRIPTIONS_FILE).get(code)
    if description or len(code) < 7:
        return description
    description = read_code_descriptions(_CM_DESCRIPTIONS_FILE).get(code)
    stem = read_cm_descriptions().get(code[:-1].rstrip("X"))
    # The tabular list gives a newer code as its stem and a rule for the seventh character.
    if not description and stem and code[-1] in _ENCOUNTERS and code in read_cm_order():
        return f"{stem}, {_ENCOUNTERS[code[-1]]}"
    return description


@LockedCache
def _read_ccsr_names() -> dict[str, str]:
    return {group_id: f"{group_id} {name}" for group_id, name in read_bundled_table("ccsr_titles.txt").items()}


class Icd10ClinicalModification(CodeSystem):
    name = "icd10cm"
    display_name = "ICD-10-CM"
    code_type = "diagnoses"
    group_system = CCSR
    procedure_system: str | None = "icd10pcs"
    pattern = re.compile(r"[A-Z]\d[0-9A-Z]{1,5}|QA0[0-9A-Z]{0,4}", re.ASCII)
    category_length = 3
    descriptions_file = _CM_DESCRIPTIONS_FILE
    chronic_indicators_file = "CCIR_v2023-1.csv"
    has_dot = True
    # No code starts with a digit, so `E11 9` is one code. `V45 486` may be two of ICD-9, and is left alone.
    rewrites = (
        Rewrite(rf"(?i)\b([A-Z]\d[0-9A-Z])(?:,| +)(\d{{1,2}}){_END_OF_CODE}", r"\1.\2\3"),
        Rewrite(rf"(?i)\b([A-UW-Z]\d[0-9A-Z]) +(\d{{3,4}}|\d[0-9X]{{2}}){_END_OF_CODE}", r"\1.\2\3"),
        Rewrite(rf"(?i)\b([A-Z]\d[0-9A-Z]) +([0-9X]{{3}}[A-Z]){_END_OF_CODE}", r"\1.\2\3"),
    )
    default_children = index_by_category(
        """
        D64.9 E03.9 E08.9 E09.9 E10.9 E11.9 E12.9 E13.9 E14.9 E66.9 E78.5 F32.9 F41.9 H66.90 I25.10 I73.9 J02.9 J18.9
        J30.9 J44.9 L30.9 L98.9 M19.90 M25.50 M54.9 N39.0 R07.9 R73.9
        """
    )

    def normalize(self, raw_code: str) -> str:
        """Strip dagger and asterisk marks, and the X that pads a short code in the UK, as in `I10X`."""
        unmarked = raw_code.rstrip("†*+!")
        return unmarked[:3] + unmarked[3:].rstrip("X.")

    @cached_property
    def _tabular_index(self) -> CodeTable[int]:
        """The index of each code and parent in the tabular list, followed by the retired codes."""
        codes = [*read_cm_order(), *read_bundled_table(_RETIRED_DESCRIPTIONS_FILE)]
        return CodeTable({code: index for index, code in enumerate(codes)})

    def has_code(self, code: str) -> bool:
        """Return True if any year's edition has `code`."""
        return code in self._tabular_index.values or bool(self._tabular_index.find_by_prefix(code))

    def has_subdivisions(self, code: str) -> bool:
        return any(descendant != code for descendant in self._tabular_index.find_by_prefix(code))

    def is_plausible_code(self, code: str) -> bool:
        """Check only the category: editions and countries add codes, but rarely categories."""
        return self.has_code(self.get_category(code))

    def get_description(self, code: str) -> str | None:
        """Fall back on the WHO's description, because claims seldom state their edition."""
        return _get_cm_description(code) or read_who_descriptions().get(code)

    def _get_sibling_key(self, code: str) -> str:
        """Return the sort key of `code` among its siblings. A lettered code, like M1A, keeps its tabular position."""
        last = code if len(code) == _CATEGORY_LENGTH else code[-1]
        order = read_cm_order()
        index = self._tabular_index.values.get(code, len(order))
        if code[1:].isdecimal() or index >= len(order) or last.isdecimal():
            return last
        # A category that is a block of its own is listed twice.
        while order[index] == code:
            index -= 1
        sibling = order[index][: len(code)]
        is_first_child = len(sibling) < len(code) or (len(code) > _CATEGORY_LENGTH and sibling[:-1] != code[:-1])
        return "" if is_first_child else self._get_sibling_key(sibling) + "+"

    def get_sort_key(self, code: str) -> tuple[str, ...]:
        if len(code) < _CATEGORY_LENGTH:
            return tuple(code)
        category, *rest = (self._get_sibling_key(code[:length]) for length in range(_CATEGORY_LENGTH, len(code) + 1))
        return category[0], category[1], category[2:], *rest

    def get_fallback_code(self, code: str) -> str:
        return find_fallback_code(code)

    def exclude_follow_ups(self, codes: list[str]) -> list[str]:
        # The seventh characters A to C denote active treatment, and later letters aftercare or sequelae.
        return [code for code in codes if len(code) != 7 or code[-1] <= "C"] or codes

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each code's first category in AHRQ's CCSR."""
        group_ids: dict[str, str] = json.loads(get_data_path("ICD10_CM_CCSR/dx_cat1_mapping.json").read_bytes())
        names = _read_ccsr_names()
        return {code: names.get(group_id, group_id) for code, group_id in group_ids.items()}

    @cached_property
    def group_names(self) -> set[str]:
        return set(_read_ccsr_names().values())

    @cached_property
    def _ccsr_categories(self) -> CodeTable[str]:
        return CodeTable(read_bundled_table("ccsr_categories.txt.gz"))

    def get_secondary_groups(self, code: str) -> list[str]:
        """Return the CCSR categories of `code`; if it is newer than the table, those common to its nearest codes."""
        table = self._ccsr_categories
        nearest_codes = table.find_representatives(code, self.get_category(code))
        relatives = [set(table.values[key].split()) for key in nearest_codes]
        return [_read_ccsr_names()[group_id] for group_id in sorted(set.intersection(*relatives))] if relatives else []


class Icd10(Icd10ClinicalModification):
    """The WHO's edition and its national variants, with the WHO's descriptions and ICD-10-CM's groups."""

    name = "icd10"
    display_name = "ICD-10"
    synonyms = ("kcd",)
    procedure_system = None
    pattern = re.compile(r"[A-Z]\d\d[0-9A-Z]{0,4}", re.ASCII)

    def has_code(self, code: str) -> bool:
        return code[:_WHO_CODE_LENGTH] in read_who_descriptions() or super().has_code(code)

    @cached_property
    def descriptions(self) -> dict[str, str]:
        parents = {code[:-1] for code in read_who_descriptions()}
        return {code: description for code, description in read_who_descriptions().items() if code not in parents}

    def get_description(self, code: str) -> str | None:
        """Return the description of the nearest WHO code at or above `code`, which may be a national subdivision."""
        for length in range(len(code), _CATEGORY_LENGTH - 1, -1):
            ancestor = code[:length]
            if description := read_who_descriptions().get(ancestor) or _RETIRED_WHO_DESCRIPTIONS.get(ancestor):
                return description
        return _get_cm_description(code) or _get_cm_description(self.get_category(code))

    def get_sort_key(self, code: str) -> tuple[str, ...]:
        return tuple(code)

    def get_fallback_code(self, code: str) -> str:
        return find_fallback_code(code[:_WHO_CODE_LENGTH])


class Icd10Procedures(CodeSystem):
    name = "icd10pcs"
    display_name = "ICD-10-PCS"
    code_type = "procedures"
    group_system = CCS_PROCEDURES
    pattern = re.compile(r"[0-9A-HJ-NP-Z]{7}")
    category_length = 3
    descriptions_file = "ICD_10_CM_2024_release/icd10pcs-codes-2024.txt"

    def is_plausible_code(self, code: str) -> bool:
        return self.has_code(self.get_category(code))

    @cached_property
    def groups(self) -> Mapping[str, str]:
        return read_ccs_groups(self.name)
