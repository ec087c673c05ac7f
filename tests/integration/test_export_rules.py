"""No count of 1 to 10 patients, and no patient's bill, follows from a shareable export or from two monthly ones."""

import csv
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from claims_spark.analysis.comorbidity.statistics import compute_crude_association
from claims_spark.outputs.schemas import get_public_tables
from claims_spark.privacy.cell_suppression import get_count_range, round_count
from claims_spark.privacy.export_rules import ExportContext
from tests.helpers.support import build_input_config, run_cli, run_ingest_stage, run_pipeline, write_input_file

CODES = "4019 25000 2724 4280 496 486 311 2449 2859 53081 5990 42731 4011 3051 78650 7242".split()
TARGET = "5856"
SEEDS = st.integers(0, 2**32 - 1)
# Skip shrinking: a seed has no simpler form, and each example is a full pipeline run.
PIPELINE_RUN_SETTINGS = settings(phases=[Phase.generate])


def perturb_mask(rng, has_code):
    """Return a copy of the boolean mask `has_code` with a few entries flipped."""
    copy = has_code.copy()
    for value in (True, False):
        copy[rng.permutation(np.flatnonzero(has_code == value))[: rng.choice([0, 1, 3, 10, 11, 40])]] = not value
    return copy


def write_claims(directory, members, rng):
    """Write claims from `members`, a patient mask for each code. A few patients have a later repeat claim."""
    rows = []
    for code, has_code in members.items():
        patients = np.flatnonzero(has_code)
        repeat_patients = rng.permutation(patients)[: rng.choice([0, 2, 30])]
        days = np.r_[rng.integers(0, 40, len(patients)), rng.choice([45, 400], len(repeat_patients))]
        rows.append(
            pd.DataFrame(
                {"id": np.r_[patients, repeat_patients], "dx": code, "day": np.datetime64("2012-01-01") + days}
            )
        )
    claims = pd.concat(rows, ignore_index=True).assign(paid=10)
    write_input_file(directory, "claims.csv", claims.to_csv(index_label="claim"))
    return {"system": "icd9cm", "date": "day", "claim": "claim", "amount": "paid"}


def generate_small_cell_masks(rng, patients):
    """Generate nearly nested, disjoint or complementary code masks, which produce many small cells."""
    target = rng.random(patients) < 0.3
    members = {TARGET: target, CODES[0]: perturb_mask(rng, np.ones(patients, bool))}
    members[CODES[1]] = rng.random(patients) < np.where(target, 0.6, 0.2)
    members[CODES[2]] = rng.random(patients) < np.where(target, 0.06, 0.006)
    members[CODES[3]] = rng.random(patients) < np.where(target, 0.5, 0.1)
    for code in CODES[4:]:
        model = list(members.values())[rng.integers(len(members))]
        choices = [model, model, ~model, model & (rng.random(patients) < 0.2), rng.random(patients) < 0.03]
        members[code] = perturb_mask(rng, choices[rng.integers(len(choices))])
    return members


@dataclass
class Totals:
    """Counts that the recipient of an export is assumed to know exactly."""

    patients: int
    of_code: dict[str, int]
    cohort: dict[str, int]

    @classmethod
    def from_results(cls, results):
        events = results.table("events").to_pandas()
        steps = results.table("attrition").to_pylist() if "attrition" in results else []
        return cls(
            events.patient_id.nunique(),
            events.groupby("code").patient_id.nunique().to_dict(),
            {step["rule"]: step["patients"] for step in steps},
        )


def export_table(results, table, *arguments):
    file = f"{results.root}-{table}.csv"
    result = run_cli("export", table, "--output", results.root, "--to", file, *arguments)
    assert result.code == 0, result.err
    return pd.read_csv(file, dtype=dict.fromkeys(("code", "code_a", "code_b", "target"), str))


def is_small(count):
    return 0.5 < count < 10.5


def build_contingency_counts(both, a, b, total):
    return [both, a - both, b - both, total - a - b + both]


#: The key and the counts of each shareable table about codes.
MONTHLY_TABLES = {
    "embeddings": (["code"], ["patients"]),
    "clusters": (["code"], ["patients"]),
    "cluster_summaries": (["cluster"], ["patients"]),
    "cooccurrences": (["code_a", "code_b"], ["patients", "weight"]),
    "comorbidities": (["code_a", "code_b"], ["patients", "patients_a", "patients_b"]),
    "episode_costs": (["code"], ["patients", "episodes"]),
}


@pytest.fixture(scope="module")
def monthly_exports(tmp_path_factory):
    """Exports by month, table and `--min-patients`. In December one new patient has one bill for each code."""
    directory, rng = tmp_path_factory.mktemp("months"), np.random.default_rng(0)
    prevalences = np.geomspace(0.02, 0.6, len(CODES))
    patients, code_indices = np.nonzero(rng.random((900, len(CODES))) < prevalences)
    november = pd.DataFrame({"id": patients, "dx": np.array(CODES)[code_indices], "day": "2023-11-15"})
    december = pd.concat([november, pd.DataFrame({"id": 900, "dx": CODES, "day": "2023-12-15"})], ignore_index=True)
    december["paid"] = rng.integers(2_000, 90_000, len(december)) / 100
    source = {"system": "icd9cm", "date": "day", "claim": "claim", "amount": "paid"}
    sections = {"cooccurrence": {"window": "patient"}, "clustering": {"k": 3, "stability_runs": 0}}
    exports = {}
    for month, claims in {"november": december[: len(november)], "december": december}.items():
        write_input_file(directory, "claims.csv", claims.to_csv(index_label="claim"))
        results = run_pipeline(
            build_input_config(directory, source, embedding={"dimensions": 4}, **sections), "comorbidity", "episodes"
        )
        for table, (key, _) in MONTHLY_TABLES.items():
            for min_patients in (0, 11):
                rows = export_table(results, table, "--min-patients", min_patients)
                exports[month, table, min_patients] = rows.set_index(key).sort_index()
    return exports


def subtract_months(exports, table, min_patients, columns):
    return (
        exports["december", table, min_patients][columns] - exports["november", table, min_patients][columns]
    ).dropna()


@pytest.mark.slow
@pytest.mark.parametrize("table", MONTHLY_TABLES)
def test_monthly_difference_hides_single_patient(monthly_exports, table):
    columns = MONTHLY_TABLES[table][1]

    exact, shared = (subtract_months(monthly_exports, table, min_patients, columns) for min_patients in (0, 11))

    assert (exact == 1).any(axis=None)
    assert len(shared) > 0
    assert (shared % 10 == 0).all(axis=None)


@pytest.mark.slow
def test_monthly_difference_hides_single_bill(monthly_exports):
    exact, shared = (subtract_months(monthly_exports, "episode_costs", minimum, "cost") for minimum in (0, 11))

    assert len(shared) >= 10
    assert (shared % 10 == 0).all()
    assert ((shared - exact).dropna().abs() > 0.005).all()


@pytest.mark.slow
def test_average_cost_is_derived_from_rounded_values(monthly_exports):
    rows = monthly_exports["december", "episode_costs", 11]

    expected = [float(f"{row.cost / row.patients:.2g}") if row.patients > 20 else np.nan for row in rows.itertuples()]

    np.testing.assert_array_equal(rows.cost_per_patient, expected)


@pytest.mark.slow
def test_shared_risks_bracket_exact_adjusted_risks(monthly_exports):
    shared = monthly_exports["december", "comorbidities", 11]
    exact = monthly_exports["december", "comorbidities", 0].loc[shared.index]
    is_common = exact.patients >= 100

    assert (shared.lower <= exact.lower * 1.01).all()
    assert (shared.upper >= exact.upper * 0.99).all()
    assert (shared.q_value >= exact.q_value * 0.99).all()
    assert is_common.any()
    assert shared.relative_risk[is_common].tolist() == pytest.approx(exact.relative_risk[is_common].tolist(), rel=0.2)


def apply_export_rule(table, columns, patient_count=10_000, min_patients=11):
    """Return the shared form of one row of `table`, in which only `columns` are filled."""
    declaration = get_public_tables()[table]
    codes = pa.table({"system": ["icd9cm"], "code": ["486"], "patients": [3]})
    context = ExportContext(patient_count, codes, min_patients, {"tests": 1000})
    return declaration.export_rule(pa.Table.from_pylist([columns], declaration.schema), context).to_pylist()


def share_pair(both, with_a, with_b, total):
    statistics = compute_crude_association(*np.array([[both], [with_a], [with_b]]), total)
    columns = {name: values[0] for name, values in vars(statistics).items()}
    return apply_export_rule(
        "comorbidities", columns | {"patients": both, "patients_a": with_a, "patients_b": with_b}, total
    )


@given(st.integers(3, 60), st.lists(st.integers(0, 90), min_size=3, max_size=3), SEEDS)
def test_pair_statistics_are_equal_for_counts_that_round_alike(both_tens, gaps, seed):
    only_a, only_b, neither = np.array(gaps) + 2
    centers = 10 * (both_tens + np.array([0, only_a + only_b, only_b, only_a + 2 * only_b + neither]))
    counts = centers + np.random.default_rng(seed).integers(-5, 5, 4)

    assert share_pair(*counts.tolist()) == share_pair(*centers.tolist())


def test_strong_pair_stays_significant_after_rounding():
    (pair,) = share_pair(203, 1_004, 498, 10_000)

    assert pair["relative_risk"] == pytest.approx((203 / 1_004) / (295 / 8_996), rel=0.05)
    assert pair["q_value"] < 1e-50


def test_proxy_hides_few_missed_cases():
    def share_proxy(patients, cases, all_cases):
        columns = {"patients": patients, "precision": cases / patients, "recall": cases / all_cases}
        return apply_export_rule("proxies", columns)

    assert share_proxy(398, 397, 401) == share_proxy(400, 400, 400)
    assert share_proxy(240, 180, 600)[0]["recall"] == 0.3


def test_fractional_weight_hides_single_patient():
    (before,), (after,) = (
        apply_export_rule("cooccurrences", {"patients": patients, "weight": weight})
        for patients, weight in [(41, 20.31), (42, 20.87)]
    )

    assert before["weight"] == after["weight"] == 20


def test_ablation_is_rounded():
    (row,) = apply_export_rule("ablation", {"patients": 127, "roc_auc_drop": 311 / (97 * 703), "rank": 3})

    assert row["patients"] == 130
    assert row["roc_auc_drop"] == 0.0046
    assert row["rank"] == 3


def test_export_suppresses_rare_codes():
    (code,) = apply_export_rule("embeddings", {"patients": 50, "same_as": "icd9cm:486"})
    pairs = apply_export_rule("cooccurrences", {"patients": 50, "system_a": "icd9cm", "code_a": "486"})

    assert code["same_as"] is None
    assert pairs == []


@pytest.mark.parametrize("table", [name for name, table in get_public_tables().items() if table.export_rule])
def test_export_drops_row_of_ten_patients(table):
    assert apply_export_rule(table, {"patients": 10}) == []


@given(st.integers(1, 120), st.integers(0, 500))
def test_count_range_lists_counts_that_round_alike(min_patients, excess):
    count = min_patients + excess
    rounded = round_count(count, min_patients)

    alike = [other for other in range(min_patients, 900) if round_count(other, min_patients) == rounded]

    assert get_count_range(count, min_patients) == (alike[0], alike[-1])
    assert alike[0] <= rounded <= alike[-1]
    assert len(alike) >= min_patients - 1
    assert rounded % 10 == 0


def test_csv_export_escapes_formulas_but_not_numbers(tmp_path):
    formulas = ["-2+3", "-2-3", "=1+1", "+1", "@SUM(A1)", "-1e3*A1"]
    harmless = ["-2", "-2.5", "A-1"]
    write_input_file(tmp_path, "claims.csv", "id,dx\n" + "".join(f"{patient},486\n" for patient in formulas + harmless))
    results = run_ingest_stage(tmp_path, {"system": "icd9cm"})
    assert run_cli("export", "events", "--output", results.root, "--to", tmp_path / "events.csv").code == 0
    with (tmp_path / "events.csv").open() as file:
        assert {row["patient_id"] for row in csv.DictReader(file)} == {
            *(f"'{formula}" for formula in formulas),
            *harmless,
        }
