"""Study configs for the public data sets, and access to a finished study's cohorts."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from benchmarks import meps
from benchmarks.harness import CLI, Bench, run_command
from claims_spark import Results
from claims_spark.prediction.cohort.splits import compute_split_buckets
from claims_spark.prediction.datasets.cohorts import Cohorts, TargetCohort
from claims_spark.prediction.datasets.shard_reader import ShardIndex, TargetDataset
from claims_spark.stages.cohort import COHORTS, SHARDS, read_shards
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath

UTILIZATION_TARGETS = [
    {"name": "admission", "setting": "inpatient"},
    {"name": "emergency", "setting": "emergency"},
    {"name": "high_cost", "cost_above": 15_000},
]
COST_TARGET = {"name": "cost", "cost": "total"}
MEPS_DISEASES = ["250", "272", "311", "401", "414", "428", "493", "496", "530", "715"]
#: The end of the first year of panels 12, 15, 16 and 17. The defaults were tuned without panel 17.
INDEX_DATES = ["2007-12-31", "2010-12-31", "2011-12-31", "2012-12-31"]
NHDS_TUNED = ["585", "428", "162", "250", "496", "410"]
#: These were chosen before any tuning, and held out from it.
NHDS_HELD_OUT = ["038", "153", "185", "244", "276", "290", "345", "427", "434", "486", "571", "584"]


def _get_data_directory(bench: Bench) -> Path:
    if not bench.data:
        raise SystemExit("this benchmark needs --data, the directory that contains meps_plan/ and nhds2010/")
    return bench.data


def write_meps_config(bench: Bench, name: str, **prediction: Any) -> Path:
    directory = _get_data_directory(bench) / "meps_plan"
    return bench.write_config(
        name,
        meps.FORECAST_SOURCE | {"path": str(directory / "claims.csv.gz")},
        patients=meps.PATIENTS | {"path": str(directory / "members.csv.gz")},
        prediction={"forecast": {"index_date": INDEX_DATES, "test_from": INDEX_DATES[-1]}} | prediction,
    )


def write_nhds_config(bench: Bench, name: str, seed: int = 0, **prediction: Any) -> Path:
    """Write an NHDS config, with a patient table of ages in years: the file gives infants' in months or days."""
    patients_file = bench.directory / "nhds-people.csv"
    if not patients_file.exists():
        records = pd.read_csv(
            _get_data_directory(bench) / "nhds2010/nhds2010.csv.gz", usecols=["record_id", "age_unit", "age", "sex"]
        )
        records.assign(age=records.age.where(records.pop("age_unit") == 1, 0)).to_csv(patients_file, index=False)
    patients = {"path": str(patients_file), "patient": "record_id", "age": "age", "sex": "sex"}
    return bench.write_config(name, bench.nhds_source, patients=patients, prediction=prediction, seed=seed)


def run_study(config: Path, stage: str = "evaluate", clean: bool = False) -> Results:
    """Run the command line up to a stage, on the embedded engine."""
    output = config.with_suffix("")
    if clean:
        shutil.rmtree(output, ignore_errors=True)
    run_command(*CLI, "run", stage, "-c", config)
    return Results(output)


def write_split_buckets(results: Results, file: Path) -> None:
    """Write each patient's split bucket to `file`, so that a peer can reproduce the study's splits."""
    ids = results.table("patients")["patient_id"].combine_chunks()
    pq.write_table(pa.table({"member": ids, "slice": compute_split_buckets(ids, seed=0)}), file)


@dataclass(frozen=True)
class StoredCohorts:
    """The output of the cohort stage."""

    directory: StoragePath
    cohorts: Cohorts
    shards: ShardIndex

    @classmethod
    def from_results(cls, results: Results) -> "StoredCohorts":
        directory = results.root / results.manifest.stages["cohort"].directory
        (row,) = parquet.read_table(directory / COHORTS).to_pylist()
        return cls(directory, TypeAdapter(Cohorts).validate_json(row["json"]), read_shards(directory / SHARDS.name))

    def get_target_shards(self, target: TargetCohort, buckets: tuple[int, ...]) -> TargetDataset:
        return TargetDataset(
            self.shards.select_buckets(buckets),
            target.target_index,
            target.features.find_columns_in(self.cohorts.features),
        )
