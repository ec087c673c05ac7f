"""The export rule of `comorbidities`.

A risk, its interval and a p-value determine the exact counts of a pair even at two digits. So they are recomputed from
the rounded counts, and the interval and the p-value hold for every count that rounds to the same value.
"""

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.privacy import export_rules
from claims_spark.privacy.export_rules import ExportContext, read_floats, round_significant

_DIGITS = 3


def _compute_crude_variation(with_a: Array, with_b: Array, total: Array) -> Array:
    return np.asarray(with_a * (1 - with_a / total) * with_b * (1 - with_b / total))


@np.errstate(divide="ignore", invalid="ignore")
def _compute_statistics(exact: pa.Table, context: ExportContext) -> dict[str, Array]:
    """Return the association statistics of the pairs in `exact`, as functions of their rounded counts."""
    # scipy.stats is slow to import.
    from claims_spark.analysis.comorbidity.statistics import Association, compute_adjusted_association

    counts = [read_floats(exact, name) for name in ("patients", "patients_a", "patients_b")]
    counts.append(np.full(len(exact), float(context.patient_count)))
    both, with_a, with_b, total = counts
    # These two ratios carry the adjustment for strata. They are 1 for crude risks, and determine no count.
    expected = read_floats(exact, "expected")
    expected_ratio = round_significant(np.nan_to_num(expected * total / (with_a * with_b), nan=1), _DIGITS)
    variation = ((both - expected) / read_floats(exact, "phi")) ** 2
    variation_ratio = round_significant(variation / _compute_crude_variation(with_a, with_b, total))
    variation_ratio[~np.isfinite(variation_ratio)] = 1

    def compute_association(both: Array, with_a: Array, with_b: Array, total: Array) -> Association:
        expected = expected_ratio * with_a * with_b / total
        variation = variation_ratio * _compute_crude_variation(with_a, with_b, total)
        return compute_adjusted_association(np.minimum(both, with_b), with_b, expected, variation)

    rounded = [context.round_counts(count) for count in counts]
    count_ranges = map(context.get_count_ranges, counts)
    (both_low, both_high), (a_low, a_high), (b_low, b_high), (total_low, total_high) = count_ranges
    central = compute_association(*rounded)
    weakest = compute_association(both_low, a_high, b_high, total_low)
    strongest = compute_association(both_high, a_low, b_low, total_high)
    # If nearly everyone has code a, the rounded counts leave an empty comparison group.
    has_comparison = central.expected < rounded[2]
    return {
        "expected": central.expected,
        "relative_risk": np.where(has_comparison, central.relative_risk, np.nan),
        "shrunken_risk": central.shrunken_risk,
        "phi": central.phi,
        "lower": weakest.lower,
        "upper": np.where(np.isnan(strongest.upper), np.inf, strongest.upper),
        "p_value": weakest.p_value,
    }


def _compute_q_values(p_values: Array, context: ExportContext) -> Array:
    """Return the Benjamini-Hochberg bound `p * tests / rank`, with each rank among the p-values of the whole table."""
    ranks = np.searchsorted(context.sorted_p_values, p_values, side="right")
    test_count = context.summary.get("tests", len(context.sorted_p_values))
    return np.asarray(np.minimum(p_values * test_count / np.maximum(ranks, 1), 1))


def redact_comorbidities(rows: pa.Table, context: ExportContext) -> pa.Table:
    exact = export_rules.drop_small_groups(rows, context)
    rounded = export_rules.round_columns(exact, context)
    statistics = _compute_statistics(exact, context)
    statistics["q_value"] = _compute_q_values(statistics["p_value"], context)
    columns = {name: round_significant(values, _DIGITS) for name, values in statistics.items()}
    for name in ("share_a_first", "share_inseparable"):
        columns[name] = context.round_fractions(read_floats(exact, name), read_floats(rounded, "patients"))
    return export_rules.replace_columns(rounded, columns)
