"""Censoring during the horizon: known cases are kept, and weights correct for the censored members."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from claims_spark import Results
from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.datasets.batches import TrainingBatch, serialize_batch
from claims_spark.prediction.datasets.shard_reader import Shard, ShardDataset
from claims_spark.prediction.models.neural.ensemble import build_network
from claims_spark.prediction.models.neural.trainer import Trainer
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingPhase, TrainingSpec
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import (
    SMALL_NETWORK,
    build_input_config,
    get_error_message,
    read_sorted_frame,
    run_pipeline,
    run_with_config,
    write_input_file,
)

INDEX_DATE = date(2022, 12, 31)
YEAR = 365
ADMISSION = {"name": "admission", "setting": "inpatient"}
COST = {"name": "cost", "cost": "total"}
HIGH_COST = {"name": "high_cost", "cost_above": 9000}
REPEATED_CODE = {"name": "repeated", "codes": ["J45"], "recurrent": True}
DEATH = {"name": "death", "death": True}
MARKER = "Z590"


class Plan(NamedTuple):
    """`claims` has `id`, `day`, `dx`, `setting` and `paid`, with days counted from INDEX_DATE, if nobody leaves."""

    claims: pd.DataFrame
    is_high_risk: np.ndarray
    has_marker: np.ndarray
    admission_days: np.ndarray

    @property
    def size(self):
        return len(self.has_marker)

    @property
    def is_admitted(self):
        return self.admission_days <= YEAR


def simulate_plan(seed, size, visits_per_year=6, risks=(0.1, 0.4)):
    """Return a plan whose risk of admission depends on one code, and not on MARKER, which 30% of members have."""
    rng = np.random.default_rng(seed)
    is_high_risk, has_marker = rng.random((2, size)) < 0.3
    ids = np.arange(size)
    is_admitted = rng.random(size) < np.where(is_high_risk, risks[1], risks[0])
    admission_days = np.where(is_admitted, rng.integers(1, YEAR + 1, size), 2 * YEAR)

    def build_claims(members, first, last, codes, setting="office", paid=100):
        columns = {"day": rng.integers(first, last + 1, len(members)), "dx": rng.choice(codes, len(members))}
        return pd.DataFrame({"id": members, **columns, "setting": setting, "paid": paid})

    visits = np.repeat(ids, rng.poisson(2 * visits_per_year, size))
    claims = [
        build_claims(visits, 1 - YEAR, YEAR, ["I10", "J069", "J45909", "K219"]),
        build_claims(ids[is_high_risk], 1 - YEAR, 0, ["I509"]),
        build_claims(ids[has_marker], -30, 0, [MARKER]),
        build_claims(ids[rng.random(size) < is_admitted.mean()], 1 - YEAR, -10, ["J189"], "inpatient", 10_000),
        build_claims(ids[is_admitted], 0, 0, ["J189"], "inpatient", 10_000).assign(day=admission_days[is_admitted]),
    ]
    return Plan(pd.concat(claims, ignore_index=True), is_high_risk, has_marker, admission_days)


def to_dates(days):
    return pd.Timestamp(INDEX_DATE) + pd.to_timedelta(np.asarray(days, float), "D")


def write_study(directory, claims, targets, last_days=None, death_days=np.nan, **prediction):
    """Return a forecast's config. `last_days` ends each member's coverage; without it there is no members file."""
    rows = claims.assign(id="m" + claims.id.astype(str), day=to_dates(claims.day), claim=np.arange(len(claims)))
    source = {"path": str(write_input_file(directory, "claims.csv", rows.to_csv(index=False))), "date": "day"}
    source |= {"system": "icd10cm", "setting": "setting", "amount": "paid", "claim": "claim"}
    prediction = {"targets": targets, "models": ["logistic"], "bootstrap": 20, "min_patients": 11} | prediction
    prediction = {"forecast": {"index_date": INDEX_DATE, "run_out_days": 0}} | prediction
    config = build_input_config(directory, source, prediction=prediction)
    if last_days is not None:
        members = pd.DataFrame({"id": [f"m{index}" for index in range(len(last_days))], "start": "2022-01-01"})
        members = members.assign(end=to_dates(last_days), died=to_dates(np.broadcast_to(death_days, len(last_days))))
        config["patients"] = {"path": str(write_input_file(directory, "members.csv", members.to_csv(index=False)))}
        config["patients"] |= {"patient": "id", "coverage_start": "start", "coverage_end": "end"}
        config["patients"] |= {"death_date": "died"} if members.died.notna().any() else {}
    return config


def truncate_claims(plan, last_days):
    return plan.claims[plan.claims.day <= last_days[plan.claims.id]]


def sample_last_days(seed, size, fraction):
    """Return the last covered day of each member, of whom `fraction` leave on a random day of the horizon."""
    rng = np.random.default_rng([seed, 1])
    return np.where(rng.random(size) < fraction, rng.integers(1, YEAR, size), YEAR)


def read_cohort(results, target_index=0):
    """Return one target's `label`, `weight` and `exposure` by member index, with a NaN label for the censored."""
    profiles = read_stored_feature_rows(results)
    columns = {"label": "labels", "weight": "weights", "exposure": "exposures"}
    values = {
        name: np.stack(profiles[column])[:, target_index] if column in profiles else 1.0
        for name, column in columns.items()
    }
    return pd.DataFrame(values, profiles.patient_id.str[1:].astype(int).to_numpy()).sort_index()


def estimate_total(cohort):
    return (cohort.weight * cohort.label / cohort.exposure).sum()


def read_attrition(results, target):
    steps = results.table("attrition").to_pandas().sort_values("step")
    return steps[steps.target == target].set_index("rule").patients


def compute_forecast_total(config, target, model):
    """Return the sum of a saved model's scores for everyone, as of INDEX_DATE."""
    results = Results(config["output"]["path"])
    model_id = results.facts("train")["targets"][target]["models"][model]
    outcome = run_with_config("score", config, "--model", results.root / "models" / model_id, "--as-of", INDEX_DATE)
    assert outcome.code == 0, outcome.err
    scores = Results(config["output"]["path"]).table("scores").to_pandas().query("model_id == @model_id")
    return scores.probability.sum() + scores.expected_cost.sum()


def disenroll_after_admission(plan, seed):
    """Return last covered days on which 40% of the admitted leave within a month of their admission."""
    rng = np.random.default_rng([seed, 2])
    last_days = np.minimum(plan.admission_days + rng.integers(1, 30, plan.size), YEAR)
    return np.where(rng.random(plan.size) < 0.4, last_days, YEAR)


def test_disenrollment_after_admission_keeps_cases_at_weight_one(tmp_path):
    plan = simulate_plan(0, 600)
    last_days = disenroll_after_admission(plan, 0)

    cohort = read_cohort(
        run_pipeline(write_study(tmp_path, truncate_claims(plan, last_days), [ADMISSION], last_days), "cohort")
    )

    assert cohort.label.tolist() == plan.is_admitted.tolist()
    assert set(cohort.weight) == {1}


def test_weighted_prevalence_equals_kaplan_meier(tmp_path):
    plan, last_days = simulate_plan(1, 600), sample_last_days(1, 600, 0.4)
    survival = 1.0
    for day in range(1, YEAR + 1):
        at_risk = (plan.admission_days >= day) & (last_days >= day)
        survival *= 1 - (plan.admission_days[at_risk] == day).mean()

    cohort = read_cohort(
        run_pipeline(write_study(tmp_path, truncate_claims(plan, last_days), [ADMISSION], last_days), "cohort")
    )

    assert estimate_total(cohort) == pytest.approx(600 * (1 - survival), rel=1e-5)
    assert cohort.weight.sum() == pytest.approx(600)


def test_attrition_excludes_censored_members_but_not_known_cases(tmp_path):
    plan, last_days = simulate_plan(2, 600), sample_last_days(2, 600, 0.4)
    is_censored = (last_days < YEAR) & (plan.admission_days > last_days)

    results = run_pipeline(write_study(tmp_path, truncate_claims(plan, last_days), [ADMISSION], last_days), "cohort")

    assert read_cohort(results).label.isna().tolist() == is_censored.tolist()
    assert read_attrition(results, "admission")["less those: disenrolled before the horizon ended"] == sum(~is_censored)


def test_cases_seen_after_disenrollment_are_not_counted_twice(tmp_path):
    plan, last_days = simulate_plan(3, 1500), sample_last_days(3, 1500, 0.5)

    cohort = read_cohort(run_pipeline(write_study(tmp_path, plan.claims, [ADMISSION], last_days), "cohort"))

    assert (cohort.label == 1).tolist() == plan.is_admitted.tolist()
    assert estimate_total(cohort) == pytest.approx(plan.is_admitted.sum(), rel=0.05)


@pytest.mark.slow
def test_cost_is_kept_on_disenrollment_after_admission(tmp_path):
    plan = simulate_plan(4, 600)
    last_days = disenroll_after_admission(plan, 4)
    full_costs = plan.claims.query("day > 0").groupby("id").paid.sum()

    results = run_pipeline(
        write_study(tmp_path, truncate_claims(plan, last_days), [COST, HIGH_COST], last_days), "cohort"
    )

    assert estimate_total(read_cohort(results, 0)) == pytest.approx(full_costs.sum(), rel=0.05)
    assert read_cohort(results, 1).query("label == 1").index.tolist() == np.flatnonzero(plan.is_admitted).tolist()


@pytest.mark.parametrize(("last_day", "death_day"), [(101, 102), (102, 120)], ids=["next day", "month end"])
def test_coverage_ending_just_before_death_is_not_censored(tmp_path, last_day, death_day):
    plan = simulate_plan(5, 400)
    dies = np.arange(400) < 132
    last_days = np.where(dies, last_day, YEAR)
    claims = truncate_claims(plan, last_days)
    config = write_study(tmp_path, claims, [DEATH, ADMISSION], last_days, np.where(dies, death_day, np.nan))
    config["prediction"]["forecast"]["allowed_gap_days"] = 0

    results = run_pipeline(config, "cohort")

    assert read_cohort(results, 0).label.tolist() == dies.tolist()
    assert read_cohort(results, 1).label.tolist() == (plan.admission_days <= last_days).tolist()


def test_cohort_rejects_horizon_beyond_all_coverage(tmp_path):
    config = write_study(tmp_path, simulate_plan(6, 300).claims, [ADMISSION], np.full(300, 200))

    assert "disenrolled before the horizon ended" in get_error_message(config, "cohort")


@pytest.mark.parametrize("visits_per_year", [1, 6])
def test_patients_lost_after_marker_are_not_controls(tmp_path, visits_per_year):
    plan = simulate_plan(7, 800, visits_per_year, risks=(0.2, 0.2))
    claims = truncate_claims(plan, np.where(plan.has_marker, 0, YEAR))

    results = run_pipeline(write_study(tmp_path, claims, [ADMISSION, COST]), "cohort")

    steps = read_attrition(results, "admission")
    for cohort in (read_cohort(results, 0), read_cohort(results, 1)):
        assert cohort.label[plan.has_marker[cohort.index]].isna().all()
    assert steps["less those: never seen again"] == read_cohort(results).label.notna().sum()


@pytest.mark.parametrize("visits_per_year", [0, 1])
def test_patients_without_claims_by_chance_remain_controls(tmp_path, visits_per_year):
    plan = simulate_plan(8, 1000, visits_per_year)
    last_visit = pd.DataFrame([{"id": 0, "day": YEAR, "dx": "I10", "setting": "office", "paid": 100}])

    cohort = read_cohort(
        run_pipeline(write_study(tmp_path, pd.concat([plan.claims, last_visit]), [ADMISSION]), "cohort")
    )

    assert cohort.label.tolist() == plan.is_admitted[cohort.index].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("has_members_file", [True, False])
@pytest.mark.parametrize("latest_loss_day", [1, 270])
def test_censoring_marker_does_not_predict_noise(tmp_path, has_members_file, latest_loss_day):
    plan = simulate_plan(9, 2500, risks=(0.2, 0.2))
    last_days = np.where(plan.has_marker, np.random.default_rng(9).integers(1, latest_loss_day + 1, plan.size), YEAR)
    claims = truncate_claims(plan, last_days)
    config = write_study(tmp_path, claims, [ADMISSION], last_days if has_members_file else None, cross_validate=True)

    results = run_pipeline(config, "evaluate")

    rows = results.table("predictions").to_pandas().query("model == 'logistic'")
    assert roc_auc_score(rows.label, rows.probability, sample_weight=rows.weight) == pytest.approx(0.5, abs=0.045)
    assert results.facts("train")["targets"]["admission"]["recommended"] is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_forecast_totals_are_robust_to_random_disenrollment(tmp_path, seed):
    """The fraction that leaves is drawn from 10% to 40%, and doubles for those at high risk if `seed` is odd."""
    plan = simulate_plan(seed, 4000)
    fraction = np.random.default_rng(seed).uniform(0.1, 0.4) * (1 + plan.is_high_risk * (seed % 2))
    models = {"admission": "logistic", "high_cost": "logistic", "repeated": "logistic", "cost": "prior_cost"}
    totals = []
    for name, last_days in [("all", np.full(plan.size, YEAR)), ("some", sample_last_days(seed, plan.size, fraction))]:
        targets, claims = [ADMISSION, HIGH_COST, REPEATED_CODE, COST], truncate_claims(plan, last_days)
        config = write_study(tmp_path / name, claims, targets, last_days, cross_validate=False)
        config["prediction"] |= {"models": ["logistic", "prior_cost"], "case_rule": {"min_days": 2}}
        run_pipeline(config, "train")
        totals.append({target: compute_forecast_total(config, target, model) for target, model in models.items()})

    assert totals[1] == pytest.approx(totals[0], rel=0.05)


@pytest.mark.slow
def test_validate_applies_censoring_weights(tmp_path):
    plan, other = simulate_plan(10, 800), simulate_plan(11, 3000)
    results = run_pipeline(write_study(tmp_path / "train", plan.claims, [ADMISSION], np.full(plan.size, YEAR)), "train")
    model = results.root / "models" / results.facts("train")["targets"]["admission"]["models"]["logistic"]
    ratios = []
    for name, last_days in [("all", np.full(other.size, YEAR)), ("some", sample_last_days(11, other.size, 0.6))]:
        config = write_study(tmp_path / name, truncate_claims(other, last_days), [ADMISSION], last_days)
        outcome = run_with_config("validate", config, "--model", model, "--as-of", INDEX_DATE)
        assert outcome.code == 0, outcome.err
        metrics = Results(config["output"]["path"]).table("validation").to_pandas().set_index("metric")
        ratios.append(metrics.loc["observed_over_expected"])

    assert ratios[1].cases > 0.6 * ratios[0].cases
    assert ratios[1].value == pytest.approx(ratios[0].value, rel=0.07)


@pytest.mark.slow
def test_estimators_forecast_total_under_informative_censoring(tmp_path):
    plan = simulate_plan(13, 2000)
    last_days = np.minimum(disenroll_after_admission(plan, 13), sample_last_days(13, plan.size, 0.3))
    config = write_study(tmp_path, truncate_claims(plan, last_days), [ADMISSION], last_days, cross_validate=False)
    models = ["eesae", "xgboost", "blend"]
    config["prediction"] |= {"models": models, "network": SMALL_NETWORK | {"max_epochs": 3}}
    run_pipeline(config, "train")

    totals = [compute_forecast_total(config, "admission", model) for model in models]

    assert totals == pytest.approx([plan.is_admitted.sum()] * 3, rel=0.05)


def build_trainer(directory, batch):
    """Return a trainer for one class target, whose only shard is `batch` and whose decoder gives the horizon."""
    file = StoragePath.parse(directory / "shard")
    parquet.write_file(serialize_batch(batch), file)
    shards, width = ShardDataset([Shard.from_file(file)]), batch.matrix.shape[1]
    task = TrainingSpec(
        shards, shards, width, width, [HeadSpec(0, np.arange(width))], NetworkConfig(hidden=[8]), is_forecast=True
    )
    return Trainer(build_network(task, 0, "cpu"), task, TrainingPhase(predict=True, reconstruct=True), [0])


def generate_batch(size):
    rng = np.random.default_rng(0)
    matrix, upcoming = (sparse.csr_array((rng.random((size, 6)) < 0.3).astype(np.float32)) for _ in range(2))
    return TrainingBatch(matrix, (rng.random((size, 1)) < 0.3).astype(np.float32), upcoming)


def test_head_loss_counts_a_weight_of_two_as_a_repeated_row(tmp_path):
    batch = generate_batch(40)
    weighted = replace(batch, weights=np.repeat(np.float32([[2], [1]]), 20, axis=0))
    repeated = batch.take(np.r_[0:20, 0:40])
    mean_losses = []
    for name, rows in [("weighted", weighted), ("repeated", repeated)]:
        heads = build_trainer(tmp_path / name, rows).heads
        sums = heads.compute_validation_sums(rows.matrix[:, [0]].toarray(), heads.build_rows(rows))
        mean_losses.append(sums[:2].numpy() / len(rows))

    np.testing.assert_allclose(*mean_losses, rtol=1e-5)


def test_decoder_ignores_the_horizon_of_censored_rows(tmp_path):
    is_censored = np.arange(40) % 2 == 0
    batch = replace(generate_batch(40), is_censored=is_censored)
    emptied = replace(batch, upcoming=sparse.csr_array(batch.upcoming.toarray() * ~is_censored[:, None]))
    gradients = []
    for name, rows in [("complete", batch), ("emptied", emptied)]:
        trainer = build_trainer(tmp_path / name, rows)
        trainer.run_step(trainer.batch_builder.build(rows))
        gradients.append(trainer.network.decoder[-1].bias.grad.numpy())

    assert gradients[0].any()
    np.testing.assert_array_equal(*gradients)


def test_censoring_weights_match_across_engines(spark, tmp_path):
    plan = simulate_plan(12, 1000)
    last_days = sample_last_days(12, plan.size, 0.2 + 0.5 * plan.has_marker)
    predictions = []
    for engine in ("embedded", "spark"):
        config = write_study(tmp_path / engine, truncate_claims(plan, last_days), [ADMISSION], last_days)
        config["events_per_task"] = 5000 if engine == "spark" else 1_000_000
        predictions.append(read_sorted_frame(run_pipeline(config, "evaluate", engine=engine), "predictions"))

    assert predictions[0].weight.nunique() > 10
    pd.testing.assert_frame_equal(*predictions, rtol=1e-3)
