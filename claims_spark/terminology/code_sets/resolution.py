"""Resolution of target selectors to a data set's codes, and to the categories that would leak the label."""

from collections.abc import Iterable, Sequence
from datetime import date

from claims_spark.errors import ConfigError
from claims_spark.terminology.code_sets.membership import DiseaseCodeSet, get_cached_equivalents, get_gem_target_system
from claims_spark.terminology.code_sets.selectors import ICD10_EDITIONS, RangeSelector, Selector, parse_selector
from claims_spark.terminology.code_sets.selectors import CodesInUse as CodesInUse
from claims_spark.terminology.gem_crosswalk import get_icd_version
from claims_spark.terminology.successions import get_predecessors
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import ICD9, ICD10CM, Code, get_code_category, get_code_system

_SYSTEMS_BY_VERSION = {9: frozenset({ICD9}), 10: ICD10_EDITIONS}
_GEM_SYSTEMS = {9: ICD9, 10: ICD10CM}
# A category of the other ICD version leaks if at least this fraction of a target code maps to it.
_MIN_LEAKING_FRACTION = 0.25


def _get_versions(systems: Iterable[str]) -> set[int]:
    return {version for version in map(get_icd_version, systems) if version}


def _get_versions_in_use(in_use: CodesInUse) -> set[int]:
    return _get_versions({system for system, _ in in_use.codes})


def _build_ambiguity_error(selector: Selector, systems: Iterable[str]) -> ConfigError:
    choices = " or ".join(f"{name}:{registry.split_system_prefix(selector.expression)[1]}" for name in sorted(systems))
    return ConfigError(f"{selector.expression} is in both ICD-9 and ICD-10: write {choices}")


def _match_codes(selector: Selector, in_use: CodesInUse) -> set[Code]:
    codes = set(filter(selector.matches, in_use.codes))
    systems = {system for system, _ in codes}
    if isinstance(selector, RangeSelector) and len(_get_versions(systems)) == 2:
        raise _build_ambiguity_error(selector, systems)
    return codes


def select_matching_codes(selectors: Iterable[str], in_use: CodesInUse) -> set[Code]:
    """Return the codes in use that any of `selectors` matches literally."""
    return {code for selector in selectors for code in _match_codes(parse_selector(selector, in_use), in_use)}


def _list_official_codes(selector: Selector) -> list[Code]:
    """Return the full-length codes that a `selector` of one ICD version matches, whether or not they are in use."""
    (version,) = _get_versions(selector.systems)
    name = _GEM_SYSTEMS[version]
    system = name if name in selector.systems else min(selector.systems)
    official = [(system, code) for code in get_code_system(system).descriptions if selector.matches((system, code))]
    if official or not isinstance(selector, RangeSelector):
        return official
    # A code of another year or edition still has usable equivalents.
    return [(system, end) for end in selector.bounds[system] if get_code_system(system).get_description(end)]


def _disambiguate(selector: Selector, in_use: CodesInUse) -> list[Selector]:
    """Return `selector` restricted to each ICD version it denotes: a group may denote both, a range at most one."""
    versions = sorted(_get_versions(selector.systems))
    variants = {version: selector.restrict_to(_SYSTEMS_BY_VERSION[version]) for version in versions}
    if len(variants) < 2 or not isinstance(selector, RangeSelector):
        return list(variants.values())
    if matched := _get_versions(system for system, _ in _match_codes(selector, in_use)):
        return [variants[version] for version in matched]
    official = [variant for variant in variants.values() if _list_official_codes(variant)]
    if len(official) < 2:
        return official
    if any(any(map(DiseaseCodeSet([variant]).includes, in_use.codes)) for variant in official):
        raise _build_ambiguity_error(selector, _GEM_SYSTEMS.values())
    return []


def _group_by_version(selectors: Sequence[str], in_use: CodesInUse) -> dict[int, list[Selector]]:
    parsed = (parse_selector(selector, in_use) for selector in selectors)
    variants = [variant for selector in parsed for variant in _disambiguate(selector, in_use)]
    return {version: [each for each in variants if _get_versions(each.systems) == {version}] for version in (9, 10)}


def _is_translated_by(selector: Selector, others: Sequence[Selector]) -> bool:
    """Return True if `others`, the selectors of the other ICD version, already include an equivalent of `selector`."""
    disease = DiseaseCodeSet([selector])
    return any(
        other.expression == selector.expression or any(map(disease.includes, _list_official_codes(other)))
        for other in others
    )


def _find_members(selectors: Sequence[Selector], version: int, in_use: CodesInUse) -> set[Code]:
    """Return the codes in use of ICD `version` that `selectors`, all of one version, denote."""
    codes = [code for code in in_use.codes if get_icd_version(code[0]) == version]
    return set(filter(DiseaseCodeSet(selectors).includes, codes)) if selectors else set()


def resolve_target_codes(selectors: Sequence[str], in_use: CodesInUse) -> set[Code]:
    """Return the codes in use that `selectors` denote, in both ICD versions.

    A selector includes its equivalents in the other version, unless another selector already matches some of them.
    """
    codes = select_matching_codes(selectors, in_use)
    by_version = _group_by_version(selectors, in_use)
    for source, other in ((9, 10), (10, 9)):
        codes |= _find_members(by_version[source], source, in_use)
        if other in _get_versions_in_use(in_use):
            untranslated = [each for each in by_version[source] if not _is_translated_by(each, by_version[other])]
            codes |= _find_members(untranslated, other, in_use)
    return codes


def find_predecessor_codes(selectors: Sequence[str], in_use: CodesInUse) -> dict[Code, date]:
    """Return the broader codes in use that recorded the target before ICD-10-CM added it, each with that date.

    A patient with such a code before its date may already have had the target, and so is not at risk of a first onset.
    """
    variants = _group_by_version(selectors, in_use)[10]
    return DiseaseCodeSet(variants).find_predecessors(in_use.codes) if variants else {}


def _find_equivalent_categories(selector: Selector) -> set[Code]:
    return {
        (get_gem_target_system(code[0]), get_code_category(get_gem_target_system(code[0]), equivalent))
        for code in _list_official_codes(selector)
        for equivalent, fraction in get_cached_equivalents(code).items()
        if fraction >= _MIN_LEAKING_FRACTION
    }


def find_leaking_categories(selectors: Sequence[str], in_use: CodesInUse) -> set[Code]:
    """Return the categories to exclude from features: the target's, and their equivalents in the other ICD version."""
    codes = resolve_target_codes(selectors, in_use)
    # A code without a feature column activates the columns of its predecessor.
    codes = codes.union(find_predecessor_codes(selectors, in_use), *map(get_predecessors, codes))
    for source, variants in _group_by_version(selectors, in_use).items():
        ranges = [each for each in variants if isinstance(each, RangeSelector)]
        widened = [each.widen_to_categories() for each in ranges]
        for version in _get_versions_in_use(in_use):
            codes |= _find_members([*variants, *widened], version, in_use)
        if _get_versions_in_use(in_use) - {source}:
            codes = codes.union(*map(_find_equivalent_categories, ranges))
    return {
        (edition, get_code_category(system, code))
        for system, code in codes
        for edition in (ICD10_EDITIONS if system in ICD10_EDITIONS else [system])
    }
