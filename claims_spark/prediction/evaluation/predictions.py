"""Predicting a cohort's held-out rows with every model of a target, and the rows of the `predictions` table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.horizons import select_horizon_columns
from claims_spark.prediction.cohort.splits import TEST, Splits
from claims_spark.prediction.datasets.shard_writer import compute_horizon_labels, mask_ineligible_labels
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows
from claims_spark.prediction.evaluation.exclusions import select_unseen_rows
from claims_spark.prediction.evaluation.outcomes import PredictionBlock
from claims_spark.prediction.evaluation.subgroups import list_grouping_columns
from claims_spark.prediction.features.encoder import EncodedBatch, FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows, get_index_days, get_target_values
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.joint_prediction import predict_models
from claims_spark.records.enrollment import DAYS_PER_MONTH

#: The weighted sums of each amount model's predictions, whose mean is a `risk_score` of 1.
MEAN_KEYS = pa.schema({"target_index": pa.int64(), "horizon_index": pa.int64(), "model": pa.string()})
MEAN_SUMS = pa.schema({"weight": pa.float64(), "total": pa.float64()})


@dataclass(frozen=True)
class TargetModels:
    """The models of one target, and its index in each row's labels."""

    target_index: int
    models: Sequence[FittedModel]

    @property
    def target(self) -> Target:
        return self.models[0].metadata.target

    @property
    def horizons(self) -> Sequence[int | None]:
        return self.models[0].horizons


class _BlockEncoder:
    """An encoder of one block's `rows`, which keeps its last matrix for the next model or target."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        self._encoded: dict[FeatureEncoder, EncodedBatch] = {}

    def encode(self, features: FeatureEncoder) -> EncodedBatch:
        if features not in self._encoded:
            self._encoded = {features: features.encode(self.rows)}
        return self._encoded[features]


def _predict_rows(models: Sequence[FittedModel], encoder: _BlockEncoder, rows: Array, folds: Array) -> dict[str, Array]:
    """Return each model's predictions for `rows`, with a column for each horizon."""
    index_days = get_index_days(encoder.rows)[rows]
    predicted: dict[str, Array] = {}
    for features, group in groupby(models, lambda model: model.metadata.features):
        predicted |= predict_models(list(group), encoder.encode(features).matrix[rows], folds[rows], index_days)
    return predicted


def _predict(target: TargetModels, encoder: _BlockEncoder, folds: Array) -> Iterator[PredictionBlock]:
    """Yield a block for each horizon, with the rows whose outcome is known at its end."""
    metadata = target.models[0].metadata
    category_counts = encoder.encode(metadata.features).category_counts
    views = [select_horizon_columns(encoder.rows, days) for days in target.horizons]
    labels = np.stack([compute_horizon_labels(view)[:, target.target_index] for view in views])
    labels = mask_ineligible_labels(labels, category_counts, metadata.min_codes)
    labeled_rows = np.flatnonzero(~np.isnan(labels).all(axis=0))
    predicted = _predict_rows(target.models, encoder, labeled_rows, folds)
    patients = pa.table(encoder.rows).select(["patient_id", "index_date", *list_grouping_columns(encoder.rows)])
    for horizon_index, view in enumerate(views):
        is_labeled = ~np.isnan(labels[horizon_index, labeled_rows])
        rows = labeled_rows[is_labeled]
        members = patients.take(rows).append_column("label", pa.array(labels[horizon_index, rows]))
        for name, source_column in {"observed_cost": "labels", "weight": "weights", "exposure": "exposures"}.items():
            members = members.append_column(
                name, pa.array(get_target_values(view, source_column)[rows, target.target_index])
            )
        columns = {name: values[is_labeled, horizon_index] for name, values in predicted.items()}
        yield PredictionBlock(target.target_index, horizon_index, members, pa.table(columns))


def predict_test_patients(
    targets: Sequence[TargetModels], splits: Splits, feature_rows: FeatureRows
) -> Iterator[PredictionBlock]:
    """Yield a block's test predictions for each target. Under cross-validation, each is from the held-out fold."""
    all_rows = feature_rows.to_record_batch()
    encoder = _BlockEncoder(all_rows.take(np.flatnonzero(splits.is_in_split(TEST, all_rows))))
    folds = splits.find_holdout_folds(splits.assign_buckets(encoder.rows))
    for target in targets:
        yield from _predict(target, encoder, folds)


def predict_unseen_patients(
    models: Sequence[FittedModel], feature_rows: MarkedFeatureRows
) -> Iterator[PredictionBlock]:
    """Yield each horizon's predictions for the patients who did not train `models`, or whom a fold held out."""
    patients, folds = select_unseen_rows(models[0].metadata.splits, feature_rows)
    yield from _predict(TargetModels(0, models), _BlockEncoder(patients), folds)


def build_prediction_columns(predicted: Array, is_amount: bool) -> dict[str, pa.Array]:
    """Return the columns `probability` and `expected_cost`, one of which is null."""
    values, nulls = pa.array(predicted), pa.nulls(len(predicted), pa.float64())
    return {"probability": nulls if is_amount else values, "expected_cost": values if is_amount else nulls}


def build_cost_columns(costs: Array, horizon_days: Array | float, mean_cost: Array | float) -> dict[str, pa.Array]:
    """Return `cost_per_member_month` and `risk_score`, with null for NaN."""
    return {
        "cost_per_member_month": pa.array(costs * DAYS_PER_MONTH / horizon_days, from_pandas=True),
        "risk_score": pa.array(costs / mean_cost, from_pandas=True),
    }


def sum_predictions(block: PredictionBlock) -> Iterator[pa.Table]:
    """Yield a block's MEAN_SUMS by MEAN_KEYS."""
    weights = block.patients["weight"].to_numpy()
    key = {"target_index": block.target_index, "horizon_index": block.horizon_index, "weight": weights.sum()}
    rows = [
        key | {"model": name, "total": weights @ block.predicted[name].to_numpy()}
        for name in block.predicted.column_names
    ]
    yield pa.Table.from_pylist(rows, pa.schema([*MEAN_KEYS, *MEAN_SUMS]))


@dataclass(frozen=True)
class PredictionWriter:
    """The study's `targets` by index, its `horizons`, and the mean prediction of each amount model by MEAN_KEYS."""

    targets: Mapping[int, Target]
    horizons: Sequence[int | None]
    mean_costs: Mapping[tuple[int, int, str], float]

    def build_rows(self, block: PredictionBlock) -> Iterator[pa.Table]:
        """Yield the rows of the `predictions` table."""
        target, count = self.targets[block.target_index], len(block.patients)
        horizon_days = self.horizons[block.horizon_index]
        columns = {
            **{name: block.patients[name] for name in ("patient_id", "index_date", "weight", "exposure")},
            "target": pa.repeat(target.name, count),
            "horizon_days": pa.repeat(pa.scalar(horizon_days, pa.int32()), count),
            "label": pa.nulls(count, pa.int32()) if target.is_amount else block.patients["label"].cast(pa.int32()),
            "cost": block.patients["observed_cost"] if target.is_amount else pa.nulls(count, pa.float64()),
        }
        for model in block.predicted.column_names:
            predicted = block.predicted[model].to_numpy()
            mean_cost = self.mean_costs.get((block.target_index, block.horizon_index, model), np.nan)
            values = build_prediction_columns(predicted, target.is_amount)
            values |= build_cost_columns(values["expected_cost"].to_numpy(False), horizon_days or np.nan, mean_cost)
            yield pa.table(columns | values | {"model": pa.repeat(model, count)})
