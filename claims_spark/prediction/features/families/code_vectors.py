"""The sum of the vectors of a patient's codes, through which a rare code shares the effect of similar codes."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.population import Population

# These define version 1 of the family. The step is a power of two, so sums are exact in float32, and ablating a
# patient's only code leaves zeros, which the trees distinguish from any rounding error.
_QUANTIZATION_LEVELS = 127
_STEP = 2.0**-9


@dataclass(frozen=True)
class CodeVectorFamily(FeatureFamily):
    """A column for each of `dimensions`: the sum of the vectors of the row's presence columns.

    The columns have no reason of their own. Ablating a code subtracts its vector, so a reason names the code.

    Attributes:
        tokens: The presence columns that have a vector.
        vectors: A row of signed bytes for each of `tokens`, in Base64.
    """

    name = "code_vectors"
    dimensions: int
    tokens: tuple[str, ...]
    vectors: str

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> None:
        """Return None: `cohort` adds this family after it has selected the codes that every target may see."""

    @classmethod
    def from_unit_vectors(cls, tokens: Sequence[str], vectors: Array) -> Self:
        quantized = np.rint(vectors * _QUANTIZATION_LEVELS).astype(np.int8)
        return cls(vectors.shape[1], tuple(tokens), base64.b64encode(quantized.tobytes()).decode())

    @cached_property
    def _row_by_token(self) -> dict[str, int]:
        return {token: row for row, token in enumerate(self.tokens)}

    def get_vectors(self, tokens: Sequence[str]) -> Array:
        """Return a row for each of `tokens`, which is zero if the token has no vector."""
        quantized = np.frombuffer(base64.b64decode(self.vectors), np.int8).reshape(-1, self.dimensions)
        padded = np.pad(quantized, [(0, 1), (0, 0)]).astype(np.float32) * np.float32(_STEP)
        return np.asarray(padded[[self._row_by_token.get(token, -1) for token in tokens]])

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [f"code vector {dimension}" for dimension in range(self.dimensions)]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        return np.asarray(codes.presence @ self.get_vectors(codes.column_tokens))

    def build_column_map(self, names: Sequence[str]) -> sparse.csr_array:
        """Return the square matrix that maps an encoder's columns, `names`, to what each adds to this family's."""
        first_column = names.index(self.get_names(())[0])
        vectors = sparse.csr_array(self.get_vectors(names))
        return sparse.csr_array((vectors.data, vectors.indices + first_column, vectors.indptr), (len(names),) * 2)
