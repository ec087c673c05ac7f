"""Simulated studies that go through the product's calibration and evaluation, with a ridge regression as the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.splits import BUCKET_COUNT, Fold, Splits
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.evaluation.outcomes import Outcomes
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.sparse_matrices import build_indicator_matrix
from claims_spark.prediction.metrics.tails import cap_outliers
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata

FEATURES = FeatureEncoder.from_categories(tuple(f"icd9cm:{400 + index}" for index in range(16)))
EFFECTS = np.r_[0.9, 0.8, 0.7, 0.6, np.zeros(12)]
CLASS_TARGET = Target(name="admission", setting=["inpatient"])
COST_TARGET = Target(name="cost", cost="total")
ONE_FOLD = Splits((Fold.from_holdout(validation=(4, 5), test=(6, 7, 8, 9)),))
FIVE_FOLDS = Splits.from_counts(None, None, cross_validate=True)


@dataclass(frozen=True)
class Rows:
    inputs: np.ndarray
    labels: np.ndarray
    patients: np.ndarray

    @cached_property
    def matrix(self):
        rows, columns = np.nonzero(self.inputs)
        row_starts = np.searchsorted(rows, np.arange(len(self.labels) + 1))
        return build_indicator_matrix(row_starts, columns, len(EFFECTS))

    def select(self, buckets):
        rows = np.isin(self.patients % BUCKET_COUNT, buckets)
        return Rows(self.inputs[rows], self.labels[rows], self.patients[rows])

    def to_sample(self):
        return TargetSample(self.matrix, self.labels, np.ones(len(self.labels)), self.patients)


def simulate_rows(rng, target, signal, patient_count, date_count):
    """Return a row for each patient and date. Most of a patient's features and noise are the same at every date."""

    def sample_persistent(width):
        per_patient = rng.random((patient_count, 1, width), np.float32)
        per_date = rng.random((patient_count, date_count, width), np.float32)
        return np.where(rng.random(per_date.shape, np.float32) < 0.2, per_date, per_patient).reshape(-1, width)

    inputs = (sample_persistent(len(EFFECTS)) < 0.3).astype(np.float32)
    logits, noise = signal * (inputs - 0.3) @ EFFECTS, sample_persistent(1)[:, 0].astype(float)
    if target.is_amount:
        labels = 2000 * np.exp(logits) * np.maximum(-np.log1p(-noise) - 0.3, 0)
    else:
        labels = (noise < expit(logits - 1.5)).astype(float)
    return Rows(inputs, labels, np.repeat(np.arange(patient_count), date_count))


def fit_ridge(rows, target, penalty):
    """Return the arrays of a linear model, from one penalized Newton step away from the mean."""
    mean, centered = rows.labels.mean(), rows.inputs - rows.inputs.mean(axis=0)
    intercept, variance = (np.log(mean), mean) if target.is_amount else (np.log(mean / (1 - mean)), mean * (1 - mean))
    gram = centered.T @ centered / len(centered) + penalty * np.eye(len(EFFECTS))
    coefficients = np.linalg.solve(gram, centered.T @ (rows.labels - mean) / len(centered)) / variance
    return {"coefficients": coefficients, "intercept": np.array([intercept - rows.inputs.mean(axis=0) @ coefficients])}


def train_model(rows, target, splits, penalty=0.1):
    metadata = ModelMetadata("model", "logistic", target, FEATURES, {}, splits=splits)
    training = [rows.select(fold.train) for fold in splits.folds]
    validation = [rows.select(fold.validation) for fold in splits.folds]
    model = FittedModel.from_folds(metadata, [fit_ridge(fold_rows, target, penalty) for fold_rows in training])
    if not target.is_amount:
        return model.calibrate([fold_rows.to_sample() for fold_rows in validation])
    capped = [cap_outliers(fold_rows.to_sample()) for fold_rows in validation]
    return model.calibrate(capped, [fold_rows.to_sample() for fold_rows in training])


def predict_test_rows(model, test_rows):
    """Return the `Outcomes` of `test_rows`, each predicted by the fold that held them out."""
    splits = model.metadata.splits
    logits = model.predict_held_out_logits(
        test_rows.matrix, splits.find_holdout_folds(test_rows.patients % BUCKET_COUNT)
    )
    row_count = len(logits)
    return Outcomes(
        patients=test_rows.patients,
        labels=test_rows.labels,
        predicted={"logistic": model.apply_calibration(logits)},
        weights=np.ones(row_count),
    )
