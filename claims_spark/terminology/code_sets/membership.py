"""Membership of a code in the disease that some selectors define, in their ICD version or in the other.

The result depends only on the code, the selectors and the published tables, never on the data.
"""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache

from claims_spark.terminology.code_sets.selectors import RangeSelector, Selector
from claims_spark.terminology.gem_crosswalk import get_gem_equivalents, get_icd_version
from claims_spark.terminology.successions import get_default_successor, get_predecessors, read_successions
from claims_spark.terminology.systems.icd10_fallbacks import find_codes_with_fallback
from claims_spark.terminology.systems.registry import ICD9, ICD10CM, Code, get_code_category, get_code_system

# One half, less an allowance for the small weight of the pairs that the GEMs list only in reverse.
_MIN_MEMBER_FRACTION = 0.45
_MAX_SUBTYPE_COUNT = 4
_DEVICE_CATEGORIES = ("Z44", "Z45", "Z46", "Z96", "Z97")
_RESIDUAL_PATTERN = re.compile(r"\bother\b|not elsewhere", re.IGNORECASE)

get_cached_equivalents = cache(get_gem_equivalents)


def get_gem_target_system(system: str) -> str:
    """Return the system into which the GEMs map the codes of `system`."""
    return ICD10CM if system == ICD9 else ICD9


def _matches_any(selectors: Sequence[Selector], code: Code) -> bool:
    """Return True if any of `selectors` matches `code`. A selector of either ICD-10 edition applies to both."""
    system, value = code
    return any(each.matches((system if system in each.systems else min(each.systems), value)) for each in selectors)


class DiseaseCodeSet:
    """The ICD diagnoses that `selectors` denote. All selectors must be of one ICD version."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._selectors = selectors
        self._ranges = [selector for selector in selectors if isinstance(selector, RangeSelector)]
        self._icd_version = 9 if ICD9 in selectors[0].systems else 10
        self._includes_mapped = cache(self._is_mapped_to)

    def _includes_same_version(self, code: Code) -> bool:
        """Return True if `code`, of the selectors' ICD version, matches or is a parent whose children mostly do."""
        if _matches_any(self._selectors, code):
            return True
        if not self._ranges:
            return False
        name, value = code
        if get_code_system(name).is_true_of_majority(value, lambda child: _matches_any(self._ranges, (name, child))):
            return True
        successor = get_default_successor(code)
        return successor is not None and self._includes_same_version(successor)

    def _includes_successor(self, code: Code) -> bool:
        """Return True if the selectors name a predecessor of `code`, as `K72.90` does for K76.82.

        A whole category names a disease, and a code that was moved out of it is not that disease: I21 lacks I5A.
        """

        def is_selected(predecessor: Code) -> bool:
            parent = (predecessor[0], get_code_category(*predecessor))
            is_moved = parent[1] != get_code_category(*code)
            return _matches_any(self._ranges, predecessor) and not (is_moved and _matches_any(self._ranges, parent))

        return any(map(is_selected, get_predecessors(code)))

    def _was_codable(self, name: str, before: date) -> bool:
        """Return True if the selectors name a code of the category `name` that was valid before the date `before`."""
        successions = read_successions()
        codes = [(ICD10CM, value) for value in get_code_system(ICD10CM).get_descendants(name)]
        older = (code for code in codes if code not in successions or successions[code].effective_date < before)
        return any(_matches_any(self._ranges, code) for code in older)

    def find_predecessors(self, codes: Sequence[Code]) -> dict[Code, date]:
        """Return the other codes under which the disease was recorded, each with the date on which that ended.

        `codes` are those in use. A predecessor in another category is omitted if the disease had codes of its own at
        the time: prediabetes preceded E10.A0, but not diabetes as a whole.
        """
        predecessors: dict[Code, date] = {}
        if self._icd_version != 10 or not self._ranges or all(system != ICD10CM for system, _ in codes):
            return predecessors
        for code in {*read_successions(), *codes}:
            if code[0] != ICD10CM or not _matches_any(self._ranges, code):
                continue
            category = get_code_category(*code)
            for predecessor, replaced_on in get_predecessors(code).items():
                if get_code_category(*predecessor) == category or not self._was_codable(category, replaced_on):
                    predecessors[predecessor] = max(replaced_on, predecessors.get(predecessor, replaced_on))
        return {code: predecessors[code] for code in codes if code in predecessors and not self.includes(code)}

    def _is_mapped_to(self, code: Code) -> bool:
        """Return True if a GEM `code` is selected, directly or through a code whose fallback it is."""
        system, value = code
        others = find_codes_with_fallback(value) if system == ICD10CM else []
        return self._includes_same_version(code) or any(_matches_any(self._ranges, (system, other)) for other in others)

    def _includes_by_subtype(self, code: Code, targets: dict[str, float]) -> bool:
        """Return True if `code` is a member although most of its GEM `targets` are not selected.

        It is a member through a target that is a whole category (J44.9 through 496) or unspecified (I10 through 401.9).
        An ICD-9 code, being less specific, is a member through any of a few targets (427.31 through I48.2).
        """
        system, value = code
        other = get_gem_target_system(system)
        selected = [target for target in targets if self._includes_mapped((other, target))]
        if not selected or _RESIDUAL_PATTERN.search(get_code_system(system).get_description(value) or ""):
            return False
        reciprocal = [target for target in selected if get_cached_equivalents((other, target)).get(value, 0) > 0.5]
        categories = {get_code_category(other, target) for target in targets}
        if len(categories) > 1:
            return not categories.isdisjoint(reciprocal)
        if f"{min(categories)}9" in reciprocal:
            return True
        if system == ICD9 and len(targets) <= _MAX_SUBTYPE_COUNT:
            return bool(reciprocal)
        get_description = get_code_system(other).get_description
        unspecified = [target for target in targets if "unspecified" in (get_description(target) or "").lower()]
        return bool(unspecified) and set(unspecified) <= set(selected)

    def _includes_full_length(self, code: Code) -> bool:
        other = get_gem_target_system(code[0])
        targets = get_cached_equivalents(code)
        selected_fraction = sum(targets[target] for target in targets if self._includes_mapped((other, target)))
        return selected_fraction >= _MIN_MEMBER_FRACTION or self._includes_by_subtype(code, targets)

    def _includes_default_child(self, code: Code) -> bool:
        """Return True if the category's default child is a member through a selector as broad as a category."""
        system, value = code
        default_child = get_code_system(system).default_children.get(value)
        if not default_child or not self._includes_full_length((system, default_child)):
            return False
        other = get_gem_target_system(system)
        targets = get_cached_equivalents((system, default_child))
        return any(_matches_any(self._selectors, (other, get_code_category(other, target))) for target in targets)

    def includes(self, code: Code) -> bool:
        if get_icd_version(code[0]) is None:
            return False
        if get_icd_version(code[0]) == self._icd_version:
            return self._includes_same_version(code) or self._includes_successor(code)
        name = ICD9 if code[0] == ICD9 else ICD10CM
        system = get_code_system(name)
        value = get_code_system(code[0]).get_fallback_code(code[1])
        if not self._ranges:
            # A group matches a category by its default child, as in its own version, and a device only by its category.
            value = system.default_children.get(value, value)
            value = system.get_category(value) if value.startswith(_DEVICE_CATEGORIES) else value
        if system.get_descendants(value) in ([], [value]):
            return self._includes_full_length((name, value))
        includes_majority = system.is_true_of_majority(value, lambda child: self._includes_full_length((name, child)))
        return includes_majority or self._includes_default_child((name, value))
