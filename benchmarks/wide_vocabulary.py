"""The network against the trees on a wide vocabulary, and what `prediction.code_vectors` adds."""

from pathlib import Path
from typing import Any

import yaml

from benchmarks import drugs, studies
from benchmarks.harness import Bench

_MEMBER_COUNT = 450_000
_MODELS = ["blend", "eesae", "xgboost"]
_METRICS = ("roc_auc", "average_precision", "r2")


def _write_plan_config(bench: Bench, name: str, **prediction: Any) -> Path:
    """Write the config of admission and cost in a synthetic plan of 8,500 codes."""
    claims, members = bench.generate_plan(_MEMBER_COUNT)
    source = {"path": str(claims), "patient": "patient_id", "date": "date", "diagnoses": "dx*", "system": "icd9cm"}
    source |= {"claim": "claim_id", "amount": "paid", "setting": "setting"}
    columns = ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")
    patients = {"path": str(members), "patient": "patient_id"} | {column: column for column in columns}
    prediction |= {"forecast": {"index_date": "2013-10-31"}}
    prediction |= {"targets": [studies.UTILIZATION_TARGETS[0], studies.COST_TARGET]}
    return bench.write_config(name, source, patients=patients, prediction=prediction)


def _write_drugs_config(bench: Bench, name: str, **prediction: Any) -> Path:
    assert bench.data, "this suite needs --data"
    prediction |= {"targets": list(drugs.CONDITIONS)}
    file = bench.directory / f"{name}.yaml"
    file.write_text(yaml.safe_dump(drugs.build_config(bench.data, file.with_suffix(""), "ndc", prediction=prediction)))
    return file


def _print_metrics(bench: Bench, label: str, config: Path) -> None:
    """Run the study, and print each model's test metrics as means over the targets that have them."""
    metrics = studies.run_study(config).table("metrics").to_pandas()
    metrics = metrics[(metrics.subgroup == "all") & metrics.metric.isin(_METRICS)]
    for model, rows in metrics.groupby("model"):
        means = (f"{metric} {value:.4f}" for metric, value in rows.groupby("metric").value.mean().items())
        bench.print_row(label, model, *means)


def run_wide_vocabulary(bench: Bench) -> None:
    _print_metrics(bench, "Synthetic plan", _write_plan_config(bench, "wide", models=_MODELS))


def run_code_vectors(bench: Bench) -> None:
    """Identify diseases on NHDS and on MEPS's fills with the network, without and with the vectors."""
    for has_vectors in (False, True):
        prediction: dict[str, Any] = {"models": ["eesae"], "code_vectors": has_vectors}
        suffix = "with vectors" if has_vectors else "without vectors"
        nhds = studies.write_nhds_config(bench, "vectors-nhds", targets=studies.NHDS_TUNED, **prediction)
        _print_metrics(bench, f"NHDS {suffix}", nhds)
        _print_metrics(bench, f"MEPS's fills {suffix}", _write_drugs_config(bench, "vectors-drugs", **prediction))


def run_code_vectors_large(bench: Bench) -> None:
    """Repeat `wide_vocabulary` with the vectors."""
    config = _write_plan_config(bench, "wide", models=["eesae"], code_vectors=True)
    _print_metrics(bench, "Synthetic plan with vectors", config)
