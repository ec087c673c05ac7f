"""The export rules of shareable tables.

Rows about fewer than `min_patients` patients are dropped, and the rest are rounded by column type: counts to tens,
amounts to three significant digits and other numbers to two. A value from which an exact count could be solved is
recomputed from the rounded counts. So the difference of two exports reveals no small count and no patient's bill.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.privacy import cell_suppression

# These columns describe the fitted vectors, and are no function of any one count.
_UNROUNDED_COLUMNS = ("cosine", "cohesion", "stability")


def read_floats(rows: pa.Table, name: str) -> Array:
    """Return the column `name` as floats, with NaN for null."""
    return np.asarray(rows[name].cast(pa.float64()).to_numpy())


def map_values(function: Callable[[float], float], values: Array) -> Array:
    """Apply `function` once to each distinct value in `values`. NaN stays NaN."""
    distinct, indices = np.unique(values, return_inverse=True)
    return np.array([value if math.isnan(value) else function(value) for value in distinct.tolist()], float)[indices]


def round_significant(values: Array, digits: int = 2) -> Array:
    return map_values(partial(cell_suppression.round_significant, digits=digits), values)


def replace_columns(rows: pa.Table, columns: Mapping[str, Array]) -> pa.Table:
    """Return `rows` with the values of `columns`, cast to the existing types. NaN becomes null."""
    for name, values in columns.items():
        index = rows.schema.get_field_index(name)
        rows = rows.set_column(index, name, pa.array(values, from_pandas=True).cast(rows.schema.field(index).type))
    return rows


def get_tokens(rows: pa.Table, suffix: str = "") -> pa.Array:
    """Return `system:code` for each row, from the columns that end in `suffix`."""
    return pc.binary_join_element_wise(rows[f"system{suffix}"], rows[f"code{suffix}"], ":").combine_chunks()


@dataclass(frozen=True)
class ExportContext:
    """The study's `patient_count`, and the smallest count that may be shown, `min_patients`.

    `codes` has the `patients` of each `system` and `code`. `summary` is that of the stage that wrote the table, and
    `read_p_values` returns the `p_value` column of the entire table.
    """

    patient_count: int
    codes: pa.Table
    min_patients: int = cell_suppression.MIN_SHARED_PATIENTS
    summary: Mapping[str, Any] = field(default_factory=dict)
    read_p_values: Callable[[], Array] = lambda: np.zeros(0)

    @cached_property
    def sorted_p_values(self) -> Array:
        return np.sort(self.read_p_values())

    def is_rare_code(self, tokens: pa.Array) -> BoolArray:
        """Return a mask of the `tokens` whose code has fewer than `min_patients` patients."""
        rare_codes = self.codes.filter(read_floats(self.codes, "patients") < self.min_patients)
        return np.asarray(pc.is_in(tokens, get_tokens(rare_codes)).to_numpy(zero_copy_only=False))

    def round_counts(self, counts: Array) -> Array:
        """Round `counts` with `cell_suppression.round_count`. Zero stays zero."""
        return map_values(lambda count: count and cell_suppression.round_count(count, self.min_patients), counts)

    def get_count_ranges(self, counts: Array) -> tuple[Array, Array]:
        """Return the lowest and the highest counts that round as `counts` do."""
        get_range = partial(cell_suppression.get_count_range, min_patients=self.min_patients)
        lowest = map_values(lambda count: get_range(count)[0], counts)
        return lowest, map_values(lambda count: get_range(count)[1], counts)

    def round_fractions(self, fractions: Array, rounded_counts: Array) -> Array:
        """Round `fractions` of `rounded_counts` patients so that each stands for a whole number of count steps."""
        step_counts = rounded_counts / cell_suppression.get_count_step(self.min_patients)
        return round_significant(np.round(fractions * step_counts) / step_counts)


#: Maps some rows of a table to the rows that may be shared.
ExportRule = Callable[[pa.Table, ExportContext], pa.Table]


def drop_small_groups(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Drop the rows about fewer than `min_patients` patients, and the pairs that are named by a rare code."""
    is_kept = read_floats(rows, "patients") >= context.min_patients
    # A condition is named by one of its codes, which can be a rare one.
    for suffix in ("_a", "_b") if "code_a" in rows.column_names else ():
        is_kept &= ~context.is_rare_code(get_tokens(rows, suffix))
    return rows.filter(is_kept)


def round_columns(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Round each column by its type: int64 as a count, decimal as an amount, and float64 to two significant digits."""
    columns = {}
    for column in rows.schema:
        if pa.types.is_int64(column.type):
            columns[column.name] = context.round_counts(read_floats(rows, column.name))
        elif pa.types.is_decimal(column.type):
            columns[column.name] = map_values(cell_suppression.round_amount, read_floats(rows, column.name))
        elif pa.types.is_float64(column.type) and column.name not in _UNROUNDED_COLUMNS:
            columns[column.name] = round_significant(read_floats(rows, column.name))
    return replace_columns(rows, columns)


def redact_codes(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Apply the default rule: drop small groups and round. `same_as` is null where it would name a rare code."""
    rows = round_columns(drop_small_groups(rows, context), context)
    if "same_as" not in rows.column_names:
        return rows
    same_as = rows["same_as"].combine_chunks()
    masked = pc.if_else(pa.array(context.is_rare_code(same_as)), None, same_as)
    return rows.set_column(rows.schema.get_field_index("same_as"), "same_as", masked)


def redact_cooccurrences(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Round a `weight` that counts events as a count. Any other is the mean weight times the rounded `patients`."""
    exact = drop_small_groups(rows, context)
    rounded = round_columns(exact, context)
    weights, patients = read_floats(exact, "weight"), read_floats(exact, "patients")
    scaled = round_significant(weights / patients) * read_floats(rounded, "patients")
    is_count = (weights % 1 == 0) & (weights >= patients)
    redacted_weights = np.where(is_count, context.round_counts(np.floor(weights)), round_significant(scaled, 3))
    return replace_columns(rounded, {"weight": redacted_weights})


def redact_episode_costs(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Compute the averages from the rounded totals. In the lowest range of counts, which is too wide, they are null."""
    exact = drop_small_groups(rows, context)
    rounded = round_columns(exact, context)
    columns = {
        "mean_days": np.round(read_floats(exact, "mean_days")),
        "cost_per_member_month": round_significant(read_floats(exact, "cost_per_member_month"), 3),
    }
    lowest_count = cell_suppression.round_count(context.min_patients, context.min_patients)
    for average, count in {"cost_per_episode": "episodes", "cost_per_patient": "patients"}.items():
        counts = read_floats(rounded, count)
        divisors = np.where(counts > lowest_count, counts, np.nan)
        columns[average] = round_significant(read_floats(rounded, "cost") / divisors)
    return replace_columns(rounded, columns)


def redact_proxies(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Compute `precision` and `recall` from one rounded count of the cases that have the feature."""
    exact = drop_small_groups(rows, context)
    rounded = round_columns(exact, context)
    precision, recall = read_floats(exact, "precision"), read_floats(exact, "recall")
    patients = read_floats(rounded, "patients")
    rounded_precision = context.round_fractions(precision, patients)
    all_cases = np.rint(read_floats(exact, "patients") * precision / np.where(recall > 0, recall, np.nan))
    rounded_recall = np.minimum(rounded_precision * patients / context.round_counts(all_cases), 1)
    return replace_columns(rounded, {"precision": rounded_precision, "recall": round_significant(rounded_recall)})
