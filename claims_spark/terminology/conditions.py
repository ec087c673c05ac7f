"""Whether a diagnosis is a chronic condition, how severe it is, and which other codes record the same condition."""

from collections.abc import Collection
from functools import cache

from claims_spark.terminology.comorbidity_indices import CHARLSON, ELIXHAUSER
from claims_spark.terminology.demographic_limits import CodeRanges
from claims_spark.terminology.gem_crosswalk import get_gem_equivalents, get_icd_version
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.successions import get_predecessors
from claims_spark.terminology.systems.registry import ICD10CM, Code, get_code_category, get_code_system

# Pregnancy, the perinatal period, symptoms, injuries, external causes and reasons for a visit.
_NOT_DISEASES = CodeRanges("630-679 760-999 E V", "O-P R-T V-Z")
# AHRQ's indicators count these as chronic, but they are acute events, pain, or cancers of no stated site.
_NOT_CHRONIC = CodeRanges(
    "195 199 338 410-411 415 430-436 444 453 584 625", "C76 C80 G45 G89 I21-I24 I26 I46 I60-I66 I74 I82 N17 N94"
)
# Each of these conditions of the Elixhauser index spans diseases that do not stand for one another.
_BROAD_CONDITIONS = (
    "Other neurological disorders",
    "Chronic pulmonary disease",
    "Solid tumour without metastasis",
    "Rheumatoid arthritis or collagen vascular disease",
)


@cache
def _is_chronic_disease(code: Code) -> bool:
    return code not in _NOT_DISEASES and code not in _NOT_CHRONIC and get_code_system(code[0]).is_chronic(code[1])


def is_chronic_condition(code: Code, diagnosis_systems: Collection[str]) -> bool:
    """Return True for an ICD code of a chronic disease, and for any code of another of `diagnosis_systems`."""
    return _is_chronic_disease(code) if get_icd_version(code[0]) else code[0] in diagnosis_systems


def is_main_condition(code: Code, diagnosis_systems: Collection[str]) -> bool:
    """Return True for a chronic condition, or one of Charlson's, such as an infarction.

    The Elixhauser index is not used, because it also has findings such as weight loss and dehydration.
    """
    is_in_index = bool(get_icd_version(code[0]) and CHARLSON.find_condition_indices(code))
    return is_in_index or is_chronic_condition(code, diagnosis_systems)


@cache
def compute_severity(code: Code) -> int:
    """Return the Charlson points of `code` plus its positive Elixhauser points."""
    if not get_icd_version(code[0]):
        return 0
    return sum(
        max((max(index.conditions[each].weight, 0) for each in index.find_condition_indices(code)), default=0)
        for index in (CHARLSON, ELIXHAUSER)
    )


@cache
def _get_own_keys(code: Code) -> frozenset[str]:
    system, value = code
    conditions = (ELIXHAUSER.conditions[index] for index in ELIXHAUSER.find_condition_indices(code))
    names = (each.superseded_by or each.name for each in conditions if each.name not in _BROAD_CONDITIONS)
    category = f"ICD-{get_icd_version(system)} {get_code_category(system, value)}"
    return frozenset({category, *Grouping().get_groups(system, value), *names})


@cache
def get_condition_keys(code: Code) -> frozenset[str]:
    """Return the names of the conditions that `code` records. Two codes are equivalent if they share a name.

    The names are the category, the CCS or CCSR groups and the Elixhauser conditions. An ICD-9 code also has those of
    most of its ICD-10-CM equivalents, whose groups say that 403.90 records both hypertension and kidney disease.
    """
    version = get_icd_version(code[0])
    if not version:
        return frozenset({f"{code[0]} {get_code_category(*code)}"})
    if version == 10:
        return _get_own_keys(code).union(*map(_get_own_keys, get_predecessors(code)))
    fractions: dict[str, float] = {}
    for equivalent, fraction in get_gem_equivalents(code).items():
        for key in _get_own_keys((ICD10CM, equivalent)):
            fractions[key] = fractions.get(key, 0) + fraction
    return _get_own_keys(code) | {key for key, fraction in fractions.items() if round(fraction, 6) >= 0.5}
