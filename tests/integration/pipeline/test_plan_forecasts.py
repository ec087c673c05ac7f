"""Forecasts for a synthetic health plan, from its claims to an outreach list."""

import re
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from claims_spark import Results, Study
from claims_spark.prediction.models.serialization import read_model
from tests.helpers.pandas_reference import (
    assert_feature_rows_match_reference,
    build_target_configs,
    compute_expected_features,
    compute_expected_labels,
)
from tests.helpers.stored_cohorts import get_bucket_split, read_stored_feature_rows
from tests.helpers.support import (
    SMALL_NETWORK,
    get_error_message,
    read_sorted_frame,
    run_cli,
    run_pipeline,
    run_with_config,
)

pytestmark = pytest.mark.slow

DATES = ["2010-12-31", "2011-12-31", "2012-12-31"]
CATEGORY, HIGH_COST = "428", 10_000
BASELINES = {"age_sex", "charlson", "elixhauser", "cms_hcc", "hhs_hcc", "prior_cost", "score:risk_score"}


def make_plan_config(plan_directory, output):
    source = {"path": str(plan_directory / "claims"), "patient": "patient_id", "date": "date", "diagnoses": "dx*"}
    source |= {"system": "icd9cm", "claim": "claim_id", "amount": "paid", "setting": "setting"}
    columns = ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")
    patients = {"path": str(plan_directory / "members"), "patient": "patient_id", "inputs": ["plan_type", "risk_score"]}
    prediction = {"forecast": {"index_date": DATES}, "targets": build_target_configs(CATEGORY, HIGH_COST)}
    prediction |= {"scores": ["risk_score"], "network": dict(SMALL_NETWORK), "bootstrap": 20, "cross_validate": False}
    return {
        "source": source,
        "patients": patients | {name: name for name in columns},
        "output": {"path": str(output)},
        "prediction": prediction,
    }


@pytest.fixture(scope="module")
def plan_directory(tmp_path_factory):
    plan_directory = tmp_path_factory.mktemp("plan")
    paths = ["--to", plan_directory / "claims", "--members", plan_directory / "members"]
    assert run_cli("synth", "--patients", 10_000, "--codes", 80, "--seed", 3, *paths).code == 0
    return plan_directory


@pytest.fixture(scope="module")
def claims(plan_directory):
    rows = pd.read_parquet(plan_directory / "claims").rename(columns={"patient_id": "id"})
    return rows.astype({"id": str, "paid": float})


@pytest.fixture(scope="module")
def members(plan_directory):
    names = {"patient_id": "id", "coverage_start": "start", "coverage_end": "end", "death_date": "died"}
    return pd.read_parquet(plan_directory / "members").rename(columns=names).astype({"id": str})


@pytest.fixture(scope="module")
def plan(plan_directory):
    return run_pipeline(make_plan_config(plan_directory, plan_directory / "out"), "evaluate")


@pytest.fixture
def config(plan_directory, plan, tmp_path):
    """The plan's config, on a copy of its output."""
    shutil.copytree(plan_directory / "out", tmp_path / "out", symlinks=True)
    return make_plan_config(plan_directory, tmp_path / "out")


def get_model_directory(config, target="admission", estimator="blend"):
    results = Results(config["output"]["path"])
    return results.root / "models" / results.facts("train")["targets"][target]["models"][estimator]


def apply_model(name, config, table, *arguments, engine="embedded", **model_selector):
    outcome = run_with_config(
        name, config, "--model", get_model_directory(config, **model_selector), *arguments, engine=engine
    )
    assert outcome.code == 0, outcome.err
    return Results(config["output"]["path"]).table(table).to_pandas()


@pytest.mark.parametrize("index_date", DATES)
def test_cohort_features_and_labels_match_pandas_reference(plan, claims, members, index_date):
    feature_rows = read_stored_feature_rows(plan)
    assert_feature_rows_match_reference(feature_rows, claims, members, index_date, CATEGORY, HIGH_COST)
    assert (feature_rows["visits anywhere 365"] == 0).any()


def test_default_forecast_blend_beats_every_baseline(plan):
    trained = plan.facts("train")["targets"]["admission"]
    values = plan.table("metrics").to_pandas().set_index(["target", "metric", "model"]).value.sort_index()
    assert set(trained["models"]) == {"blend", "eesae", "xgboost", *BASELINES}
    assert trained["recommended"] in ("blend", "eesae", "xgboost")
    for metrics in (values["admission", "average_precision"], values["cost", "r2"]):
        assert metrics["blend"] > metrics[list(BASELINES)].max()


def test_metrics_and_comparisons_match_predictions(plan):
    rows = plan.table("predictions").to_pandas()
    values = plan.table("metrics").to_pandas().set_index(["target", "model", "metric"]).value
    paired = plan.table("comparisons").to_pandas().set_index(["target", "model", "baseline", "metric"])
    for (target, model), model_rows in rows.groupby(["target", "model"]):
        if target == "cost":
            assert values[target, model, "r2"] == pytest.approx(
                r2_score(
                    model_rows.cost / model_rows.exposure, model_rows.expected_cost, sample_weight=model_rows.weight
                )
            )
        else:
            precision = average_precision_score(
                model_rows.label, model_rows.probability, sample_weight=model_rows.weight
            )
            assert values[target, model, "average_precision"] == pytest.approx(precision)
    difference = paired.loc["cost", "blend", "age_sex", "r2"]
    assert difference.value == pytest.approx(values["cost", "blend", "r2"] - values["cost", "age_sex", "r2"])
    assert 0 < difference.lower < difference.value < difference.upper
    assert sorted(set(rows.index_date.astype(str))) == DATES


def test_prior_cost_baseline_ranks_by_previous_year_cost(plan, claims, members):
    rows = plan.table("predictions").to_pandas().query("target == 'admission' and model == 'prior_cost'")
    # A new member's cost is scaled to a whole year.
    continuing_ids = members.id[pd.to_datetime(members.start) <= "2011-01-01"]
    rows = rows[(rows.index_date.astype(str) == DATES[1]) & rows.patient_id.isin(continuing_ids)]
    paid = compute_expected_features(claims, members, DATES[1])["cost anywhere 365"][rows.patient_id]
    assert roc_auc_score(rows.label, rows.probability) == pytest.approx(roc_auc_score(rows.label, paid), abs=1e-4)


@pytest.mark.deployment
def test_spark_forecasts_match_embedded_engine(spark, plan, plan_directory, tmp_path):
    config = make_plan_config(plan_directory, tmp_path / "out")
    # The same concurrent fits give the network the same thread count, and therefore the same rounding.
    config["prediction"]["models"] = ["eesae", "xgboost", "prior_cost"]
    config["events_per_task"] = 100_000

    on_spark = read_sorted_frame(run_pipeline(config, "evaluate", engine="spark"), "predictions")

    embedded = read_sorted_frame(plan, "predictions").loc[lambda rows: rows.model.isin(on_spark.model)]
    pd.testing.assert_frame_equal(on_spark, embedded.reset_index(drop=True), rtol=1e-3)


def test_temporal_test_set_is_disjoint_from_training_set(plan_directory, tmp_path):
    config = make_plan_config(plan_directory, tmp_path / "out")
    forecast = {"index_date": [*DATES, "2012-06-30"], "test_from": DATES[2]}
    config["prediction"] |= {"forecast": forecast, "models": ["logistic"], "scores": []}
    config["prediction"]["targets"] = [{"name": "admission", "setting": "inpatient"}]

    results = run_pipeline(config, "evaluate")

    predictions = results.table("predictions").to_pandas()
    assert set(predictions.index_date) == {date(2012, 12, 31)}
    assert results.facts("cohort")["unused_dates"] == ["2012-06-30"]
    assert sorted(set(read_stored_feature_rows(results).index_date.astype(str))) == DATES
    # `validate` excludes training patients, so the held-out set must equal the test set and be absent from training.
    sizes = results.table("attrition").to_pandas().set_index("rule").patients
    feature_rows = read_stored_feature_rows(results).assign(
        has_label=lambda rows: ~np.isnan(np.stack(rows.labels)[:, 0])
    )
    test_fraction = read_model(get_model_directory(config, estimator="logistic")).metadata.splits.tested_share
    held_out = feature_rows[(feature_rows.index_date == date(2012, 12, 31)) & (feature_rows.draw < test_fraction)]
    assert set(predictions.patient_id) == set(held_out.patient_id[held_out.has_label])
    training_rows = feature_rows[
        (feature_rows.index_date < date(2012, 12, 31)) & ~feature_rows.patient_id.isin(held_out.patient_id)
    ]
    assert sizes["train patients"] + sizes["validation patients"] == training_rows.has_label.sum()


def test_outreach_list_ranks_all_enrolled_members(config, claims, members, tmp_path):
    apply_model("score", config, "scores", "--as-of", "2013-12-31", target="onset")
    file = tmp_path / "outreach.csv"

    assert run_cli("export", "scores", "--output", config["output"]["path"], "--to", file).code == 0

    rows = pd.read_csv(file, dtype={"patient_id": str}).fillna({"flags": ""})
    ranked = rows[~rows["flags"].str.contains("has_target|not_eligible")]
    enrolled = members[(members.start <= date(2013, 12, 31)) & (members.end >= date(2013, 12, 31))].id
    prevalent_ids = claims[claims.dx1.fillna("").str.startswith(CATEGORY) & (claims.date <= date(2013, 12, 31))].id
    assert set(enrolled) <= set(rows.patient_id)
    assert set(ranked.patient_id) <= set(enrolled) - set(prevalent_ids)
    assert set(rows.patient_id[rows["flags"].str.contains("has_target")]) == set(prevalent_ids)
    assert ranked.index.tolist() == list(range(len(ranked)))
    assert set(rows["rank"].drop(ranked.index)) == {len(ranked) + 1}
    assert ranked.probability.is_monotonic_decreasing
    assert ranked["rank"].tolist() == ranked.probability.rank(method="min", ascending=False).tolist()


def test_score_reasons_match_patient_claims(config, claims, members):
    scores = apply_model("score", config, "scores", "--as-of", DATES[2]).set_index("patient_id")
    features = compute_expected_features(claims, members, DATES[2])
    reasons = scores.reasons[features.index].explode().dropna()
    days = {"month": 30, "3 months": 91, "6 months": 182, "12 months": 365}

    admissions = reasons.str.extract(r"^(\d+) admissions? in the last (.*)$").dropna()
    for patient, (count, period) in admissions.iterrows():
        assert features.loc[patient, f"visits inpatient {days[period]}"] == int(count)
    paid = reasons.str.extract(r"^([\d,]+) paid in the last 12 months$").dropna()[0].str.replace(",", "")
    assert paid.astype(float).tolist() == pytest.approx(features["cost anywhere 365"][paid.index].tolist(), abs=0.51)
    last_seen = reasons.str.extract(r"heart failure.* \((428[.\d]*)\), last seen in (.*)$", re.I).dropna()
    last_dates = claims[claims.date <= date(2012, 12, 31)].groupby(["id", "dx1"]).date.max()
    assert last_seen[1].tolist() == [
        f"{last_dates[patient, code.replace('.', '')]:%B %Y}" for patient, code in last_seen[0].items()
    ]
    assert min(len(admissions), len(paid), len(last_seen)) > 20


def test_cost_scores_match_evaluated_predictions(config, plan):
    scores = apply_model("score", config, "scores", "--as-of", DATES[2], target="cost")
    predictions = plan.table("predictions").to_pandas().query("target == 'cost' and model == 'blend'")
    combined = predictions[predictions.index_date.astype(str) == DATES[2]].merge(scores, on="patient_id")
    assert len(combined) > 500
    assert combined.expected_cost_y.tolist() == pytest.approx(combined.expected_cost_x.tolist(), rel=1e-4)
    assert scores.probability.isna().all()


@pytest.mark.parametrize("engine", ["embedded", "spark"])
def test_validate_excludes_training_patients(spark, config, plan, claims, members, engine):
    rows = apply_model("validate", config, "validation", "--as-of", "2013-06-30", engine=engine)
    metrics = rows[rows.model == "blend"].set_index("metric")

    feature_rows = read_stored_feature_rows(plan)
    trained = feature_rows.patient_id[feature_rows["slice"].map(get_bucket_split) != "test"]
    labels = compute_expected_labels(claims, members, "2013-06-30", "250", 0).admission
    held_out_ids = labels.dropna().index.difference(trained)
    assert metrics.patients["roc_auc"] == len(held_out_ids)


def test_patient_vectors_ignore_claims_after_as_of_date(config, plan, plan_directory, tmp_path):
    as_of = date(2011, 12, 31)
    full_vectors = apply_model("vectors", config, "model_vectors", "--as-of", as_of).sort_values("patient_id")
    pd.read_parquet(plan_directory / "claims").loc[lambda rows: rows.date <= as_of].to_parquet(
        tmp_path / "so_far.parquet"
    )
    config["source"]["path"] = str(tmp_path / "so_far.parquet")

    combined = apply_model("vectors", config, "model_vectors", "--as-of", as_of)

    truncated_vectors = (
        combined[combined.data != full_vectors.data.iloc[0]].set_index("patient_id").vector[full_vectors.patient_id]
    )
    np.testing.assert_allclose(np.stack(truncated_vectors), np.stack(full_vectors.vector), atol=1e-6)
    feature_rows = read_stored_feature_rows(plan)
    assert set(full_vectors.patient_id) & set(feature_rows.patient_id) == set(
        feature_rows.patient_id[feature_rows["slice"] == 9]
    )


def test_similar_patients_match_sklearn_nearest_neighbors(spark, config):
    study = Study(spark, config, quiet=True)
    vectors = study.vectors(str(get_model_directory(config))).toPandas().set_index("patient_id").vector
    matrix = np.stack(vectors)
    patient = vectors.index[np.argmax(matrix.sum(axis=1))]
    centered = matrix - matrix.mean(axis=0)
    cosines = pd.Series(cosine_similarity(centered, centered[vectors.index == patient])[:, 0], vectors.index)

    nearest = study.similar(patient, 5)
    printed = run_cli("similar", patient, "--output", config["output"]["path"])
    unknown = run_cli("similar", "nobody-1234", "--output", config["output"]["path"])

    assert len(vectors) > 9000
    assert nearest.patient_id.tolist() == cosines.drop(patient).nlargest(5).index.tolist()
    assert nearest.cosine.tolist() == pytest.approx(cosines[nearest.patient_id].tolist(), abs=1e-4)
    assert nearest.patient_id[0] in printed.out.split()
    assert unknown.code == 3
    assert "nobody-1234" not in unknown.err


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"name": "t", "setting": "inpateint"}, "which no claim has.*inpatient"),
        ({"name": "t", "setting": "dental"}, "which no claim has; the claims have .*emergency"),
        ({"name": "t"}, "needs codes, setting, cost_above, cost or death"),
        ({"name": "t", "cost": "total", "death": True}, "only one of"),
        ({"name": "t", "cost_above": -1}, "greater than or equal to 0"),
        ({"name": "t", "setting": "inpatient", "recurrent": True}, "leave out recurrent"),
    ],
)
def test_invalid_target_is_rejected_before_training(config, target, message):
    models = Results(config["output"]["path"]).root / "models"
    before = list(models.list_entries())
    config["prediction"]["targets"].append(target)
    assert re.search(message, get_error_message(config, "train"))
    assert list(models.list_entries()) == before


def test_invalid_index_date_is_rejected_before_embedding(plan_directory, tmp_path):
    config = make_plan_config(plan_directory, tmp_path / "out")
    config["prediction"]["forecast"]["index_date"] = "2003-12-31"
    outcome = run_with_config("run", config)
    assert outcome.code == 2
    assert "nothing is known on 2003-12-31" in outcome.err
    assert not list((tmp_path / "out/store").glob("cooccurrence-*"))


def test_score_rejects_config_without_required_column(config):
    for section, key in (("source", "amount"), ("source", "setting"), ("patients", "inputs")):
        incomplete_config = config | {section: {name: value for name, value in config[section].items() if name != key}}
        assert f"{section}.{key}" in get_error_message(
            incomplete_config, "--model", get_model_directory(config), name="score"
        )
