"""Results on the public datasets of docs/benchmarks.md, compared with a pandas reference."""

import itertools
import json
import os
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
import yaml

from benchmarks import meps
from claims_spark import Results
from claims_spark.config.root import ReferenceFile
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.storage.path import StoragePath
from tests.helpers.pandas_reference import assert_feature_rows_match_reference, build_target_configs
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import read_event_tuples, run_cli, run_pipeline

DATA = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
pytestmark = [
    pytest.mark.public_data,
    pytest.mark.skipif(not DATA.exists(), reason="CLAIMS_SPARK_DATA is not an existing directory"),
]


def read_csv_files(pattern, **options):
    return pd.concat((pd.read_csv(file, dtype=str, **options) for file in DATA.glob(pattern)), ignore_index=True)


def melt_events(rows, patient, days, system, columns):
    codes = rows.filter(regex=columns).stack().dropna().str.strip(" -").droplevel(1)
    days = pd.Series("", rows.index) if days is None else pd.to_datetime(days, format="mixed").dt.strftime("%Y-%m-%d")
    # Iterating over a Series of Arrow strings is many times slower than over a list.
    events = zip(rows[patient][codes.index].tolist(), days[codes.index].tolist(), codes.tolist(), strict=True)
    return {(patient_id, day, system, code) for patient_id, day, code in events if code}


def read_expected_events(dataset):
    if dataset.startswith("desynpuf"):
        rows = read_csv_files(f"{dataset}/*")
        days = rows.CLM_FROM_DT.fillna(rows.get("CLM_ADMSN_DT", ""))
        return melt_events(rows, "DESYNPUF_ID", days, "icd9cm", "^(LINE_)?ICD9_DGNS") | melt_events(
            rows, "DESYNPUF_ID", days, "icd9proc", "ICD9_PRCDR_CD_1"
        )
    if dataset == "cms_rif":
        # An X at the end of a code, as in M8000X, is only padding.
        rows = read_csv_files("cms_rif/*", sep="|").fillna("").replace(r"^([A-Z]\d{4})X$", r"\1", regex=True)
        return melt_events(rows, "BENE_ID", rows.CLM_FROM_DT, "icd10cm", r"^(PRNCPAL|ICD|LINE_ICD)_DGNS_(E_)?CD\d*$")
    if dataset == "mimic3_demo":
        rows = read_csv_files("mimic3_demo/DIAG*").merge(
            read_csv_files("mimic3_demo/ADM*"), on=["subject_id", "hadm_id"]
        )
        return melt_events(rows, "subject_id", rows.admittime, "icd9cm", "icd9_code")
    if dataset == "omop":
        rows = read_csv_files("omop/*")
        return melt_events(rows, "person_id", rows.condition_start_date, "omop", "^condition_concept_id")
    rows = read_csv_files("nhds2010/*")
    diagnoses = melt_events(rows, "record_id", None, "icd9cm", r"^dx\d")
    return diagnoses | melt_events(rows, "record_id", None, "icd9proc", r"^pc\d")


def assert_equal_events(results, expected):
    """Compare by set differences, because pytest's diff of two lists of a million rows takes hours."""
    actual = read_event_tuples(results)
    assert sorted(expected.symmetric_difference(actual))[:10] == []
    assert len(actual) == len(expected)


def propose_config(path, output):
    return yaml.safe_load(run_cli("init", DATA / path).out) | {"output": {"path": str(output)}}


@pytest.mark.parametrize(
    ("dataset", "engine"),
    [
        *itertools.product(["nhds2010", "desynpuf/inpatient", "desynpuf/layouts", "omop"], ["embedded", "spark"]),
        ("cms_rif", "spark"),
        ("mimic3_demo", "spark"),
    ],
)
def test_events_match_pandas_reference(request, tmp_path, dataset, engine):
    if engine == "spark":
        request.getfixturevalue("spark")
    results = run_pipeline(propose_config(dataset, tmp_path / "out"), "ingest", engine=engine)
    assert_equal_events(results, read_expected_events(dataset))


@pytest.mark.parametrize(("path", "stages"), [("meps_plan/claims.csv.gz", []), ("meps_plan", ["ingest"])])
def test_proposed_meps_config_runs_unedited(tmp_path, monkeypatch, path, stages):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(run_cli("init", DATA / path).out)
    check_result = run_cli("check", "-c", "study.yaml", "--json")
    assert check_result.code == 0, check_result.err
    run_result = run_cli("run", "-c", "study.yaml", *stages)
    assert run_result.code == 0, run_result.err

    results = Results("out")
    paid = sum(results.table("claims")["amount"].to_pylist())
    assert paid == Decimal(str(json.loads(check_result.out)["paid"])) == Decimal("479892798.04")
    assert ("patients" in results) == (path == "meps_plan")
    rows = read_csv_files("meps_plan/claims.csv.gz")
    expected = melt_events(rows[rows.icd == "9"], "member", rows.date, "icd9cm", r"^dx\d")
    expected |= melt_events(rows[rows.icd == "10"], "member", rows.date, "icd10cm", r"^dx\d")
    assert_equal_events(results, expected)


def test_meps_forecast_cohort_matches_pandas_reference(tmp_path):
    claims, members = (
        read_csv_files(f"meps/{name}.csv.gz").query("member.str.startswith('16-')") for name in ("claims", "members")
    )
    claims.to_csv(tmp_path / "claims.csv", index=False)
    members.to_csv(tmp_path / "members.csv", index=False)
    index_date, category, high_cost = "2011-12-31", "250", 15_000
    config = {
        "source": meps.SOURCE | {"path": str(tmp_path / "claims.csv"), "setting": "setting"},
        "patients": {"path": str(tmp_path / "members.csv"), "patient": "member"}
        | {"coverage_start": "start", "coverage_end": "end"},
        "output": {"path": str(tmp_path / "out")},
        # MEPS records no deaths, which are the last of these targets.
        "prediction": {
            "forecast": {"index_date": index_date},
            "targets": build_target_configs(category, high_cost)[:-1],
        },
    }

    feature_rows = read_stored_feature_rows(run_pipeline(config, "cohort"))

    claims = claims.rename(columns={"member": "id"}).astype({"paid": float})
    members = members.rename(columns={"member": "id"})
    assert_feature_rows_match_reference(feature_rows, claims, members, index_date, category, high_cost)


def test_ahrq_grouping_files_load_unmodified():
    files = [ReferenceFile(path=str(file)) for file in (DATA / "ahrq_ccs").iterdir()]
    grouping = read_groupings(files, ["icd9cm"], StoragePath.parse)
    assert [len(set(grouping.get_table(system).values())) for system in ("icd9cm", "icd9proc")] == [283, 231]
    assert [grouping.get_main_group(*code).split()[0] for code in (("icd10cm", "N186"), ("icd9cm", "5856"))] == [
        "158",
        "158",
    ]


def test_nhds_embedding_quality_meets_thresholds(tmp_path):
    config = propose_config("nhds2010", tmp_path / "out") | {"embedding": {"masked_recall": True}}
    # The thresholds are those of the diagnoses.
    del config["source"]["procedures"]

    def compute_mean_metrics(override, seeds):
        summaries = [
            run_pipeline(config | {"seed": seed}, "embed", "--set", f"embedding.{override}").facts("embed")
            for seed in seeds
        ]
        return pd.DataFrame(summary["masked_recall"] | {"ccs": summary["relatedness"]} for summary in summaries).mean()

    glove = compute_mean_metrics("objective=glove", seeds=[0])
    # Which patients and codes a seed hides moves the difference in macro recall by about 0.006.
    prior, default = metrics = [compute_mean_metrics(override, seeds=range(3)) for override in ("prior=0.6", "prior=0")]
    neighbors = Results(tmp_path / "out").embeddings().neighbors("585.6")
    assert glove["ccs"] >= 0.146
    assert default["ccs"] >= 0.27, default
    assert default["macro"] >= 0.23, default
    assert default["micro"] >= 0.38, default
    assert prior["ccs"] >= 0.45, metrics
    assert prior["macro"] >= default["macro"] - 0.01, metrics
    assert neighbors.description.str.contains("kidney|renal|dialysis", case=False).sum() >= 7
