"""Sanity checks: clusters are stable under a refit, and accuracy falls to chance on permuted labels."""

import shutil

import numpy as np
import pandas as pd

from benchmarks.harness import SYNTHETIC_SOURCE, Bench
from claims_spark import Results


def _read_clusters(results: Results) -> pd.DataFrame:
    return results.table("clusters").to_pandas().set_index(["system", "code"])


def run_refit(bench: Bench, patient_count: int = 90_000) -> None:
    """Cluster a random 20/21 of the rows, and then all the rows into the same output."""
    dated = SYNTHETIC_SOURCE | {"path": str(bench.generate_claims(patient_count)), "claim": "claim_id"}
    bench.print_row("Data", "Codes of 50 patients that keep their cluster", "Inertia over a fresh fit's")
    for name, source, row_id_column in (
        ("NHDS", bench.nhds_source, "record_id"),
        ("2M synthetic claims", dated, "claim_id"),
    ):
        for output in ("refit", "fresh"):
            shutil.rmtree(bench.directory / output, ignore_errors=True)
        # A filter is a setting of ingest alone, so the later stages see only that claims were added.
        before = _read_clusters(
            bench.run_stage("refit", "cluster", source | {"filter": f"pmod(hash({row_id_column}), 21) > 0"})
        )
        after, fresh = (bench.run_stage(output, "cluster", source) for output in ("refit", "fresh"))
        joined = before.join(_read_clusters(after), rsuffix="_after", how="inner").query("patients_after >= 50")
        ratio = after.facts("cluster")["inertia"] / fresh.facts("cluster")["inertia"]
        bench.print_row(name, f"{(joined.cluster == joined.cluster_after).mean():.1%}", ratio)


def run_shuffled(bench: Bench) -> None:
    """Permute the labels of 585 on NHDS five times, and evaluate each permutation as a target."""
    events = bench.run_stage("nhds", "ingest", bench.nhds_source).table("events", ["patient_id", "code"]).to_pandas()
    is_target, patient_ids = events.code.str.startswith("585"), events.patient_id.unique()
    rng, case_count = np.random.default_rng(bench.seed), events.patient_id[is_target].nunique()
    permutations = [
        pd.DataFrame({"patient_id": rng.choice(patient_ids, case_count, replace=False), "deal": label})
        for label in "ABCDE"
    ]
    pd.concat([events[~is_target], *permutations]).to_parquet(file := bench.directory / "shuffled.parquet", index=False)
    source = bench.nhds_source | {"path": str(file), "patient": "patient_id", "diagnoses": "code"}
    prediction = {"targets": [f"deal:{label}" for label in "ABCDE"], "network": {"ensemble": 1}, "bootstrap": 20}
    results = bench.run_stage("shuffled", "evaluate", source | {"other_codes": {"deal": "deal"}}, prediction=prediction)
    bench.print_row("Model", "Mean ROC-AUC")
    for model, value in results.table("metrics").to_pandas().query("metric == 'roc_auc'").groupby("model").value:
        bench.print_row(model, value.mean())
