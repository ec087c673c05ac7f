"""CSV to vectors, against scripts that compute the same counts but do no validation and store only vectors."""

import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import duckdb_vectors, meps, spark_sql_vectors
from benchmarks.harness import CLI, SYNTHETIC_SOURCE, Bench, run_command
from claims_spark import Results, Study
from claims_spark.embedding.evaluation import compute_relatedness
from claims_spark.terminology.groupings import Grouping

_SMALL_PATIENTS = 90_000
_LARGE_PATIENTS = 900_000
_CHECK_PATIENTS = 5_000
_CLAIMS_PER_PATIENT = 22
# Our weights are rounded to integers, so that their sums do not depend on the order of the terms.
_WEIGHT_TOLERANCE = 3e-3


def _write_config(bench: Bench, file: Path, engine: str) -> Path:
    return bench.write_config("to-vectors", SYNTHETIC_SOURCE | {"path": str(file)}, engine=engine)


def _run_embedded(config: Path) -> None:
    shutil.rmtree(config.with_suffix(""), ignore_errors=True)
    run_command(*CLI, "run", "embed", "-c", config)


def _run_on_spark(bench: Bench, config: Path) -> None:
    shutil.rmtree(config.with_suffix(""), ignore_errors=True)
    Study(bench.spark, config, quiet=True).run("embed")


def _check_counts(config: Path, codes: Sequence[str], theirs: pd.DataFrame) -> None:
    """Assert that `theirs` has our pairs, patient counts and weights. Its columns `a` < `b` index `codes`."""
    ours = Results(config.with_suffix("")).table("cooccurrences").to_pandas()
    indices = np.sort([pd.Index(codes).get_indexer(ours[side]) for side in ("code_a", "code_b")], axis=0)
    ours = ours.assign(a=indices[0], b=indices[1]).sort_values(["a", "b"])
    theirs = theirs.sort_values(["a", "b"])
    np.testing.assert_array_equal(ours[["a", "b", "patients"]], theirs[["a", "b", "patients"]])
    np.testing.assert_allclose(ours.weight, theirs.weight, rtol=_WEIGHT_TOLERANCE)


def _format_relatedness(config: Path, theirs: meps.Vectors) -> str:
    """Format both sides' relatedness, which measures recovery of the synthetic conditions (CCS groups)."""
    ours = meps.get_condition_vectors(Results(config.with_suffix("")).embeddings())
    codes = ours.index.intersection(theirs.index)
    grouping = Grouping()
    groups = [grouping.get_main_group("icd9cm", code) for code in codes]
    scores = [compute_relatedness(vectors.loc[codes].to_numpy(), groups) for vectors in (ours, theirs)]
    return "relatedness {:.3f} / {:.3f}".format(*scores)


def _format_label(patient_count: int) -> str:
    return f"CSV to vectors, {patient_count * _CLAIMS_PER_PATIENT / 1e6:.2g}M claims"


def run_files_to_vectors(bench: Bench, patient_count: int = _SMALL_PATIENTS) -> None:
    """Time whole processes, after a run on a small file that checks the counts and warms both sides' caches."""
    small_file = bench.generate_claims(_CHECK_PATIENTS, ".csv")
    config = _write_config(bench, small_file, "embedded")
    _run_embedded(config)
    codes, pairs = duckdb_vectors.count_closest_pairs(str(small_file))
    _check_counts(config, codes.tolist(), pd.DataFrame(pairs))

    file = bench.generate_claims(patient_count, ".csv")
    config = _write_config(bench, file, "embedded")
    their_output = bench.directory / "duckdb.npz"
    script = partial(run_command, sys.executable, duckdb_vectors.__file__, file, their_output)
    ours, theirs = bench.time_interleaved(partial(_run_embedded, config), script)
    saved = np.load(their_output)
    note = _format_relatedness(config, pd.DataFrame(saved["vectors"], saved["codes"]))
    bench.print_comparison(
        f"{_format_label(patient_count)}, embedded", ours, "DuckDB, PMI and a randomised SVD", theirs, note
    )


run_files_to_vectors_large = partial(run_files_to_vectors, patient_count=_LARGE_PATIENTS)


def run_files_to_vectors_on_spark(bench: Bench, patient_count: int = _SMALL_PATIENTS) -> None:
    """Time both sides in one warm session, after a full run on a small file that checks the counts."""
    small_file = bench.generate_claims(_CHECK_PATIENTS, ".csv")
    config = _write_config(bench, small_file, "spark")
    _run_on_spark(bench, config)
    codes, pairs = spark_sql_vectors.count_closest_pairs(bench.spark, small_file)
    _check_counts(config, codes, pairs.toPandas())
    spark_sql_vectors.fit_vectors(bench.spark, small_file)

    file = bench.generate_claims(patient_count, ".csv")
    config = _write_config(bench, file, "spark")
    script = partial(spark_sql_vectors.fit_vectors, bench.spark, file)
    ours, theirs = bench.time_interleaved(partial(_run_on_spark, bench, config), script)
    note = _format_relatedness(config, theirs.value)
    bench.print_comparison(
        f"{_format_label(patient_count)}, warm Spark session", ours, "Spark SQL, PMI and MLlib's ALS", theirs, note
    )


run_files_to_vectors_on_spark_large = partial(run_files_to_vectors_on_spark, patient_count=_LARGE_PATIENTS)
