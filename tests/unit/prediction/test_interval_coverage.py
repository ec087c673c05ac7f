"""Coverage of 95% confidence intervals, and the false positive rate on noise, in simulated studies."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import rankdata

from claims_spark.prediction.evaluation.tables import evaluate_models
from tests.helpers.simulated_studies import (
    CLASS_TARGET,
    COST_TARGET,
    FIVE_FOLDS,
    ONE_FOLD,
    predict_test_rows,
    simulate_rows,
    train_model,
)

pytestmark = pytest.mark.slow

# With more studies, as in `CLAIMS_SPARK_STUDIES=1000`, each metric is also checked alone.
STUDY_COUNT = int(os.environ.get("CLAIMS_SPARK_STUDIES", "100"))
MIN_STUDIES_PER_METRIC = 500
POPULATION_SIZE = 10_000


def compute_logistic_slope(predicted, labels):
    logits = logit(predicted)
    design = np.column_stack([np.ones(len(labels)), (logits - logits.mean()) / logits.std()])
    coefficients = np.array([logit(labels.mean()), 0])
    for _ in range(4):
        fitted = expit(design @ coefficients)
        coefficients += np.linalg.solve(design.T * (fitted * (1 - fitted)) @ design, (labels - fitted) @ design)
    return coefficients[1] / logits.std()


def compute_true_metrics(target, predicted, labels):
    """Return reference metrics on a population that is large enough to approximate their true values."""
    ranks = rankdata(predicted) / len(labels)
    if target.is_amount:
        return {
            "r2": 1 - np.mean((labels - predicted) ** 2) / labels.var(),
            "mean_absolute_error": np.mean(np.abs(labels - predicted)),
            "predicted_over_actual": predicted.sum() / labels.sum(),
            "calibration_slope": np.cov(predicted, labels)[0, 1] / predicted.var(),
        }
    return {
        "roc_auc": 0.5 + ranks[labels > 0].mean() - ranks[labels == 0].mean(),
        "precision_top_10": labels[ranks > 0.9].mean(),
        "brier": np.mean((labels - predicted) ** 2),
        "observed_over_expected": labels.sum() / predicted.sum(),
        "calibration_slope": compute_logistic_slope(predicted, labels),
    }


@pytest.mark.parametrize("splits", [ONE_FOLD, FIVE_FOLDS], ids=["one_fold", "five_folds"])
@pytest.mark.parametrize("date_count", [1, 12])
@pytest.mark.parametrize(
    ("target", "signal"), [(CLASS_TARGET, 0), (CLASS_TARGET, 1), (COST_TARGET, 0.6)], ids=["noise", "class", "cost"]
)
def test_confidence_intervals_cover_true_metrics(target, signal, date_count, splits):
    rng = np.random.default_rng(0)
    test_fraction = len(splits.get_buckets("test")) / 10
    population = simulate_rows(rng, target, signal, int(POPULATION_SIZE / test_fraction), 1).select(
        splits.get_buckets("test")
    )
    # A model without signal is regularized or early-stopped until it is nearly constant.
    penalty = 0.1 if signal else 3
    covered, beats_chance = [], []
    for seed in range(STUDY_COUNT):
        rows = simulate_rows(rng, target, signal, int(500 / test_fraction), date_count)
        model = train_model(rows, target, splits, penalty)
        population_outcomes = predict_test_rows(model, population)
        true_metrics = compute_true_metrics(
            target, population_outcomes.predicted["logistic"], population_outcomes.labels
        )
        metrics = evaluate_models(
            predict_test_rows(model, rows.select(splits.get_buckets("test"))),
            [model.metadata],
            resample_count=80,
            seed=seed,
        ).metrics
        intervals = {row["metric"]: (row["lower"], row["upper"]) for row in metrics}
        covered.append(
            {name: intervals[name][0] <= value <= intervals[name][1] for name, value in true_metrics.items()}
        )
        beats_chance.append(model.metadata.validation.beats_chance)

    coverage = pd.DataFrame(covered).mean()
    print(coverage.round(3).to_dict(), "beats chance:", np.mean(beats_chance))
    assert 0.9 <= coverage.mean() <= 0.99
    assert coverage.between(*((0.9, 0.99) if STUDY_COUNT >= MIN_STUDIES_PER_METRIC else (0.87, 1))).all()
    assert signal or np.mean(beats_chance) <= 0.02
