"""The role of each ICD code in the classification of a stay, from CMS's planned readmission algorithm.

`scripts/build_admission_roles.py` writes the tables, which have the roles of each full-length code.
"""

from enum import IntFlag
from functools import cache

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.code_table import CodeTable
from claims_spark.terminology.reference_data import read_bundled_table
from claims_spark.terminology.systems import registry


class AdmissionRole(IntFlag):
    """Bit flags that fit in one byte."""

    DIAGNOSIS = 1
    ACUTE = 2
    ALWAYS_PLANNED_DIAGNOSIS = 4
    PERINATAL = 8
    BIRTH = 16
    MATERNITY = 32
    ALWAYS_PLANNED_PROCEDURE = 64
    POTENTIALLY_PLANNED_PROCEDURE = 128


#: The roles that count only for a claim's first diagnosis. The others count in any position.
PRINCIPAL_ROLES = (
    AdmissionRole.DIAGNOSIS | AdmissionRole.ACUTE | AdmissionRole.ALWAYS_PLANNED_DIAGNOSIS | AdmissionRole.PERINATAL
)
#: A category that ICD-10-CM lacks.
_WHO_REHABILITATION = "Z50"
#: The table of each code system. The WHO's ICD-10 uses that of ICD-10-CM.
TABLE_NAMES = {
    system: f"admission_roles_{registry.ICD10CM if system == registry.ICD10 else system}.txt.gz"
    for system in (*registry.ICD_DIAGNOSES, registry.ICD9_PROCEDURES, registry.ICD10_PROCEDURES)
}


@LockedCache
def _read_roles(table_name: str) -> CodeTable[str]:
    return CodeTable(read_bundled_table(table_name))


@cache
def _get_icd_roles(system_name: str, code: str) -> int:
    table = _read_roles(TABLE_NAMES[system_name])
    weights = registry.get_code_system(system_name).get_representative_weights(table, code)
    fractions: dict[AdmissionRole, float] = {}
    for table_code, weight in weights.items():
        for role in AdmissionRole(int(table.values[table_code])):
            fractions[role] = fractions.get(role, 0) + weight
    roles = sum(role for role, fraction in fractions.items() if round(fraction, 6) > 0.5)
    return roles + AdmissionRole.DIAGNOSIS * (system_name in registry.ICD_DIAGNOSES)


def get_admission_roles(token: str) -> int:
    """Return the `AdmissionRole` flags of a code token, which are 0 outside the ICD systems.

    A truncated code, or one that is newer than the tables, has the roles of most of its nearest full-length codes.
    """
    system_name, code = registry.parse_code_token(token)
    if system_name in (registry.ICD10, registry.ICD10CM) and code.startswith(_WHO_REHABILITATION):
        return AdmissionRole.DIAGNOSIS | AdmissionRole.ALWAYS_PLANNED_DIAGNOSIS
    return _get_icd_roles(system_name, code) if system_name in TABLE_NAMES else 0
