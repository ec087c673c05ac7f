import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from claims_spark.analysis.comorbidity.statistics import compute_adjusted_association, compute_crude_association
from tests.helpers.support import run_cli, run_on_rows, run_pipeline, sample_visit_patients


def compute_crude_statistics(both, only_a, only_b, neither):
    actual = compute_crude_association([both], [both + only_a], [both + only_b], both + only_a + only_b + neither)
    return {name: values[0] for name, values in vars(actual).items()}


@given(st.lists(st.integers(1, 3000), min_size=4, max_size=4))
def test_crude_association_matches_scipy(counts):
    a, b, c, d = counts
    actual, risk = compute_crude_statistics(*counts), stats.contingency.relative_risk(a, a + b, c, c + d)
    assert [actual[name] for name in ("relative_risk", "lower", "upper")] == pytest.approx(
        [risk.relative_risk, *risk.confidence_interval()]
    )
    assert actual["p_value"] == pytest.approx(
        stats.fisher_exact([[a, b], [c, d]], "greater").pvalue, rel=1e-6, abs=1e-200
    )
    assert actual["phi"] == pytest.approx(
        np.corrcoef(np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts))[0, 1], abs=1e-9
    )
    assert abs(np.log(actual["shrunken_risk"])) <= abs(np.log(actual["relative_risk"])) + 1e-9


@given(st.integers(1, 500), st.integers(0, 500), st.floats(0.01, 0.99))
def test_adjusted_interval_matches_clopper_pearson(both, only_b, fraction):
    with_b = both + only_b
    actual = compute_adjusted_association([both], [with_b], np.array([fraction * with_b]), np.ones(1))
    proportions = np.array(stats.binomtest(both, with_b).proportion_ci())
    with np.errstate(divide="ignore"):
        assert [*actual.lower, *actual.upper] == pytest.approx(
            proportions / (1 - proportions) / (fraction / (1 - fraction)), rel=1e-4
        )


def test_rare_pair_with_infinite_risk_ranks_below_common_pair():
    rare, common = compute_crude_statistics(11, 90, 0, 100_000), compute_crude_statistics(900, 1100, 2000, 96_000)
    assert rare["relative_risk"] == np.inf
    assert rare["upper"] == np.inf
    assert common["upper"] < rare["lower"] < np.inf
    assert 1 < rare["shrunken_risk"] < common["shrunken_risk"]


def generate_independent_claims(patients, codes, mean_visits, pair=(2, 8)):
    """Sample codes i.i.d., then add `pair[1]` for 30% of the patients who have `pair[0]`."""
    rng = np.random.default_rng(0)
    patient = sample_visit_patients(rng, patients, mean_visits)
    frequencies = 1 / np.arange(3, codes + 3)
    rows = pd.DataFrame({"id": patient, "dx": rng.choice(codes, len(patient), p=frequencies / frequencies.sum())})
    planted = rows[rows.dx == pair[0]].drop_duplicates().sample(frac=0.3, random_state=0).assign(dx=pair[1])
    rows = pd.concat([rows, planted], ignore_index=True)
    return rows.assign(day=rng.integers(0, 1400, len(rows)))


def get_significant_pairs(pairs):
    significant = pairs[pairs.q_value < 0.05]
    return {frozenset(pair) for pair in zip(significant.code_a, significant.code_b, strict=True)}


@pytest.mark.parametrize(
    ("patients", "codes", "mean_visits", "dated"),
    [(2000, 10, 3, True), (2000, 20, 6, False), (60_000, 20, 6, False), (6000, 150, 10, True), (1500, 300, 200, True)],
)
@pytest.mark.slow
def test_adjustment_removes_utilization_confounding(tmp_path, patients, codes, mean_visits, dated):
    # After hundreds of visits nearly everyone has the commonest codes, and their risk cannot be raised.
    pair = (60, 200) if mean_visits > 100 else (2, 8)
    rows = generate_independent_claims(patients, codes, mean_visits, pair)
    results = run_on_rows(tmp_path, rows if dated else rows.drop(columns="day"), "comorbidity")
    pairs = results.table("comorbidities").to_pandas()
    assert get_significant_pairs(pairs) == {frozenset(map(str, pair))}
    assert pairs[pairs.expected > 30].relative_risk.median() == pytest.approx(1, abs=0.04)
    assert pairs.coding_rule.isna().all() != dated


@pytest.mark.slow
def test_unadjusted_analysis_flags_nearly_every_pair(tmp_path):
    results = run_on_rows(
        tmp_path, generate_independent_claims(2000, 20, 6), "comorbidity", comorbidity={"adjust": False}
    )
    assert len(get_significant_pairs(results.table("comorbidities").to_pandas())) > 170


@pytest.mark.slow
def test_coding_rule_is_distinguished_from_sequela(tmp_path):
    rows = generate_independent_claims(3000, 30, 6)
    # A manifestation is only ever coded beside its cause, and a sequela comes on a later day.
    manifestation = rows[rows.dx == 5].sample(frac=0.4, random_state=0).assign(dx=100)
    sequela = rows[rows.dx == 6].sample(frac=0.4, random_state=0).assign(dx=101, day=1500)
    rows = pd.concat([rows, manifestation, sequela])
    results = run_on_rows(tmp_path, rows, "comorbidity", events_per_task=5000)
    pairs = results.table("comorbidities").to_pandas().set_index(["code_a", "code_b"])
    assert pairs.index[pairs.coding_rule].tolist() == [("5", "100")]
    assert pairs.loc[[("5", "100"), ("6", "101")]].relative_risk.tolist() == [np.inf, np.inf]

    days = rows.astype({"dx": str}).groupby(["dx", "id"]).day.agg(set)
    for a, b in [("6", "101"), *pairs.sample(20, random_state=0).index]:
        both = pd.concat([days[a], days[b]], axis=1, join="inner").to_numpy()
        inseparable = [one <= other or other <= one for one, other in both]
        assert pairs.share_inseparable[a, b] == pytest.approx(np.mean(inseparable))

    assert run_cli("export", "comorbidities", "--output", results.root, "--to", tmp_path / "pairs.csv").code == 0
    exported = pd.read_csv(tmp_path / "pairs.csv")
    assert exported.shrunken_risk.is_monotonic_decreasing
    assert exported.relative_risk[:2].tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("adjust", [True, False])
def test_adjustment_removes_age_confounding(tmp_path, adjust):
    rng = np.random.default_rng(0)
    age = rng.choice([25, 75], 4000)
    patient, code = np.nonzero(rng.random((4000, 40)) < np.where(age == 75, 0.2, 0.04)[:, None])
    patient, code = np.r_[patient, np.arange(4000)], np.r_[code, np.full(4000, 99)]
    pd.DataFrame({"id": patient, "dx": code, "age": age[patient]}).to_csv(tmp_path / "c.csv", index=False)
    source = {"path": str(tmp_path / "c.csv"), "patient": "id"}
    config = {
        "source": source | {"diagnoses": "dx", "system": "made_up"},
        "patients": source | {"age": "age"},
        "comorbidity": {"adjust": adjust},
        "output": {"path": str(tmp_path / "out")},
    }
    pairs = run_pipeline(config, "comorbidity").table("comorbidities").to_pandas()
    assert len(pairs) > 750
    discovered = (pairs.q_value < 0.05).sum()
    assert discovered == 0 if adjust else discovered > 400


@pytest.mark.slow
def test_comorbidity_statistics_match_events(study):
    pairs, events = study.table("comorbidities").to_pandas(), study.table("events").to_pandas()
    tests = study.facts("comorbidity")["tests"]
    assert pairs.q_value.tolist() == pytest.approx(
        stats.false_discovery_control(np.pad(pairs.p_value, (0, tests - len(pairs)), constant_values=1))[: len(pairs)]
    )
    first = events.groupby(["patient_id", "code"]).date.min().unstack()
    for row in pairs.sample(25, random_state=0).itertuples():
        a, b = first[[row.code_a, row.code_b]].dropna().to_numpy().T
        assert row.patients == len(a)
        assert row.patients_a == first[row.code_a].count()
        assert row.patients_b == first[row.code_b].count()
        assert row.share_a_first == pytest.approx((a < b).sum() / (a != b).sum())


def test_planted_comorbidities_are_detected(study):
    pairs = study.table("comorbidities").to_pandas()
    rows_by_pair = {frozenset((row.code_a, row.code_b)): row for row in pairs.itertuples()}
    for planted in [("25000", "5856"), ("4019", "4280"), ("496", "486"), ("2809", "1519")]:
        row = rows_by_pair[frozenset(planted)]
        assert row.q_value < 0.01
        assert row.lower > 1.2
        assert row.crosses_groups
    assert getattr(row, f"code_{row.first}") == "2809"


@pytest.mark.slow
def test_adjustment_removes_age_confounding_among_children(tmp_path):
    rng, patient_count = np.random.default_rng(0), 20_000
    age = rng.integers(0, 18, patient_count)
    peak_ages = np.tile([0, 1, 3, 6, 9, 12, 16], 4)
    risks = 0.01 + 0.35 * np.exp(-(((age[:, None] - peak_ages) / 1.2) ** 2))
    patient, code = np.nonzero(rng.random(risks.shape) < risks)
    planted = patient[(code == 0) & (rng.random(len(code)) < 0.3)]
    patient, code = np.r_[patient, planted], np.r_[code, np.full(len(planted), 4)]
    rows = pd.DataFrame({"id": patient, "dx": code, "age": age[patient]})
    patients = {"path": str(tmp_path / "in"), "patient": "id", "age": "age"}

    pairs = run_on_rows(tmp_path, rows, "comorbidity", patients=patients).table("comorbidities").to_pandas()

    assert get_significant_pairs(pairs) == {frozenset(("0", "4"))}
