"""The total of the cost forecasts on MEPS against the actual cost, in all and by group."""

from benchmarks import studies
from benchmarks.harness import Bench


def run_cost_forecast(bench: Bench) -> None:
    """Evaluate the default settings, training on panels 12, 15 and 16 and testing on panel 17."""
    results = studies.run_study(studies.write_meps_config(bench, "cost_forecast", targets=[studies.COST_TARGET]))
    bench.print_row("Model", "Group", "Members", "Predicted / actual", "Lower", "Upper")
    for row in results.table("calibration").to_pylist():
        if row["dimension"] == "all" or row["model"] == "blend":
            group = f"{row['dimension']} {row['group']}"
            bench.print_row(row["model"], group, row["patients"], row["ratio"], row["lower"], row["upper"])
