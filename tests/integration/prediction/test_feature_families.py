"""A new feature family takes one file and one registry entry, and changes no saved model."""

import pickle
import shutil
from dataclasses import dataclass

import pandas as pd
import pytest
import yaml

from claims_spark import Results
from claims_spark.errors import DataError
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.registry import FAMILIES
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.path import StoragePath
from tests.helpers.generated_claims import (
    INDEX,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    get_model_directory,
    write_csv,
)
from tests.helpers.support import ROOT, get_error_message, run_pipeline, run_with_config
from tests.helpers.toy_family import WEEKEND_COLUMN, WeekendFamily

CODES_SPEC = {"family": "codes", "version": 1, "categories": ["icd10cm:E11"]}


def register_toy_family(monkeypatch):
    """Register the family in second position, where it shifts the columns of all the built-in ones but the first."""
    first, *others = FAMILIES
    monkeypatch.setitem(FAMILIES, WeekendFamily.name, WeekendFamily)
    for name in others:
        FAMILIES[name] = FAMILIES.pop(name)
    assert list(FAMILIES)[:2] == [first, WeekendFamily.name]


def score_models(config, model_directories, output_directory, *arguments):
    config = config | {"output": {"path": str(output_directory)}}
    for directory in model_directories:
        outcome = run_with_config("score", config, "--model", directory, *arguments)
        assert outcome.code == 0, outcome.err
    return Results(output_directory).table("scores").to_pandas().set_index(["model_id", "patient_id"]).sort_index()


@pytest.fixture
def weekend_config(tmp_path):
    """Return a forecast on claims that are noise, except that the cases' earlier claims fall on Saturdays."""
    claims = generate_noise_claims(2000).reset_index(drop=True)
    days = pd.to_datetime(claims.date)
    is_moved = claims.id.isin(claims.id[claims.dx == TARGET]) & (days < pd.Timestamp(INDEX) - pd.Timedelta(days=7))
    claims["date"] = days.mask(is_moved, days + pd.to_timedelta(5 - days.dt.day_of_week, "D")).dt.date
    write_csv(tmp_path, "claims.csv", claims)
    config = build_forecast_config(tmp_path)
    config["prediction"]["models"] = ["logistic"]
    return config


@pytest.mark.slow
def test_registered_family_is_trained_scored_and_explained(weekend_config, tmp_path, monkeypatch):
    register_toy_family(monkeypatch)

    results = run_pipeline(weekend_config, "evaluate")
    directory = get_model_directory(results, "logistic")
    scores = score_models(weekend_config, [directory], tmp_path / "scores", "--as-of", INDEX).droplevel("model_id")

    assert WEEKEND_COLUMN in read_model(StoragePath.parse(directory)).metadata.features.names
    metrics = results.table("metrics").to_pandas().set_index(["model", "metric"]).value
    assert metrics["logistic", "roc_auc"] > 0.9
    predictions = results.table("predictions").to_pandas().query("model == 'logistic'")
    assert scores.probability[predictions.patient_id].tolist() == pytest.approx(predictions.probability.tolist())
    assert scores.reasons[scores.probability.idxmax()][0] == "care at weekends"


@pytest.mark.slow
def test_new_family_leaves_scores_of_current_model_unchanged(weekend_config, tmp_path, monkeypatch):
    directories = [get_model_directory(run_pipeline(weekend_config, "train"), "logistic")]
    expected = score_models(weekend_config, directories, tmp_path / "before", "--as-of", INDEX)

    register_toy_family(monkeypatch)

    actual = score_models(weekend_config, directories, tmp_path / "after", "--as-of", INDEX)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.2.0-forecasts"])
@pytest.mark.slow
def test_new_family_leaves_scores_of_released_models_unchanged(release, tmp_path, monkeypatch):
    root = tmp_path / "released"
    shutil.unpack_archive(ROOT / f"tests/compatibility/released/{release}.tar.xz", root, filter="data")
    if release.endswith("forecasts"):
        config, models = yaml.safe_load((root / "inputs/study.yaml").read_text()), root / "out/models"
        for key in ("source", "patients"):
            config[key]["path"] = str(root / f"inputs/{key}.parquet")
    else:
        events, models = (
            shutil.copytree(Results(root).get_directories("events")[0], tmp_path / "events"),
            root / "models",
        )
        config = {"source": {"path": str(events), "patient": "patient_id", "date": "date", "diagnoses": "code"}}
    directories = sorted(models.iterdir())
    expected = score_models(config, directories, tmp_path / "before")

    register_toy_family(monkeypatch)

    actual = score_models(config, directories, tmp_path / "after")
    assert len(actual.index.unique("model_id")) == len(directories) > 1
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_score_rejects_model_with_unregistered_family(weekend_config, monkeypatch):
    register_toy_family(monkeypatch)
    directory = get_model_directory(run_pipeline(weekend_config, "train"), "logistic")
    monkeypatch.undo()

    assert "the feature family weekend" in get_error_message(weekend_config, "--model", directory, name="score")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"family": "drugs", "version": 1}, "the feature family drugs, which this release lacks"),
        ({"family": "demographics", "version": 9}, "version 9 of the feature family demographics"),
        ({"family": "code_details", "version": 0}, "version 0 of the feature family code_details is not supported"),
        ({"family": "demographics", "version": 1, "surplus": 1}, "surplus"),
        ({"family": "custom", "version": 1, "columns": [{"name": "risk", "surplus": 1}]}, "columns.0.surplus"),
        ({"family": "code_details", "version": 1}, "lookback_days"),
        ({"family": "risk_scores", "version": 1, "indices": ["hcc"]}, "indices.0"),
    ],
)
def test_from_specs_rejects_invalid_spec(spec, message):
    with pytest.raises(DataError, match=message):
        FeatureEncoder.from_specs([CODES_SPEC, spec])


def test_from_specs_requires_codes_first():
    with pytest.raises(DataError, match="first feature family must be codes"):
        FeatureEncoder.from_specs([{"family": "demographics", "version": 1}, CODES_SPEC])


def test_older_spec_is_upgraded(monkeypatch):
    @dataclass(frozen=True)
    class SecondVersion(WeekendFamily):
        version = 2

        @classmethod
        def upgrade_spec(cls, fields, version):
            return {"training_mean": fields["mean"]}

    monkeypatch.setitem(FAMILIES, SecondVersion.name, SecondVersion)

    encoder = FeatureEncoder.from_specs([CODES_SPEC, {"family": "weekend", "version": 1, "mean": 0.25}])

    assert encoder.to_specs()[1] == {"family": "weekend", "version": 2, "training_mean": 0.25}


def test_risk_score_columns_come_from_the_spec():
    encoder = FeatureEncoder.from_specs(
        [CODES_SPEC, {"family": "risk_scores", "version": 1, "indices": ["elixhauser"]}]
    )

    assert encoder.names == ("icd10cm:E11", "number of categories", "elixhauser")


def test_encoder_is_pickled_without_its_caches():
    encoder = FeatureEncoder.from_specs([CODES_SPEC])
    expected = pickle.dumps(encoder)

    encoder.is_hidden("icd10cm:E119")

    assert pickle.dumps(encoder) == expected
