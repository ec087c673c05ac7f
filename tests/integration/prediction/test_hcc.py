"""CMS-HCC and HHS-HCC scores, as inputs and as baselines."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import risk_adjustment_model

from benchmarks.hcc import generate_members, score_with_family, score_with_package
from claims_spark import Results
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.models.registry import select_estimators
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.path import StoragePath
from claims_spark.terminology import hcc
from claims_spark.terminology.concepts import find_concepts
from claims_spark.terminology.groupings import Grouping
from tests.helpers.generated_claims import (
    CODES,
    INDEX,
    SOURCE,
    build_forecast_config,
    generate_visits,
    get_model_directory,
    write_csv,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

pytestmark = pytest.mark.slow

MEMBER_COUNT = 600
#: Each of these codes is too rare to have a column.
RARE_CONDITIONS = ["I50.22", "N18.6", "C34.90", "G35", "B20", "K74.60", "F20.9", "E84.0", "D57.1", "G12.21"]


def build_members(*code_lists, age=70, sex="F"):
    columns = {
        "age": pa.array([age] * len(code_lists), pa.int32()),
        "sex": pa.array([sex] * len(code_lists), pa.string()),
    }
    return pa.RecordBatch.from_pydict(columns | {"codes": pa.array(code_lists, pa.list_(pa.string()))})


@pytest.mark.parametrize("column", [0, 1], ids=list(hcc.HCC_MODELS))
def test_scores_equal_package_on_random_members(column):
    members = generate_members(1000, seed=column, code_type_count=3)
    expected = score_with_package(members)[:, column]
    assert len(np.unique(expected)) > 300
    np.testing.assert_allclose(score_with_family(members)[:, column], expected, rtol=1e-5)


def test_age_and_sex_edits_equal_package():
    codes = ["D66", "J449", "C50911", "P270", "F3481", "E1010", "C9100", "Q894", "P0701", "Z3800"]
    ages = [0, 1, 2, 5, 6, 17, 18, 19, 20, 21, 49, 50, 64, 65, 99]
    code_lists = [[f"icd10cm:{code}"] for code in codes]
    batches = [build_members(*code_lists, age=age, sex=sex) for age in ages for sex in "FM"]
    (members,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    np.testing.assert_allclose(score_with_family(members), score_with_package(members), rtol=1e-5)


def test_icd9_and_retired_codes_score_as_their_equivalents():
    equivalents = {"icd9cm:42822": "I5022", "icd9cm:25040": "E1129", "icd10cm:N183": "N1830", "icd10cm:I482": "I4820"}
    scores = score_with_family(build_members(*([token] for token in equivalents)))
    expected = score_with_package(build_members(*([f"icd10cm:{code}"] for code in equivalents.values())))
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_truncated_code_has_no_hcc():
    scores = score_with_family(build_members(["icd9cm:428", "icd10cm:I50"]))
    np.testing.assert_allclose(scores, score_with_package(build_members([])), rtol=1e-5)


def build_config(directory, code_length=None, has_patients=True):
    """Return a study in which the members with one of RARE_CONDITIONS are admitted."""
    rng = np.random.default_rng(0)
    ids = np.array([f"p{index}" for index in range(MEMBER_COUNT)])
    cases = ids[: MEMBER_COUNT // 4]
    visits = [
        generate_visits(ids, 12, -729, 730, codes=[code for code in CODES if code not in ("E11.9", "J45.909")]),
        generate_visits(cases, 1, -300, -1, codes=RARE_CONDITIONS),
    ]
    stays = generate_visits(cases, 1, 1, 365).assign(setting="inpatient")
    claims = pd.concat([pd.concat(visits).assign(setting="office"), stays])
    source = {"path": write_csv(directory, "claims.csv", claims.assign(dx=claims.dx.str[:code_length]))}
    members = pd.DataFrame({"id": ids, "age": rng.integers(66, 70, len(ids)), "sex": rng.choice(["F", "M"], len(ids))})
    patients = {"path": write_csv(directory, "members.csv", members), "patient": "id", "age": "age", "sex": "sex"}
    config = build_forecast_config(directory, SOURCE | source | {"setting": "setting"})
    config["prediction"] |= {"targets": [{"name": "admission", "setting": "inpatient"}], "min_patients": 40}
    config["prediction"]["models"] = ["logistic", "cms_hcc", "hhs_hcc"]
    return config | ({"patients": patients} if has_patients else {})


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    config = build_config(tmp_path_factory.mktemp("hcc"))
    return config, run_pipeline(config, "evaluate")


def score_members(study, as_of=INDEX):
    config, results = study
    return run_with_config("score", config, "--model", get_model_directory(results, "logistic"), "--as-of", as_of)


@pytest.fixture
def reloaded_package():
    """Make the test, and those after it, load the package's models again."""
    hcc.load_hcc_model.cache_clear()
    yield risk_adjustment_model
    hcc.load_hcc_model.cache_clear()


def test_baselines_and_inputs_find_rare_conditions(study):
    metrics = study[1].table("metrics").to_pandas().query("metric == 'roc_auc'").set_index("model")
    assert set(metrics.index) == {"logistic", "cms_hcc", "hhs_hcc"}
    assert metrics.value.min() > 0.95


def test_reason_gives_scores_in_words(study):
    result = score_members(study)
    assert result.code == 0, result.err
    scores = Results(study[1].root).table("scores").to_pandas().nlargest(20, "probability")
    assert scores.reasons.str[0].str.fullmatch(r"CMS-HCC score \d+\.\d\d and HHS-HCC score \d+\.\d\d").all()


def test_score_refuses_changed_package_rules(study, reloaded_package, monkeypatch):
    monkeypatch.setattr(reloaded_package.MedicareModelV28, "_determine_payment_count_category", lambda *_: None)
    result = score_members(study, "2020-01-31")
    assert result.code == 3
    assert "install risk-adjustment-model==" in result.err


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"code_length": 3}, "three-character codes"), ({"has_patients": False}, "ages and sexes")],
)
def test_inapplicable_baseline_is_refused_by_cause(tmp_path, options, expected):
    message = get_error_message(build_config(tmp_path, **options), "train")
    assert "the model cms_hcc needs" in message
    assert expected in message


def test_registries_do_not_import_package():
    script = "import sys, claims_spark.prediction.models.registry; sys.exit('risk_adjustment_model' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_diagnosis_has_its_hccs_among_concepts():
    concepts = find_concepts(("icd10cm", "I509"), Grouping(), ["diagnoses"])
    assert {name.split()[0] for system, name in concepts if system == "hcc"} == {"HCC226", "HHS_HCC130"}


def test_baselines_are_defaults_where_scores_are_inputs(study):
    features = read_model(StoragePath.parse(get_model_directory(study[1], "logistic"))).metadata.features
    config = PredictionConfig(targets=["I50"], forecast={"index_date": INDEX})
    assert {"cms_hcc", "hhs_hcc"} <= {estimator.name for estimator in select_estimators(config, features)}
