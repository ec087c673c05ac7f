"""The clinical plan has valid codes that fit each member, and its deliveries add up to the whole plan."""

import pandas as pd
import pytest

from claims_spark import synthetic_clinical_plan
from claims_spark.synthetic import ClinicalPlan, SyntheticClaims
from claims_spark.synthetic.clinical.catalog import load_catalog
from claims_spark.terminology.demographic_limits import get_demographic_limits
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY
from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.support import run_cli

DIAGNOSIS_COLUMNS = ["dx1", "dx2", "dx3", "dx4"]
TABLE_OPTIONS = {"claims": "--to", "members": "--members", "pharmacy": "--pharmacy", "labs": "--labs"}


def generate_frame(table):
    return next(table.generate(0)).to_pandas(date_as_object=False)


@pytest.fixture(scope="module")
def plan():
    return {name: generate_frame(table) for name, table in ClinicalPlan(4000, seed=7).get_tables().items()}


@pytest.fixture(scope="module")
def members(plan):
    columns = {"coverage_start": "min", "coverage_end": "max", "birth_date": "first", "sex": "first"}
    return plan["members"].groupby("patient_id").agg(columns)


@pytest.fixture(scope="module")
def diagnoses(plan):
    return plan["claims"].melt(["patient_id", "date"], DIAGNOSIS_COLUMNS, value_name="code").dropna()


@pytest.fixture(scope="module")
def stays(plan):
    return plan["claims"].query("setting == 'inpatient'")


def find_patients(diagnoses, prefix):
    return diagnoses.patient_id[diagnoses.code.str.startswith(prefix)].unique()


def find_fills(plan, ingredient):
    fills = plan["pharmacy"]
    return fills[
        fills.ndc.isin([ndc for ndc in fills.ndc.unique() if ingredient in BUILT_IN_DIRECTORY.get_ingredients(ndc)])
    ]


def test_codes_are_valid(plan, diagnoses):
    assert set(diagnoses.code) <= get_code_system("icd10cm").descriptions.keys()
    assert set(plan["claims"].icd_procedure.dropna()) <= get_code_system("icd10pcs").descriptions.keys()
    assert set(plan["claims"].hcpcs.dropna()) <= get_code_system("hcpcs").groups.keys()
    assert all(map(get_code_system("loinc").get_description, plan["labs"].loinc.unique()))


def test_catalog_ndcs_have_their_ingredient():
    for ingredient, ndcs in load_catalog().ndcs.items():
        assert len(ndcs) > 1
        assert {";".join(BUILT_IN_DIRECTORY.get_ingredients(ndc)) for ndc in ndcs} == {ingredient}


def test_catalog_refers_only_to_its_own_entries():
    catalog = load_catalog()
    for cause in (catalog.conditions | catalog.episodes).values():
        assert cause.drugs.keys() <= catalog.drugs.keys()
        assert cause.services.keys() <= catalog.prices.keys()
    assert all(condition.labs.keys() <= catalog.tests.keys() for condition in catalog.conditions.values())
    assert all(episode.tests.keys() <= catalog.tests.keys() for episode in catalog.episodes.values())


def test_diagnoses_fit_sex_and_age(diagnoses, members):
    rows = diagnoses.join(members, on="patient_id")
    rows["age"] = (rows.date - rows.birth_date).dt.days // 365.25
    observed = rows.groupby(["code", "sex"]).age.agg(["min", "max"])
    for (code, sex), min_age, max_age in observed.itertuples():
        limits = get_demographic_limits(("icd10cm", code))
        assert limits.sex in (None, sex), code
        assert limits.min_age <= min_age <= max_age <= limits.max_age, code


def test_common_conditions_are_common(diagnoses, members):
    prevalence = {code: len(find_patients(diagnoses, code)) / len(members) for code in ("I10", "E11", "I50", "C34")}
    assert 0.4 > prevalence["I10"] > 0.2 > prevalence["E11"] > 0.06 > prevalence["I50"] > 0.01 > prevalence["C34"]


@pytest.mark.parametrize(
    ("name", "column"), [("claims", "date"), ("pharmacy", "fill_date"), ("labs", "collection_date")]
)
def test_rows_fall_within_coverage(plan, members, name, column):
    rows = plan[name].join(members, on="patient_id")
    assert rows[column].between(rows.coverage_start, rows.coverage_end).all()


@pytest.mark.parametrize(("ingredient", "code"), [("metformin", "E11"), ("levothyroxine", "E0"), ("furosemide", "I50")])
def test_drugs_fit_conditions(plan, diagnoses, ingredient, code):
    assert find_fills(plan, ingredient).patient_id.isin(find_patients(diagnoses, code)).mean() > 0.9


def test_refills_follow_supply_and_sometimes_lapse(plan):
    fills = find_fills(plan, "levothyroxine")
    intervals = (fills.groupby("patient_id").fill_date.diff().dt.days / fills.days_supply).dropna()
    assert 1 < intervals.median() < 1.3
    assert 0.002 < (intervals > 2).mean() < 0.05


def test_high_hba1c_marks_diabetes(plan, diagnoses):
    results = plan["labs"].query("loinc == '4548-4'")
    has_diabetes = results.patient_id.isin(find_patients(diagnoses, "E11"))
    assert results.result[~has_diabetes].quantile(0.95) < 6.5 < results.result[has_diabetes].median()


def test_high_hba1c_raises_emergency_care_among_diabetics(plan, diagnoses):
    levels = plan["labs"].query("loinc == '4548-4'").groupby("patient_id").result.mean()
    levels = levels[levels.index.isin(find_patients(diagnoses, "E11"))]
    acute_claims = plan["claims"].query("setting in ('inpatient', 'emergency')")
    counts = acute_claims.patient_id.value_counts().reindex(levels.index, fill_value=0)
    assert counts[levels > 9].mean() > 1.2 * counts[levels < 7.5].mean()


def test_stays_do_not_overlap_and_some_are_readmissions(stays):
    gaps = (stays.groupby("patient_id").date.shift(-1) - stays.discharge_date).dt.days
    assert (stays.discharge_date >= stays.date).all()
    assert gaps.min() > 1
    assert 0.05 < (gaps <= 30).mean() < 0.2


def generate_deliveries(table, cutoff):
    """Return the frames of `table` through the day `cutoff`, and from the next day."""
    date_ranges = ((None, cutoff.date()), ((cutoff + pd.Timedelta(days=1)).date(), None))
    return [generate_frame(table.select_dates(*date_range)) for date_range in date_ranges]


def test_deliveries_split_claims_by_billing_date():
    table = ClinicalPlan(300).get_tables()["claims"]
    whole = generate_frame(table)
    # A stay is open on the cutoff.
    cutoff = whole.date[whole.setting == "inpatient"].iloc[0]
    earlier, later = generate_deliveries(table, cutoff)
    assert earlier[["date", "discharge_date"]].max().max() <= cutoff
    assert sorted([*earlier.claim_id, *later.claim_id]) == sorted(whole.claim_id)


def test_deliveries_split_coverage_and_omit_later_deaths():
    table = SyntheticClaims(500, codes=30, health_plan=True).get_tables()["members"]
    cutoff = pd.Timestamp("2013-08-15")
    earlier, later = generate_deliveries(table, cutoff)
    whole = generate_frame(table)
    day_counts = [((spans.coverage_end - spans.coverage_start).dt.days + 1).sum() for spans in (earlier, later, whole)]
    assert earlier[["coverage_end", "death_date"]].max().max() == cutoff
    assert day_counts[0] + day_counts[1] == day_counts[2]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--clinical", "--codes", "8500"], "leave out --codes"),
        (["--labs", "l", "--system", "icd9cm"], "leave out --system icd9cm"),
        (["--labs", "l", "--pharmacy", "l"], "--labs"),
        (["--clinical", "--through", "2014-12-31"], "from 2022-01-01 to 2025-12-31"),
        (["--clinical", "--from", "2024-02-01", "--through", "2024-01-01"], "--from 2024-02-01 is after"),
    ],
)
def test_synth_rejects_invalid_clinical_options(tmp_path, monkeypatch, options, expected_text):
    monkeypatch.chdir(tmp_path)
    outcome = run_cli("synth", "--patients", 10, "--to", "c", *options)
    assert outcome.code == 2
    assert expected_text in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_synth_writes_every_table_for_one_member_and_one_day(tmp_path):
    paths = [part for name, option in TABLE_OPTIONS.items() for part in (option, tmp_path / f"{name}.csv")]
    assert run_cli("synth", "--patients", 1, "--from", "2025-12-31", *paths).code == 0
    assert all("patient_id" in pd.read_csv(tmp_path / f"{name}.csv") for name in TABLE_OPTIONS)


def test_spark_clinical_plan_matches_cli_plan(spark, tmp_path):
    paths = [part for name, option in TABLE_OPTIONS.items() for part in (option, tmp_path / name)]
    assert run_cli("synth", "--patients", 100, *paths).code == 0
    for name, frame in synthetic_clinical_plan(spark, 100).items():
        pd.testing.assert_frame_equal(frame.toArrow().to_pandas(), pd.read_parquet(tmp_path / name))


@pytest.mark.slow
def test_check_reads_monthly_deliveries_with_proposed_config(tmp_path):
    for index, date_options in enumerate([["--through", "2025-11-30"], ["--from", "2025-12-01"]]):
        paths = [part for name, option in TABLE_OPTIONS.items() for part in (option, tmp_path / name / f"{index}.csv")]
        assert run_cli("synth", "--patients", 150, *paths, *date_options).code == 0
    config = tmp_path / "study.yaml"
    config.write_text(run_cli("init", *(tmp_path / name for name in TABLE_OPTIONS)).out)
    outcome = run_cli("check", "-c", config, "--output", tmp_path / "out")

    tables = ClinicalPlan(150).get_tables()
    expected_paid = sum(generate_frame(tables[name]).paid.sum() for name in ("claims", "pharmacy"))
    assert f"Paid in all: {expected_paid:,.2f}" in outcome.out
    assert "Nothing was rejected." in outcome.out
