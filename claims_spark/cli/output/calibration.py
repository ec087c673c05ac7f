"""The tables of predicted over actual, and of cost totals, that `run` and `score` print."""

from collections import Counter
from collections.abc import Sequence

from claims_spark.cli.output.tables import print_table
from claims_spark.prediction.evaluation.breakdown import DECILE
from claims_spark.prediction.evaluation.subgroups import AGE, ALL, SEX
from claims_spark.prediction.models.fitted_model import ModelMetadata
from claims_spark.report.rows import Row, select_longest_horizon

RATIO_HEADER = "Predicted ÷ actual (95% interval)"
_MAX_PRINTED_GROUPS = 30


def format_ratio(row: Row) -> str | None:
    if row["ratio"] is None:
        return None
    return f"{row['ratio']:.2f}" + ("" if row["lower"] is None else f" ({row['lower']:.2f} to {row['upper']:.2f})")


def _select_printed_groups(rows: Sequence[Row]) -> list[Row]:
    """Return the longest horizon's total and its other groups, except the deciles, the age bands and the sexes."""
    rows = select_longest_horizon(rows)
    sizes = Counter(row["dimension"] for row in rows)
    dimensions = {name for name, size in sizes.items() if 1 < size <= _MAX_PRINTED_GROUPS} - {DECILE, AGE, SEX}
    return [row for row in rows if row["dimension"] in {ALL, *dimensions}]


def _format_group(row: Row) -> str:
    return ALL if row["dimension"] == ALL else f"{row['dimension']}: {row['group']}"


def print_calibration(model: str, rows: Sequence[Row], unit: str) -> None:
    """Print one model's `rows` of `calibration`, if they have a group other than a decile, an age band or a sex."""
    rows = _select_printed_groups(rows)
    if len(rows) < 2:
        return
    table_rows = (
        [_format_group(row), row["patients"], f"{row['expected']:,.0f}", f"{row['observed']:,.0f}", format_ratio(row)]
        for row in rows
    )
    print_table(
        f"Calibration of {model}", ["Group", unit.capitalize(), "Predicted", "Actual", RATIO_HEADER], table_rows
    )


def print_trend(metadata: ModelMetadata) -> None:
    basis, is_given = metadata.cost_basis, metadata.target.trend is not None
    if basis is None:
        return
    origin = (
        f"from the configured {basis.price_trend:.1%}"
        if is_given
        else f"estimated with a standard error of {basis.trend_error:.1%}"
    )
    print(f"Costs are trended from {basis.reference_date} at {basis.trend:.1%} a year, {origin}.")


def print_cost_totals(rows: Sequence[Row]) -> None:
    """Print one batch's `rows` of `cost_totals`."""
    rows = _select_printed_groups(rows)
    if not rows:
        return
    table_rows = (
        [
            _format_group(row),
            row["patients"],
            f"{row['expected_cost']:,.0f}",
            None if row["lower"] is None else f"{row['lower']:,.0f} to {row['upper']:,.0f}",
            f"{row['cost_per_member_month']:,.2f}",
            f"{row['risk_score']:.2f}",
        ]
        for row in rows
    )
    header = ["Group", "Members", "Expected cost", "95% interval", "Per member-month", "Risk score"]
    print_table(f"Cost over {rows[0]['horizon_days']} days, if every member stays enrolled", header, table_rows)
