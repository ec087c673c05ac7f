"""Rebuild the tables `admission_roles_*` in claims_spark/terminology/tables.

    python -m scripts.build_admission_roles DIRECTORY

DIRECTORY contains AHRQ's `$prref 2015.csv`, and the value sets of CMS's planned readmission algorithm as the files
`readmissions__*.csv` in `seeds/` of the repository `tuva-health/readmissions`. Those are for ICD-10. An ICD-9 code has
the roles of its CCS group, and is also acute if most of its equivalents in the GEMs are listed as acute.
"""

import csv
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from claims_spark.terminology.admission_roles import TABLE_NAMES, AdmissionRole
from claims_spark.terminology.gem_crosswalk import get_gem_equivalents
from claims_spark.terminology.systems.registry import ICD9, ICD9_PROCEDURES, ICD10_PROCEDURES, ICD10CM, get_code_system
from scripts.build_terminology import write_table

#: Maternity excludes late effects (677, O94) and a pregnancy that is incidental to the stay (V22.2, Z33.1, Z33.3).
PATTERNS = {
    ICD9: {
        AdmissionRole.MATERNITY: r"(?!677|V222)(6[3-7]|V2[23478])",
        AdmissionRole.BIRTH: "V3",
        AdmissionRole.PERINATAL: "7[67]",
    },
    ICD10CM: {
        AdmissionRole.MATERNITY: r"(?!O94)(O|Z332|Z3[4679A])",
        AdmissionRole.BIRTH: "Z38",
        AdmissionRole.PERINATAL: "P",
    },
    ICD9_PROCEDURES: {AdmissionRole.MATERNITY: "7[2-5]"},
    ICD10_PROCEDURES: {AdmissionRole.MATERNITY: "1"},
}
#: Acute diagnoses that are newer than the value sets.
COVID_CODES = {"U071", "J1282"}
#: The potentially planned procedures outside the listed groups, from the algorithm's ICD-9 edition.
PLANNED_ICD9_PROCEDURES = {"301", "3029", "303", "304", "3174", "346", "3818", "5503", "5504", "9426", "9427"}
#: The ICD-10 edition lists nearly all codes of these groups one by one, and the ICD-9 edition lists the groups.
PLANNED_ICD9_PROCEDURE_GROUPS = {"49", "112"}


def read_value_set(directory: Path, name: str) -> list[list[str]]:
    with (directory / f"readmissions__{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def read_keys(directory: Path, name: str) -> set[str]:
    return {row[0] for row in read_value_set(directory, name)}


def read_icd9_procedure_groups(directory: Path) -> dict[str, str]:
    with (directory / "$prref 2015.csv").open(encoding="latin-1", newline="") as file:
        return {row[0].strip("' "): row[1].strip("' ") for row in list(csv.reader(file))[3:]}


def select_codes(groups: Mapping[str, str], selected_groups: set[str]) -> set[str]:
    return {code for code, group in groups.items() if group in selected_groups}


def write_roles(system: str, groups: Mapping[str, str], codes_by_role: Mapping[AdmissionRole, set[str]]) -> None:
    roles = {
        code: sum(role for role, codes in codes_by_role.items() if code in codes)
        + sum(role for role, pattern in PATTERNS[system].items() if re.match(pattern, code))
        for code in set(groups).union(*codes_by_role.values())
    }
    write_table(TABLE_NAMES[system], {code: str(value) for code, value in roles.items()})


def is_acute_in_gems(code: str, acute_codes: set[str]) -> bool:
    return sum(weight for other, weight in get_gem_equivalents((ICD9, code)).items() if other in acute_codes) > 0.5


def write_diagnosis_roles(directory: Path) -> None:
    icd10_groups = {row[0]: row[2] for row in read_value_set(directory, "icd_10_cm_to_ccs")}
    icd9_groups = {code: name.split()[0] for code, name in get_code_system(ICD9).groups.items()}
    acute_groups = read_keys(directory, "acute_diagnosis_ccs")
    planned_groups = read_keys(directory, "always_planned_ccs_diagnosis_category")
    icd10_acute = read_keys(directory, "acute_diagnosis_icd_10_cm") | COVID_CODES
    icd9_acute = {code for code in icd9_groups if is_acute_in_gems(code, icd10_acute)}
    for system, groups, acute_codes in ((ICD9, icd9_groups, icd9_acute), (ICD10CM, icd10_groups, icd10_acute)):
        codes_by_role = {
            AdmissionRole.ACUTE: select_codes(groups, acute_groups) | acute_codes,
            AdmissionRole.ALWAYS_PLANNED_DIAGNOSIS: select_codes(groups, planned_groups),
        }
        write_roles(system, groups, codes_by_role)


def write_procedure_roles(directory: Path) -> None:
    icd10_groups = {row[0]: row[2] for row in read_value_set(directory, "icd_10_pcs_to_ccs")}
    icd9_groups = read_icd9_procedure_groups(directory)
    always_groups = read_keys(directory, "always_planned_ccs_procedure_category")
    potential_groups = read_keys(directory, "potentially_planned_ccs_procedure_category")
    icd10_listed = read_keys(directory, "potentially_planned_icd_10_pcs")
    icd9_listed = PLANNED_ICD9_PROCEDURES | select_codes(icd9_groups, PLANNED_ICD9_PROCEDURE_GROUPS)
    editions = ((ICD9_PROCEDURES, icd9_groups, icd9_listed), (ICD10_PROCEDURES, icd10_groups, icd10_listed))
    for system, groups, listed_codes in editions:
        codes_by_role = {
            AdmissionRole.ALWAYS_PLANNED_PROCEDURE: select_codes(groups, always_groups),
            AdmissionRole.POTENTIALLY_PLANNED_PROCEDURE: select_codes(groups, potential_groups) | listed_codes,
        }
        write_roles(system, groups, codes_by_role)


if __name__ == "__main__":
    write_diagnosis_roles(Path(sys.argv[1]))
    write_procedure_roles(Path(sys.argv[1]))
