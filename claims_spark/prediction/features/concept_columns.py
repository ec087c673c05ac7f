"""The choice of the categories, concepts and codes that get a column.

Two columns with nearly the same patients would split one effect, so that neither is named as a reason and a new
package gets only part of its ingredient's weight. Of such a pair, the ingredient or the more specific one is kept.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from claims_spark.prediction.features.code_index import get_category_token
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.terminology.concepts import ConceptMatrix, is_drug

_MIN_DISTINCT_FRACTION = 0.1
# The costliest and most telling drugs are rare, so an ingredient or a class needs this many times fewer patients.
_DRUG_THRESHOLD_DIVISOR = 5


def _is_distinct(subset_count: int, superset_count: int, min_patients: int) -> bool:
    """Return True if a superset has `min_patients` more patients than its subset, or a tenth of its own."""
    return superset_count - subset_count >= min(min_patients, _MIN_DISTINCT_FRACTION * superset_count)


def _select_groups(counts: Mapping[str, int], concepts: ConceptMatrix, min_patients: int) -> list[str]:
    """Return the groups in `counts`, rarest first, that are distinct from every category and concept within them."""
    members: dict[str, set[str]] = defaultdict(set, concepts.codes_by_concept)
    for code in concepts.concepts_by_code:
        members[get_category_token(code)].add(code)
    available = counts.keys() - concepts.groups
    groups = []
    for group in sorted(concepts.groups & counts.keys(), key=lambda token: (counts[token], len(members[token]), token)):
        related = {
            token for code in members[group] for token in (get_category_token(code), *concepts.get_concepts(code))
        }
        subset_counts = (counts[token] for token in related & available if members[token] <= members[group])
        if _is_distinct(max(subset_counts, default=0), counts[group], min_patients):
            available.add(group)
            groups.append(group)
    return groups


def select_tokens(
    patients_by_token: Mapping[str, int], concepts: ConceptMatrix, min_patients: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the categories and the full-length codes with enough patients. Concepts come last, the rarest first."""
    min_drug_patients = min(min_patients, max(MIN_SHARED_PATIENTS, min_patients // _DRUG_THRESHOLD_DIVISOR))
    counts = {
        token: count
        for token, count in patients_by_token.items()
        if count >= (min_drug_patients if token in concepts.concepts and is_drug(token) else min_patients)
    }
    categories, codes = [], []
    for token, count in counts.items():
        if parents := concepts.get_ingredients(token):
            if _is_distinct(count, min(counts[parent] for parent in parents), min_patients):
                codes.append(token)
        elif token != get_category_token(token):
            codes.append(token)
        elif token not in concepts.concepts:
            categories.append(token)
    ingredients = sorted(
        (concepts.concepts - concepts.groups) & counts.keys(), key=lambda token: (counts[token], token)
    )
    return (*categories, *ingredients, *_select_groups(counts, concepts, min_patients)), tuple(codes)


def find_hidden_codes(concepts: ConceptMatrix, hidden_tokens: Collection[str]) -> set[str]:
    """Return the codes of `concepts` that are in `hidden_tokens` themselves, or by their category or a concept."""
    hidden = set(hidden_tokens)
    rows = concepts.concepts_by_code.items() if hidden else ()
    return {code for code, parents in rows if not hidden.isdisjoint((code, get_category_token(code), *parents))}
