"""ICD-9-CM diagnoses and procedures."""

import re
from collections.abc import Mapping
from functools import cached_property

from claims_spark.terminology.reference_data import get_data_path, read_bundled_table
from claims_spark.terminology.systems.base import CodeSystem, Rewrite, index_by_category
from claims_spark.terminology.systems.concepts import CCS, CCS_PROCEDURES
from claims_spark.terminology.systems.procedure_groups import read_ccs_groups


class Icd9Diagnoses(CodeSystem):
    name = "icd9cm"
    display_name = "ICD-9-CM"
    synonyms = ("icd9",)
    code_type = "diagnoses"
    group_system = CCS
    procedure_system = "icd9proc"
    pattern = re.compile(r"(?!000)\d{3,5}|V\d{2,4}|E\d{3,4}", re.ASCII)
    category_length = 3
    descriptions_file = "ICD_9_CM_v32_master_descriptions/CMS32_DESC_LONG_DX.txt"
    chronic_indicators_file = "cci2015.csv"
    has_dot = True
    has_leading_zeros = True
    # No code is shorter than three characters, so `250 00` and `38,9` are each one code.
    rewrites = (
        Rewrite(r"^(\d{1,2})(?:,| +)(\d{1,2})$", r"\1.\2"),
        Rewrite(r"(?i)\b(\d{3}|V\d\d|E\d{3})(?:,| +)(\d{1,2})($|[^\w.])", r"\1.\2\3"),
    )
    default_children = index_by_category(
        """
        034.0 250.00 272.4 278.00 285.9 300.00 331.0 332.0 372.30 382.9 401.9 414.00 427.31 434.91 443.9 493.90 507.0
        530.81 599.0 620.2 715.90 733.00 784.0 785.1 786.50 787.01 789.00
        """
    )

    def get_category(self, code: str) -> str:
        """Return the first three characters, or four for an external cause (E code)."""
        return code[:4] if code.startswith("E") else code[:3]

    def get_description(self, code: str) -> str | None:
        """Give a deleted code that CCS still has the description of the parent into which it was merged."""
        description = self.descriptions.get(code) or read_bundled_table("icd9cm_parent_titles.txt").get(code)
        if description is None and code in self.groups and code != self.get_category(code):
            return self.get_description(code[:-1]) or self.get_description(self.get_category(code))
        return description

    def get_sort_key(self, code: str) -> tuple[str, ...]:
        """Sort the E codes last, after the V codes."""
        return tuple(code.replace("E", "W"))

    @cached_property
    def groups(self) -> dict[str, str]:
        """AHRQ's CCS, whose file has a heading for each group, followed by lines of its codes."""
        groups: dict[str, str] = {}
        group = ""
        for line in get_data_path("CCS-SingleDiagnosisGrouper.txt").read_text("latin-1").splitlines():
            if heading := re.fullmatch(r"(\d+)\s+(.+?)\s*", line):
                group = f"{heading[1]} {heading[2]}"
            elif group:
                groups.update(dict.fromkeys(line.split(), group))
        return groups


class Icd9Procedures(CodeSystem):
    name = "icd9proc"
    display_name = "ICD-9 procedures"
    code_type = "procedures"
    group_system = CCS_PROCEDURES
    pattern = re.compile(r"\d{2,4}", re.ASCII)
    category_length = 2
    descriptions_file = "ICD_9_CM_v32_master_descriptions/CMS32_DESC_LONG_SG.txt"
    has_dot = True
    has_leading_zeros = True
    rewrites = (Rewrite(r"^(\d{1,2})(?:,| +)(\d{1,2})$", r"\1.\2"),)

    @cached_property
    def groups(self) -> Mapping[str, str]:
        return read_ccs_groups(self.name)
