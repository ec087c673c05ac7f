"""The sparse code-by-concept matrix: each code's ingredients, drug classes and groups."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.hcc import find_hcc_names
from claims_spark.terminology.systems import concepts
from claims_spark.terminology.systems.registry import NDC, Code, format_code_token, get_code_system, parse_code_token

#: The sources of concepts, as named in `prediction.concepts`.
ConceptSource = Literal["drugs", "procedures", "groupings", "diagnoses"]


def is_ingredient(token: str) -> bool:
    return token.startswith(f"{concepts.INGREDIENT}:")


def is_drug(token: str) -> bool:
    """Return True for a package, an ingredient or a drug class."""
    return parse_code_token(token)[0] in (NDC, concepts.INGREDIENT, concepts.DRUG_CLASS)


def _get_source(system: str, grouping: Grouping) -> ConceptSource | None:
    """Return the source of the groups of `system`, or None if it has none."""
    if grouping.is_custom(system):
        return "groupings"
    code_type = get_code_system(system).code_type
    return None if code_type == "other" else code_type


def find_concepts(code: Code, grouping: Grouping, sources: Collection[ConceptSource]) -> list[Code]:
    """Return the concepts of `code` from `sources`."""
    system, value = code
    matches: set[Code] = set()
    if system == NDC and "drugs" in sources:
        for ingredient in grouping.drugs.get_ingredients(value):
            matches.add((concepts.INGREDIENT, ingredient))
            matches.update((concepts.DRUG_CLASS, name) for name in grouping.drugs.get_classes(ingredient))
    if _get_source(system, grouping) in sources:
        group_system = concepts.CUSTOM_GROUP if grouping.is_custom(system) else get_code_system(system).group_system
        matches.update((group_system, name) for name in grouping.get_groups(system, value))
    if _get_source(system, grouping) == "diagnoses" and "diagnoses" in sources:
        matches.update((concepts.HCC, name) for name in find_hcc_names(code))
    return sorted(matches)


@dataclass(frozen=True)
class ConceptRow:
    """The code tokens that have exactly these concept tokens."""

    concepts: tuple[str, ...]
    codes: tuple[str, ...]


@dataclass(frozen=True)
class ConceptMatrix:
    """The concepts from `sources` of some codes. A code that could have had concepts is listed even if it has none."""

    sources: tuple[ConceptSource, ...] = ()
    rows: tuple[ConceptRow, ...] = ()

    def __reduce__(self) -> tuple[object, ...]:
        # The cached properties are not sent to executors.
        return type(self), (self.sources, self.rows)

    @classmethod
    def from_mapping(cls, sources: Iterable[ConceptSource], concepts_by_code: Mapping[str, tuple[str, ...]]) -> Self:
        codes_by_concepts = defaultdict(list)
        for token in sorted(concepts_by_code):
            codes_by_concepts[concepts_by_code[token]].append(token)
        return cls(tuple(sources), tuple(ConceptRow(key, tuple(codes)) for key, codes in codes_by_concepts.items()))

    @classmethod
    def from_codes(cls, codes: Iterable[Code], grouping: Grouping, sources: Iterable[ConceptSource]) -> Self:
        return cls(tuple(sources)).add_codes(codes, grouping)

    @cached_property
    def concepts_by_code(self) -> Mapping[str, tuple[str, ...]]:
        return {token: row.concepts for row in self.rows for token in row.codes}

    @cached_property
    def codes_by_concept(self) -> Mapping[str, set[str]]:
        codes: dict[str, set[str]] = defaultdict(set)
        for row in self.rows:
            for concept in row.concepts:
                codes[concept].update(row.codes)
        return dict(codes)

    @cached_property
    def concepts(self) -> frozenset[str]:
        return frozenset(concept for row in self.rows for concept in row.concepts)

    @cached_property
    def groups(self) -> frozenset[str]:
        """The concepts other than ingredients, each of which repeats what a more specific input says."""
        return frozenset(concept for concept in self.concepts if not is_ingredient(concept))

    def get_concepts(self, token: str) -> tuple[str, ...]:
        return self.concepts_by_code.get(token, ())

    def add_codes(self, codes: Iterable[Code], grouping: Grouping) -> Self:
        """Return this matrix with a row for each of `codes` that it lacks. The existing rows never change."""
        added = {}
        for code in codes:
            token = format_code_token(code)
            applies = _get_source(code[0], grouping) in self.sources or (code[0] == NDC and "drugs" in self.sources)
            if applies and token not in self.concepts_by_code:
                added[token] = tuple(map(format_code_token, find_concepts(code, grouping, self.sources)))
        return self.from_mapping(self.sources, {**self.concepts_by_code, **added}) if added else self

    def get_ingredients(self, token: str) -> list[str]:
        return list(filter(is_ingredient, self.get_concepts(token)))

    def find_code_systems(self, tokens: Iterable[str]) -> set[str]:
        """Return the systems of `tokens`, with each concept's replaced by those of its codes."""
        selected = set(tokens)
        codes = (token for row in self.rows if not selected.isdisjoint(row.concepts) for token in row.codes)
        return {parse_code_token(token)[0] for token in (*codes, *(selected - self.concepts))}
