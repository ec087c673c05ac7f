"""The registry of code systems. A code is identified by its system's name and its value without the dot."""

import re

from claims_spark.terminology.systems.base import CodeSystem
from claims_spark.terminology.systems.concepts import CONCEPT_SYSTEMS, INGREDIENT
from claims_spark.terminology.systems.hcpcs import Hcpcs
from claims_spark.terminology.systems.icd9 import Icd9Diagnoses, Icd9Procedures
from claims_spark.terminology.systems.icd10 import Icd10, Icd10ClinicalModification, Icd10Procedures
from claims_spark.terminology.systems.loinc import Loinc
from claims_spark.terminology.systems.ndc import Ndc

_SYSTEM_CLASSES = (Icd9Diagnoses, Icd10ClinicalModification, Icd10, Icd9Procedures, Icd10Procedures, Hcpcs, Ndc, Loinc)
SYSTEMS: dict[str, CodeSystem] = {system_class.name: system_class() for system_class in _SYSTEM_CLASSES}

Code = tuple[str, str]

AUTO = "auto"
ICD9 = Icd9Diagnoses.name
ICD10CM = Icd10ClinicalModification.name
ICD10 = Icd10.name
ICD9_PROCEDURES = Icd9Procedures.name
ICD10_PROCEDURES = Icd10Procedures.name
HCPCS = Hcpcs.name
NDC = Ndc.name
LOINC = Loinc.name
ICD_DIAGNOSES = (ICD9, ICD10CM, ICD10)


def get_code_system(name: str) -> CodeSystem:
    """Return the registered system `name`, or else a generic system that keeps codes as written."""
    return SYSTEMS.get(name) or CONCEPT_SYSTEMS.get(name) or CodeSystem(name)


def normalize_system_name(name: str) -> str:
    """Return the registered name for a spelling such as `ICD-9-CM`, or else `name` unchanged."""
    normalized = re.sub(r"[\s_-]", "", name.lower())
    if normalized == AUTO:
        return AUTO
    for system in SYSTEMS.values():
        if normalized == system.name or normalized in system.synonyms:
            return system.name
    return name


def remove_dots(code: str) -> str:
    return code.strip().upper().replace(".", "")


def get_code_category(system: str, code: str) -> str:
    """Return the prefix before the dot. Outside the ICD hierarchies a code is its own category."""
    return get_code_system(system).get_category(code)


def format_dotted_code(system: str, code: str) -> str:
    return get_code_system(system).format_code(code)


def format_qualified_code(system: str, code: str) -> str:
    return f"{system}:{format_dotted_code(system, code)}"


def format_code_label(system: str, code: str) -> str:
    """Format a code for display and input: bare for an ICD diagnosis or an ingredient, otherwise `system:code`."""
    is_bare = system == INGREDIENT or get_code_system(system).code_type == "diagnoses"
    return format_dotted_code(system, code) if is_bare else format_qualified_code(system, code)


def format_code_token(code: Code) -> str:
    """Return the token, such as `icd9cm:5856`, that identifies `code` in tables and models."""
    return ":".join(code)


def parse_code_token(token: str) -> Code:
    system, _, code = token.partition(":")
    return system, code


def split_system_prefix(query: str) -> tuple[str | None, str]:
    """Split `query` into its system and the rest: `icd9proc:39.95` has a system, and `585.6` has None."""
    system, colon, code = query.strip().partition(":")
    return (normalize_system_name(system.strip()), code.strip()) if colon else (None, system)


def is_well_formed_code(system: str, raw_code: str) -> bool:
    """Return True if `raw_code` matches the pattern of `system` and its dot, if any, is in the right position."""
    return bool(get_code_system(system).parse(raw_code))
