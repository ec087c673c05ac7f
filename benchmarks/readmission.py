"""30-day readmission on MEPS, against the LACE index and the other baselines."""

from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import meps, studies
from benchmarks.harness import Bench

#: The panels that have the day of each admission and discharge.
PANELS = (12, 15, 16)
HORIZON_DAYS = 30
PREDICTION = {
    "forecast": {"index_event": {"setting": "inpatient"}, "horizon_days": HORIZON_DAYS},
    "targets": [{"name": "readmission", "setting": "inpatient"}],
}


def write_panels(data: Path, directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write the claims and the members of PANELS to `directory`, and return the `source` and `patients` of a config."""
    claims_file = directory / "readmission-claims.csv"
    members_file = directory / "readmission-members.csv"
    members = pd.read_csv(data / "meps_plan/members.csv.gz", dtype=str)
    members[members.member.str[:2].astype(int).isin(PANELS)].to_csv(members_file, index=False)
    meps.read_claims(data, PANELS).to_csv(claims_file, index=False)
    return meps.FORECAST_SOURCE | {"path": str(claims_file)}, meps.PATIENTS | {"path": str(members_file)}


def run_readmission(bench: Bench) -> None:
    """Evaluate the default models by cross-validation, since a tenth of the members has too few readmissions."""
    if not bench.data:
        raise SystemExit("this benchmark needs --data, the directory that contains meps_plan/")
    source, patients = write_panels(bench.data, bench.directory)
    prediction = PREDICTION | {"cross_validate": True}
    results = studies.run_study(bench.write_config("readmission", source, patients=patients, prediction=prediction))
    metrics = results.table("metrics").to_pandas().query("metric in ('roc_auc', 'average_precision')")
    bench.print_row("Model", "Metric", "Value", "Lower", "Upper")
    for row in metrics.sort_values(["metric", "value"], ascending=False).itertuples():
        bench.print_row(row.model, row.metric, row.value, row.lower, row.upper)
    for row in results.table("comparisons").to_pandas().query("baseline == 'lace'").itertuples():
        bench.print_row(f"{row.model} less lace", row.metric, row.value, row.lower, row.upper)
