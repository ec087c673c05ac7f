"""The interface of a feature family, and the arguments of its methods."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import DataError
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.history import ForecastHistory
from claims_spark.records.population import Population


@dataclass(frozen=True)
class HistorySnapshot:
    """A block of patients at one `window`.

    `history` also holds what happened after `window.as_of`, which must not reach a forecast's features. `lookback`
    has the look-back's encounters as they were known on the index date, and is None outside a forecast.
    """

    history: ForecastHistory
    window: CohortWindow
    lookback: EncounterView | None = None


@dataclass(frozen=True)
class TrainingSample:
    """A sample of the training patients' feature `rows`, and the number of training patients with each code token."""

    config: PredictionConfig
    rows: pa.Table
    patients_by_token: Mapping[str, int]


@dataclass(frozen=True)
class ReasonSplit:
    """The reasons that a `summary` reason is computed from, such as the categories of a comorbidity index.

    `fractions` has a row for each patient and a column for each of `components`. It gives the part of the summary's
    contribution that is credited to each component. A row sums to at most 1, and the summary keeps the remainder.
    """

    summary: Hashable
    components: Sequence[Hashable]
    fractions: sparse.csr_array


@dataclass(frozen=True)
class FeatureFamily(ABC):
    """A group of adjacent input columns. Each subclass is a frozen dataclass whose fields are its stored spec.

    Training calls `from_config`, `extract`, `fit` and `transform`. Scoring loads the spec, and calls
    `validate_population`, `extract` and `transform`. The spec alone must determine the columns.
    """

    #: The family's key in the registry and in a saved model.
    name: ClassVar[str]
    #: Increase it when a field is added or changes its meaning, and override `upgrade_spec`.
    version: ClassVar[int] = 1
    __pydantic_config__ = ConfigDict(extra="forbid")

    @classmethod
    @abstractmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        """Return the unfitted family, or None if it does not apply to the study."""

    @classmethod
    def upgrade_spec(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert the `fields` of an older `version` to current ones that produce the same columns."""
        raise DataError(f"version {version} of the feature family {cls.name} is not supported: train the model again")

    def validate_population(self, population: Population) -> None:  # noqa: B027
        """Raise ConfigError if `population` lacks an input, which the model would mistake for a value of zero."""

    def extract(self, snapshot: HistorySnapshot) -> Mapping[str, Any]:
        """Return the columns that this family adds to the feature rows, each with a value for every patient."""
        return {}

    def is_applicable(self, sample: TrainingSample) -> bool:
        """Return False to leave this family out of the model, because the training patients have none of its inputs."""
        return True

    def fit(self, sample: TrainingSample) -> Self:
        """Return this family with the parameters that it estimates from the training patients."""
        return self

    def omit(self, inputs: Collection[str]) -> Self:
        """Return this family without those of `inputs`, named as in the proxy audit, that it can drop."""
        return self

    @abstractmethod
    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        """Return a unique name for each column. `categories` are the tokens of the encoder's code categories."""

    @abstractmethod
    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array | sparse.csr_array:
        """Return a matrix with a row for each of `rows` and a column for each name, mostly between 0 and 2."""

    def get_code_tokens(self, categories: Sequence[str]) -> Sequence[str | None]:
        """Return for each column the token without which it is zero, or None if the column is numeric."""
        return [None] * len(self.get_names(categories))

    def explain(self, categories: Sequence[str]) -> Sequence[Hashable | None]:
        """Return the reason that each column is attributed to: a category's token, a key of this family, or None.

        The columns of one reason are ablated together to measure its contribution to a score.
        """
        return [None] * len(self.get_names(categories))

    def get_reference_values(self) -> Array | None:
        """Return two rows of typical values, which replace a reason's columns in its ablation, or None to zero them.

        Override it if no patient has zeros in these columns, as for age.
        """
        return None

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterable[ReasonSplit]:
        """Return a split for each of this family's reasons that restates other reasons."""
        return ()

    def describe_reason(self, reason: Any, rows: pa.RecordBatch, indices: Array) -> list[str]:
        """Return the text of `reason`, one of this family's keys, for each of the `rows` at `indices`."""
        return [str(reason)] * len(indices)


def scale_count(counts: Array) -> Array:
    return np.asarray(np.log1p(counts) / 2)
