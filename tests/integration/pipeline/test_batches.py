"""`export scores` writes the list that was just scored, and `--model` takes the name of a target."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results, Study
from tests.helpers.generated_claims import (
    INDEX,
    SOURCE,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    offset_to_date,
    write_csv,
)
from tests.helpers.support import ROOT, require_delta, run_cli, run_pipeline, run_with_config

PATIENT_COUNT = 600
PATIENT_IDS = np.array([f"p{index}" for index in range(PATIENT_COUNT)])
NEXT_MONTH = offset_to_date(31)


def make_claims():
    """Return claims in which R80.9 predicts the target `kidney`, and nothing predicts the target `noise`."""
    cases = PATIENT_IDS[::4]
    signal = [generate_visits(cases, 1, -300, -1, codes=["R80.9"]), generate_visits(cases, 1, 40, 365, codes=["I50.9"])]
    return pd.concat([generate_noise_claims(PATIENT_COUNT), *signal], ignore_index=True)


CLAIMS = make_claims()


def make_config(directory, claims=CLAIMS, members=None):
    config = build_forecast_config(directory, SOURCE | {"path": write_csv(directory, "claims.csv", claims)})
    config["prediction"]["targets"] = [{"name": "kidney", "codes": "I50"}, {"name": "noise", "codes": "N18"}]
    if members is not None:
        config["patients"] = {"path": write_csv(directory, "members.csv", members), "patient": "id"}
        config["patients"] |= {"coverage_start": "start", "coverage_end": "end"}
    return config


def make_members(extra_ids=()):
    return pd.DataFrame({"id": [*PATIENT_IDS, *extra_ids], "start": offset_to_date(-729), "end": offset_to_date(730)})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run_pipeline(make_config(tmp_path_factory.mktemp("trained")), "train")


def get_model_directory(results, target="kidney"):
    return str(results.root / "models" / results.facts("train")["targets"][target]["models"]["naive_bayes"])


@pytest.fixture(scope="module")
def model(trained):
    return get_model_directory(trained)


def run_score(config, model, as_of=INDEX):
    outcome = run_with_config("score", config, "--model", model, "--as-of", as_of)
    assert outcome.code == 0, outcome.err
    return outcome.out


def export_scores(output, *arguments):
    """Return the exported rows and the standard output."""
    file = f"{output}-scores.csv"
    outcome = run_cli("export", "scores", "--output", output, "--to", file, *arguments)
    assert outcome.code == 0, outcome.err
    return pd.read_csv(file, dtype={"data": str}), outcome.out


@pytest.fixture(scope="module")
def two_months(tmp_path_factory, trained, model):
    """An output in which `kidney` was scored in two successive months, and `noise` in the first only."""
    config = make_config(tmp_path_factory.mktemp("months"))
    run_score(config, model)
    run_score(config, get_model_directory(trained, "noise"))
    run_score(config, model, NEXT_MONTH)
    return config["output"]["path"]


def count_rows_by_batch(rows):
    return rows.groupby(["target", "as_of"]).size().to_dict()


CURRENT_BATCHES = {("kidney", str(NEXT_MONTH)): PATIENT_COUNT, ("noise", str(INDEX)): PATIENT_COUNT}


def test_export_writes_newest_batch_of_each_target(two_months):
    rows, printed = export_scores(two_months)

    assert count_rows_by_batch(rows) == CURRENT_BATCHES
    assert rows[["target", "rank"]].equals(rows[["target", "rank"]].sort_values(["target", "rank"], ignore_index=True))
    assert f"kidney as of {NEXT_MONTH}" in printed


def test_export_as_of_selects_earlier_batches(two_months):
    rows, _ = export_scores(two_months, "--as-of", INDEX)

    assert count_rows_by_batch(rows) == {("kidney", str(INDEX)): PATIENT_COUNT, ("noise", str(INDEX)): PATIENT_COUNT}


def test_export_all_batches_puts_newest_first(two_months):
    rows, _ = export_scores(two_months, "--all-batches")

    assert rows.as_of.tolist() == np.repeat([str(NEXT_MONTH), str(INDEX), str(INDEX)], PATIENT_COUNT).tolist()


def test_export_top_keeps_first_rows_of_each_list(two_months, tmp_path):
    expected = export_scores(two_months)[0].groupby("target").head(7)

    row_counts = Results(two_months).export("scores", tmp_path / "top.parquet", top=7)

    assert row_counts == (14, 0)
    assert pd.read_parquet(tmp_path / "top.parquet").patient_id.tolist() == expected.patient_id.tolist()


def test_current_scores_table_holds_newest_batches(two_months):
    linked = pd.read_parquet(f"{two_months}/tables/current_scores").astype({"as_of": str})
    read = Results(two_months).table("current_scores").to_pandas().astype({"as_of": str})

    assert count_rows_by_batch(linked) == CURRENT_BATCHES
    assert count_rows_by_batch(read) == CURRENT_BATCHES


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["scores", "--as-of", "2001-01-01"], 3, f"one of {INDEX}, {NEXT_MONTH}"),
        (["events", "--as-of", INDEX], 2, "the events table has none"),
        (["events", "--top", 5], 2, "--top"),
    ],
)
def test_export_rejects_invalid_selection(two_months, trained, tmp_path, arguments, exit_code, message):
    output = two_months if arguments[0] == "scores" else trained.root

    outcome = run_cli("export", *arguments, "--output", output, "--to", tmp_path / "rows.csv")

    assert outcome.code == exit_code
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == []


def test_backdated_score_becomes_current_and_names_later_date(tmp_path, model):
    config = make_config(tmp_path)
    run_score(config, model, NEXT_MONTH)

    printed_by_score = run_score(config, model, INDEX)
    rows, printed_by_export = export_scores(tmp_path / "out")

    assert set(rows.as_of) == {str(INDEX)}
    assert f"--as-of {NEXT_MONTH}" in printed_by_score
    assert f"--as-of {NEXT_MONTH}" in printed_by_export


@pytest.mark.slow
def test_member_files_give_separate_batches_and_last_scored_is_current(tmp_path, model):
    def score_region(extra_id):
        printed = run_score(make_config(tmp_path, members=make_members([extra_id])), model)
        rows, _ = export_scores(tmp_path / "out")
        assert set(rows.patient_id) == {*PATIENT_IDS, extra_id}
        return rows.data[0], printed

    north_data, _ = score_region("north")
    south_data, printed = score_region("south")
    assert score_region("north")[0] == north_data

    assert north_data in printed
    assert sorted(set(Results(tmp_path / "out").table("scores")["data"].to_pylist())) == sorted(
        [north_data, south_data]
    )


@pytest.mark.slow
@pytest.mark.parametrize("kept_fraction", [0.99, 0.88])
def test_corrected_extract_is_current_and_first_batch_remains(tmp_path, model, kept_fraction):
    corrected = CLAIMS.sample(frac=kept_fraction, random_state=0)
    run_score(make_config(tmp_path / "alone", corrected), model)
    run_score(make_config(tmp_path), model)

    printed = run_score(make_config(tmp_path, corrected), model)

    assert export_scores(tmp_path / "out")[0].equals(export_scores(tmp_path / "alone/out")[0])
    assert Results(tmp_path / "out").count_rows("scores") == 2 * PATIENT_COUNT
    assert "remain" in printed


@pytest.mark.slow
def test_renamed_and_reordered_file_gives_same_batch(tmp_path, model):
    config = make_config(tmp_path)
    run_score(config, model)
    config["source"]["path"] = write_csv(tmp_path, "renamed.csv", CLAIMS[::-1])

    run_score(config, model)

    assert Results(tmp_path / "out").count_rows("scores") == PATIENT_COUNT


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_export_orders_older_formats_by_creation_time(tmp_path, release):
    shutil.unpack_archive(ROOT / f"tests/compatibility/released/{release}.tar.xz", tmp_path / "out", filter="data")
    expected = pd.read_parquet(max((tmp_path / "out/batches").glob("score-*")) / "scores")

    rows, _ = export_scores(tmp_path / "out")

    assert rows.model_id.tolist() == expected.model_id.tolist()


def copy_trained_output(trained, directory):
    shutil.copytree(trained.root, directory / "out", symlinks=True)
    return make_config(directory)


@pytest.mark.slow
def test_target_name_selects_model_of_last_refit(tmp_path, trained, model):
    config = copy_trained_output(trained, tmp_path) | {"seed": 1}
    refitted_model = Path(get_model_directory(run_pipeline(config, "train")))

    run_score(config, "kidney")

    assert refitted_model.name != Path(model).name
    assert set(export_scores(tmp_path / "out")[0].model_id) == {refitted_model.name}


@pytest.mark.parametrize("name", ["score", "validate"])
def test_target_name_selects_recommended_model(tmp_path, trained, model, name):
    config = copy_trained_output(trained, tmp_path) | {"report": {"enabled": False}}

    outcome = run_with_config(name, config, "--model", "kidney", "--as-of", INDEX, "--json")

    assert outcome.code == 0, outcome.err
    assert json.loads(outcome.out)["model_id"] == Path(model).name


@pytest.mark.parametrize("name", ["score", "validate", "vectors"])
@pytest.mark.parametrize(
    ("model_arguments", "exit_code", "message"),
    [
        (["noise"], 3, "no model is recommended"),
        (["kidny"], 2, "did you mean kidney?"),
        (["out/models/kidney-*"], 2, "wildcard"),
        (["out/models/kidney-blend-1", "out/models/kidney-blend-2"], 2, "shell pattern"),
    ],
)
def test_unusable_model_name_is_explained(tmp_path, trained, name, model_arguments, exit_code, message):
    (tmp_path / "out").mkdir()
    shutil.copy(trained.root / "manifest.json", tmp_path / "out")

    outcome = run_with_config(name, build_forecast_config(tmp_path), "--model", *model_arguments)

    assert outcome.code == exit_code
    assert message in outcome.err


def test_untrained_target_name_asks_for_run(tmp_path):
    outcome = run_with_config("score", build_forecast_config(tmp_path), "--model", "N18")

    assert outcome.code == 3
    assert "claims-spark run" in outcome.err


@pytest.mark.parametrize("output_format", ["delta", "parquet"])
def test_catalog_current_scores_follow_last_score(spark, tmp_path, model, output_format):
    if output_format == "delta":
        require_delta()
    config = make_config(tmp_path)
    config["output"] |= {"format": output_format, "schema": f"lists_{output_format}"}
    study = Study(spark, config, quiet=True)

    for as_of in (INDEX, NEXT_MONTH, INDEX):
        study.score(model, as_of)
        counts = spark.table(f"lists_{output_format}.current_scores").groupBy("as_of").count().collect()
        assert [tuple(row) for row in counts] == [(as_of, PATIENT_COUNT)]

    assert spark.table(f"lists_{output_format}.scores").count() == 2 * PATIENT_COUNT
