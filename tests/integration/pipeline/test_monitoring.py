"""`score` rejects a feed that would give wrong scores, and reports ordinary drift."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.serialization import read_model, write_model
from claims_spark.prediction.monitoring.differences import compare_rates
from claims_spark.storage.path import StoragePath
from tests.helpers.monitored_plan import make_plan, score_plan, train_models, write_plan
from tests.helpers.support import read_sorted_frame, run_cli, run_with_config

DATA = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
CLAIMS, MEMBERS = make_plan(1500)
IS_RECENT = CLAIMS.date >= "2022-07-01"
IS_SCORED_YEAR = CLAIMS.date >= "2022-01-01"
IS_INPATIENT = CLAIMS.setting == "inpatient"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return train_models(write_plan(tmp_path_factory.mktemp("training"), CLAIMS, MEMBERS))


@pytest.fixture(scope="module")
def model(models):
    return models["admission"]


@pytest.fixture(scope="module")
def model_without_profile(model, tmp_path_factory):
    saved, directory = read_model(StoragePath.parse(model)), tmp_path_factory.mktemp("model")
    write_model(FittedModel(replace(saved.metadata, feed_profile=None), saved.arrays), StoragePath.parse(directory))
    return str(directory)


def scale_amounts(factor, is_scaled):
    return CLAIMS.assign(paid=(CLAIMS.paid * np.where(is_scaled, factor, 1)).round(2))


def relabel_inpatient():
    return CLAIMS.assign(setting=CLAIMS.setting.mask(IS_INPATIENT & IS_RECENT, "Acute IP"))


def add_flu_season():
    winter = CLAIMS[(CLAIMS.date >= "2022-10-01") & (CLAIMS.setting != "pharmacy")]
    extra = [
        winter.assign(date=winter.date - pd.Timedelta(days=days), claim=winter.claim + f"-{days}") for days in (3, 7)
    ]
    return pd.concat([CLAIMS, *extra])


def double_plan():
    claims, members = make_plan(1500, seed=1, prefix="N")
    new_claims, new_members = claims[claims.date >= "2022-06-01"], members.assign(start=pd.Timestamp("2022-06-01"))
    return pd.concat([CLAIMS, new_claims.assign(claim="N" + new_claims.claim)]), pd.concat([MEMBERS, new_members])


def mark_slow(cases, fast_case_names):
    return [
        pytest.param(*case, id=name, marks=() if name in fast_case_names else pytest.mark.slow)
        for name, case in cases.items()
    ]


FAULTS = {
    "members file ends early": (lambda: (CLAIMS, MEMBERS.assign(end=pd.Timestamp("2022-12-28"))), "--as-of 2022-12-28"),
    "most of the members file ends early": (
        lambda: (CLAIMS, MEMBERS.assign(end=MEMBERS.end.mask(MEMBERS.index % 10 > 0, pd.Timestamp("2022-12-20")))),
        "--as-of 2022-12-20",
    ),
    "only new members": (lambda: (CLAIMS, MEMBERS.assign(start=pd.Timestamp("2022-06-01"))), "nobody is alive and"),
    "last month only": (lambda: (CLAIMS[CLAIMS.date >= "2022-12-01"], MEMBERS), "2022-"),
    "March to November missing": (
        lambda: (CLAIMS[~CLAIMS.date.between("2022-03-01", "2022-11-30")], MEMBERS),
        "2022-03",
    ),
    "inpatient relabeled": (
        lambda: (relabel_inpatient(), MEMBERS),
        "setting inpatient has months with a visit per member = 0 from",
    ),
    "inpatient stopped": (lambda: (CLAIMS[~(IS_INPATIENT & IS_RECENT)], MEMBERS), "2022-07-01 to 2022-12-31"),
    "pharmacy stopped": (lambda: (CLAIMS[~((CLAIMS.source == "drugs") & IS_RECENT)], MEMBERS), "drugs"),
    "hospital source absent": (lambda: (CLAIMS[CLAIMS.source != "hospital"], MEMBERS), "source hospital"),
    "cents": (lambda: (scale_amounts(100, True), MEMBERS), "the unit has changed"),
    "cents in one source for two months": (
        lambda: (scale_amounts(100, (CLAIMS.source == "drugs") & (CLAIMS.date >= "2022-11-01")), MEMBERS),
        "source drugs has median amount",
    ),
    "amounts zero": (lambda: (scale_amounts(0, IS_RECENT), MEMBERS), "check source.amount"),
    "vendor score times 100": (
        lambda: (CLAIMS, MEMBERS.assign(vendor_score=MEMBERS.vendor_score * 100)),
        "column vendor_score has median value",
    ),
    "column nearly blank": (
        lambda: (CLAIMS, MEMBERS.assign(vendor_score=MEMBERS.vendor_score.where(MEMBERS.index % 10 == 0))),
        "column vendor_score has fill rate = 0.1",
    ),
}
DRIFTS = {
    "flu season": (lambda: (add_flu_season(), MEMBERS), ()),
    "plan doubles": (double_plan, ()),
    "part month": (lambda: (CLAIMS[CLAIMS.date <= "2022-07-12"], MEMBERS), ("--as-of", "2022-07-12")),
    "sources renamed": (lambda: (CLAIMS.assign(source=CLAIMS.source.str[::-1]), MEMBERS), ()),
    "sources merged": (lambda: (CLAIMS.assign(source=CLAIMS.source.replace("professional", "hospital")), MEMBERS), ()),
    "dates on the first of the month": (
        lambda: (CLAIMS.assign(date=CLAIMS.date.dt.to_period("M").dt.start_time), MEMBERS),
        (),
    ),
    "older plan": (lambda: make_plan(1000, seed=2, min_age=70), ()),
    "children": (lambda: make_plan(1000, seed=3, max_age=15), ()),
    "three dozen members": (lambda: make_plan(36, seed=4), ()),
}


@pytest.mark.parametrize(
    ("make_feed", "cause"), mark_slow(FAULTS, {"inpatient relabeled", "cents", "members file ends early"})
)
def test_score_rejects_broken_feed(tmp_path, model, make_feed, cause):
    outcome = run_with_config("score", write_plan(tmp_path, *make_feed()), "--model", model)

    assert outcome.code == 3, outcome.err
    assert cause in outcome.err
    assert not Results(tmp_path / "out").manifest.batches


@pytest.mark.parametrize(("make_feed", "arguments"), mark_slow(DRIFTS, {"flu season"}))
def test_score_accepts_ordinary_drift(tmp_path, model, make_feed, arguments):
    results = score_plan(write_plan(tmp_path, *make_feed()), model, *arguments)

    assert set(results.table("monitoring")["status"].to_pylist()) <= {"ok", "drift"}


def test_monitoring_reports_inflation_and_true_rates(tmp_path, model):
    config = write_plan(tmp_path, scale_amounts(1.1, IS_SCORED_YEAR), MEMBERS)
    outcome = run_with_config("score", config, "--model", model)
    assert run_cli("export", "monitoring", "--output", tmp_path / "out", "--to", tmp_path / "rows.csv").code == 0

    rows = pd.read_csv(tmp_path / "rows.csv").query("subject == 'setting office'")
    rows = rows.set_index(["statistic", "first_date", "last_date"])
    amount = rows.loc["median amount per visit", "2022-01-01", "2022-12-31"]
    march = rows.loc["months with a visit per member", "2022-03-01", "2022-03-31"]
    visits = CLAIMS[CLAIMS.setting == "office"].groupby(CLAIMS.date.dt.strftime("%Y-%m")).id.nunique()
    assert amount.ratio == pytest.approx(1.1, abs=0.04)
    assert amount.status == "drift"
    assert "median amount per visit" in outcome.out
    assert march.observed == pytest.approx(visits["2022-03"] / len(MEMBERS))
    assert march.expected == pytest.approx(visits["2021-03"] / len(MEMBERS), rel=0.05)


@pytest.mark.slow
def test_score_accepts_listed_subject(tmp_path, model):
    config = write_plan(tmp_path, relabel_inpatient(), MEMBERS) | {"monitoring": {"accept": "setting inpatient"}}

    rows = score_plan(config, model).table("monitoring").to_pandas()

    assert set(rows.subject[rows.status == "accepted"]) == {"setting inpatient"}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["inpatient relabeled", "members file ends early"])
def test_model_without_profile_rejects_inconsistent_feed(tmp_path, model_without_profile, fault):
    make_feed, cause = FAULTS[fault]

    outcome = run_with_config("score", write_plan(tmp_path, *make_feed()), "--model", model_without_profile)

    assert outcome.code == 3
    assert cause in outcome.err


@pytest.mark.slow
def test_model_without_profile_scores_flu_season(tmp_path, model, model_without_profile):
    configs = [write_plan(tmp_path / name, add_flu_season(), MEMBERS) for name in ("with", "without")]

    results = map(score_plan, configs, (model, model_without_profile))

    pd.testing.assert_frame_equal(*(read_sorted_frame(result, "scores").drop(columns="data") for result in results))


@pytest.mark.slow
def test_validate_rejects_changed_unit(tmp_path, model):
    outcome = run_with_config("validate", write_plan(tmp_path, scale_amounts(100, True), MEMBERS), "--model", model)

    assert outcome.code == 3
    assert "the unit has changed" in outcome.err


@pytest.mark.slow
def test_profile_omits_small_counts_and_extreme_values(tmp_path):
    rare_indices = CLAIMS[CLAIMS.id.isin(MEMBERS.id[:10]) & (CLAIMS.setting == "office")].index
    claims = CLAIMS.copy()
    claims.loc[rare_indices, ["setting", "paid"]] = ["transplant", 987_000.0]
    members = MEMBERS.assign(vendor_score=MEMBERS.vendor_score.where(MEMBERS.index >= 9))

    model = train_models(write_plan(tmp_path, claims, members))["admission"]

    series = {row["name"]: row for row in json.loads(Path(model, "model.json").read_text())["feed_profile"]["series"]}
    assert "transplant" not in series
    assert series["vendor_score"]["rate"]["values"] == [1.0]
    assert max(max(row["quartiles"] or [0]) for row in series.values()) < 50_000


def test_score_gives_no_cost_to_dead_and_former_members(tmp_path, models):
    members = MEMBERS.copy()
    members.loc[:19, ["died", "end"]] = pd.Timestamp("2022-12-15")
    members.loc[20:49, "end"] = pd.Timestamp("2022-10-31")
    members.loc[50:89, "start"] = pd.Timestamp("2022-09-01")
    spans = CLAIMS.merge(members, on="id", how="left")
    claims = CLAIMS[spans.date.between(spans.start, spans.end)]

    scores = score_plan(write_plan(tmp_path, claims, members), models["cost"]).table("scores").to_pandas()

    scores = scores.set_index("patient_id").loc[members.id].reset_index()
    flagged = scores["flags"].explode()
    expected = {"dead": (0, 20), "former_member": (20, 50), "new_member": (50, 90), "not_eligible": (0, 50)}
    assert {flag: flagged.index[flagged == flag].tolist() for flag in expected} == {
        flag: list(range(*bounds)) for flag, bounds in expected.items()
    }
    assert scores.index[scores.expected_cost.isna()].tolist() == list(range(50))
    assert scores.reasons[:50].map(len).sum() == 0


def test_engines_store_equal_comparisons(spark, tmp_path, model):
    configs = {engine: write_plan(tmp_path / engine, add_flu_season(), MEMBERS) for engine in ("embedded", "spark")}

    results = [score_plan(config, model, engine=engine) for engine, config in configs.items()]

    pd.testing.assert_frame_equal(*(result.table("monitoring").to_pandas().drop(columns="data") for result in results))


@pytest.mark.slow
def test_score_accepts_doubled_plan_without_enrollment(tmp_path):
    def write_without_spans(name, claims, members):
        config = write_plan(tmp_path / name, claims, members)
        del config["patients"]["coverage_start"], config["patients"]["coverage_end"]
        return config

    model = train_models(write_without_spans("training", CLAIMS, MEMBERS))["admission"]

    rows = score_plan(write_without_spans("doubled", *double_plan()), model).table("monitoring").to_pandas()

    assert rows.set_index("statistic").ratio["number eligible"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("member_count", [12, 40, 400])
def test_rate_bounds_cover_clustered_counts(member_count):
    rng = np.random.default_rng(member_count)
    counts = rng.binomial(12, rng.beta(0.3, 2.7, (300, member_count)))
    mean, dispersion = counts.mean(), counts.var() / counts.mean()

    ratios = [compare_rates(total, member_count, mean, 1e9, dispersion) for total in counts.sum(axis=1)]

    assert np.mean([ratio.lower <= 1 <= ratio.upper for ratio in ratios]) > 0.99
    assert not any(ratio.is_below(0.6) for ratio in ratios)
    assert compare_rates(0, 40, mean, 1e9, dispersion / 2).is_below(0.6)


@pytest.mark.public_data
@pytest.mark.skipif(not DATA.exists(), reason="CLAIMS_SPARK_DATA names no directory")
def test_score_accepts_later_meps_panel(tmp_path):
    """Panel 20 crosses the ICD change, costs more, and has only the month of each visit."""
    tables = {name: pd.read_csv(DATA / f"meps_plan/{name}.csv.gz", dtype=str) for name in ("claims", "members")}

    def write_panel(panel):
        for name, rows in tables.items():
            rows[rows.member.str.startswith(f"{panel}-")].to_csv(tmp_path / f"{name}{panel}.csv", index=False)
        source = {"patient": "member", "date": "date", "discharge": "discharge", "diagnoses": "dx*", "version": "icd"}
        source |= {"claim": "claim", "amount": "paid", "setting": "setting"}
        patients = {"patient": "member", "sex": "sex", "birth_date": "birth", "death_date": "death"}
        patients |= {"coverage_start": "start", "coverage_end": "end"}
        prediction = {"forecast": {"index_date": "2010-12-31"}, "models": ["prior_cost"], "cross_validate": False}
        return {
            "source": source | {"path": str(tmp_path / f"claims{panel}.csv")},
            "patients": patients | {"path": str(tmp_path / f"members{panel}.csv")},
            "prediction": prediction | {"targets": [{"name": "admission", "setting": "inpatient"}]},
            "output": {"path": str(tmp_path / f"out{panel}")},
        }

    model, config = train_models(write_panel(15))["admission"], write_panel(20)

    for arguments in (["--as-of", "2015-12-01"], ["--as-of", "2016-06-15"], []):
        results = score_plan(config, model, *arguments)
    assert set(results.table("monitoring")["status"].to_pylist()) == {"ok", "drift"}
