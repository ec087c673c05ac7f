"""The description of a study's cohorts that is stored in the `cohorts` working table."""

from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
from pydantic import TypeAdapter

from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.custom import CustomFeature


@dataclass(frozen=True)
class TargetCohort:
    """A target's index in the config, its features, and a digest of its inputs that ignores the other targets."""

    target_index: int
    name: str
    features: FeatureEncoder
    fingerprint: str


@dataclass(frozen=True)
class Cohorts:
    """The `targets` that have enough cases to train on, and the `features` and `splits` that they share.

    `fingerprint` is a digest of the inputs of all targets, and `training_ids_name` of the inputs that select the
    training patients. No model has seen data from after `trained_until`.
    """

    targets: list[TargetCohort]
    features: FeatureEncoder
    splits: Splits
    known_code_fraction: float
    trained_until: date | None
    fingerprint: str
    training_ids_name: str
    min_codes: int = 0
    #: The days of each horizon of a forecast.
    horizons: list[int] = field(default_factory=list)
    #: The columns of `prediction.scores` that are not inputs, and so are in none of the encoders.
    scores: tuple[CustomFeature, ...] = ()

    @classmethod
    def from_table(cls, table: pa.Table) -> "Cohorts":
        """Parse the table's one row. It is JSON, because the specs of feature families have no common Arrow type."""
        return TypeAdapter(cls).validate_json(table["json"][0].as_py())
