"""The codes that ICD-10-CM's yearly updates added, and the codes that they replaced.

The relation is CDC's conversion table. A predecessor is either retired, as M54.5 was by M54.50, M54.51 and M54.59, or
stays valid with a narrower meaning, as K72.90 did beside K76.82.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import NamedTuple

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.reference_data import read_bundled_table
from claims_spark.terminology.systems.registry import ICD10CM, Code, get_code_category, get_code_system

# A retired code with less than this fraction of its family's patients marks too short a period to confound a pair.
_MIN_FRACTION_TO_POOL = 0.1


class Succession(NamedTuple):
    """The date from which a code is valid, and its immediate `predecessors`, the principal one first."""

    effective_date: date
    predecessors: tuple[Code, ...]


@LockedCache
def read_successions() -> dict[Code, Succession]:
    """Return the succession of each code that an update added."""
    rows = {code: line.split() for code, line in read_bundled_table("icd10cm_predecessors.txt.gz").items()}
    return {
        (ICD10CM, code): Succession(date.fromisoformat(day), tuple((ICD10CM, each) for each in predecessors))
        for code, (day, *predecessors) in rows.items()
    }


@LockedCache
def _index_successors() -> dict[Code, list[Code]]:
    successors = defaultdict(list)
    for code, succession in read_successions().items():
        for predecessor in succession.predecessors:
            successors[predecessor].append(code)
    return dict(successors)


def get_predecessors(code: Code) -> dict[Code, date]:
    """Return the predecessors of `code` over all updates, nearest first, each with the date on which it was replaced.

    A code that is newer than the table, and subdivides a code of full length, has that code as its predecessor.
    """
    if code[0] != ICD10CM:
        return {}
    succession = read_successions().get(code) or _infer_succession(code)
    if not succession:
        return {}
    predecessors = dict.fromkeys(succession.predecessors, succession.effective_date)
    for predecessor in succession.predecessors:
        for ancestor, replaced_on in get_predecessors(predecessor).items():
            predecessors.setdefault(ancestor, replaced_on)
    return predecessors


def _infer_succession(code: Code) -> Succession | None:
    system, value = get_code_system(ICD10CM), code[1]
    if system.has_code(value):
        return None
    for length in range(len(value) - 1, len(system.get_category(value)) - 1, -1):
        if system.has_code(parent := value[:length]):
            return None if system.has_subdivisions(parent) else Succession(date.max, ((ICD10CM, parent),))
    return None


def get_subdivisions(code: Code) -> list[Code]:
    """Return the codes into which an update split `code`, which retired it."""
    return [each for each in _index_successors().get(code, ()) if each[1].startswith(code[1])]


def _get_description(code: Code) -> str:
    return (get_code_system(ICD10CM).get_description(code[1]) or "").lower()


@cache
def get_default_successor(code: Code) -> Code | None:
    """Return the successor that is no more specific than `code`: M54.50 for M54.5, and F32.A for F32.9."""
    if code[0] != ICD10CM or code not in _index_successors():
        return None
    if subdivisions := get_subdivisions(code):
        children = [each for each in subdivisions if len(each[1]) == len(code[1]) + 1]
        candidates = [each for each in children if "unspecified" in _get_description(each)]
        if not candidates and "other" in _get_description(code):
            candidates = [each for each in children if "other" in _get_description(each)]
    elif "unspecified" not in _get_description(code):
        return None
    else:
        subcategories = [each for each in _index_successors()[code] if each[1][:-1] == get_code_category(*code)]
        candidates = [each for each in subcategories if _get_description(each).endswith("unspecified")]
    if len(candidates) > 1:
        candidates = [each for each in candidates if each[1][-1] in "09"]
    return candidates[0] if len(candidates) == 1 else None


def match_across_updates(patient_counts: Mapping[Code, float]) -> dict[Code, Code]:
    """Map each code that is equivalent to others across an update to the most frequent code of that set.

    `patient_counts` covers the codes in use. A code is equivalent to its default successor. A frequent retired code is
    equivalent to all of its subdivisions, which claims from before the update cannot distinguish.
    """
    families: dict[Code, set[Code]] = {}
    for code in sorted(each for each in patient_counts if each[0] == ICD10CM and each in _index_successors()):
        family = {code, *(each for each in get_subdivisions(code) if each in patient_counts)}
        if patient_counts[code] < _MIN_FRACTION_TO_POOL * sum(patient_counts[each] for each in family):
            family = {code}
        if (successor := get_default_successor(code)) and successor in patient_counts:
            family.add(successor)
        family = family.union(*(families.get(each, ()) for each in family))
        families |= dict.fromkeys(family, family)
    conditions = {code: max(sorted(family), key=patient_counts.__getitem__) for code, family in families.items()}
    return {code: condition for code, condition in conditions.items() if code != condition}
