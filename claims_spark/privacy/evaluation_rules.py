"""The export rules of the tables that describe groups of patients by their outcomes or their forecasts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import BoolArray, to_mask
from claims_spark.privacy.cell_suppression import is_small_count, round_amount
from claims_spark.privacy.export_rules import (
    ExportContext,
    drop_small_groups,
    map_values,
    read_floats,
    replace_columns,
    round_significant,
)

_AMOUNT_DIGITS = 3


def _find_shareable_rows(rows: pa.Table, context: ExportContext, is_amount: BoolArray) -> BoolArray:
    """Return a mask of the rows with no small count of patients, of cases or, unless `is_amount`, of controls."""
    patients, cases = read_floats(rows, "patients"), read_floats(rows, "cases")
    counts = np.stack([patients, cases, (patients - cases) * ~is_amount])
    return np.asarray(~is_small_count(counts, context.min_patients).any(axis=0))


def redact_subgroup_metrics(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Drop the small subgroups, and round the counts of the others, so that no difference reveals a dropped one."""
    rows = drop_small_groups(rows, context)
    is_amount = to_mask(pc.match_substring_regex(rows["metric"], "^(r2|mean_absolute_error|predicted_over_actual)"))
    is_subgroup = to_mask(pc.not_equal(rows["subgroup"], "all"))
    counts = {name: read_floats(rows, name) for name in ("patients", "cases")}
    rounded = {name: np.where(is_subgroup, context.round_counts(values), values) for name, values in counts.items()}
    return replace_columns(rows, rounded).filter(~is_subgroup | _find_shareable_rows(rows, context, is_amount))


def redact_calibration(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Drop the small groups and round. `expected` is computed from the rounded `ratio` and `observed`."""
    rows = rows.filter(_find_shareable_rows(rows, context, to_mask(rows["member_months"].is_valid())))
    columns = {name: context.round_counts(read_floats(rows, name)) for name in ("patients", "cases")}
    columns |= {name: np.round(read_floats(rows, name), 2) for name in ("ratio", "lower", "upper")}
    member_months, observed = read_floats(rows, "member_months"), read_floats(rows, "observed")
    observed = np.where(np.isnan(member_months), context.round_counts(observed), map_values(round_amount, observed))
    expected = np.where(observed > 0, columns["ratio"] * observed, read_floats(rows, "expected"))
    columns |= {"observed": observed, "expected": round_significant(expected, _AMOUNT_DIGITS)}
    # Without censoring, the months are a multiple of the count of patients.
    months = member_months / read_floats(rows, "patients") * columns["patients"]
    return replace_columns(rows, columns | {"member_months": round_significant(months, _AMOUNT_DIGITS)})


def redact_cost_totals(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Drop the small groups, and scale each total to the rounded count of patients, which it would otherwise reveal."""
    rows = drop_small_groups(rows, context)
    exact = read_floats(rows, "patients")
    patients = context.round_counts(exact)
    totals = ("member_months", "expected_cost", "lower", "upper")
    columns = {name: read_floats(rows, name) * patients / exact for name in totals}
    columns |= {name: read_floats(rows, name) for name in ("cost_per_member_month", "risk_score")}
    rounded = {name: round_significant(values, _AMOUNT_DIGITS) for name, values in columns.items()}
    return replace_columns(rows, rounded | {"patients": patients})
