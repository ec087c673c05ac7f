"""Naive Bayes and logistic regression, whose log odds are linear in the features."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.base import Estimator, FitResult, Hyperparameters, TrainingData, TrainingRun
from claims_spark.storage.tensors import NamedArrays

_INVERSE_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class LinearEstimator(Estimator):
    """An estimator whose weights are `coefficients` and an `intercept`."""

    def transform_features(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return matrix

    def _transform_removed(self, matrix: sparse.csr_array, ablations: FeatureAblations) -> sparse.csr_array:
        return ablations.removed_entries

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        def predict(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Any:
            logits = self.transform_features(matrix) @ arrays["coefficients"] + arrays["intercept"]
            if ablations is None:
                return logits
            return logits[ablations.row_indices] - self._transform_removed(matrix, ablations) @ arrays["coefficients"]

        return predict


class NaiveBayesEstimator(LinearEstimator):
    """Bernoulli naive Bayes, with add-one smoothing."""

    name = "naive_bayes"
    description = "Naive Bayes"

    def transform_features(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Binarize `matrix` at zero."""
        return (matrix > 0).astype(np.float32)

    def _transform_removed(self, matrix: sparse.csr_array, ablations: FeatureAblations) -> sparse.csr_array:
        """An ablation can subtract only a part of a value, as it does from a sum of code vectors."""
        return self.transform_features(matrix[ablations.row_indices]) - self.transform_features(ablations.apply(matrix))

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        from sklearn.naive_bayes import BernoulliNB

        model = BernoulliNB().fit(*data.train_sample)
        # The case-to-control log likelihood ratio of each feature's presence, and of its absence.
        if_present = np.diff(model.feature_log_prob_, axis=0)[0]
        if_absent = np.diff(np.log1p(-np.exp(model.feature_log_prob_)), axis=0)[0]
        intercept = np.diff(model.class_log_prior_) + if_absent.sum()
        return FitResult({"coefficients": if_present - if_absent, "intercept": intercept})


class LogisticEstimator(LinearEstimator):
    """Ridge logistic regression. The penalty is decreased until the validation loss stops falling."""

    name = "logistic"
    description = "Logistic regression"

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from threadpoolctl import threadpool_limits

        model = LogisticRegression(warm_start=True, max_iter=200)
        validation = data.validation_sample
        best = FitResult({})
        best_loss = np.inf
        # scikit-learn 1.10 replaces `C` with its inverse. Databricks has an earlier one.
        has_alpha = "alpha" in model.get_params()
        for inverse_penalty in _INVERSE_PENALTIES:
            penalty = {"alpha": 1 / inverse_penalty} if has_alpha else {"C": inverse_penalty}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
                model.set_params(**penalty).fit(*data.train_sample)
            logits = model.decision_function(validation.matrix)
            loss = validation.weights @ (np.logaddexp(0, logits) - validation.labels * logits)
            if loss >= best_loss:
                break
            coefficients, intercept = model.coef_[0].astype(np.float64), model.intercept_.astype(np.float64)
            best = FitResult({"coefficients": coefficients, "intercept": intercept}, {"C": inverse_penalty})
            best_loss = loss
        return best
