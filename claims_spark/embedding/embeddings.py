"""In-memory code embeddings, with vector lookup and nearest-neighbor search."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from claims_spark.embedding.cooccurrence.equivalent_codes import (
    EquivalentCodes,
    get_table_codes,
    parse_equivalent_codes,
)
from claims_spark.errors import ConfigError, DataError, format_suggestion
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY
from claims_spark.terminology.drugs.ingredient_names import normalize_ingredient
from claims_spark.terminology.gem_crosswalk import get_icd_version
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.concepts import DRUG_PREFIXES, INGREDIENT
from claims_spark.terminology.systems.registry import Code, format_code_label

if TYPE_CHECKING:
    import pandas as pd

Float32Array = NDArray[np.float32]

# Lower bound on a norm used as a divisor, so that a zero row does not become NaN.
_MIN_NORM = 1e-20
_MAX_SUGGESTED_CODES = 5
_NEIGHBOR_COLUMNS = ["system", "code", "description", "group", "patients"]


def normalize_rows(vectors: NDArray[Any]) -> Float32Array:
    """Return `vectors` with each row scaled to unit L2 norm. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, _MIN_NORM), np.float32)


def to_vector_column(vectors: Float32Array) -> pa.Array:
    fixed_size_lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return fixed_size_lists.cast(pa.list_(pa.float32()))


def get_category_code(code: Code) -> Code:
    """Return the system and the ICD category of `code`."""
    system, value = code
    return system, registry.get_code_category(system, value)


@dataclass(frozen=True)
class Embeddings:
    """The `embeddings` table in memory, with one row per code. Equivalent codes (one condition) have the same vector.

    With `category_fallback`, a code that is not in the table takes the mean vector of the codes in its ICD category.

    >>> Results("out").embeddings().neighbors("585.6", n=5)
    """

    table: pa.Table
    category_fallback: bool = False

    @cached_property
    def codes(self) -> list[Code]:
        """The system and the code of each row."""
        return get_table_codes(self.table)

    @cached_property
    def index(self) -> dict[Code, int]:
        return {code: row for row, code in enumerate(self.codes)}

    @cached_property
    def vectors(self) -> Float32Array:
        """The vectors as a matrix, with one row for each of `codes`."""
        values = self.table["vector"].combine_chunks().flatten()
        # The buffer is read directly because `to_numpy` imports pandas, which takes longer than a whole look-up.
        _validity, data = values.buffers()
        offset_bytes = values.offset * np.dtype(np.float32).itemsize
        flat = np.frombuffer(data, np.float32, count=len(values), offset=offset_bytes)
        return flat.reshape(len(self.table), -1)

    @cached_property
    def groups(self) -> list[str | None]:
        """The clinical group of each row, or None for a code in no group."""
        return list(self.table["group"].to_pylist())

    @cached_property
    def equivalent_codes(self) -> EquivalentCodes:
        return parse_equivalent_codes(self.table)

    @cached_property
    def conditions(self) -> "Embeddings":
        """The embeddings of the canonical codes: one row per condition."""
        if not self.equivalent_codes:
            return self
        return Embeddings(self.table.filter(self.table["same_as"].is_null()), self.category_fallback)

    @cached_property
    def condition_indices(self) -> NDArray[np.intp]:
        """For each row, the index of its condition in `conditions`."""
        return np.array([self.conditions.index[self.equivalent_codes.get(code, code)] for code in self.codes], np.intp)

    @cached_property
    def _patient_counts(self) -> list[int]:
        return [patients or 0 for patients in self.table["patients"].to_pylist()]

    @cached_property
    def condition_patient_counts(self) -> NDArray[np.float64]:
        """For each row, the patient count summed over its condition's codes; 0 for a code that was not fitted."""
        return np.asarray(np.bincount(self.condition_indices, self._patient_counts)[self.condition_indices], np.float64)

    @cached_property
    def _default_systems(self) -> list[str]:
        """The systems searched for a query without a system prefix: the diagnosis systems, if there are any."""
        systems = sorted({system for system, _ in self.codes})
        return [system for system in systems if system in registry.ICD_DIAGNOSES] or systems

    def _parse_query(self, query: str) -> list[Code]:
        """Return the codes that `query` could denote, whether or not they have a vector."""
        query_system, query_code = registry.split_system_prefix(query)
        systems = [query_system] if query_system else self._default_systems
        parsed_codes = {system: registry.get_code_system(system).parse(query_code) for system in systems}
        codes = [(system, code) for system, code in parsed_codes.items() if code]
        if query_system in (None, *DRUG_PREFIXES) and not any(code in self.index for code in codes):
            codes.append((INGREDIENT, normalize_ingredient(query_code)))
        return codes

    def _find_drug_rows(self, query: str) -> list[int]:
        """Return the rows of the ingredients of `query`, if it is an NDC, a drug class or the start of their names."""
        rows = {code: row for row, (system, code) in enumerate(self.codes) if system == INGREDIENT}
        prefix, name = registry.split_system_prefix(query)
        if not rows or prefix not in (None, *DRUG_PREFIXES):
            return []
        ndc = registry.get_code_system(registry.NDC).parse(name)
        names = BUILT_IN_DIRECTORY.get_ingredients(ndc) if ndc else BUILT_IN_DIRECTORY.find_ingredients(name)
        # Only the table has the classes of a newer directory.
        return [row for code, row in rows.items() if code in names or (self.groups[row] or "").lower() == name.lower()]

    def find_row(self, query: str) -> int | None:
        """Return the row of `query`, such as `585.6`, `icd9proc:39.95` or `metformin`, or None if it has no vector.

        Raises ConfigError if `query` matches codes in two systems.
        """
        matches = [code for code in self._parse_query(query) if code in self.index]
        if len(matches) > 1:
            choices = " or ".join(registry.format_qualified_code(*code) for code in matches)
            raise ConfigError(f"{query} is in two systems: write {choices}")
        return self.index[matches[0]] if matches else None

    def resolve_rows(self, query: str) -> list[int]:
        """Return the row of `query`, its ingredients' rows or, with `category_fallback`, its category's; or raise."""
        if (row := self.find_row(query)) is not None:
            return [row]
        if drug_rows := self._find_drug_rows(query):
            return drug_rows
        categories = {get_category_code(code) for code in self._parse_query(query)}
        category_rows = [row for row, code in enumerate(self.codes) if get_category_code(code) in categories]
        if self.category_fallback and category_rows:
            return category_rows
        labels = ", ".join(format_code_label(*self.codes[row]) for row in category_rows[:_MAX_SUGGESTED_CODES])
        all_labels = (format_code_label(*code) for code in self.codes)
        hint = f"; its category has {labels}" if labels else format_suggestion(query, all_labels)
        raise DataError(f"{query} has no vector, because it is rare or absent in the claims{hint}")

    def vector(self, code: str) -> Float32Array:
        """Return the vector of `code` or, with `category_fallback`, the mean vector of its category."""
        return np.asarray(self.vectors[self.resolve_rows(code)].mean(axis=0))

    def _select_candidate_rows(self, system: str) -> list[int]:
        """Return one row per eligible condition: its most frequent code, preferring the ICD version of `system`."""
        preferred_version = get_icd_version(system)
        rows = np.flatnonzero(self.condition_patient_counts >= MIN_SHARED_PATIENTS).tolist()
        rows.sort(key=lambda row: (get_icd_version(self.codes[row][0]) == preferred_version, self._patient_counts[row]))
        # The last row of a condition replaces the others.
        return sorted({self.condition_indices[row]: row for row in rows}.values())

    def find_neighbors(self, code: str, n: int = 10, other_groups: bool = False) -> list[dict[str, Any]]:
        """Return the `n` other conditions that have the highest cosine with `code`, highest first.

        Each has `system`, `code`, `description`, `group`, `patients` and `cosine`. Ties go to the more frequent code.
        Conditions with fewer than 11 patients are excluded, and a condition with one patient has no neighbors.
        `other_groups` excludes the CCS group of `code`.
        """
        cosines = normalize_rows(self.vectors) @ normalize_rows(self.vector(code))
        query_row = self.find_row(code)
        ranked_rows = self._select_candidate_rows(system=self.codes[self.resolve_rows(code)[0]][0])
        if query_row is not None:
            if self.condition_patient_counts[query_row] == 1:
                return []
            query_condition = self.condition_indices[query_row]
            ranked_rows = [row for row in ranked_rows if self.condition_indices[row] != query_condition]
        ranked_rows.sort(key=lambda row: -cosines[row])
        if other_groups:
            query_groups = {self.groups[row] for row in self.resolve_rows(code)} - {None}
            ranked_rows = [row for row in ranked_rows if self.groups[row] not in query_groups]

        details = self.table.select(_NEIGHBOR_COLUMNS)
        return [details.slice(row, 1).to_pylist()[0] | {"cosine": float(cosines[row])} for row in ranked_rows[:n]]

    def neighbors(self, code: str, n: int = 10, other_groups: bool = False) -> "pd.DataFrame":
        """Return a pandas frame of the `n` conditions that have the highest cosine with `code`, highest first.

        `code` is written as for the command `neighbors`. `other_groups` excludes the CCS group of `code`.
        """
        # pandas takes longer to import than a whole look-up, so the command line does without it.
        import pandas as pd

        neighbors = self.find_neighbors(code, n, other_groups)
        for neighbor in neighbors:
            neighbor["code"] = registry.format_dotted_code(neighbor["system"], neighbor["code"])
        return pd.DataFrame(neighbors, columns=[*_NEIGHBOR_COLUMNS, "cosine"])
