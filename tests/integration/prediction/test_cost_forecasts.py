"""Cost forecasts for a plan with 8% inflation, joiners and leavers, tested two years after training."""

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from tests.helpers.generated_claims import get_model_directory
from tests.helpers.inflating_plan import TEST_DATE, TRAINING_DATE, build_cost_config, simulate_plan
from tests.helpers.support import read_sorted_frame, run_cli, run_pipeline, run_with_config

pytestmark = pytest.mark.slow
CLAIMS, MEMBERS = simulate_plan(12_000)
INDEX_DATE = pd.Timestamp(TEST_DATE)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    forecast = {"index_date": [TRAINING_DATE, TEST_DATE], "test_from": TEST_DATE, "horizon_days": [90, 365]}
    prediction = {"subgroups": "business", "forecast": forecast, "models": ["xgboost", "prior_cost"]}
    return build_cost_config(tmp_path_factory.mktemp("cost"), CLAIMS, MEMBERS, **prediction)


@pytest.fixture(scope="module")
def output(config):
    """The text that `run` and `score` print."""
    trained = run_with_config("run", config, "evaluate")
    assert trained.code == 0, trained.err
    model = get_model_directory(Results(config["output"]["path"]), "xgboost")
    scored = run_with_config("score", config, "--model", model, "--as-of", TEST_DATE)
    assert scored.code == 0, scored.err
    return trained.out + scored.out


@pytest.fixture(scope="module")
def results(config, output):
    return Results(config["output"]["path"])


def read_members(results, table, horizon_days=365):
    """Return one horizon of `table` for the members on the test date, with their cost and exposure from the files."""
    last_day = INDEX_DATE + pd.Timedelta(days=horizon_days)
    rows = results.table(table).to_pandas().query("horizon_days == @horizon_days")
    rows = rows.query("model == 'xgboost'") if "model" in rows else rows
    rows = rows.merge(MEMBERS.query("start <= @INDEX_DATE <= end"), left_on="patient_id", right_on="id")
    paid = CLAIMS.query("@INDEX_DATE < date <= @last_day").groupby("id").paid.sum()
    covered = (rows.end.clip(upper=last_day) - INDEX_DATE).dt.days / horizon_days
    return rows.assign(paid=rows.id.map(paid).fillna(0), covered=covered)


@pytest.mark.parametrize(
    "group", ["covered > 0", "start > '2019-01-01'", "covered < 1"], ids=["all", "joiners", "leavers"]
)
def test_group_forecast_is_within_ten_percent(results, group):
    rows = read_members(results, "scores").query(group)
    assert len(rows) > 1000
    assert (rows.expected_cost * rows.covered).sum() / rows.paid.sum() == pytest.approx(1, abs=0.1)


def test_scores_equal_test_predictions(results):
    predictions = read_members(results, "predictions").set_index("id").expected_cost
    scores = read_members(results, "scores").set_index("id").expected_cost
    assert scores[predictions.index].to_numpy() == pytest.approx(predictions.to_numpy())


@pytest.mark.parametrize("horizon_days", [90, 365])
@pytest.mark.parametrize("table", ["predictions", "scores"])
def test_risk_score_averages_one_and_cost_is_monthly(results, table, horizon_days):
    rows = read_members(results, table, horizon_days)
    assert np.average(rows.risk_score, weights=rows.get("weight")) == pytest.approx(1)
    assert (rows.expected_cost / rows.cost_per_member_month).to_numpy() == pytest.approx(horizon_days / 30.44, rel=1e-3)


def test_calibration_equals_weighted_sums_of_predictions(results):
    rows = read_members(results, "predictions")
    sums = pd.DataFrame({"expected": rows.expected_cost, "observed": rows.paid / rows.exposure}).mul(
        rows.weight, axis=0
    )
    calibration = (
        results.table("calibration")
        .to_pandas()
        .query("horizon_days == 365 and model == 'xgboost'")
        .set_index(["dimension", "group"])
    )
    expected = sums.groupby(rows.business.replace("", "(missing)")).sum()
    pd.testing.assert_frame_equal(
        calibration.loc["business"].loc[expected.index, list(sums)], expected, check_names=False
    )
    assert calibration.patients["enrollment", "3-5 months"] == rows.start.between("2019-07-05", "2019-10-04").sum()
    assert calibration.expected["decile"].sum() == pytest.approx(sums.expected.sum())


@pytest.mark.parametrize("table", ["predictions", "metrics", "comparisons", "curves", "gains", "calibration"])
def test_table_has_each_horizon(results, table):
    assert set(results.table(table)["horizon_days"].to_pylist()) == {90, 365}


def test_cost_totals_add_scores_and_cover_actual_cost(results):
    rows = read_members(results, "scores", 90)
    totals = results.table("cost_totals").to_pandas().query("horizon_days == 90 and dimension == 'business'")
    sums = rows.groupby(rows.business.replace("", "(missing)"))[["expected_cost", "paid", "covered"]].sum()
    for total in totals.itertuples():
        assert total.expected_cost == pytest.approx(sums.expected_cost[total.group])
        assert total.lower < sums.paid[total.group] / sums.covered[total.group] * total.patients < total.upper
        assert total.upper < 1.6 * total.lower
    assert len(totals) == len(sums)


def test_shared_cost_totals_are_rounded(results, tmp_path):
    assert run_cli("export", "cost_totals", "--output", results.root, "--to", tmp_path / "totals.csv").code == 0
    shared = pd.read_csv(tmp_path / "totals.csv")
    exact = results.table("cost_totals").to_pandas()
    assert (shared.patients % 10 == 0).all()
    assert shared.expected_cost.to_numpy() == pytest.approx(exact.expected_cost.to_numpy(), rel=0.03)


def test_commands_print_trend_horizons_groups_and_totals(output):
    for text in ("Costs are trended from 2017-12-31", "Each horizon of", "business: Medicare", "Risk score"):
        assert text in output


def test_given_trend_is_counted_once(tmp_path):
    def predict(inflation):
        claims, members = simulate_plan(2500, inflation)
        config = build_cost_config(
            tmp_path / str(inflation), claims, members, {"trend": inflation}, models=["prior_cost"]
        )
        return (
            run_pipeline(config, "evaluate").table("calibration").to_pandas().query("dimension == 'all'").ratio.item()
        )

    assert predict(0.4) == pytest.approx(predict(0), abs=0.03)


def test_cap_limits_observed_and_expected_cost(tmp_path):
    config = build_cost_config(tmp_path, *simulate_plan(2500), {"cap": 1500}, models=["prior_cost"])
    results = run_pipeline(config, "evaluate")
    predictions = results.table("predictions").to_pandas()
    assert predictions.cost.max() == 1500
    assert predictions.expected_cost.max() <= 1500
    assert results.table("calibration").to_pandas().query("dimension == 'all'").ratio.item() == pytest.approx(
        1, abs=0.1
    )


def test_engines_agree_on_cost_tables(spark, tmp_path):
    tables = []
    for engine in ("embedded", "spark"):
        config = build_cost_config(tmp_path / engine, *simulate_plan(2500), models=["prior_cost"], subgroups="rate")
        config["events_per_task"] = 10**6 if engine == "embedded" else 15_000
        model = get_model_directory(run_pipeline(config, "evaluate", engine=engine), "prior_cost")
        assert run_with_config("score", config, "--model", model, engine=engine).code == 0
        results = Results(config["output"]["path"])
        tables.append([read_sorted_frame(results, name) for name in ("calibration", "cost_totals")])
    for embedded, on_spark in zip(*tables, strict=True):
        columns = embedded.columns.difference(["model_id"])
        pd.testing.assert_frame_equal(on_spark[columns], embedded[columns])
