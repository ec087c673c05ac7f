"""Equivalent codes: one vocabulary across the ICD-9 to ICD-10 transition and ICD-10-CM's yearly updates.

A *condition* is a canonical code together with the codes that are counted as it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.terminology.gem_crosswalk import get_icd_version, match_across_icd_versions
from claims_spark.terminology.successions import match_across_updates
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import Code, format_code_token, parse_code_token

#: Maps a code to the canonical code as which it is counted.
EquivalentCodes = Mapping[Code, Code]

#: Marks a condition that can be recorded in either ICD version.
ANY_ICD_VERSION = 0

_PROCEDURE_ICD_VERSIONS = {registry.ICD9_PROCEDURES: 9, registry.ICD10_PROCEDURES: 10}
_SCHEMA = pa.schema({"system": pa.string(), "code": pa.string(), "same_as": pa.string()})


def get_table_codes(table: pa.Table) -> list[Code]:
    """Return the `(system, code)` of each row."""
    return list(zip(table["system"].to_pylist(), table["code"].to_pylist(), strict=True))


def has_both_icd_versions(codes: pa.Table) -> bool:
    return {9, 10} <= {get_icd_version(system) for system in codes["system"].unique().to_pylist()}


def find_equivalent_codes(codes: pa.Table) -> EquivalentCodes:
    """Return the equivalences among `codes`, which has a `patients` column. No canonical code is itself mapped."""
    patient_counts = dict(zip(get_table_codes(codes), codes["patients"].to_pylist(), strict=True))
    by_update = match_across_updates(patient_counts)
    pooled: Counter[Code] = Counter()
    for code, count in patient_counts.items():
        pooled[by_update.get(code, code)] += count
    by_version = match_across_icd_versions(pooled)
    return by_version | {code: by_version.get(condition, condition) for code, condition in by_update.items()}


def get_exclusive_icd_versions(conditions: Sequence[Code], equivalents: EquivalentCodes) -> Array:
    """Return, for each condition, the only ICD version in which it can be recorded, or ANY_ICD_VERSION."""
    systems = {system for system, _ in (*conditions, *equivalents)}
    # Some countries pair ICD-10 diagnoses with ICD-9 procedures, so a system is exclusive only if both versions occur.
    by_system = dict(_PROCEDURE_ICD_VERSIONS) if _PROCEDURE_ICD_VERSIONS.keys() <= systems else {}
    versions = {system: version for system in systems if (version := get_icd_version(system))}
    if len(set(versions.values())) > 1:
        by_system |= versions
    bridged = {target for code, target in equivalents.items() if get_icd_version(code[0]) != get_icd_version(target[0])}
    exclusive = [ANY_ICD_VERSION if code in bridged else by_system.get(code[0], ANY_ICD_VERSION) for code in conditions]
    return np.array(exclusive, np.int8)


def compute_icd_version_fractions(
    codes: pa.Table, conditions: Sequence[Code], equivalents: EquivalentCodes
) -> Array | None:
    """Return a row per ICD version: its fraction of the diagnosis events for conditions exclusive to it, and else 1.

    `codes` has the `events` of every code. Returns None if the claims use only one version.
    """
    if not has_both_icd_versions(codes):
        return None
    versions = np.array([get_icd_version(system) or ANY_ICD_VERSION for system in codes["system"].to_pylist()])
    event_counts = np.bincount(versions, codes["events"].to_numpy())
    exclusive = get_exclusive_icd_versions(conditions, equivalents)
    fractions = event_counts / (event_counts[9] + event_counts[10])
    return np.array([np.where(exclusive == version, fractions[version], 1) for version in (9, 10)])


def build_equivalent_codes_table(equivalents: EquivalentCodes) -> pa.Table:
    tokens = {code: format_code_token(canonical) for code, canonical in sorted(equivalents.items())}
    rows = [{"system": system, "code": code, "same_as": token} for (system, code), token in tokens.items()]
    return pa.Table.from_pylist(rows, _SCHEMA)


def parse_equivalent_codes(table: pa.Table) -> EquivalentCodes:
    """Return the equivalences in the `same_as` column, which tables from older releases lack."""
    if "same_as" not in table.column_names:
        return {}
    pairs = zip(get_table_codes(table), table["same_as"].to_pylist(), strict=True)
    return {code: parse_code_token(canonical) for code, canonical in pairs if canonical}
