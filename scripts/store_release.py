"""Archive small output directories in this release's formats, for the compatibility tests of later releases."""

import shutil
import tempfile
from pathlib import Path

import yaml
from pyspark.sql import SparkSession

from claims_spark import Study, __version__, synthetic_claims, synthetic_plan
from claims_spark.engine.spark.session import start_session

SOURCE = {"patient": "patient_id", "date": "date", "diagnoses": "dx1", "claim": "claim_id", "amount": "paid"}
SMALL_MODELS = {
    "min_patients": 10,
    "network": {"hidden": [8, 4], "bottleneck": 2, "decoder": [4], "ensemble": 2},
    "xgboost": {"learning_rate": 0.5, "max_depth": 2},
}
IDENTIFICATION = {
    "source": SOURCE,
    "embedding": {"dimensions": 4, "patient_vectors": True},
    "clustering": {"compare_k": [3]},
    "prediction": SMALL_MODELS | {"targets": ["585"], "min_codes": 2, "recommendations": 1},
    "report": {"enabled": False},
}
MEMBER_COLUMNS = ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")
OUTCOMES = [{"name": "emergency", "setting": "emergency"}, {"name": "cost", "cost": "total"}]
FORECASTS = {
    "source": SOURCE | {"setting": "setting"},
    "patients": {"patient": "patient_id", "inputs": ["plan_type"]} | {name: name for name in MEMBER_COLUMNS},
    "embedding": {"enabled": False},
    "prediction": SMALL_MODELS | {"forecast": {"index_date": "2012-12-31"}, "targets": OUTCOMES},
    "report": {"enabled": False},
}


def write_identification_study(spark: SparkSession, directory: Path) -> None:
    study = Study(spark, IDENTIFICATION, synthetic_claims(spark, 400, codes=25, claims_per_patient=8), output=directory)
    study.run()
    for model in (models := study.predict().models).values():
        study.score(model)
    study.validate(models["logistic"])


def write_forecast_study(spark: SparkSession, directory: Path) -> None:
    """Store the inputs and the config with the output, since a forecast cannot be scored from the events alone."""
    input_directory = directory / "inputs"
    input_directory.mkdir()
    (input_directory / "study.yaml").write_text(yaml.safe_dump(FORECASTS))
    overrides = []
    for key, rows in zip(("source", "patients"), synthetic_plan(spark, 600, codes=25), strict=True):
        rows.toPandas().to_parquet(input_directory / f"{key}.parquet", index=False)
        overrides.append(f"{key}.path={input_directory / key}.parquet")
    study = Study(spark, FORECASTS, output=directory / "out", overrides=overrides)
    for outcome in OUTCOMES:
        for model in (models := study.predict(outcome["name"]).models).values():
            study.score(model)
    study.validate(models["blend"], as_of="2013-12-31")


if __name__ == "__main__":
    spark = start_session({})
    for name, write_study in {
        __version__: write_identification_study,
        f"{__version__}-forecasts": write_forecast_study,
    }.items():
        with tempfile.TemporaryDirectory() as directory:
            write_study(spark, Path(directory))
            # `tables/` holds only links, and `runs/` names this machine's paths.
            for excluded in [*Path(directory).rglob("tables"), *Path(directory).rglob("runs")]:
                shutil.rmtree(excluded)
            shutil.make_archive(
                str(Path(__file__).parents[1] / "tests/compatibility/released" / name), "xztar", directory
            )
