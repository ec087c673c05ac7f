"""The encoder from feature rows to the sparse matrix that every model takes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import core_schema
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import DataError
from claims_spark.prediction.features.base import FeatureFamily, TrainingSample
from claims_spark.prediction.features.code_index import HIDDEN, UNKNOWN, CodeIndex, ResolvedCodes, get_category_token
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily
from claims_spark.prediction.features.families.codes import CodeDetailsFamily, CodePresenceFamily
from claims_spark.prediction.features.families.custom import CustomFamily, CustomFeature
from claims_spark.prediction.features.families.demographics import DemographicsFamily
from claims_spark.prediction.features.families.utilization import UtilizationFamily, UtilizationFeature
from claims_spark.prediction.features.registry import FAMILIES, parse_family, serialize_family
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix, build_multi_hot
from claims_spark.records.population import Population
from claims_spark.terminology.code_sets.selectors import CodesInUse
from claims_spark.terminology.concepts import ConceptMatrix

NO_REASON = -1
_NO_CONCEPTS = ConceptMatrix()


@dataclass(frozen=True)
class EncodedBatch:
    """For each row: its features, its categories with a column, and its codes whose category is UNKNOWN."""

    matrix: sparse.csr_array
    category_counts: Array
    unknown_code_counts: Array
    codes: ResolvedCodes


@dataclass(frozen=True)
class FeatureEncoder:
    """A model's input columns: those of each of `families`, in order. The first is a `CodePresenceFamily`."""

    families: tuple[FeatureFamily, ...] = (CodePresenceFamily(),)

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached properties are not sent to executors.
        return type(self), (self.families,)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Make pydantic serialize an encoder as the list of its specs."""
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.from_specs(value),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.to_specs),
        )

    @classmethod
    def from_specs(cls, specs: Iterable[Mapping[str, Any]]) -> "FeatureEncoder":
        """Load a saved encoder. Raise DataError if a spec has an unknown family, version or key."""
        families = tuple(map(parse_family, specs))
        if not families or not isinstance(families[0], CodePresenceFamily):
            raise DataError(f"the model's first feature family must be {CodePresenceFamily.name}: train it again")
        return cls(families)

    def to_specs(self) -> list[dict[str, Any]]:
        return [serialize_family(family) for family in self.families]

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> "FeatureEncoder":
        """Return an unfitted encoder with every registered family that applies."""
        return cls(tuple(filter(None, (family.from_config(config, population) for family in FAMILIES.values()))))

    @classmethod
    def from_categories(
        cls, categories: Iterable[str], codes: Iterable[str] = (), concepts: ConceptMatrix = _NO_CONCEPTS
    ) -> "FeatureEncoder":
        """Return an encoder with only the presence columns of `categories` and `codes`, in the order given."""
        return cls((CodePresenceFamily(tuple(categories), tuple(codes), concepts=concepts),))

    @classmethod
    def from_tokens(cls, tokens: Iterable[str], concepts: ConceptMatrix = _NO_CONCEPTS) -> "FeatureEncoder":
        """Return an encoder with a column for each of `tokens`, of their categories and of their `concepts`."""
        distinct_tokens = set(tokens)
        categories = {get_category_token(token) for token in distinct_tokens if not concepts.get_ingredients(token)}
        categories |= concepts.concepts
        return cls.from_categories(sorted(categories), sorted(distinct_tokens - categories), concepts)

    def _replace_presence(self, presence: CodePresenceFamily) -> "FeatureEncoder":
        return FeatureEncoder((presence, *self.families[1:]))

    def replace_concepts(self, concepts: ConceptMatrix) -> "FeatureEncoder":
        return self._replace_presence(replace(self._presence, concepts=concepts))

    def add_new_codes(self, in_use: CodesInUse) -> "FeatureEncoder":
        """Return this encoder with the concepts, from the current tables, of the codes that its study did not have."""
        return self.replace_concepts(self.concepts.add_codes(in_use.codes, in_use.grouping))

    def fit(self, sample: TrainingSample) -> "FeatureEncoder":
        return FeatureEncoder(tuple(family.fit(sample) for family in self.families if family.is_applicable(sample)))

    def omit(self, inputs: Iterable[str]) -> "FeatureEncoder":
        """Return this encoder without the categories, utilization features and custom columns named in `inputs`."""
        names = set(inputs)
        return FeatureEncoder(tuple(family.omit(names) for family in self.families))

    def hide_tokens(self, tokens: Iterable[str]) -> "FeatureEncoder":
        """Return this encoder with `tokens` hidden and their columns removed."""
        return self._omit_hidden(self._presence.hide_tokens(tokens))

    def hide_from_shared_matrix(self, tokens: Iterable[str]) -> "FeatureEncoder":
        """Return the encoder of those of this encoder's columns that reveal nothing of `tokens`."""
        return self._omit_hidden(self._presence.hide_from_shared_matrix(tokens))

    def _omit_hidden(self, presence: CodePresenceFamily) -> "FeatureEncoder":
        """Return `presence`, and the other families without their columns for its hidden tokens, such as lab tests."""
        hidden = set(presence.hidden)
        return FeatureEncoder((presence, *(family.omit(hidden) for family in self.families[1:])))

    def mask_tokens(self, tokens: Iterable[str]) -> "FeatureEncoder":
        """Return this encoder with `tokens` hidden but every column kept, as trained weights require."""
        presence = replace(self._presence, hidden=tuple(sorted({*self._presence.hidden, *tokens})))
        return self._replace_presence(presence)

    def validate_population(self, population: Population) -> None:
        for family in self.families:
            family.validate_population(population)

    def get_family[F: FeatureFamily](self, family_class: type[F]) -> F | None:
        return next((family for family in self.families if isinstance(family, family_class)), None)

    @property
    def _presence(self) -> CodePresenceFamily:
        assert isinstance(self.families[0], CodePresenceFamily)
        return self.families[0]

    @property
    def categories(self) -> tuple[str, ...]:
        return self._presence.categories

    @property
    def codes(self) -> tuple[str, ...]:
        return self._presence.codes

    @property
    def concepts(self) -> ConceptMatrix:
        return self._presence.concepts

    @property
    def is_group(self) -> BoolArray:
        """A mask of the categories that are groups or drug classes, which do not count toward `min_codes`."""
        return np.array([token in self.concepts.groups for token in self.categories], np.bool_)

    @cached_property
    def code_systems(self) -> set[str]:
        """The systems of the codes in the claims that set a category's column."""
        return self.concepts.find_code_systems(self.categories)

    @property
    def icd_version(self) -> int | None:
        return self._presence.icd_version

    @property
    def demographics(self) -> bool:
        return self.get_family(DemographicsFamily) is not None

    @property
    def lookback_days(self) -> int:
        """The look-back of a forecast, or 0."""
        return family.lookback_days if (family := self.get_family(CodeDetailsFamily)) else 0

    @property
    def measures(self) -> tuple[UtilizationFeature, ...]:
        return family.measures if (family := self.get_family(UtilizationFamily)) else ()

    @property
    def custom_features(self) -> tuple[CustomFeature, ...]:
        return family.columns if (family := self.get_family(CustomFamily)) else ()

    @property
    def custom_columns(self) -> tuple[str, ...]:
        """The columns of `patients.inputs` that are used."""
        return tuple(feature.name for feature in self.custom_features)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for family in self.families for name in family.get_names(self.categories))

    @cached_property
    def column_by_name(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def code_frequencies(self) -> Array:
        """For each column, the approximate training patients with its code: NaN if it is numeric, 0 if unrecorded."""
        frequencies = dict(zip(self.categories + self.codes, self._presence.frequencies, strict=False))
        tokens = (token for family in self.families for token in family.get_code_tokens(self.categories))
        return np.array([np.nan if token is None else frequencies.get(token, 0) for token in tokens], np.float64)

    @cached_property
    def _family_by_reason(self) -> dict[Hashable, FeatureFamily]:
        return {key: family for family in self.families for key in family.explain(self.categories) if key is not None}

    @cached_property
    def reasons(self) -> tuple[Hashable, ...]:
        """What a score can be attributed to: the `categories`, and then the other families' keys."""
        return tuple(self._family_by_reason)

    @cached_property
    def reason_indices(self) -> Array:
        """The index in `reasons` of each column, or NO_REASON."""
        indices = {reason: index for index, reason in enumerate(self.reasons)}
        keys = (key for family in self.families for key in family.explain(self.categories))
        return np.array([indices.get(key, NO_REASON) for key in keys], np.int32)

    def describe_reason(self, reason_index: int, rows: pa.RecordBatch, indices: Array) -> Sequence[str]:
        """Return the text of a reason that is not a category, for each of the `rows` at `indices`."""
        reason = self.reasons[reason_index]
        return self._family_by_reason[reason].describe_reason(reason, rows, indices)

    @cached_property
    def _vector_map(self) -> sparse.csr_array:
        family = self.get_family(CodeVectorFamily)
        assert family
        return family.build_column_map(self.names)

    def sum_code_vectors(self, entries: sparse.csr_array) -> sparse.csr_array:
        """Return what the codes among some `entries` of encoded rows add to the columns of the code vectors."""
        total = entries @ self._vector_map
        return build_csr_matrix(total.data, total.indices, total.indptr, len(self.names))

    def add_code_vectors(self, entries: sparse.csr_array) -> sparse.csr_array:
        return entries + self.sum_code_vectors(entries) if self.get_family(CodeVectorFamily) else entries

    def find_columns_in(self, superset: "FeatureEncoder") -> Array:
        """Return the index of each of this encoder's columns among those of `superset`."""
        return np.array([superset.column_by_name[name] for name in self.names], np.int64)

    @cached_property
    def _code_index(self) -> CodeIndex:
        return self._presence.build_index()

    def is_hidden(self, token: str) -> bool:
        return bool(self._code_index.find_columns(pa.array([token]))[0, 0] == HIDDEN)

    def compute_known_fraction(self, tokens: pa.Array, patient_counts: Array) -> float:
        """Return the fraction of `tokens`, weighted by `patient_counts`, that have a column or are hidden."""
        is_unknown = self._code_index.find_columns(tokens)[:, 0] == UNKNOWN
        return float(1 - patient_counts[is_unknown].sum() / max(patient_counts.sum(), 1))

    def resolve_codes(self, token_lists: pa.Array) -> ResolvedCodes:
        return self._code_index.resolve_lists(token_lists)

    def encode_categories(self, token_lists: pa.Array) -> sparse.csr_array:
        """Return the multi-hot matrix of the categories in each of `token_lists`."""
        codes = self.resolve_codes(token_lists)
        entries, columns = codes.category_entries
        return build_multi_hot(codes.row_indices[entries], columns, (len(token_lists), len(self.categories)))

    def encode(self, rows: pa.RecordBatch) -> EncodedBatch:
        codes = self.resolve_codes(rows["codes"])
        matrices = (family.transform(rows, codes) for family in self.families)
        blocks = [sparse.csr_array(matrix.astype(np.float32, copy=False)) for matrix in matrices]
        stacked = sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]
        if stacked.shape[1] != len(self.names):
            raise ValueError(f"the feature families produced {stacked.shape[1]} columns for {len(self.names)} names")
        return EncodedBatch(
            matrix=build_csr_matrix(stacked.data, stacked.indices, stacked.indptr, len(self.names)),
            category_counts=codes.categories_per_row,
            unknown_code_counts=np.bincount(codes.row_indices[codes.category_columns == UNKNOWN], minlength=len(rows)),
            codes=codes,
        )
