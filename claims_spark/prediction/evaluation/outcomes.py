"""A cohort's predictions with its observed outcomes: in blocks on the executors, and sampled on the driver."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, group_indices_by_key
from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.attrition import MIN_CASES
from claims_spark.prediction.evaluation.subgroups import ENROLLMENT, Grouping, fit_dimensions
from claims_spark.prediction.features.extraction import get_index_days

#: The maximum number of one target's rows, over all of its horizons, that are collected on the driver.
MAX_PATIENTS = 2_000_000


@dataclass(frozen=True)
class PredictionBlock:
    """One block's members of the cohort at `target_index`, and their predictions for the horizon at `horizon_index`.

    `patients` has `patient_id`, `index_date`, the grouping columns, `label` and the censoring `weight`. An amount's
    `label` is `observed_cost / exposure`. `predicted` has a column of probabilities or amounts for each model.
    """

    target_index: int
    horizon_index: int
    patients: pa.Table
    predicted: pa.Table


def sample_for_driver(max_hashes: Mapping[int, float], block: PredictionBlock) -> Iterator[PredictionBlock]:
    """Yield the rows whose hash is below the target's entry in `max_hashes`, if it has one, without patient ids."""
    if block.target_index in max_hashes:
        selected = np.flatnonzero(block.patients["draw"].to_numpy() < max_hashes[block.target_index])
        patients = block.patients.drop_columns("patient_id").take(selected)
        yield PredictionBlock(block.target_index, block.horizon_index, patients, block.predicted.take(selected))


@dataclass(frozen=True)
class Outcomes:
    """The same rows, in the same order, under every model. The rows of one patient share a value in `patients`.

    `weights` are inverse probabilities of censoring: all are positive, and all are 1 where nobody is censored.
    """

    patients: Array
    labels: Array
    predicted: dict[str, Array]
    weights: Array
    groupings: Sequence[Grouping] = ()
    exposures: Array | None = None

    @classmethod
    def from_blocks(cls, blocks: Sequence[PredictionBlock]) -> "Outcomes":
        """Merge the `blocks` of one target and horizon, in an order that is independent of the partitioning."""
        patients = pa.concat_tables([block.patients for block in blocks])
        predicted = pa.concat_tables([block.predicted for block in blocks])
        days = get_index_days(patients)
        order = np.lexsort((days, patients["draw"].to_numpy()))
        patients = patients.take(order)
        return cls(
            patients=patients["draw"].to_numpy(),
            labels=patients["label"].to_numpy(),
            predicted={name: predicted[name].to_numpy()[order] for name in predicted.column_names},
            weights=patients["weight"].to_numpy(),
            groupings=[dimension.assign_groups(patients) for dimension in fit_dimensions(patients)],
            exposures=patients["exposure"].to_numpy(),
        )

    @property
    def cases(self) -> int:
        """The number of cases or, for an amount, of rows with a positive cost."""
        return int((self.labels > 0).sum())

    def has_enough_cases(self, target: Target) -> bool:
        """Return True if metrics can be reported. An amount needs no controls."""
        return self.cases >= MIN_CASES and (target.is_amount or len(self.labels) - self.cases >= MIN_CASES)

    def take(self, rows: Array) -> "Outcomes":
        """Return the outcomes at the indices `rows`, without their groupings and exposures."""
        predicted = {name: values[rows] for name, values in self.predicted.items()}
        return Outcomes(self.patients[rows], self.labels[rows], predicted, self.weights[rows])

    def iter_subgroups(self) -> Iterator[tuple[str, "Outcomes"]]:
        """Yield the name and the rows of each group of each of `groupings`."""
        for grouping in self.groupings:
            if grouping.dimension == ENROLLMENT and not np.ptp(grouping.indices):
                continue
            for index, rows in group_indices_by_key(grouping.indices):
                yield grouping.format_subgroup(index), self.take(rows)
