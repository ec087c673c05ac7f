"""The crosswalk between ICD-9-CM and ICD-10-CM, from CMS's General Equivalence Mappings (GEMs).

The GEMs pair the full-length codes of 2016. A shorter code is represented by its descendants, and a newer code by its
nearest ancestor in the GEMs.
"""

import csv
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.code_table import CodeTable
from claims_spark.terminology.reference_data import get_data_path
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import ICD9, ICD10CM, Code, get_code_category, get_code_system

_FILES = {ICD9: "icd9toicd10cmgem.csv", ICD10CM: "icd10cmtoicd9gem.csv"}
# The GEMs list some pairs in one direction only; the reverse direction gets this weight.
_REVERSE_PAIR_WEIGHT = 0.05
# Two codes are equivalent only if more than this fraction of one maps to the other.
_MIN_EQUIVALENT_FRACTION = 0.2
# The assumed ratio of a category's patients with its default child to those spread over all its children.
_DEFAULT_CHILD_ODDS = 3


def _read_gem_rows(system: str) -> list[dict[str, str]]:
    with get_data_path(_FILES[system]).open(newline="") as file:
        # A combination's first choice list has the disease itself, and the others have, for example, complications.
        return [row for row in csv.DictReader(file) if row["no_map"] == "0" and row["choice_list"] in ("0", "1")]


@LockedCache
def _read_mappings() -> dict[str, CodeTable[dict[str, float]]]:
    """Return, by source system, each full-length code's distribution over the codes of the other ICD version."""
    weights: dict[str, dict[str, dict[str, float]]] = {system: defaultdict(dict) for system in _FILES}
    for source, target in ((ICD9, ICD10CM), (ICD10CM, ICD9)):
        for row in _read_gem_rows(source):
            weights[source][row[source]][row[target]] = 1.0
            if row["combination"] == "0":
                weights[target][row[target]].setdefault(row[source], _REVERSE_PAIR_WEIGHT)
    return {
        system: CodeTable({code: _normalize_weights(targets) for code, targets in by_code.items()})
        for system, by_code in weights.items()
    }


def _normalize_weights(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {code: weight / total for code, weight in weights.items()}


def get_icd_version(system: str) -> int | None:
    """Return 9 or 10 for a system of ICD diagnoses, and None for any other."""
    if system not in registry.ICD_DIAGNOSES:
        return None
    return 9 if system == ICD9 else 10


def _get_mapping(code: Code) -> CodeTable[dict[str, float]]:
    return _read_mappings()[ICD9 if code[0] == ICD9 else ICD10CM]


def _find_source_codes(code: Code) -> list[str]:
    value = get_code_system(code[0]).get_fallback_code(code[1])
    return _get_mapping(code).find_representatives(value, get_code_category(code[0], value))


def _map_source_codes(code: Code, source_weights: Mapping[str, float]) -> dict[str, float]:
    fractions: dict[str, float] = defaultdict(float)
    for source, source_fraction in _normalize_weights(source_weights).items():
        for target, fraction in _get_mapping(code).values[source].items():
            fractions[target] += fraction * source_fraction
    return dict(fractions)


def get_gem_equivalents(code: Code) -> dict[str, float]:
    """Return the full-length codes of the other ICD version that `code` maps to, with fractions that sum to 1."""
    return _map_source_codes(code, dict.fromkeys(_find_source_codes(code), 1.0))


def _get_prevalence_weighted_equivalents(code: Code) -> dict[str, float]:
    """Return the GEM equivalents of `code`, with a parent's children weighted by their likely prevalence.

    Three children of 493 (asthma) map to J44 (chronic obstructive pulmonary disease), but few patients have those. Most
    children of an injury code are for aftercare, which maps to another chapter.
    """
    system = get_code_system(code[0])
    weights = dict.fromkeys(system.exclude_follow_ups(_find_source_codes(code)), 1.0)
    default_child = system.default_children.get(system.get_fallback_code(code[1]))
    if default_child in weights:
        weights[default_child] += _DEFAULT_CHILD_ODDS * len(weights)
    return _map_source_codes(code, weights)


def _are_nested(first: str, second: str) -> bool:
    """Return True if two codes of one ICD version are equal, or one is an ancestor of the other."""
    return first.startswith(second) or second.startswith(first)


class GemTranslator:
    """A translator into the codes that are the keys of `patient_counts`."""

    def __init__(self, patient_counts: Mapping[Code, float]) -> None:
        self._patient_counts = patient_counts
        self._by_category: dict[tuple[int | None, str], list[Code]] = defaultdict(list)
        for system, value in sorted(patient_counts):
            self._by_category[get_icd_version(system), get_code_category(system, value)].append((system, value))
        self._get_equivalents = cache(_get_prevalence_weighted_equivalents)

    def find_candidates(self, code: Code) -> dict[Code, float]:
        """Return the known codes of the other ICD version that `code` maps to, with the fraction that maps to each."""
        other_system = ICD10CM if code[0] == ICD9 else ICD9
        fractions: dict[Code, float] = defaultdict(float)
        for target, fraction in self._get_equivalents(code).items() if get_icd_version(code[0]) else ():
            category = get_icd_version(other_system), get_code_category(other_system, target)
            for candidate in self._by_category.get(category, ()):
                if _are_nested(candidate[1], target):
                    fractions[candidate] += fraction
        return dict(fractions)

    def find_equivalent_code(self, code: Code) -> Code | None:
        """Return the known code that most patients with `code` would have in the other ICD version, or None.

        The GEMs have no frequencies: F32 (depression) maps mostly to children of the rare 296, yet nearly all of its
        patients were coded 311. So a candidate is weighted by the number of its patients that map back to `code`.
        """
        value = get_code_system(code[0]).get_fallback_code(code[1])
        scores = {}
        for candidate, fraction in self.find_candidates(code).items():
            reverse = self._get_equivalents(candidate)
            reverse_fraction = sum(reverse[target] for target in reverse if _are_nested(target, value))
            if max(fraction, reverse_fraction) > _MIN_EQUIVALENT_FRACTION:
                scores[candidate] = self._patient_counts[candidate] * reverse_fraction * fraction**0.5
        return max(sorted(scores), key=scores.__getitem__, default=None)


def match_across_icd_versions(patient_counts: Mapping[Code, float]) -> dict[Code, Code]:
    """Map each code of the ICD version with fewer patients to its equivalent in the other version, if it has one.

    No two codes of the majority version are merged, so a few stray codes do not reduce its granularity.
    """
    by_version: dict[int | None, dict[Code, float]] = defaultdict(dict)
    for code, count in patient_counts.items():
        by_version[get_icd_version(code[0])][code] = count
    if not by_version[9] or not by_version[10]:
        return {}
    minority, majority = sorted((by_version[9], by_version[10]), key=lambda codes: sum(codes.values()))
    translator = GemTranslator(majority)
    matches = {code: translator.find_equivalent_code(code) for code in minority}
    return {code: match for code, match in matches.items() if match}
