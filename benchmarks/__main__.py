"""Print Markdown rows: workload, peer, our median time, the peer's, their ratio, and the peak memory of both."""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench

#: The module that defines `run_NAME` for each suite NAME.
SUITES = {
    **dict.fromkeys(("counting", "glove"), "embeddings"),
    **dict.fromkeys(("files_to_vectors", "files_to_vectors_large"), "files_to_vectors"),
    **dict.fromkeys(("files_to_vectors_on_spark", "files_to_vectors_on_spark_large"), "files_to_vectors"),
    **dict.fromkeys(("meps_quality", "nhds_quality", "repeatability"), "vector_quality"),
    **dict.fromkeys(("training", "ablation", "scoring"), "prediction"),
    **dict.fromkeys(("forecasts", "icd_change", "identification"), "model_quality"),
    **dict.fromkeys(("nhds_to_models", "meps_to_models"), "files_to_models"),
    **dict.fromkeys(("drugs", "drug_identification", "drug_costs"), "drugs"),
    "unplanned": "admissions",
    "hcc": "hcc",
    **dict.fromkeys(("wide_vocabulary", "code_vectors", "code_vectors_large"), "wide_vocabulary"),
    **dict.fromkeys(("horizons", "new_members"), "horizons"),
    "cost_forecast": "cost_forecasts",
    "readmission": "readmission",
    "ranks": "ranks",
    "gpu": "gpu",
    **dict.fromkeys(("solver", "fisher"), "embedding_kernels"),
    **dict.fromkeys(("bootstrap", "first_layer", "loss_gradients"), "prediction_kernels"),
    "report": "report",
    **dict.fromkeys(("ingest_large", "ingest_plan", "ingest_plan_on_spark", "monthly_list"), "ingest"),
    **dict.fromkeys(("refit", "shuffled"), "soundness"),
    **dict.fromkeys(("ingest", "small", "skew"), "costs"),
    **dict.fromkeys(("breadth", "breadth_large", "cores", "scale_out"), "scale"),
    **dict.fromkeys(("clinical_plan", "clinical_plan_large"), "clinical_plan"),
    "demo": "demo",
    **dict.fromkeys(("hundred_million", "hundred_million_on_spark"), "scale"),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default")
parser.add_argument(
    "--folder", type=Path, default=Path("out/benchmarks"), help="directory for generated inputs and outputs"
)
parser.add_argument("--glove", type=Path, help="directory of Stanford GloVe's built programs")
parser.add_argument("--data", type=Path, help="directory that contains meps_plan/ and nhds2010/")
parser.add_argument("--checkout", type=Path, help="another checkout of the project, to compare with")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--seed", type=int, default=11, help="seed of the synthetic claims")
options = vars(parser.parse_args())
suites = options.pop("suites") or list(SUITES)
if unknown := set(suites) - set(SUITES):
    parser.error(f"unknown suite {unknown.pop()}")
if len(suites) > 1:
    # Run each suite in a subprocess, so that its JVM does not count towards the next suite's peak memory.
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    sys.exit(max(subprocess.run([sys.executable, "-m", "benchmarks", suite, *flags]).returncode for suite in suites))
options["directory"] = options.pop("folder")
options["directory"].mkdir(parents=True, exist_ok=True)
bench = Bench(**{name: value.resolve() if isinstance(value, Path) else value for name, value in options.items()})
getattr(import_module(f"benchmarks.{SUITES[suites[0]]}"), f"run_{suites[0]}")(bench)
