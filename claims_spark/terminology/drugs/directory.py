"""The drug directory: the built-in copy of FDA's NDC directory, overlaid with any newer ones."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from claims_spark.terminology.drugs.ingredient_names import normalize_ingredient
from claims_spark.terminology.reference_data import read_bundled_table

#: Separates the ingredients of a product, and the classes of an ingredient.
SEPARATOR = ";"
INGREDIENTS_TABLE = "ndc_ingredients.txt.gz"
CLASSES_TABLE = "ingredient_classes.txt"
_PRODUCT_DIGITS = 9
#: The common names of classes, each with a pattern of FDA's names.
_CLASS_SYNONYMS = {
    "ace inhibitor": "angiotensin converting enzyme inhibitor",
    "anticoagulant": "factor xa inhibitor|direct thrombin inhibitor|vitamin k antagonist|.*heparin",
    "anticonvulsant": "anti epileptic agent",
    "antipsychotic": "a?typical antipsychotic",
    "arb": "angiotensin 2 receptor blocker",
    "beta blocker": "beta adrenergic blocker",
    "calcium channel blocker": ".*calcium channel blocker",
    "dpp 4 inhibitor": "dipeptidyl peptidase 4 inhibitor",
    "glp 1": "glp 1 receptor agonist",
    "nsaid": "nonsteroidal anti inflammatory drug",
    "opioid": "(partial )?opioid agonist",
    "ppi": "proton pump inhibitor",
    "sglt2 inhibitor": "sodium glucose cotransporter 2 inhibitor",
    "snri": "serotonin and norepinephrine reuptake inhibitor",
    "ssri": "serotonin reuptake inhibitor",
    "statin": "hmg coa reductase inhibitor",
}
#: These replace FDA's classes where those are missing, or would put a common drug in a class that it is not used as.
_CLASS_CORRECTIONS = {
    **dict.fromkeys(
        ("brivaracetam", "carbamazepine", "eslicarbazepine", "levetiracetam", "pregabalin", "rufinamide", "topiramate"),
        "Anti-epileptic Agent",
    ),
    **dict.fromkeys(("nefazodone", "trazodone"), "Serotonin Modulator"),
    "ertugliflozin": "Sodium-Glucose Cotransporter 2 Inhibitor",
    "loperamide": "Antidiarrheal",
    "potassium chloride": "Potassium Salt",
}


def _normalize_class(name: str) -> str:
    """Return `name` in lower case and singular, without punctuation or FDA's suffix `[EPC]`."""
    return " ".join(re.findall(r"\w+", name.lower().replace("[epc]", ""))).removesuffix("s")


def _split_names(names: str) -> list[str]:
    return names.split(SEPARATOR) if names else []


@dataclass(frozen=True)
class DrugTables:
    """The `ingredients` of each nine-digit product and the `classes` of each ingredient, joined by SEPARATOR."""

    ingredients: Mapping[str, str]
    classes: Mapping[str, str]


@dataclass(frozen=True)
class DrugDirectory:
    """The built-in tables, which load on first use, and the `updates`, of which the last takes precedence."""

    updates: Sequence[DrugTables] = ()

    def __reduce__(self) -> tuple[object, ...]:
        # The built-in tables are not sent to executors.
        return type(self), (self.updates,)

    @cached_property
    def _ingredients(self) -> Mapping[str, str]:
        tables = [dict(update.ingredients) for update in reversed(self.updates)]
        return ChainMap(*tables, read_bundled_table(INGREDIENTS_TABLE))

    @cached_property
    def _classes(self) -> Mapping[str, str]:
        classes = {name.replace("_", " "): names for name, names in read_bundled_table(CLASSES_TABLE).items()}
        for update in self.updates:
            classes |= update.classes
        return classes | _CLASS_CORRECTIONS

    @cached_property
    def ingredient_names(self) -> frozenset[str]:
        return frozenset(name for names in set(self._ingredients.values()) for name in _split_names(names))

    @cached_property
    def ingredients_by_class(self) -> Mapping[str, set[str]]:
        members = defaultdict(set)
        for ingredient in self._classes:
            for name in self.get_classes(ingredient):
                members[name].add(ingredient)
        return members

    def get_ingredients(self, ndc: str) -> list[str]:
        """Return the ingredients of a stored NDC, with or without its package, or none if it is not listed."""
        return _split_names(self._ingredients.get(ndc.replace("-", "")[:_PRODUCT_DIGITS], ""))

    def get_classes(self, ingredient: str) -> list[str]:
        """Return the established pharmacologic classes of `ingredient`."""
        return _split_names(self._classes.get(ingredient, ""))

    def find_by_name(self, name: str) -> set[str]:
        """Return the ingredient `name` and those that start with its words: `insulin` has insulin glargine."""
        prefix = f"{normalize_ingredient(name)} "
        return {ingredient for ingredient in self.ingredient_names if f"{ingredient} ".startswith(prefix)}

    def find_by_class(self, name: str) -> set[str]:
        """Return the ingredients of the class with FDA's name or the common name `name`."""
        key = _normalize_class(name)
        pattern = re.compile(_CLASS_SYNONYMS.get(key, re.escape(key)))
        classes = [each for each in self.ingredients_by_class if pattern.fullmatch(_normalize_class(each))]
        return set().union(*(self.ingredients_by_class[each] for each in classes))

    def find_ingredients(self, name: str) -> set[str]:
        """Return the ingredients that `name`, an ingredient or a class, denotes."""
        return self.find_by_name(name) | self.find_by_class(name)


BUILT_IN_DIRECTORY = DrugDirectory()
