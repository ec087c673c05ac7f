"""Inverse-probability-of-censoring weights, which let the rows with a known outcome represent those without one.

A regression tree on the features groups the rows into strata that are lost at similar rates. Within each index date
and stratum, G(t) is the Kaplan-Meier probability of being observed on day t of the horizon, among the rows whose
outcome is still open. A row whose outcome is known on day t weighs 1 / G(t), so leaving after it costs nothing.

An amount accumulates, so a row that is observed for a fraction of the horizon keeps its cost: its label is the cost
divided by that exposure, and its weight is proportional to the exposure.

Each horizon has its own model, so a row that is lost on day 200 is fully observed for 90 days.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, compute_group_max, group_indices_by_key, to_mask
from claims_spark.prediction.cohort.horizons import (
    OUTCOME_COLUMNS,
    get_horizon_suffix,
    select_horizon_columns,
    strip_horizon_suffix,
)
from claims_spark.prediction.cohort.inferred_loss import QUARTER_COUNT, SilenceModel, find_silent_quarters
from claims_spark.prediction.datasets.censoring_weights import AmountWeights, ClassWeights, FollowUp
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import (
    ExtractionPlan,
    FeatureRows,
    build_target_column,
    get_labels,
    get_target_values,
)

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeRegressor

#: The censoring model is fitted to at most about this many rows, on the driver.
MAX_SAMPLE_ROWS = 200_000
_MAX_TREE_ROWS = 50_000
_MAX_STRATA = 32
# Both limits are per index date. The second is a chi-squared statistic that the best of many useless splits rarely has.
_MIN_STRATUM_ROWS = 20
_MIN_SPLIT_STATISTIC = 25
_FOLLOW_UP_COLUMNS = ("draw", "index_date", "window_index", *OUTCOME_COLUMNS)


@dataclass(frozen=True)
class FollowUpSample:
    """The follow-up columns of some feature rows, without ids, and their feature `matrix`."""

    rows: pa.Table
    matrix: sparse.csr_array


def _select_follow_up(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.select([name for name in rows.schema.names if strip_horizon_suffix(name) in _FOLLOW_UP_COLUMNS])


def sample_follow_up(features: FeatureEncoder, max_hash: float, block: FeatureRows) -> Iterator[FollowUpSample]:
    """Yield the rows of a block whose uniform hash is below `max_hash`."""
    rows = block.to_record_batch()
    rows = rows.take(np.flatnonzero(rows["draw"].to_numpy() < max_hash))
    if len(rows):
        yield FollowUpSample(pa.table(_select_follow_up(rows)), features.encode(rows).matrix)


def merge_samples(samples: Sequence[FollowUpSample]) -> Iterator[FollowUpSample]:
    """Yield the rows of all `samples` as one, in an order that is independent of the partitioning."""
    table = pa.concat_tables([sample.rows for sample in samples])
    order = np.lexsort((table["index_date"].cast(pa.int32()).to_numpy(), table["draw"].to_numpy()))
    matrix = sparse.vstack([sample.matrix for sample in samples], "csr")
    yield FollowUpSample(table.take(order).combine_chunks(), matrix[order])


@dataclass(frozen=True)
class _Strata:
    """The leaves of a `tree` that predicts the quarter of the horizon in which a row is lost."""

    tree: "DecisionTreeRegressor"

    @staticmethod
    def _to_tree_input(matrix: sparse.csr_array) -> sparse.csr_matrix:
        """Convert to the 32-bit indices that scikit-learn's trees require, with at least one column."""
        arrays = (matrix.data.astype(np.float32), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
        return sparse.csr_matrix(arrays, (matrix.shape[0], max(matrix.shape[1], 1)))

    @classmethod
    def fit(cls, matrix: sparse.csr_array, loss_quarters: Array, date_count: int) -> "_Strata":
        from sklearn.tree import DecisionTreeRegressor

        quarters = loss_quarters[:_MAX_TREE_ROWS]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=_MAX_STRATA,
            min_samples_leaf=_MIN_STRATUM_ROWS * date_count,
            min_impurity_decrease=_MIN_SPLIT_STATISTIC * date_count * quarters.var() / len(quarters),
            random_state=0,
        )
        return cls(tree.fit(cls._to_tree_input(matrix[: len(quarters)]), quarters))

    def assign(self, matrix: sparse.csr_array) -> Array:
        """Return each row's stratum, numbered from 0."""
        leaf_indices = np.cumsum(self.tree.tree_.children_left < 0) - 1
        return np.asarray(leaf_indices[self.tree.apply(self._to_tree_input(matrix))])


@dataclass(frozen=True)
class _Weights:
    """One horizon's `weights` and `exposures`, by row and target, and whether each row may have been lost in it."""

    weights: Array
    exposures: Array
    is_censored: BoolArray


@dataclass(frozen=True)
class _HorizonModel:
    """The censoring of one horizon. Its methods take rows from `select_horizon_columns`."""

    is_amount: BoolArray
    horizon_days: int
    strata: _Strata
    #: Infers who was lost, if the study has no spans of enrollment.
    silence: SilenceModel | None
    #: By window index, the weights of each target.
    weights: list[list[ClassWeights | AmountWeights]]

    @classmethod
    def fit(cls, plan: ExtractionPlan, horizon_days: int, sample: FollowUpSample) -> "_HorizonModel":
        rows = select_horizon_columns(sample.rows.to_batches()[0], horizon_days)
        # A patient who is observed only after this horizon is not in its cohort.
        in_cohort = np.flatnonzero(to_mask(rows["has_follow_up"]))
        rows = rows.take(in_cohort)
        matrix = sample.matrix[in_cohort]
        is_amount = np.array([outcome.target.is_amount for outcome in plan.outcomes])
        has_enrollment = plan.windows[0].has_enrollment
        if has_enrollment:
            loss_quarters = rows["observed_days"].to_numpy() * QUARTER_COUNT // horizon_days
        else:
            loss_quarters = find_silent_quarters(rows["activity_mask"].to_numpy())
        strata = _Strata.fit(matrix, loss_quarters, len(plan.windows))
        row_strata, stratum_count = strata.assign(matrix), int(strata.tree.get_n_leaves())
        silence = None
        if not has_enrollment:
            is_non_case = (get_target_values(rows, "labels") == 0) | is_amount
            silence = SilenceModel.fit(rows["activity_mask"].to_numpy(), row_strata, stratum_count, is_non_case)

        model = cls(is_amount, horizon_days, strata, silence, [])
        for window_index in range(len(plan.windows)):
            indices = np.flatnonzero(rows["window_index"].to_numpy() == window_index)
            targets = zip(model._read_follow_up(rows.take(indices), row_strata[indices]), is_amount, strict=True)
            model.weights.append(
                [(AmountWeights if amount else ClassWeights).fit(item, stratum_count) for item, amount in targets]
            )
        return model

    def _read_follow_up(self, rows: pa.RecordBatch, strata: Array) -> list[FollowUp]:
        labels, outcome_days = (get_target_values(rows, name) for name in ("labels", "outcome_days"))
        if self.silence:
            masks = rows["activity_mask"].to_numpy()
            probabilities, observed_days = self.silence.predict_loss(masks, strata, self.horizon_days)
        else:
            observed_days = rows["observed_days"].to_numpy()
            probabilities = np.broadcast_to(1.0 * (observed_days < self.horizon_days)[:, None], labels.shape)
        return [
            FollowUp(labels[:, i], outcome_days[:, i], observed_days, probabilities[:, i], strata, self.horizon_days)
            for i in range(labels.shape[1])
        ]

    def compute_weights(self, rows: pa.RecordBatch, matrix: sparse.csr_array) -> _Weights:
        shape = (len(rows), len(self.is_amount))
        result = _Weights(np.zeros(shape), np.ones(shape), np.zeros(len(rows), np.bool_))
        strata = self.strata.assign(matrix) if len(rows) else np.zeros(0, np.intp)
        for window_index, indices in group_indices_by_key(rows["window_index"].to_numpy()):
            for target, follow_up in enumerate(self._read_follow_up(rows.take(indices), strata[indices])):
                result.weights[indices, target] = self.weights[window_index][target].compute_weights(follow_up)
                result.is_censored[indices] |= follow_up.loss_probability > 0
                if self.is_amount[target]:
                    result.exposures[indices, target] = follow_up.exposure
        return result


@dataclass(frozen=True)
class CensoringModel:
    """The censoring weights of an observed forecast's feature rows, in each of its `horizons`."""

    features: FeatureEncoder
    horizons: list[_HorizonModel]

    @classmethod
    def fit(cls, plan: ExtractionPlan, features: FeatureEncoder, sample: FollowUpSample) -> "CensoringModel":
        """Fit to a merged `sample` of the rows that `plan` extracted."""
        forecast = plan.windows[0].forecast
        assert forecast
        return cls(features, [_HorizonModel.fit(plan, days, sample) for days in forecast.horizon_days])

    @property
    def has_no_censoring(self) -> bool:
        """Whether chance explains all the silence in a study without spans of enrollment."""
        return all(model.silence is not None and not model.silence.probabilities.any() for model in self.horizons)

    def apply(self, block: FeatureRows) -> Iterator[FeatureRows]:
        """Yield the block with `weights`, `exposures` and `is_censored`, and with NaN for each censored label."""
        rows = block.to_record_batch()
        matrix = self.features.encode(rows).matrix if len(rows) else sparse.csr_array((0, 0))
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        for model in self.horizons:
            follow_up = select_horizon_columns(_select_follow_up(rows), model.horizon_days)
            result = model.compute_weights(follow_up, matrix)
            labels = np.where(result.weights > 0, get_labels(follow_up), np.nan)
            suffix = "" if model is self.horizons[-1] else get_horizon_suffix(model.horizon_days)
            columns[f"is_censored{suffix}"] = pa.array(result.is_censored)
            for name, values in {"labels": labels, "weights": result.weights, "exposures": result.exposures}.items():
                columns[name + suffix] = build_target_column(values)
        patients = rows["patient_id"].dictionary_encode().indices.to_numpy()
        censored = _count_labeled_patients(patients, get_labels(rows)) - _count_labeled_patients(patients, labels)
        yield FeatureRows(pa.table(columns), replace(block.counts, censored=censored))


def _count_labeled_patients(patients: Array, labels: Array) -> Array:
    """Return, for each target, how many distinct `patients` have a label at any index date."""
    return np.array([compute_group_max(patients, ~np.isnan(column), len(patients), 0).sum() for column in labels.T])
