"""`validate` recognizes the patients who trained a model, and reports the excluded patient counts."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.prediction.datasets.training_ids import TRAINING_IDS_FILE
from tests.helpers.monitored_plan import TRAINING_DATE, make_plan, train_models, write_plan
from tests.helpers.report_parser import read_html
from tests.helpers.support import run_with_config

CLAIMS, MEMBERS = make_plan(1500)


@pytest.fixture(scope="module")
def training_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("training")


@pytest.fixture(scope="module")
def model(training_directory):
    return train_models(write_plan(training_directory, CLAIMS, MEMBERS))["admission"]


@pytest.fixture(scope="module")
def training_patient_count(training_directory, model):
    steps = Results(training_directory / "out").table("attrition").to_pandas().query("target == 'admission'")
    return steps.set_index("rule").patients[["train patients", "validation patients"]].sum()


def rewrite_ids(rewrite):
    return (rows.assign(id=rewrite(rows.id.str)) for rows in (CLAIMS, MEMBERS))


def run_validate(config, model):
    outcome = run_with_config("validate", config, "--model", model)
    assert outcome.code == 0, outcome.err
    results = Results(config["output"]["path"])
    (batch,) = results.manifest.batches.values()
    return batch.summary, results.table("validation").to_pandas().set_index("metric")


def keep_only_hashes(model, directory):
    """Copy the output that holds `model`, with its list of training patients as model format 2 stored it."""
    shutil.copytree(Path(model).parents[1], directory, symlinks=True)
    (file,) = directory.glob(f"learners/*/{TRAINING_IDS_FILE}")
    pd.read_parquet(file, columns=["hashes"]).to_parquet(file, index=False)
    return directory / "models" / Path(model).name


@pytest.mark.parametrize(
    "rewrite",
    [lambda ids: ids.lower(), pytest.param(lambda ids: ids.replace("M", "m-"), marks=pytest.mark.slow)],
    ids=["lower case", "punctuation"],
)
def test_validate_excludes_training_patients_with_respelled_ids(tmp_path, model, training_patient_count, rewrite):
    summary, metrics = run_validate(write_plan(tmp_path, *rewrite_ids(rewrite)), model)

    assert metrics.patients["roc_auc"] == len(MEMBERS) - training_patient_count
    assert summary["patient_counts"]["trained_model"] == training_patient_count
    assert f"{training_patient_count:,} who trained this model" in summary["note"]


def test_validate_keeps_other_plan_with_same_ids(tmp_path, model, training_patient_count):
    summary, metrics = run_validate(write_plan(tmp_path, *make_plan(1500, seed=1)), model)

    assert metrics.patients["roc_auc"] > 0.97 * len(MEMBERS)
    counts = summary["patient_counts"]
    assert counts["evaluated"] == metrics.patients["roc_auc"]
    assert counts["id_collisions"] + counts["trained_model"] == training_patient_count


@pytest.mark.slow
def test_validate_excludes_training_patients_with_corrected_sex(tmp_path, model, training_patient_count):
    members = MEMBERS.assign(sex=MEMBERS.sex.mask(MEMBERS.index < 100, "F"))

    summary, _ = run_validate(write_plan(tmp_path, CLAIMS, members), model)

    assert summary["patient_counts"]["trained_model"] == training_patient_count


@pytest.mark.slow
@pytest.mark.parametrize("has_only_hashes", [False, True])
def test_validate_uses_held_out_fold_for_respelled_ids(tmp_path, has_only_hashes):
    config = write_plan(tmp_path / "upper", CLAIMS, MEMBERS)
    config["prediction"]["cross_validate"] = True
    config["output"]["path"] = str(tmp_path / "trained")
    model = train_models(config)["admission"]
    model = keep_only_hashes(model, tmp_path / "copy") if has_only_hashes else model
    if has_only_hashes:
        lower_case = write_plan(tmp_path / "lower", *rewrite_ids(lambda ids: ids.lower()))
    else:
        lower_case = write_plan(tmp_path / "lower", *rewrite_ids(lambda ids: ids.replace("M", "m ")))

    _, expected = run_validate(write_plan(tmp_path / "same", CLAIMS, MEMBERS), model)
    summary, metrics = run_validate(lower_case, model)

    assert summary["patient_counts"]["held_out_by_fold"] == len(MEMBERS)
    assert metrics.value["brier"] == pytest.approx(expected.value["brier"], rel=1e-9)


@pytest.mark.slow
def test_validate_defaults_to_latest_complete_horizon(tmp_path, model):
    claims = pd.concat([CLAIMS, CLAIMS.assign(date=CLAIMS.date + pd.DateOffset(years=2), claim=CLAIMS.claim + "b")])
    members = MEMBERS.assign(end=pd.Timestamp("2024-12-31"))

    summary, _ = run_validate(write_plan(tmp_path, claims, members), model)

    assert pd.Timestamp(summary["as_of"]).date() > TRAINING_DATE
    assert abs(pd.Timestamp(summary["as_of"]) - pd.Timestamp("2023-12-31")).days <= 1


@pytest.mark.slow
def test_validate_reports_exact_counts_in_json_and_rounded_counts_in_html(tmp_path, model, training_patient_count):
    members = MEMBERS.assign(start=MEMBERS.start.mask(MEMBERS.index < 7, pd.Timestamp("2023-06-01")))
    config = write_plan(tmp_path, CLAIMS, members) | {"report": {"enabled": True}}

    outcome = run_with_config("validate", config, "--model", model, "--json")

    assert '"not_eligible": 7' in json.dumps(json.loads(outcome.out))
    assert "fewer than 11 who were not eligible" in read_html(Results(tmp_path / "out"), "validation.html")
