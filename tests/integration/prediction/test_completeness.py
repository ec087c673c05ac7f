"""Forecasts and scores use only days on which every source is complete, and normal variation is accepted."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.ingest.completeness.volume import DailyVolume
from tests.helpers.generated_claims import get_model_directory
from tests.helpers.simulated_plan import (
    END,
    START,
    add_paid_dates,
    build_config,
    drop_dates,
    simulate_claims,
    simulate_members,
    subsample_claims,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

RECEIVED = {"received": "paid"}


@pytest.fixture(scope="module")
def claims():
    return simulate_claims()


@pytest.fixture(scope="module")
def paid_claims(claims):
    """The claims that were paid by the end of the last year."""
    with_lag = add_paid_dates(claims)
    return with_lag[with_lag.paid <= END]


def get_completeness(config, engine="embedded"):
    return run_pipeline(config, "ingest", engine=engine).facts("ingest")["sources"]["claims"]["period"]["completeness"]


def get_scoring_date(config, model):
    outcome = run_with_config("score", config, "--model", model)
    assert outcome.code == 0, outcome.err
    return Results(config["output"]["path"]).table("scores")["as_of"][0].as_py()


@pytest.mark.parametrize(("source", "tolerance"), [(RECEIVED, 0.04), (None, 0.12)], ids=["chain ladder", "volume"])
def test_completeness_matches_the_fraction_paid(tmp_path, claims, paid_claims, source, tolerance):
    expected = paid_claims.date.dt.to_period("M").value_counts() / claims.date.dt.to_period("M").value_counts()

    months = get_completeness(build_config(tmp_path, paid_claims, source=source))["incomplete_months"]

    estimated = {month["month"]: month["completeness"] for month in months}
    assert estimated["2020-12-01"] == pytest.approx(expected["2020-12"], abs=tolerance)
    assert estimated["2020-11-01"] == pytest.approx(expected["2020-11"], abs=tolerance)


@pytest.mark.parametrize("source", [RECEIVED, None], ids=["chain ladder", "volume"])
@pytest.mark.slow
def test_cohort_rejects_horizon_in_unpaid_months(tmp_path, claims, paid_claims, source):
    message = get_error_message(build_config(tmp_path, paid_claims, index_date="2019-12-10", source=source), "cohort")

    (suggested_date,) = re.findall(r"latest possible index date is (\S+)", message)
    last_month = (
        pd.Timestamp(suggested_date) + pd.Timedelta(days=335),
        pd.Timestamp(suggested_date) + pd.Timedelta(days=365),
    )
    assert paid_claims.date.between(*last_month).sum() > 0.9 * claims.date.between(*last_month).sum()
    assert suggested_date >= "2019-07-31"
    run_pipeline(build_config(tmp_path, paid_claims, index_date=suggested_date, source=source), "cohort")


def test_claims_paid_long_before_the_extract_need_no_run_out(tmp_path, claims):
    completeness = get_completeness(build_config(tmp_path, add_paid_dates(claims), source=RECEIVED))

    assert completeness["complete_until"] == "2020-12-31"


@pytest.mark.slow
def test_run_out_days_overrides_the_estimate(tmp_path, paid_claims):
    config = build_config(tmp_path, paid_claims, index_date="2019-12-01")
    config["prediction"]["forecast"]["run_out_days"] = 10

    assert run_with_config("run", config, "cohort").code == 0


@pytest.mark.parametrize(("run_out_days", "latest"), [(None, "2020-01-01"), (90, "2019-10-03")])
@pytest.mark.slow
def test_cohort_rejects_horizon_one_day_too_late(tmp_path, claims, run_out_days, latest):
    config = build_config(tmp_path, claims, index_date=(pd.Timestamp(latest) + pd.Timedelta(days=1)).date())
    config["prediction"]["forecast"]["run_out_days"] = run_out_days

    assert f"the latest possible index date is {latest}" in get_error_message(config, "cohort")


@pytest.mark.parametrize(
    ("window", "first", "last", "kept_fraction"),
    [
        ("horizon", "2020-03-01", "2020-06-30", 0),
        ("look-back", "2019-03-01", "2019-06-30", 0),
        ("horizon", "2020-08-15", "2020-09-15", 0),
        ("horizon", "2020-05-01", "2020-08-31", 0.45),
    ],
)
def test_cohort_rejects_gap(tmp_path, claims, window, first, last, kept_fraction):
    outcome = run_with_config("run", build_config(tmp_path, drop_dates(claims, first, last, kept_fraction)), "cohort")

    assert outcome.code == 3
    (reported_gap,) = re.findall(rf"the {window} .* have a gap from (\S+) to (\S+),", outcome.err)
    assert abs(pd.to_datetime(reported_gap) - pd.to_datetime([first, last])).days.max() <= 7


def test_check_lists_gaps(tmp_path, claims):
    outcome = run_with_config("check", build_config(tmp_path, drop_dates(claims, "2020-03-01", "2020-06-30")))

    assert outcome.code == 0
    assert re.search(r"Gaps\n.*claims +2020-03-01 +2020-06-30", outcome.out, re.DOTALL)
    assert re.search(r"claims +2020-04 +0%", outcome.out)


@pytest.mark.slow
def test_cohort_accepts_gap_outside_its_windows(tmp_path, claims):
    assert (
        run_with_config("run", build_config(tmp_path, drop_dates(claims, "2018-03-01", "2018-06-30")), "cohort").code
        == 0
    )


@pytest.mark.parametrize("members", [None, simulate_members()], ids=["no coverage", "coverage"])
def test_cohort_rejects_lookback_before_the_claims(tmp_path, claims, members):
    message = get_error_message(build_config(tmp_path, claims[claims.date >= "2019-12-01"], members), "cohort")

    assert "the look-back runs from 2019-01-01 to 2019-12-31, but the claims begin on 2019-12-01" in message


@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [
        ("2020-03-01", "2020-06-30", "the claims of hospital have a gap"),
        ("2020-07-01", END, "the claims of hospital end on 2020-06-30"),
        (START, "2019-09-30", "the claims of hospital begin on 2019-10-01"),
        (START, "2020-05-31", "the claims of hospital begin on 2020-06-01"),
    ],
)
@pytest.mark.slow
def test_cohort_names_the_incomplete_source(tmp_path, claims, first, last, cause):
    sources = {"office": claims, "hospital": drop_dates(simulate_claims(annual_rate=3, seed=1), first, last)}

    assert cause in get_error_message(build_config(tmp_path, sources, simulate_members()), "cohort")


def test_cohort_rejects_gap_between_handover_sources(tmp_path, claims):
    sources = {"old": claims[claims.date < "2020-04-01"], "new": claims[claims.date >= "2020-06-01"]}

    assert "have a gap from 2020-04-01 to 2020-05-31" in get_error_message(build_config(tmp_path, sources), "cohort")


def test_cohort_rejects_partly_stopped_feed(tmp_path, claims):
    config = build_config(tmp_path, drop_dates(claims, "2020-08-01", END, 0.45), simulate_members())

    assert "have a gap from 2020-08-01" in get_error_message(config, "cohort")


@pytest.mark.slow
def test_cohort_rejects_dates_shifted_for_each_patient(tmp_path, claims):
    shifts = pd.to_timedelta(np.random.default_rng(0).integers(82 * 365, 180 * 365, 1500)[claims.member], "D")
    config = build_config(tmp_path, claims.assign(date=claims.date + shifts), index_date="2150-12-31")

    assert "dates are shifted for each patient" in get_error_message(config, "cohort")


def add_seasonality(claims):
    return subsample_claims(claims, (1 + 0.35 * np.sin(2 * np.pi * claims.date.dt.dayofyear / 365 - 1.5)) / 1.35)


def add_pandemic_dip(claims):
    fractions = {"2020-03": 0.7, "2020-04": 0.35, "2020-05": 0.6, "2020-06": 0.9}
    return subsample_claims(claims, claims.date.dt.to_period("M").astype(str).map(fractions).fillna(1))


NORMAL_VARIATIONS = {
    "small file": lambda claims: claims[claims.member < 40],
    "seasons": add_seasonality,
    "flu season": lambda claims: subsample_claims(
        claims, np.where(claims.date.between("2020-01-01", "2020-03-31"), 1, 0.6)
    ),
    "pandemic dip": add_pandemic_dip,
    "plan doubles": lambda claims: claims[(claims.member % 2 == 0) | (claims.date >= "2020-01-01")],
    "plan halves": lambda claims: claims[(claims.member % 2 == 0) | (claims.date < "2020-01-01")],
    "steady growth": lambda claims: claims[(claims.date - START).dt.days >= claims.member - 400],
    "weekdays only": lambda claims: claims[claims.date.dt.day_of_week < 5],
    "dated by month": lambda claims: claims.assign(date=claims.date.dt.to_period("M").dt.start_time),
    "dated by quarter": lambda claims: claims.assign(date=claims.date.dt.to_period("Q").dt.start_time),
    "dated by year": lambda claims: claims.assign(date=pd.to_datetime(claims.date.dt.year.astype(str) + "-07-01")),
}


@pytest.mark.parametrize("variation", NORMAL_VARIATIONS)
@pytest.mark.slow
def test_normal_variation_is_reported_complete(tmp_path, claims, variation):
    completeness = get_completeness(build_config(tmp_path, NORMAL_VARIATIONS[variation](claims)))

    assert completeness["gaps"] == []
    assert completeness["first"] <= "2018-01-01"
    assert completeness["complete_until"] == completeness["last"]
    assert completeness["last"] >= ("2020-12-20" if variation == "small file" else "2020-12-31")


def test_year_without_covered_members_is_not_a_gap(tmp_path, claims):
    members = pd.concat(
        [simulate_members(end=pd.Timestamp(2018, 12, 31)), simulate_members(start=pd.Timestamp(2020, 1, 1))]
    )

    assert get_completeness(build_config(tmp_path, claims[claims.date.dt.year != 2019], members))["gaps"] == []


@pytest.mark.slow
def test_cohort_accepts_source_that_begins_with_its_members(tmp_path, claims):
    joined = pd.Timestamp("2019-07-01")
    members = simulate_members(start=np.where(np.arange(1500) < 1000, START, joined).astype("datetime64[s]"))
    sources = {
        "plan": claims[claims.member < 1000],
        "acquired": claims[(claims.member >= 1000) & (claims.date >= joined)],
    }

    assert run_with_config("run", build_config(tmp_path, sources, members), "cohort").code == 0


@pytest.mark.parametrize("daily_mean", [0.05, 0.3, 2, 20, 2000])
def test_poisson_noise_yields_no_gap_or_decline(daily_mean):
    days = np.arange(1095)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        season = 1 + rng.uniform(0, 0.3) * np.sin(2 * np.pi * (days / 365 + rng.random()))
        trend = np.exp(rng.uniform(-0.1, 0.3) * days / 365)
        counts = rng.poisson(daily_mean * season * trend * np.where(days % 7 < 5, 1.3, 0.25))
        volume = DailyVolume(17532, counts.astype(float), np.ones(len(days)), has_coverage=False, dispersion=1)

        assert not volume.find_gaps(len(days)).any(), seed
        assert volume.find_decline() is None, seed


def test_find_gaps_returns_exact_bounds_of_zero_run():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        start, length = rng.integers(60, 700), rng.integers(15, 270)
        counts = rng.poisson(30, 1095).astype(float)
        counts[start : start + length] = 0
        volume = DailyVolume(17532, counts, np.ones(len(counts)), has_coverage=False, dispersion=1)

        assert np.flatnonzero(volume.find_gaps(len(counts))).tolist() == list(range(start, start + length)), seed


@pytest.fixture(scope="module")
def model(tmp_path_factory, claims):
    return get_model_directory(run_pipeline(build_config(tmp_path_factory.mktemp("model"), claims), "train"))


@pytest.mark.slow
def test_score_defaults_to_last_complete_month(tmp_path, model, claims, paid_claims):
    as_of = get_scoring_date(build_config(tmp_path, paid_claims), model)

    assert as_of in (date(2020, 8, 31), date(2020, 9, 30), date(2020, 10, 31))


@pytest.mark.slow
def test_expected_cases_do_not_fall_with_unpaid_claims(tmp_path):
    claims = add_paid_dates(simulate_claims(annual_rate=12), mean_lag_days=60)
    training = build_config(tmp_path / "training", claims, simulate_members())
    training["prediction"]["models"] = ["logistic"]
    model = get_model_directory(run_pipeline(training, "train"), "logistic")
    totals = {}
    for name, rows in (("complete", claims), ("paid", claims[claims.paid <= END])):
        config = build_config(tmp_path / name, rows, simulate_members())
        get_scoring_date(config, model)
        totals[name] = np.nansum(Results(config["output"]["path"]).table("scores")["probability"].to_numpy())

    assert totals["paid"] == pytest.approx(totals["complete"], rel=0.025)


@pytest.mark.slow
def test_score_rejects_date_in_unpaid_months(tmp_path, model, paid_claims):
    outcome = run_with_config("score", build_config(tmp_path, paid_claims), "--model", model, "--as-of", "2020-12-15")

    assert outcome.code == 3
    assert "the claims are incomplete after 2020-" in outcome.err


@pytest.mark.slow
def test_score_with_paid_dates_defaults_to_end_of_claims(tmp_path, paid_claims):
    config = build_config(tmp_path, paid_claims, index_date="2019-06-30", source=RECEIVED)

    assert get_scoring_date(config, get_model_directory(run_pipeline(config, "train"))) >= date(2020, 12, 15)


@pytest.mark.slow
def test_score_rejects_last_month_after_long_gap(tmp_path, model, claims):
    shifted = claims.assign(date=claims.date - pd.Timedelta(days=1096))
    config = build_config(tmp_path, drop_dates(pd.concat([shifted, claims]), "2020-03-01", "2020-11-30"))

    assert "have a gap from 2020-03-01 to 2020-11-30" in get_error_message(config, "--model", model, name="score")


def test_completeness_matches_across_engines(spark, tmp_path, paid_claims):
    claims = drop_dates(paid_claims, "2019-03-01", "2019-06-30")
    configs = {
        engine: build_config(tmp_path / engine, claims, simulate_members(), source=RECEIVED) | {"events_per_task": size}
        for engine, size in (("embedded", 10**6), ("spark", 10**4))
    }

    embedded, on_spark = (get_completeness(config, engine) for engine, config in configs.items())

    assert len(embedded["gaps"]) == 1
    assert on_spark == embedded
