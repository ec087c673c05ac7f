"""The time and the calibration of several horizons on MEPS, and the calibration of new members on a simulated plan."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import studies
from benchmarks.churning_plan import INDEX_DATE, YEAR_DAYS, ChurningPlan
from benchmarks.harness import CLI, Bench, run_command
from claims_spark import Results

_HORIZONS = [30, 90, 365]
_ADMISSION = {"name": "admission", "setting": "inpatient"}
_MEPS_TARGETS = [_ADMISSION | {"unplanned": True}, *studies.UTILIZATION_TARGETS[1:], studies.COST_TARGET]
_MEMBER_COUNT = 30_000


def compute_calibration(results: Results, model: str) -> Iterator[tuple[str, int, float, float]]:
    """Yield each target and horizon, its predicted over observed total, and their difference in standard errors."""
    rows = results.table("predictions").to_pandas()
    for (target, days), group in rows[rows.model == model].groupby(["target", "horizon_days"]):
        predicted = group.weight * group.probability.fillna(group.expected_cost)
        observed = group.weight * (group.cost / group.exposure).fillna(group.label)
        standard_error = np.sqrt(((predicted - observed).groupby(group.patient_id).sum() ** 2).sum())
        yield target, days, predicted.sum() / observed.sum(), (predicted.sum() - observed.sum()) / standard_error


def run_horizons(bench: Bench) -> None:
    forecast = {"index_date": studies.INDEX_DATES, "test_from": studies.INDEX_DATES[-1]}
    configs = [
        studies.write_meps_config(
            bench, f"horizons-{len(days)}", targets=_MEPS_TARGETS, forecast=forecast | {"horizon_days": days}
        )
        for days in (_HORIZONS, _HORIZONS[-1:])
    ]
    three, one = bench.time_interleaved(*(partial(studies.run_study, config, clean=True) for config in configs))
    bench.print_row(
        "three horizons", f"{three.seconds:.0f} s", "one", f"{one.seconds:.0f} s", three.seconds / one.seconds
    )
    bench.print_row("horizons", "target", "days", "predicted over observed", "standard errors")
    for count, timing in ((3, three), (1, one)):
        for row in compute_calibration(timing.value, "blend"):
            bench.print_row(count, *row)


def run_new_members(bench: Bench) -> None:
    """Train with joiners and without any, and score another plan, in which half of the members are new."""
    scored = ChurningPlan.simulate(bench.seed + 1, _MEMBER_COUNT, joiner_fraction=0.5, leaver_fraction=0)
    scored_config = bench.write_config("scored", **scored.write_files(bench.directory / "scored-inputs"))
    is_new = (scored.members.start > 1 - YEAR_DAYS).rename("is_new")
    actual = scored.compute_outcomes(YEAR_DAYS).groupby(is_new).sum()
    prediction = {"targets": [_ADMISSION, studies.COST_TARGET], "models": ["blend"]}
    prediction |= {"forecast": {"index_date": INDEX_DATE, "run_out_days": 0}}
    bench.print_row("joiners in training", "target", "predicted over actual: others", "new members")
    for fraction in (0.2, 0.0):
        inputs = ChurningPlan.simulate(bench.seed, _MEMBER_COUNT, fraction, 0.25).write_files(
            bench.directory / "inputs"
        )
        results = studies.run_study(bench.write_config("joiners", **inputs, prediction=prediction), "train")
        for target, trained in results.facts("train")["targets"].items():
            model_id = trained["models"]["blend"]
            model = bench.directory / "joiners" / "models" / model_id
            run_command(*CLI, "score", "-c", scored_config, "--model", model, "--as-of", INDEX_DATE)
            scores = Results(scored_config.with_suffix("")).table("scores").to_pandas()
            scores = scores[scores.model_id == model_id]
            predicted = pd.Series(scores.probability.fillna(scores.expected_cost).to_numpy())
            totals = predicted.groupby(is_new[scores.patient_id.str[1:].astype(int)].to_numpy()).sum()
            bench.print_row(fraction, target, *(totals / actual[target]))
