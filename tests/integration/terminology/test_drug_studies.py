"""Drugs in `check`, in the vectors and in identification."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from claims_spark.prediction.datasets.cohorts import Cohorts
from tests.helpers.drug_plan import UNLISTED_NDC, list_packages, write_product_file
from tests.helpers.support import (
    build_input_config,
    read_sorted_frame,
    run_cli,
    run_pipeline,
    run_with_config,
    write_input_file,
)

pytestmark = pytest.mark.slow

TREATMENTS = {
    "E119": ["metformin", "metformin;sitagliptin", "sitagliptin"],
    "E039": ["levothyroxine"],
    "E785": ["atorvastatin", "simvastatin"],
    "J45909": ["albuterol"],
    "I10": ["lisinopril"],
}


@pytest.fixture(scope="module")
def claims():
    """Each patient has two diseases, and a package of a drug for each. A tenth also have an unlisted NDC."""
    rng = np.random.default_rng(0)
    rows = [(patient, "", "", UNLISTED_NDC) for patient in range(0, 1500, 10)]
    for patient in range(1500):
        for disease in rng.choice(list(TREATMENTS), 2, replace=False):
            drug = rng.choice(TREATMENTS[disease])
            rows.append((patient, disease, drug, rng.choice(list_packages(drug)[:8])))
    return pd.DataFrame(rows, columns=["id", "dx", "drug", "ndc"])


def build_config(directory, claims, **sections):
    write_input_file(directory, "claims.csv", claims.to_csv(index=False))
    return build_input_config(directory, {"system": "icd10cm", "other_codes": {"ndc": "ndc"}}, **sections)


def run_cohort(directory, claims, groupings=(), **prediction):
    """Return the results, and the names of each target's inputs."""
    prediction |= {"min_codes": 0, "min_patients": 20}
    results = run_pipeline(build_config(directory, claims, prediction=prediction, groupings=list(groupings)), "cohort")
    (file,) = (directory / "out").glob("store/**/cohorts/*.parquet")
    cohorts = Cohorts.from_table(pq.read_table(file))
    return results, {target.name: set(target.features.names) for target in cohorts.targets}


@pytest.fixture(scope="module")
def vectors(claims, tmp_path_factory):
    config = build_config(tmp_path_factory.mktemp("vectors"), claims, embedding={"dimensions": 8, "ridge": 0.005})
    return run_pipeline(config, "comorbidity")


def test_check_reports_recognized_fills(claims, tmp_path):
    config = build_config(tmp_path, claims)
    assert (
        f"{(claims.ndc != UNLISTED_NDC).mean():.1%} of the {len(claims):,} fills"
        in run_with_config("check", config).out
    )
    config["groupings"] = write_product_file(tmp_path / "product.txt", ("99990-1234", "TIRZEPATIDE", ""))
    assert json.loads(run_with_config("check", config, "--json").out)["drugs"]["recognized_share"] == 1


def test_embeddings_count_patients_by_ingredient(vectors, claims):
    expected = claims[claims.drug != ""].assign(drug=lambda rows: rows.drug.str.split(";")).explode("drug")
    rows = vectors.table("embeddings").to_pandas().query("system != 'icd10cm'").set_index("code")
    assert rows.patients.to_dict() == expected.groupby("drug").id.nunique().to_dict() | {UNLISTED_NDC: 150}


def test_comorbidities_pair_ingredients(vectors, claims):
    rows = vectors.table("comorbidities").to_pandas().query("code_a == 'E119' and code_b == 'metformin'")
    assert rows.patients.tolist() == [claims.drug.str.contains("metformin").sum()]


@pytest.mark.parametrize(("query", "disease"), [("Metformin", "E119"), ("statins", "E785"), ("0173-0682-20", "J45909")])
def test_neighbors_accepts_a_drug(vectors, query, disease):
    neighbors = json.loads(run_cli("neighbors", query, "--output", vectors.root, "--json").out)["neighbors"]
    assert next(row["code"] for row in neighbors if row["system"] == "icd10cm") == disease


def test_proxy_audit_keeps_the_drugs_of_an_identified_disease(claims, tmp_path):
    results, inputs = run_cohort(tmp_path, claims, targets=["E03"], exclude_proxies=True)
    assert "ingredient:levothyroxine" in inputs["E03"]
    assert len(results.table("proxies")) == 0


def test_target_hides_every_concept_of_its_codes(claims, tmp_path):
    (tmp_path / "groups.csv").write_text("code,group\nE119,Endocrine\nE039,Endocrine\n")
    groupings = [{"path": str(tmp_path / "groups.csv")}]
    _, inputs = run_cohort(tmp_path, claims, groupings, targets=["E11", "I10", "atorvastatin", "metformin"])
    concepts = {"group:Endocrine", "drug_class:HMG-CoA Reductase Inhibitor", "ingredient:sitagliptin"}
    assert concepts <= inputs["I10"]
    assert concepts - inputs["E11"] == {"group:Endocrine"}
    assert concepts - inputs["atorvastatin"] == {"drug_class:HMG-CoA Reductase Inhibitor"}
    assert concepts - inputs["metformin"] == {"ingredient:sitagliptin"}


def test_exclude_accepts_a_class(claims, tmp_path):
    _, inputs = run_cohort(tmp_path, claims, targets=["I10"], exclude=["statin"])
    assert not [name for name in inputs["I10"] if "statin" in name or "HMG" in name]
    assert inputs["I10"].isdisjoint(f"ndc:{ndc}" for ndc in list_packages("atorvastatin"))


def test_engines_agree_on_the_roll_up(spark, vectors, claims, tmp_path):
    results = run_pipeline(build_config(tmp_path, claims), "cooccurrence", engine="spark")
    pd.testing.assert_frame_equal(*(read_sorted_frame(each, "cooccurrences") for each in (results, vectors)))
