"""Synthetic claims have realistic distributions, and a synthetic health plan has predictable outcomes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from claims_spark import synthetic_plan
from claims_spark.synthetic import SyntheticClaims
from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.support import run_cli


def generate_first_chunk(claims):
    return next(claims.generate_claims(0)).to_pandas()


@pytest.mark.parametrize("system", ["icd9cm", "icd10cm"])
def test_claims_have_real_codes_long_tail_and_skewed_counts(system):
    claims = generate_first_chunk(SyntheticClaims(5000, system, codes=900, seed=3))
    assert set(claims.dx1) <= set(get_code_system(system).descriptions)
    assert claims.dx1.str[: 4 if system == "icd9cm" else 3].nunique() > 850
    frequencies, claim_counts = claims.dx1.value_counts().to_numpy(), claims.patient_id.value_counts()
    assert -1.3 < np.polyfit(np.log(np.arange(30, 700)), np.log(frequencies[30:700]), 1)[0] < -0.7
    assert 21 < claim_counts.mean() < 24
    assert claim_counts.max() > 10 * claim_counts.median()
    assert claims.equals(generate_first_chunk(SyntheticClaims(5000, system, codes=900, seed=3)))


def test_icd_change_rewrites_only_codes_after_transition():
    unchanged, changed = (
        generate_first_chunk(SyntheticClaims(2000, codes=200, icd_change=change)) for change in (False, True)
    )
    is_later = changed.date.astype(str) >= "2015-10-01"
    assert changed.drop(columns=["date", "dx1"]).equals(unchanged.drop(columns=["date", "dx1"]))
    assert changed.dx1[~is_later].equals(unchanged.dx1[~is_later])
    assert set(changed.dx1[is_later].dropna()) <= set(get_code_system("icd10cm").descriptions)
    equivalent_codes = dict(zip(unchanged.dx1[is_later], changed.dx1[is_later], strict=True))
    assert [equivalent_codes[code] for code in ("25000", "4019", "4280", "5856", "1519")] == [
        "E119",
        "I10",
        "I509",
        "N186",
        "C169",
    ]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plan")
    paths = ["--to", directory / "claims.csv", "--members", directory / "members.csv"]
    assert run_cli("synth", "--patients", 12_000, "--codes", 150, "--seed", 5, *paths).code == 0
    return pd.read_csv(directory / "claims.csv", dtype={"dx1": str}), pd.read_csv(directory / "members.csv")


def test_spark_plan_matches_cli_plan(spark, tmp_path):
    paths = ["--to", tmp_path / "claims", "--members", tmp_path / "members"]
    assert run_cli("synth", "--patients", 200, "--codes", 30, "--icd-change", *paths).code == 0
    for name, frame in zip(("claims", "members"), synthetic_plan(spark, 200, codes=30, icd_change=True), strict=True):
        pd.testing.assert_frame_equal(frame.toArrow().to_pandas(), pd.read_parquet(tmp_path / name))


@pytest.fixture(scope="module")
def members(plan):
    _, member_years = plan
    return member_years.groupby("patient_id").agg(
        {"coverage_start": "min", "coverage_end": "max", "death_date": "first"}
    )


def test_plan_claims_fall_within_coverage(plan, members):
    claims, _ = plan
    covered = claims.join(members, on="patient_id")
    assert covered.date.between(covered.coverage_start, covered.coverage_end).all()


def test_plan_has_realistic_member_turnover(plan, members):
    claims, _ = plan
    assert len(members) == 12_000
    assert 0.03 < 1 - claims.patient_id.nunique() / len(members) < 0.15
    assert 0.1 < (members.coverage_start > "2010-01-01").mean() < 0.2
    assert 0.1 < (members.coverage_end < "2014-12-31").mean() < 0.3


def test_plan_coverage_ends_at_death(members):
    deceased = members.dropna()
    assert 100 < len(deceased) < 800
    assert deceased.death_date.equals(deceased.coverage_end)


def test_plan_claims_have_realistic_settings_and_counts(plan):
    claims, _ = plan
    assert set(claims.setting) == {"inpatient", "emergency", "outpatient", "office", "pharmacy"}
    assert claims.dx1[claims.setting == "office"].isna().any()
    assert claims.patient_id.value_counts().max() > 300


def test_admission_model_outperforms_single_feature_baselines(plan):
    claims, member_years = plan

    def build_cohort(year):
        members = member_years[member_years.coverage_end == f"{year}-12-31"].set_index("patient_id")
        past = claims[claims.date.str.startswith(str(year))]
        last_quarter = past[past.date >= f"{year}-10"]
        columns = [members.risk_score, past.groupby("patient_id").paid.sum(), past.groupby("patient_id").age.max()]
        counts = [pd.crosstab(rows.patient_id, rows.setting) for rows in (past, last_quarter)]
        features = np.log1p(pd.concat([*columns, *counts], axis=1).reindex(members.index).fillna(0).to_numpy())
        stays = claims[claims.date.str.startswith(str(year + 1)) & (claims.setting == "inpatient")]
        return features, members.index.isin(stays.patient_id)

    features, admitted = build_cohort(2013)
    model = LogisticRegression(max_iter=1000).fit(*build_cohort(2011))
    baselines = [average_precision_score(admitted, features[:, column]) for column in range(3)]
    assert min(baselines) > 1.2 * admitted.mean()
    assert average_precision_score(admitted, model.decision_function(features)) > 1.2 * max(baselines)


@pytest.mark.parametrize(
    ("options", "expected_option"),
    [(["--icd-change", "--system", "icd10cm"], "--icd-change"), (["--members", "c"], "--members")],
)
def test_synth_rejects_conflicting_options(tmp_path, monkeypatch, options, expected_option):
    monkeypatch.chdir(tmp_path)
    outcome = run_cli("synth", "--patients", 10, "--codes", 20, "--to", "c", *options)
    assert outcome.code == 2
    assert expected_option in outcome.err
    assert list(tmp_path.iterdir()) == []
