"""A readmission study with encounters, index events, drugs, labs, HCC scores and monitoring, through each interface."""

from functools import partial
from importlib.resources import files
from pathlib import Path

import yaml

from benchmarks.harness import CLI, Bench, run_command
from benchmarks.interfaces import INTERFACES, time_score, time_stages

_SYNTH_OPTIONS = {"claims": "--to", "pharmacy": "--pharmacy", "labs": "--labs", "members": "--members"}
_PREDICTION = {
    "forecast": {"index_event": {"setting": "inpatient"}, "horizon_days": 30},
    "targets": [{"name": "readmission", "setting": "inpatient", "unplanned": True}],
    "cross_validate": False,
}


def _write_config(bench: Bench, member_count: int) -> Path:
    """Write a config with the demo's sources, for a plan of `member_count` that is generated if it is missing."""
    paths = {name: bench.directory / f"clinical-{member_count}-{bench.seed}-{name}" for name in _SYNTH_OPTIONS}
    if not all(path.exists() for path in paths.values()):
        options = [argument for name, path in paths.items() for argument in (_SYNTH_OPTIONS[name], path)]
        run_command(*CLI, "synth", "--patients", member_count, "--seed", bench.seed, *options)
    demo = yaml.safe_load((files("claims_spark.config") / "demo.yaml").read_text())
    return bench.write_config(
        "clinical",
        [source | {"path": str(paths[source["name"]])} for source in demo["source"]],
        shared_patient_ids=True,
        patients=demo["patients"] | {"path": str(paths["members"])},
        prediction=_PREDICTION,
    )


def run_clinical_plan(bench: Bench, member_count: int = 30_000) -> None:
    config, name = _write_config(bench, member_count), f"{member_count:,} members"
    for interface in INTERFACES:
        results = time_stages(bench, name, config, interface)
        model = results.facts("train")["targets"]["readmission"]["models"]["blend"]
        time_score(bench, name, config, interface, results.root / "models" / model)


run_clinical_plan_large = partial(run_clinical_plan, member_count=300_000)
