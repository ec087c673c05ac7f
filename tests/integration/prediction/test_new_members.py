"""Members who joined in the look-back, under models that saw none of them in training."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks.churning_plan import INDEX_DATE, YEAR_DAYS, ChurningPlan
from claims_spark import Results
from claims_spark.config.forecast import ForecastConfig
from claims_spark.prediction.cohort.eligibility import count_enrolled_days
from claims_spark.prediction.cohort.splits import BUCKET_COUNT
from claims_spark.prediction.datasets.shard_reader import JOINER_BUCKET_OFFSET
from claims_spark.records.history import Coverage
from claims_spark.stages.cohort import SHARDS, read_shards
from tests.helpers.support import run_pipeline, run_with_config

COST = {"name": "cost", "cost": "total"}


def build_config(directory, plan, **forecast):
    prediction = {"targets": [COST], "models": ["xgboost"], "xgboost": {"learning_rate": 0.2}, "cross_validate": False}
    prediction["forecast"] = {"index_date": INDEX_DATE, "run_out_days": 0} | forecast
    return plan.write_files(directory / "in") | {"output": {"path": str(directory / "out")}, "prediction": prediction}


def score_with_joiners(directory, plan, join_days):
    """Train on `plan`, and return the scores of its members by index, had they joined on `join_days`."""
    trained = run_pipeline(build_config(directory / "trained", plan), "train")
    model = trained.root / "models" / trained.facts("train")["targets"]["cost"]["models"]["xgboost"]
    config = build_config(directory / "scored", ChurningPlan(plan.claims, plan.members.assign(start=join_days)))
    outcome = run_with_config("score", config, "--model", model, "--as-of", INDEX_DATE)
    assert outcome.code == 0, outcome.err
    scores = Results(config["output"]["path"]).table("scores").to_pandas()
    return scores.set_index(scores.patient_id.str[1:].astype(int)).sort_index()


@pytest.mark.parametrize("seed", range(3))
def test_enrolled_days_equal_naive_count(seed):
    rng = np.random.default_rng(seed)
    spans = pd.DataFrame({"patient": rng.integers(0, 50, 120), "start": rng.integers(-150, 30, 120)})
    spans = spans.assign(end=spans.start + rng.integers(0, 120, 120)).sort_values(["patient", "start"])
    covered = np.zeros((50, 100), np.bool_)
    for patient, start, end in spans.to_numpy():
        covered[patient] |= (np.arange(-99, 1) >= start) & (np.arange(-99, 1) <= end)
    forecast = ForecastConfig(index_date=INDEX_DATE, lookback_days=100, allowed_gap_days=0)

    days = count_enrolled_days(forecast, 0, Coverage(*spans.to_numpy().T), 50)

    assert days.tolist() == covered.sum(axis=1).tolist()


@pytest.mark.slow
def test_cost_of_recent_joiners_is_calibrated_without_joiners_in_training(tmp_path):
    plan = ChurningPlan.simulate(3, 12_000, joiner_fraction=0, leaver_fraction=0.2)
    is_new = plan.members.index % 3 == 0
    join_days = np.where(is_new, -(plan.members.index % 91), 1 - YEAR_DAYS)

    scores = score_with_joiners(tmp_path, plan, join_days)

    actual = plan.compute_outcomes(YEAR_DAYS).cost
    assert scores.expected_cost[is_new].sum() / actual[is_new].sum() == pytest.approx(1, abs=0.1)
    assert not scores["flags"].map(lambda flags: "uncalibrated" in flags).any()


@pytest.mark.slow
def test_model_without_short_histories_flags_joiners_as_uncalibrated(tmp_path):
    plan = ChurningPlan.simulate(3, 800, joiner_fraction=0, leaver_fraction=0)
    is_new = plan.members.index % 5 == 0

    scores = score_with_joiners(tmp_path, plan, np.where(is_new, -100, 1 - YEAR_DAYS))

    assert scores["flags"].map(lambda flags: "uncalibrated" in flags).tolist() == is_new.tolist()


@pytest.mark.slow
def test_simulated_joiners_come_from_training_patients_of_their_bucket(tmp_path):
    tested = INDEX_DATE + timedelta(180)
    plan = ChurningPlan.simulate(4, 3000, joiner_fraction=0, leaver_fraction=0.2)
    config = build_config(tmp_path, plan, index_date=[INDEX_DATE, tested], test_from=tested, horizon_days=180)

    results = run_pipeline(config, "cohort")

    shards = read_shards(results.root / results.manifest.stages["cohort"].directory / SHARDS.name)

    def read_patients(bucket):
        return {key for batch in shards.select_buckets([bucket]).iter_batches() for key in batch.patient_keys}

    assert max(shards.by_bucket) == JOINER_BUCKET_OFFSET + BUCKET_COUNT - 1
    for bucket in range(BUCKET_COUNT):
        assert read_patients(JOINER_BUCKET_OFFSET + bucket) <= read_patients(bucket)


def test_engines_write_equal_shards_of_horizons_and_joiners(spark, tmp_path):
    plan = ChurningPlan.simulate(4, 2000, joiner_fraction=0, leaver_fraction=0.2)
    batches = []
    for engine in ("embedded", "spark"):
        results = run_pipeline(build_config(tmp_path / engine, plan, horizon_days=[30, 365]), "cohort", engine=engine)
        shards = read_shards(results.root / results.manifest.stages["cohort"].directory / SHARDS.name)
        batches.append(shards.select_buckets(sorted(shards.by_bucket)).sample_rows(10**6))

    embedded, on_spark = batches
    assert len(embedded) > len(plan.members)
    np.testing.assert_array_equal(on_spark.labels, embedded.labels)
    np.testing.assert_allclose(on_spark.weights, embedded.weights)
    np.testing.assert_allclose(on_spark.matrix.toarray(), embedded.matrix.toarray())
