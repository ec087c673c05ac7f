"""The tables of model metrics that `run` and `validate` print."""

from collections.abc import Mapping, Sequence

from claims_spark.cli.output import calibration
from claims_spark.cli.output.tables import print_table
from claims_spark.prediction.models.serialization import read_model
from claims_spark.prediction.training.model_selection import find_smallest_lead
from claims_spark.report.rows import Row, select_longest_horizon
from claims_spark.stages.cohort import CohortSummary
from claims_spark.stages.train import TrainedTarget
from claims_spark.storage.output_store import MODELS_DIRECTORY
from claims_spark.storage.path import StoragePath

_CLASSIFICATION_HEADERS = {
    "roc_auc": "ROC-AUC (95% interval)",
    "average_precision": "Avg. precision",
    "precision_top_5": "Precision, top 5%",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
# The autoencoder paper reports its metrics with as many controls as cases.
_BALANCED_HEADERS = {"balanced_precision": "Precision 50/50", "balanced_f1": "F1 50/50"}
_REGRESSION_HEADERS = {
    "r2": "R² (95% interval)",
    "mean_absolute_error": "Mean absolute error",
    "predicted_over_actual": "Predicted ÷ actual",
    "predicted_over_actual_decile_10": "The same, top tenth",
    "cost_share_top_10": "Share of cost in top tenth",
}


def _format_metric(row: Row) -> str | None:
    if row["value"] is None:
        return None
    if row["metric"] == "mean_absolute_error":
        return f"{row['value']:,.0f}"
    has_interval = row["metric"] in ("roc_auc", "r2") and row["lower"] is not None
    return f"{row['value']:z.3f}" + (f" ({row['lower']:z.3f} to {row['upper']:z.3f})" if has_interval else "")


def print_model_metrics(heading: str, rows: Sequence[Row], show_balanced: bool = False, unit: str = "patients") -> None:
    """Print one target's `rows` of `metrics` or `validation`, for the longest horizon."""
    has_horizons = len({row["horizon_days"] for row in rows}) > 1
    rows = select_longest_horizon(rows)
    rows_by_key = {(row["model"], row["metric"]): row for row in rows}
    is_amount = any(row["metric"] == "r2" for row in rows)
    balanced_headers = _BALANCED_HEADERS if show_balanced else {}
    headers = _REGRESSION_HEADERS if is_amount else _CLASSIFICATION_HEADERS | balanced_headers
    models = dict.fromkeys(row["model"] for row in rows)
    table_rows = ([model, *(_format_metric(rows_by_key[model, metric]) for metric in headers)] for model in models)
    cases = "" if is_amount else f"{rows[0]['cases']:,} cases in "
    horizon = f", over {rows[0]['horizon_days']} days" if has_horizons else ""
    print_table(f"{heading}: {cases}{rows[0]['patients']:,} {unit}{horizon}", ["Model", *headers.values()], table_rows)


def print_horizons(model: str, metrics: Sequence[Row], calibration_rows: Sequence[Row]) -> None:
    """Print one model's `metrics` and `calibration_rows` at each horizon, if it has several."""
    totals = [row for row in calibration_rows if row["dimension"] == "all"]
    if len(totals) < 2:
        return
    is_amount = totals[0]["member_months"] is not None
    headers = dict(list((_REGRESSION_HEADERS if is_amount else _CLASSIFICATION_HEADERS).items())[:2])
    # A horizon with too few cases has no metrics.
    values = {(row["horizon_days"], row["metric"]): _format_metric(row) for row in metrics}
    table_rows = (
        [
            row["horizon_days"],
            row["cases"],
            *(values.get((row["horizon_days"], name)) for name in headers),
            calibration.format_ratio(row),
        ]
        for row in totals
    )
    header = ["Days", "With a cost" if is_amount else "Cases", *headers.values(), calibration.RATIO_HEADER]
    print_table(f"Each horizon of {model}", header, table_rows)


def _select_rows(rows: Sequence[Row], **values: str) -> list[Row]:
    return [row for row in rows if all(row[column] == value for column, value in values.items())]


def _print_baseline_margin(trained: TrainedTarget, comparisons: Sequence[Row]) -> None:
    margin = find_smallest_lead(trained.best, comparisons)
    if margin and margin["lower"] is not None:
        metric_name = "R²" if margin["metric"] == "r2" else "average precision"
        print(
            f"{trained.best} less the best baseline, {margin['baseline']}, in {metric_name}: "
            f"{margin['value']:+.3f} ({margin['lower']:+.3f} to {margin['upper']:+.3f})."
        )


def print_evaluation(
    root: StoragePath,
    cohort: CohortSummary,
    targets: Mapping[str, TrainedTarget],
    metrics: Sequence[Row],
    comparisons: Sequence[Row],
    calibration_rows: Sequence[Row] = (),
) -> None:
    is_forecast = cohort.kind == "forecast"
    # A patient has a forecast for each index date.
    unit = "forecasts" if is_forecast else "patients"
    for name, trained in targets.items():
        heading = f"{cohort.kind.capitalize()} of {name}, on patients who were held out"
        print_model_metrics(heading, _select_rows(metrics, target=name), not is_forecast, unit)
        _print_baseline_margin(trained, select_longest_horizon(_select_rows(comparisons, target=name)))
        if trained.validation[trained.best].r2 is not None:
            calibration.print_trend(read_model(root / MODELS_DIRECTORY / trained.models[trained.best]).metadata)
        if trained.recommended:
            print(f"Recommended on validation data: {root / MODELS_DIRECTORY / trained.models[trained.recommended]}")
        else:
            print(f"No model is recommended for {name}: {trained.objection}.")
        best_rows = _select_rows(calibration_rows, target=name, model=trained.best)
        print_horizons(trained.best, _select_rows(metrics, target=name, model=trained.best), best_rows)
        calibration.print_calibration(trained.best, best_rows, unit)
    print()
    if cohort.folds > 1:
        print(f"The models were cross-validated, and each is the mean of {cohort.folds} folds.")
    if cohort.unused_dates:
        dates = ", ".join(map(str, cohort.unused_dates))
        print(f"Not learnt from, because their horizons reach past the first date that is tested: {dates}.")
    if cohort.eligibility:
        print(f"Eligibility comes from {cohort.eligibility}.")
