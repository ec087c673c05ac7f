"""Conversion of the product listings of FDA's NDC directory to `DrugTables`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from claims_spark.terminology.drugs.directory import SEPARATOR, DrugTables
from claims_spark.terminology.drugs.ingredient_names import normalize_ingredient

# FDA's other class types, such as [MoA], may contain commas.
_ESTABLISHED_CLASS = re.compile(r"(?:^|\])[,\s]*([^\[\]]+?)\s*\[EPC(?=\])")
_CHEMICAL_NAME = re.compile(r"\d[A-Z]?[,-].*\(|\(.*\d[A-Z]?[,)]-", re.IGNORECASE)
_NAME_SEPARATOR = re.compile(r"[,/;]| and | with |\b(?:tablets?|capsules?|injection|kit|usp)\b", re.IGNORECASE)
_VITAMIN = re.compile(
    r"vitamin|ascorb|calciferol|cobalamin|tocopherol|fol(ic|ate)|niacin|pyridox|riboflavin|thiamine|biotin|pantothen"
)
# A product with this many vitamins is one ingredient, since its components are never prescribed for themselves.
_MIN_MULTIVITAMIN_COUNT = 3


@dataclass(frozen=True)
class Listing:
    """A product's nine-digit `ndc`, and its NONPROPRIETARYNAME, SUBSTANCENAME and PHARM_CLASSES."""

    ndc: str
    name: str
    substances: str
    classes: str


def _parse_substances(substances: str) -> set[str]:
    """Return the ingredients of `substances`, or none if one has only a systematic chemical name."""
    names = [name for name in substances.split(";") if name.strip()]
    return set() if any(map(_CHEMICAL_NAME.search, names)) else set(map(normalize_ingredient, names))


def _parse_name(name: str, known_ingredients: Collection[str]) -> set[str]:
    """Return the known ingredients in the `name` of a kit, which lists no substances, or else the name itself."""
    parts = [normalize_ingredient(part) for part in _NAME_SEPARATOR.split(name) if part.strip()]
    return {part for part in parts if part in known_ingredients} or set(parts[:1])


def _merge_vitamins(ingredients: set[str]) -> set[str]:
    vitamin_count = sum(bool(_VITAMIN.search(name)) for name in ingredients)
    return {"multivitamin"} if vitamin_count >= _MIN_MULTIVITAMIN_COUNT else ingredients


def _assign_classes(products: Iterable[tuple[frozenset[str], frozenset[str]]]) -> dict[str, set[str]]:
    """Return the classes of each ingredient, given the ingredients and the classes of each product.

    FDA lists classes by product, and omits them from many. An ingredient has those of at least half of its simplest
    classified products, less the classes of the other ingredients in them.
    """
    by_size = defaultdict(list)
    for ingredients, classes in products:
        by_size[len(ingredients)].append((ingredients, classes))
    assigned: dict[str, set[str]] = {}
    unclassified = {name for ingredients, _ in by_size[1] for name in ingredients}
    for size in sorted(by_size):
        candidates = defaultdict(list)
        for ingredients, classes in by_size[size]:
            # An ingredient that has no class by itself takes none from a combination.
            unknown = [name for name in ingredients if name not in assigned and (size == 1 or name not in unclassified)]
            remaining = classes.difference(*(assigned.get(name, ()) for name in ingredients))
            if len(unknown) == 1 and remaining:
                candidates[unknown[0]].append(remaining)
        for name, class_sets in candidates.items():
            counts = Counter(each for classes in class_sets for each in classes)
            assigned[name] = {each for each, count in counts.items() if 2 * count >= len(class_sets)}
    return assigned


def build_drug_tables(listings: Sequence[Listing], known_ingredients: Collection[str] = ()) -> DrugTables:
    """Return the tables of `listings`. The name of a kit may also refer to one of `known_ingredients`."""
    by_substances = {each: _parse_substances(each) for each in {listing.substances for listing in listings}}
    known = set(known_ingredients).union(*by_substances.values())
    ingredients, products = {}, []
    for listing in listings:
        names = _merge_vitamins(by_substances[listing.substances] or _parse_name(listing.name, known))
        if names:
            ingredients[listing.ndc] = SEPARATOR.join(sorted(names))
        if names == by_substances[listing.substances]:
            products.append((frozenset(names), frozenset(_ESTABLISHED_CLASS.findall(listing.classes))))
    classes = {name: SEPARATOR.join(sorted(each)) for name, each in _assign_classes(products).items() if each}
    return DrugTables(ingredients, classes)
