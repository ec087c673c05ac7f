"""Several horizons from one study, and members who join in the look-back, on a plan whose true outcomes are known."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.churning_plan import INDEX_DATE, YEAR_DAYS, ChurningPlan
from claims_spark import Results
from claims_spark.prediction.models.joint_prediction import predict_models
from claims_spark.prediction.models.serialization import read_model
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import SMALL_NETWORK, get_error_message, run_pipeline, run_with_config

HORIZONS = [30, 90, 365]
ADMISSION = {"name": "admission", "setting": "inpatient"}
COST = {"name": "cost", "cost": "total"}
TARGETS = [
    ADMISSION,
    COST,
    {"name": "high_cost", "cost_above": 2000},
    {"name": "repeated", "codes": ["E11"], "recurrent": True},
    {"name": "onset", "codes": ["J18"]},
]


def build_config(directory, plan, horizons, targets=TARGETS, forecast=None, **prediction):
    forecast = {"index_date": INDEX_DATE, "run_out_days": 0, "horizon_days": horizons} | (forecast or {})
    prediction = {"targets": targets, "forecast": forecast, "bootstrap": 20, "cross_validate": False} | prediction
    return plan.write_files(directory / "in") | {"output": {"path": str(directory / "out")}, "prediction": prediction}


def read_outcomes(directory, plan, horizons, suffix):
    """Return the label, weight and exposure of each member and target in the columns with `suffix`, or -1 for NaN."""
    config = build_config(directory, plan, horizons, case_rule={"min_days": 2, "days_apart": 7})
    rows = read_stored_feature_rows(run_pipeline(config, "cohort")).set_index("patient_id").sort_index()
    rows = rows[rows["has_follow_up" + suffix]]
    values = np.hstack([np.stack(rows[name + suffix]) for name in ("labels", "weights", "exposures")])
    return pd.DataFrame(values, rows.index).fillna(-1)


@pytest.fixture(scope="module")
def small_plan():
    return ChurningPlan.simulate(0, 1500, joiner_fraction=0.2, leaver_fraction=0.4)


@pytest.fixture(scope="module")
def short_outcomes(tmp_path_factory, small_plan):
    return read_outcomes(tmp_path_factory.mktemp("short"), small_plan, [90, 365], "@90")


def test_short_horizon_ignores_later_claims_and_disenrollment(tmp_path, small_plan, short_outcomes):
    other = ChurningPlan.simulate(1, 1500, joiner_fraction=0, leaver_fraction=0)
    # Later losses now depend on a feature, so they would change the strata of a shared censoring model.
    has_diabetes = other.members.index.isin(small_plan.covered_claims.query("dx == 'E119' and day <= 0").id)
    other.members.loc[has_diabetes, "end"] = 120

    outcomes = read_outcomes(tmp_path, small_plan.replace_future(other, 90), [90, 365], "@90")

    pd.testing.assert_frame_equal(outcomes, short_outcomes)


@pytest.mark.slow
def test_short_horizon_equals_study_of_that_horizon(tmp_path, small_plan, short_outcomes):
    pd.testing.assert_frame_equal(read_outcomes(tmp_path, small_plan, [90], ""), short_outcomes)


def test_member_lost_after_short_horizon_has_its_true_label(small_plan, short_outcomes):
    members = small_plan.members.query("90 <= end < 365").index

    labels = short_outcomes.loc["m" + members.astype(str), [0, 1]]

    np.testing.assert_allclose(labels, small_plan.compute_outcomes(90).loc[members])


@pytest.mark.slow
def test_training_excludes_date_whose_longest_horizon_overlaps_test(tmp_path, small_plan):
    early, overlapping, tested = (INDEX_DATE + timedelta(days) for days in (0, 120, 180))
    forecast = {"index_date": [early, overlapping, tested], "test_from": tested}

    results = run_pipeline(build_config(tmp_path, small_plan, [30, 180], [ADMISSION], forecast), "cohort")

    assert set(read_stored_feature_rows(results).index_date) == {early, tested}


def test_longest_horizon_overlapping_test_period_is_rejected(tmp_path, small_plan):
    tested = INDEX_DATE + timedelta(100)
    forecast = {"index_date": [INDEX_DATE, tested], "test_from": tested}

    assert "no horizon ends by" in get_error_message(build_config(tmp_path, small_plan, [30, 180], forecast=forecast))


@pytest.fixture(scope="module")
def plan():
    return ChurningPlan.simulate(2, 12_000, joiner_fraction=0.4, leaver_fraction=0.25)


@pytest.fixture(scope="module")
def config(tmp_path_factory, plan):
    prediction = {"models": ["blend"], "network": SMALL_NETWORK | {"max_epochs": 4}, "xgboost": {"learning_rate": 0.2}}
    config = build_config(tmp_path_factory.mktemp("horizons"), plan, HORIZONS, [ADMISSION, COST], **prediction)
    run_pipeline(config, "train")
    return config


@pytest.fixture(scope="module", params=["admission", "cost"])
def scores(request, config):
    """Return one target's scores of all members, indexed by horizon and member index."""
    results = Results(config["output"]["path"])
    model_id = results.facts("train")["targets"][request.param]["models"]["blend"]
    outcome = run_with_config("score", config, "--model", results.root / "models" / model_id, "--as-of", INDEX_DATE)
    assert outcome.code == 0, outcome.err
    rows = Results(config["output"]["path"]).table("scores").to_pandas().query("model_id == @model_id")
    rows = rows.assign(member=rows.patient_id.str[1:].astype(int), value=rows.probability.fillna(rows.expected_cost))
    return rows.set_index(["horizon_days", "member"]).sort_index()


@pytest.mark.slow
def test_scores_rise_with_horizon(scores):
    assert (scores.value.unstack(0).diff(axis=1).iloc[:, 1:] > 0).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("days", HORIZONS)
@pytest.mark.parametrize("is_new", [False, True])
def test_scores_are_calibrated_for_each_horizon_and_membership(plan, scores, days, is_new):
    is_selected = (plan.members.start > 1 - YEAR_DAYS) == is_new

    errors = (scores.value[days] - plan.compute_outcomes(days)[scores.target.iloc[0]])[is_selected]

    assert abs(errors.sum()) < 3 * np.sqrt((errors**2).sum())


@pytest.mark.slow
def test_new_members_are_flagged_and_ranked(plan, scores):
    longest = scores.loc[HORIZONS[-1]]

    is_flagged = longest["flags"].map(lambda flags: "new_member" in flags)

    assert is_flagged.tolist() == (plan.members.start > 1 - YEAR_DAYS).tolist()
    assert longest["rank"].tolist() == longest.value.rank(method="min", ascending=False).tolist()


@pytest.mark.slow
def test_each_horizon_has_its_own_threshold(config):
    results = Results(config["output"]["path"])
    model = read_model(results.root / "models" / results.facts("train")["targets"]["admission"]["models"]["blend"])

    thresholds = [model.select_horizon(days).metadata.thresholds["balanced"] for days in HORIZONS]

    assert thresholds == sorted(set(thresholds))


@pytest.mark.slow
def test_blend_from_component_logits_equals_its_own_prediction(config):
    results = Results(config["output"]["path"])
    models = [read_model(path) for path in (results.root / "models").list_entries() if path.name.startswith("cost-")]
    (blend,) = (model for model in models if model.metadata.model == "blend")
    matrix = blend.metadata.features.encode(pa.RecordBatch.from_pandas(read_stored_feature_rows(results)[:500])).matrix

    predicted = predict_models(models, matrix)

    assert len(predicted) == 3
    np.testing.assert_allclose(predicted["blend"], blend.predict_horizons(matrix), rtol=1e-4)


@pytest.mark.slow
def test_cross_validated_predictions_rise_with_horizon_without_enrollment(tmp_path, small_plan):
    config = build_config(tmp_path, small_plan, HORIZONS, [ADMISSION], models=["logistic"], cross_validate=True)
    del config["patients"]

    rows = run_pipeline(config, "evaluate").table("predictions").to_pandas()

    by_horizon = rows.pivot(index="patient_id", columns="horizon_days", values="probability").dropna()
    assert by_horizon.columns.tolist() == HORIZONS
    assert (np.diff(by_horizon, axis=1) > 0).all()
