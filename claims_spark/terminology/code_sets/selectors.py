"""Parsing and literal matching of code selectors: prefixes, ranges, groups and drugs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from claims_spark.errors import ConfigError, format_suggestion
from claims_spark.terminology.drugs.directory import DrugDirectory
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems import concepts, registry
from claims_spark.terminology.systems.registry import ICD9, ICD10, ICD10CM, NDC, Code, get_code_system, remove_dots

_DIAGNOSIS_GROUP_PREFIXES = (concepts.CCS, concepts.CCSR, concepts.CUSTOM_GROUP)
_PROCEDURE_SYSTEMS_BY_PREFIX = {
    concepts.RBCS: {registry.HCPCS},
    concepts.CCS_PROCEDURES: {registry.ICD9_PROCEDURES, registry.ICD10_PROCEDURES},
}
_WORD = re.compile(r"[A-Za-z]{3}")
# This block is named after its alphabetically last category, which is in its middle in the tabular list.
_BLOCK_END_CORRECTIONS = {("J40", "J4A"): "J47"}
ICD10_EDITIONS = frozenset({ICD10, ICD10CM})


@dataclass(frozen=True)
class CodesInUse:
    """The codes of a data set, its diagnosis systems and its grouping."""

    codes: Sequence[Code]
    diagnosis_systems: Collection[str]
    grouping: Grouping

    @cached_property
    def systems(self) -> frozenset[str]:
        return frozenset(system for system, _ in self.codes)


@dataclass(frozen=True)
class Selector:
    """A parsed selector, which matches only codes of `systems`."""

    expression: str
    systems: frozenset[str]

    def matches(self, code: Code) -> bool:
        raise NotImplementedError

    def restrict_to(self, systems: Collection[str]) -> "Selector":
        return replace(self, systems=self.systems.intersection(systems))


@dataclass(frozen=True)
class GroupSelector(Selector):
    """A selector of `groups`, which are `(system, group name)` pairs."""

    groups: frozenset[tuple[str, str]]
    grouping: Grouping

    def matches(self, code: Code) -> bool:
        system = code[0]
        return system in self.systems and any((system, name) in self.groups for name in self.grouping.get_groups(*code))


@dataclass(frozen=True)
class DrugSelector(Selector):
    """A selector of the NDCs that contain any of `ingredients`."""

    ingredients: frozenset[str]
    drugs: DrugDirectory

    def matches(self, code: Code) -> bool:
        return code[0] in self.systems and not self.ingredients.isdisjoint(self.drugs.get_ingredients(code[1]))


@dataclass(frozen=True)
class RangeSelector(Selector):
    """The codes from the prefix `low` through the last code with the prefix `high`. They are equal for one prefix."""

    low: str
    high: str

    @cached_property
    def bounds(self) -> dict[str, tuple[str, str]]:
        """`low` and `high` in each system's stored form."""
        return {name: (_normalize_prefix(name, self.low), _normalize_prefix(name, self.high)) for name in self.systems}

    def matches(self, code: Code) -> bool:
        system, value = code
        if system not in self.systems:
            return False
        low, high = self.bounds[system]
        are_concept_ids = system not in registry.SYSTEMS and all(map(str.isdecimal, (value, low, high)))
        if are_concept_ids:
            return int(low) <= int(value) <= int(high)
        if value.startswith((low, high)):
            return True
        return low != high and _is_in_order(system, low, value) and _is_in_order(system, value, high)

    def widen_to_categories(self) -> "RangeSelector":
        """Return the enclosing range of whole categories. The selector must be restricted to one ICD version."""
        name = min(self.systems)
        low, high = map(get_code_system(name).get_category, self.bounds[name])
        return replace(self, low=low, high=high)


def _is_in_order(system: str, first: str, last: str) -> bool:
    """Return True if `first` sorts no later than the last descendant of `last`."""
    get_key = get_code_system(system).get_sort_key
    end = get_key(last)
    return get_key(first)[: len(end)] <= end


def _normalize_prefix(system: str, prefix: str) -> str:
    parsed = get_code_system(system).parse(prefix) if system in registry.ICD_DIAGNOSES else None
    return parsed or remove_dots(prefix)


def _is_prefix(system: str, prefix: str) -> bool:
    if system in ICD10_EDITIONS and re.fullmatch(r"[A-Z]\d?", prefix.upper()):
        return True
    # An ICD-9 prefix is at least a category: 42 is more likely 042 without its zero than 420 to 429.
    return registry.is_well_formed_code(system, prefix) if system in registry.ICD_DIAGNOSES else bool(prefix)


def _is_range(system: str, low: str, high: str) -> bool:
    if not (_is_prefix(system, low) and _is_prefix(system, high)):
        return False
    skips_order_check = low == high or not get_code_system(system).pattern
    return skips_order_check or _is_in_order(system, remove_dots(low), remove_dots(high))


def _parse_bounds(system: str | None, expression: str, in_use: CodesInUse) -> tuple[str, str]:
    """Return the first and last prefix of a range, which are equal for a single prefix."""
    # A dash may be part of a code, as it is in LOINC, NDC and `99213-25`.
    exact_code = get_code_system(system).parse(expression) if system else None
    if system and exact_code and (system, exact_code) in in_use.codes:
        return exact_code, exact_code
    bounds = [end.strip().rstrip("*%") for end in re.split("[-–]", expression)]
    return (bounds[0], bounds[1]) if len(bounds) == 2 else (expression.rstrip("*%"), expression.rstrip("*%"))


def _parse_range(selector: str, system: str | None, expression: str, in_use: CodesInUse) -> Selector:
    low, high = _parse_bounds(system, expression, in_use)
    high = _BLOCK_END_CORRECTIONS.get((low.upper(), high.upper()), high)
    candidates = {system} if system else {*in_use.diagnosis_systems, ICD9, ICD10CM}
    systems = frozenset(name for name in candidates if _is_range(name, low, high))
    if not systems:
        raise ConfigError(f"{selector} is not a code prefix (585, 042, N18.6), a range (580-589) or a group (ccs:158)")
    return RangeSelector(selector, systems, low, high)


def _get_grouped_systems(prefix: str, in_use: CodesInUse) -> set[str]:
    """Return the systems whose groups a selector with `prefix` may name."""
    if prefix in _PROCEDURE_SYSTEMS_BY_PREFIX:
        return _PROCEDURE_SYSTEMS_BY_PREFIX[prefix]
    custom_systems = filter(in_use.grouping.is_custom, in_use.systems) if prefix == concepts.CUSTOM_GROUP else ()
    return {*in_use.diagnosis_systems, ICD9, ICD10CM, *custom_systems}


def _parse_group(selector: str, prefix: str, name: str, in_use: CodesInUse) -> Selector:
    systems = _get_grouped_systems(prefix, in_use)
    groups = frozenset((system, group) for system in systems for group in in_use.grouping.find_groups(system, name))
    if not groups and prefix == concepts.RBCS:
        suggestion = format_suggestion(name, get_code_system(registry.HCPCS).group_names)
        raise ConfigError(f"{selector}: RBCS has no such family or subcategory{suggestion}")
    if not groups:
        raise ConfigError(f"{selector}: no such group; write its number, as in ccs:158, ccsr:GEN003 or ccsproc:58")
    return GroupSelector(selector, frozenset(system for system, _ in groups), groups, in_use.grouping)


def _is_drug_selector(prefix: str, name: str, in_use: CodesInUse) -> bool:
    """Return True if `name` is a drug's. A word may instead be a code of one of the user's own systems."""
    if not _WORD.search(name) or re.match(r"[A-Za-z]\d\d", name):
        return False
    if prefix:
        return prefix in concepts.DRUG_PREFIXES and (prefix == NDC or prefix not in map(str.lower, in_use.systems))
    if set(in_use.diagnosis_systems) <= set(registry.SYSTEMS):
        return NDC in in_use.systems or bool(in_use.grouping.drugs.find_ingredients(name))
    is_diagnosis = any((system, remove_dots(name)) in in_use.codes for system in in_use.diagnosis_systems)
    return NDC in in_use.systems and not is_diagnosis and bool(in_use.grouping.drugs.find_ingredients(name))


def _parse_drug(selector: str, prefix: str, name: str, in_use: CodesInUse) -> Selector:
    drugs = in_use.grouping.drugs
    ingredients = drugs.find_by_class(name) if prefix in concepts.CLASS_PREFIXES else drugs.find_ingredients(name)
    if not ingredients:
        suggestion = format_suggestion(name, [*drugs.ingredient_names, *drugs.ingredients_by_class])
        raise ConfigError(f"{selector} is not a code, an ingredient (metformin) or a drug class (statin){suggestion}")
    return DrugSelector(selector, frozenset({NDC}), frozenset(ingredients), drugs)


def parse_selector(selector: str, in_use: CodesInUse) -> Selector:
    system, expression = registry.split_system_prefix(selector)
    prefix = (system or "").lower()
    is_procedure_group = prefix in _PROCEDURE_SYSTEMS_BY_PREFIX and system not in in_use.systems
    if is_procedure_group or prefix in _DIAGNOSIS_GROUP_PREFIXES:
        return _parse_group(selector, prefix, expression, in_use)
    if _is_drug_selector(prefix, expression, in_use):
        return _parse_drug(selector, prefix, expression, in_use)
    return _parse_range(selector, system, expression, in_use)
