"""The groups of an attribute, the interval of predicted over actual, and what a shared export shows of a group."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark.outputs.schemas import CALIBRATION, METRICS
from claims_spark.prediction.evaluation.breakdown import GroupedRows
from claims_spark.prediction.evaluation.subgroups import fit_dimensions
from claims_spark.prediction.features.attributes import get_number_column_name, get_string_column_name
from claims_spark.privacy.export_rules import ExportContext


def assign_groups(values, patients=None):
    """Return the group of each of the strings `values` of one attribute."""
    count = len(values)
    columns = {
        "draw": np.arange(count) if patients is None else patients,
        "age": pa.nulls(count, pa.int32()),
        "sex": pa.nulls(count, pa.string()),
        get_string_column_name("x"): pa.array(values, pa.string()),
        get_number_column_name("x"): pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float),
    }
    (dimension,) = fit_dimensions(pa.table(columns))
    grouping = dimension.assign_groups(pa.table(columns))
    return pd.Series(np.array(grouping.groups)[grouping.indices])


def test_levels_merge_letter_case_and_pool_rare_values():
    groups = assign_groups(["HMO"] * 6 + ["hmo"] * 6 + ["Smith"] * 10 + [None] * 3)
    assert groups.value_counts().to_dict() == {"HMO": 12, "(other)": 10, "(missing)": 3}


def test_level_needs_distinct_patients():
    assert set(assign_groups(["Smith"] * 24, patients=np.arange(24) % 2)) == {"(other)"}


def test_numbers_with_leading_zeros_are_levels():
    postal_codes = [f"0{2100 + index % 20}" for index in range(400)]
    assert assign_groups(postal_codes).tolist() == postal_codes


@pytest.mark.parametrize("seed", range(8))
def test_each_number_lies_in_its_bin(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(seed % 2, 10.0 ** (seed - 3), 300) * (rng.random(300) > seed / 9)
    groups = assign_groups([repr(number) for number in numbers.tolist()])
    assert 2 <= groups.nunique() <= 5
    for label, number in zip(groups, numbers, strict=True):
        low, _, high = label.removesuffix("+").partition("under ")
        assert float(low.removesuffix(" to ") or "-inf") <= number < float(high or "inf")


@pytest.mark.parametrize("is_amount", [False, True])
def test_ratio_interval_covers_truth_with_repeated_patients(is_amount):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        means = rng.uniform(0.02, 0.2, 500)
        labels = rng.gamma(0.3, means / 0.3) if is_amount else 1.0 * (rng.random(500) < means)
        rows = np.repeat(np.arange(500), 3)
        grouped = GroupedRows(labels[rows], np.ones(len(rows)), rows, np.zeros(len(rows)))
        totals = grouped.compare_totals(1.2 * means[rows], is_amount)[0]
        covered.append(totals.lower <= 1.2 <= totals.upper)
    assert 0.92 <= np.mean(covered) <= 0.985


def export_rows(table, rows):
    context = ExportContext(1000, pa.table({}))
    return table.export_rule(pa.Table.from_pylist(rows, table.schema), context).to_pandas()


def test_shared_calibration_has_no_small_or_exact_count():
    counts = {"few cases": (300, 7), "few controls": (40, 33), "large": (303, 57)}
    rows = [
        {"group": group, "patients": patients, "cases": cases, "observed": cases, "expected": 50, "ratio": 50 / cases}
        for group, (patients, cases) in counts.items()
    ]
    (row,) = export_rows(CALIBRATION, rows).itertuples()
    assert [row.group, row.patients, row.cases, row.observed] == ["large", 300, 60, 60]
    assert row.expected / row.ratio == pytest.approx(60, abs=0.2)


def test_shared_metrics_drop_small_subgroups():
    cases = {"all": 64, "race = a": 57, "race = b": 7}
    rows = [{"subgroup": name, "metric": "roc_auc", "patients": 300, "cases": count} for name, count in cases.items()]
    assert export_rows(METRICS, rows).set_index("subgroup").cases.to_dict() == {"all": 64, "race = a": 60}
