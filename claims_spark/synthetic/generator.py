"""Generation of synthetic claims on an engine, as Spark DataFrames or as files."""

import uuid
from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING

import pyarrow as pa

from claims_spark.engine.base import Engine
from claims_spark.engine.error_translation import translate_errors
from claims_spark.engine.selection import detect_existing_session, start_engine
from claims_spark.errors import ConfigError
from claims_spark.storage import parquet
from claims_spark.storage.file_writers import CSV_EXTENSIONS, write_tables
from claims_spark.storage.path import StoragePath
from claims_spark.synthetic.chunks import SyntheticTable
from claims_spark.synthetic.clinical.plan import ClinicalPlan
from claims_spark.synthetic.tables import SyntheticClaims
from claims_spark.terminology.systems.registry import ICD9

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def _build_frame(spark: "SparkSession", table: SyntheticTable) -> "DataFrame":
    from claims_spark.engine.spark.engine import SparkEngine

    return SparkEngine(spark, output=".").range(table.chunk_count).map(table.generate).to_frame(table.schema)


def synthetic_claims(
    spark: "SparkSession",
    patients: int,
    system: str = ICD9,
    codes: int = 8500,
    claims_per_patient: float = 22,
    codes_per_claim: int = 1,
    seed: int = 0,
    icd_change: bool = False,
) -> "DataFrame":
    """Return one row per synthetic claim. The rows do not depend on Spark's partitioning.

    >>> synthetic_claims(spark, patients=4000, codes=150).write.saveAsTable("claims")
    """
    claims = SyntheticClaims(patients, system, codes, claims_per_patient, codes_per_claim, seed, icd_change=icd_change)
    return _build_frame(spark, claims.get_tables()["claims"])


def synthetic_plan(
    spark: "SparkSession",
    patients: int,
    system: str = ICD9,
    codes: int = 8500,
    claims_per_patient: float = 22,
    codes_per_claim: int = 1,
    seed: int = 0,
    icd_change: bool = False,
) -> tuple["DataFrame", "DataFrame"]:
    """Return a synthetic health plan's claims, which have care settings, and its members' yearly enrollment.

    >>> claims, members = synthetic_plan(spark, patients=4000, codes=150)
    """
    plan = SyntheticClaims(
        patients, system, codes, claims_per_patient, codes_per_claim, seed, health_plan=True, icd_change=icd_change
    ).get_tables()
    return _build_frame(spark, plan["claims"]), _build_frame(spark, plan["members"])


def synthetic_clinical_plan(spark: "SparkSession", patients: int, seed: int = 0) -> dict[str, "DataFrame"]:
    """Return the frames `claims`, `members`, `pharmacy` and `labs` of a synthetic plan in ICD-10-CM.

    >>> for name, frame in synthetic_clinical_plan(spark, patients=4000).items():
    ...     frame.createOrReplaceTempView(name)
    """
    return {name: _build_frame(spark, table) for name, table in ClinicalPlan(patients, seed).get_tables().items()}


def start_synthesis_engine(path: str, on_spark: bool, verbose: bool) -> Engine:
    with translate_errors("starting the engine", verbose):
        return start_engine(on_spark or bool(detect_existing_session()), path, {}, delta=False, verbose=verbose)


def _write_table(engine: Engine, table: SyntheticTable, path: StoragePath) -> int:
    """Write one CSV file if `path` has a CSV extension, and otherwise a Parquet directory. Return the row count."""
    as_csv = path.name.lower().endswith(CSV_EXTENSIONS)
    # An object store cannot rename a directory.
    staging = path if path.scheme and not as_csv else path.parent / f"partial-{uuid.uuid4().hex[:8]}"
    try:
        row_count = engine.range(table.chunk_count).map(table.generate).write_table(staging, table.schema)
        if as_csv:
            write_tables(map(pa.table, parquet.read_batches(staging)), table.schema, path)
        elif staging != path:
            staging.move_to(path)
    finally:
        if staging != path:
            staging.delete()
    return row_count


def _validate_paths(paths: Mapping[str, StoragePath]) -> None:
    for (earlier_name, earlier_path), (name, path) in combinations(paths.items(), 2):
        if path == earlier_path or earlier_path in path.ancestors or path in earlier_path.ancestors:
            raise ConfigError(
                f"--{name}: {path} overlaps the {earlier_name} path {earlier_path}; choose a separate path"
            )
    for path in paths.values():
        if path.exists():
            raise ConfigError(f"{path} exists already; remove it, or choose another path")


def write_synthetic(
    engine: Engine, tables: Mapping[str, SyntheticTable], paths: Mapping[str, StoragePath]
) -> dict[str, int]:
    """Write each of `tables` that has an entry in `paths`, and return the row counts by name."""
    _validate_paths(paths)
    with translate_errors("synth", engine.verbose), engine.describe_jobs("synth"):
        return {name: _write_table(engine, tables[name], path) for name, path in paths.items()}
