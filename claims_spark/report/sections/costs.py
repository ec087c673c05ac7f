"""The report's section on episodes and their costs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa

from claims_spark.privacy.cell_suppression import get_count_range, round_amount, round_count, round_significant
from claims_spark.report.redaction import MIN_ROUNDED_COUNT, is_shareable
from claims_spark.report.rows import Row
from claims_spark.report.sections.codes import VisibleCodes
from claims_spark.terminology.systems.registry import Code, format_code_label, get_code_category

_AMOUNT_DIGITS = 3


@dataclass(frozen=True)
class Spend:
    """An amount `paid`, to three significant digits, with its `fraction` of the total and its monthly rate."""

    paid: float
    fraction: float | None
    per_member_month: float | None


@dataclass(frozen=True)
class ConditionCosts:
    """The episodes of one condition, or of one cluster if `code` is None.

    `code_rows` are the rows of its visible codes.
    `per_episode` and `per_patient` hold one value, the two bounds of a range, or nothing if there are no amounts.
    """

    name: str
    code: str | None
    cluster_id: int
    code_rows: list[int]
    is_chronic: bool
    episode_count: int
    patient_count: int
    mean_days: int
    spend: Spend | None
    per_episode: tuple[float, ...]
    per_patient: tuple[float, ...]


@dataclass(frozen=True)
class CostSection:
    """The `conditions` in descending order of cost. The `visible`, `rare` and `unassigned` spends sum to `total`.

    A spend is None if there are no amounts, or if it covers 1 to 10 patients. `outside_enrollment` is the part of
    `total` that the monthly rates omit, and is None if that rounds to nothing.
    """

    conditions: list[ConditionCosts]
    episode_count: int
    visible: Spend | None
    rare: Spend | None
    unassigned: Spend | None
    total: Spend | None
    outside_enrollment: Spend | None


def _compute_spend(rows: list[Row], total: float) -> Spend | None:
    rows_with_cost = [row for row in rows if row["cost"] is not None]
    if not rows_with_cost:
        return None
    paid = float(sum(row["cost"] for row in rows_with_cost))
    monthly = [row["cost_per_member_month"] for row in rows_with_cost if row["cost_per_member_month"] is not None]
    per_member_month = round_significant(sum(monthly), 3) if monthly else None
    return Spend(round_amount(paid), paid / total if total else None, per_member_month)


def _compute_average(cost: Decimal | None, count: int) -> tuple[float, ...]:
    """Divide the rounded `cost` by `count` as it is formatted, since an exact average would reveal the exact count."""
    if cost is None:
        return ()
    rounded_count = round_count(count)
    divisors = get_count_range(count) if rounded_count == MIN_ROUNDED_COUNT else (rounded_count,)
    return tuple(sorted({round_significant(round_amount(float(cost)) / divisor) for divisor in divisors}))


def _build_condition_costs(row: Row, name: str, code_rows: list[int], total: float) -> ConditionCosts:
    return ConditionCosts(
        name=name,
        code=format_code_label(row["system"], row["code"]) if row["code"] else None,
        cluster_id=row["cluster"],
        code_rows=code_rows,
        is_chronic=bool(row["chronic"]),
        episode_count=row["episodes"],
        patient_count=row["patients"],
        mean_days=round(row["mean_days"]),
        spend=_compute_spend([row], total),
        per_episode=_compute_average(row["cost"], row["episodes"]),
        per_patient=_compute_average(row["cost"], row["patients"]),
    )


def _compute_unenrolled_spend(rows: list[Row], total: Spend | None, member_months: float | None) -> Spend | None:
    """Round the amount to the last digit of the rounded `total`, so that it reveals no more than the monthly rate."""
    if not total or not total.paid or not member_months:
        return None
    outside = sum(float(row["cost"] or 0) - (row["cost_per_member_month"] or 0) * member_months for row in rows)
    decimals = min(-1, _AMOUNT_DIGITS - 1 - math.floor(math.log10(abs(total.paid))))
    paid = round(outside, decimals)
    return Spend(paid, paid / total.paid, None) if paid else None


def _group_rows_by_category(codes: VisibleCodes | None) -> Mapping[Code, list[int]]:
    rows = defaultdict(list)
    for row, (system, code) in enumerate(codes.conditions if codes else []):
        rows[system, get_code_category(system, code)].append(row)
    return rows


def build_cost_section(costs: pa.Table, codes: VisibleCodes | None, member_months: float | None) -> CostSection:
    clusters = {cluster.cluster_id: cluster for cluster in codes.clusters} if codes else {}
    category_rows = _group_rows_by_category(codes)
    rows: list[Row] = sorted(costs.to_pylist(), key=lambda row: (-(row["cost"] or 0), -row["episodes"]))
    total = float(sum(row["cost"] or 0 for row in rows))
    conditions, visible, rare, unassigned = [], [], [], []
    for row in rows:
        if not row["episodes"]:
            unassigned.append(row)
        elif is_shareable(row["patients"]) and row["code"]:
            visible.append(row)
            code_rows = category_rows[row["system"], row["code"]]
            conditions.append(_build_condition_costs(row, row["description"] or "", code_rows, total))
        elif is_shareable(row["patients"]) and (cluster := clusters.get(row["cluster"])):
            visible.append(row)
            conditions.append(_build_condition_costs(row, cluster.name, cluster.code_rows, total))
        else:
            rare.append(row)

    def compute_shareable_spend(group: list[Row]) -> Spend | None:
        patient_count = sum(row["patients"] for row in group)
        return _compute_spend(group, total) if not patient_count or is_shareable(patient_count) else None

    total_spend = compute_shareable_spend(rows)
    return CostSection(
        conditions=conditions,
        episode_count=sum(row["episodes"] for row in rows),
        visible=compute_shareable_spend(visible),
        rare=compute_shareable_spend(rare),
        unassigned=compute_shareable_spend(unassigned),
        total=total_spend,
        outside_enrollment=_compute_unenrolled_spend(rows, total_spend, member_months),
    )
