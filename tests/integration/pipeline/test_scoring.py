"""Scoring appends batches to an output directory and preserves its contents."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.pipeline.progress import Progress
from claims_spark.storage.path import StoragePath
from tests.helpers.generated_claims import (
    INDEX,
    SOURCE,
    build_forecast_config,
    generate_noise_claims,
    get_model_directory,
    write_csv,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

PLAN_A = generate_noise_claims(1500, "a")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plan_a")
    write_csv(directory, "claims.csv", PLAN_A)
    return get_model_directory(run_pipeline(build_forecast_config(directory), "train"))


def make_config(directory, name, claims):
    return build_forecast_config(directory, SOURCE | {"path": write_csv(directory, f"{name}.csv", claims)})


def run_score(config, model):
    outcome = run_with_config("score", config, "--model", model, "--as-of", INDEX)
    assert outcome.code == 0, outcome.err
    return Results(config["output"]["path"])


def get_probabilities(results):
    scores = results.table("scores").to_pylist()
    return sorted((row["patient_id"], row["probability"]) for row in scores)


@pytest.mark.parametrize(
    "plan_b",
    [
        generate_noise_claims(400, "b", seed=1),
        generate_noise_claims(1500, "a", seed=1),
        PLAN_A[PLAN_A.id.str.endswith("7")],
    ],
    ids=["other patients", "other patients under the same ids", "a tenth of the same patients"],
)
def test_scoring_other_claims_preserves_first_batch(tmp_path, model, plan_b):
    scores_a = get_probabilities(run_score(make_config(tmp_path, "a", PLAN_A), model))
    scores_b = get_probabilities(run_score(make_config(tmp_path / "apart", "b", plan_b), model))

    combined = run_score(make_config(tmp_path, "b", plan_b), model)

    assert get_probabilities(combined) == sorted(scores_a + scores_b)
    batch_sizes = pd.read_parquet(tmp_path / "out/tables/scores").data.value_counts()
    assert sorted(batch_sizes) == sorted([1500, plan_b.id.nunique()])


@pytest.mark.slow
def test_run_preserves_score_batches(tmp_path, model):
    before = get_probabilities(run_score(make_config(tmp_path, "a", PLAN_A), model))

    for seed in (1, 2):
        run_pipeline(make_config(tmp_path, "a", PLAN_A) | {"seed": seed}, "train")

    assert get_probabilities(Results(tmp_path / "out")) == before


def test_repeated_scoring_writes_one_batch(tmp_path, model):
    readers = [run_score(make_config(tmp_path, "a", PLAN_A), model) for _ in range(3)]

    assert [len(reader.table("scores")) for reader in readers] == [1500] * 3


def test_scoring_other_claims_preserves_stage_records(tmp_path, model):
    config = make_config(tmp_path, "a", PLAN_A)
    before = run_pipeline(config, "evaluate")

    after = run_score(make_config(tmp_path, "b", generate_noise_claims(400, "b", seed=1)), model)

    assert after.manifest.stages == before.manifest.stages
    assert run_pipeline(config, "evaluate").manifest.stages == before.manifest.stages


def register_stage_hook(stage, callback, monkeypatch):
    """Call `callback` once, when a command starts `stage`."""
    track_stage = Progress.track_stage
    pending_callbacks = [callback]

    def track_stage_with_hook(progress, name):
        if name == stage and pending_callbacks:
            pending_callbacks.pop()()
        return track_stage(progress, name)

    monkeypatch.setattr(Progress, "track_stage", track_stage_with_hook)


@pytest.mark.parametrize("first_to_start", ["score", "refit"])
@pytest.mark.slow
def test_concurrent_refit_and_score_on_volume_both_commit(tmp_path, model, monkeypatch, first_to_start):
    # A volume has no locks and no links.
    monkeypatch.setattr(StoragePath, "is_posix", False)
    config = make_config(tmp_path, "a", PLAN_A)
    run_pipeline(config, "evaluate")
    extended_claims = pd.concat([PLAN_A, generate_noise_claims(500, "new", seed=1)])
    commands = {
        "score": lambda: run_score(config, model),
        "refit": lambda: run_pipeline(make_config(tmp_path, "grown", extended_claims), "evaluate"),
    }
    if first_to_start == "score":
        register_stage_hook("score", commands["refit"], monkeypatch)
    else:
        register_stage_hook("train", commands["score"], monkeypatch)

    commands[first_to_start]()

    results = Results(tmp_path / "out")
    assert len(results.table("scores")) == 1500
    assert len(set(results.table("events")["patient_id"].to_pylist())) == 2000
    assert results.table("attrition")["patients"][0].as_py() == 2000


def test_scores_are_independent_of_model_directory(tmp_path, model):
    moved = shutil.copytree(model, tmp_path / "kept [2019]" / "model")

    original_results = run_score(make_config(tmp_path / "here", "a", PLAN_A), model)
    moved_results = run_score(make_config(tmp_path / "there", "a", PLAN_A), moved)

    assert get_probabilities(original_results) == get_probabilities(moved_results)


def test_score_rejects_incompatible_input_with_cause(tmp_path, model):
    config = make_config(tmp_path, "a", PLAN_A)
    undated = {"source": config["source"] | {"date": []}, "output": config["output"]}
    older = make_config(tmp_path, "older", PLAN_A.assign(dx="820.8"))
    older["source"]["system"] = "icd9cm"

    assert "needs source.date" in get_error_message(undated, "--model", model, name="score")
    assert "learnt from icd10cm codes" in get_error_message(older, "--model", model, name="score")
    assert f"such as {Path(model).name}" in get_error_message(config, "--model", Path(model).parent, name="score")
