"""Detecting covered members whose claims are not in the extract, and who would all be false controls.

Many members have no claim in an ordinary plan, so their number alone shows nothing. It is compared with the number
that the claimants' own month-to-month recapture predicts, overall and in each group of `patients.inputs`.
"""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, find_distinct_pairs, to_epoch_day
from claims_spark.errors import DataError
from claims_spark.prediction.cohort.eligibility import ELIGIBLE
from claims_spark.prediction.cohort.population import PopulationFilter
from claims_spark.records.custom_attributes import select_attributes_as_of
from claims_spark.records.demographics import resolve_demographics
from claims_spark.records.enrollment import DAYS_PER_MONTH, Enrollment
from claims_spark.records.history import ForecastHistory, PatientAttributes

#: A row with an empty `column` counts all members, by their covered months and their months with a claim. Any other
#: row counts the members with one `value` of that column, and its `active_months` is 0 or 1.
KEYS = pa.schema({"column": pa.string(), "value": pa.string(), "months": pa.int64(), "active_months": pa.int64()})
SUMS = pa.schema({"members": pa.int64()})

# Claims are missing if more members than this have none, and this fraction of all members is unexplained.
_MAX_CLAIMLESS_FRACTION = 0.38
_MAX_UNEXPLAINED_FRACTION = 0.2
# Claimants who are seen in fewer months than this on average, as in hospital stays alone, predict nothing.
_MIN_MEAN_ACTIVE_MONTHS = 2.5
_STANDARD_ERRORS = 3
# The fit uses claimants with at most these active months, or up to the median if that is more.
_MIN_FITTED_MONTHS = 6
# Half of the 90% quantile of chi-squared with one degree of freedom: a one-sided 95% profile-likelihood bound.
_LOG_LIKELIHOOD_MARGIN = 1.35
# A group lacks its claims if it has under this fraction of the claimants that the other members predict.
_MAX_GROUP_CLAIM_RATIO = 0.02
_MIN_EXPECTED_CLAIMANTS = 20
_MIN_GROUP_FRACTION = 0.01
# A column with more values than this defines no groups. The `months` of its only row is `_TOO_MANY_VALUES`.
_MAX_GROUPS = 200
_TOO_MANY_VALUES = -1
_ERROR_SUFFIX = (
    "They would all count as healthy. Supply their claims, or restrict the patient table to the members whom the "
    "claims cover, with patients.keep or a smaller file"
)


def _count_by_key(columns: object, values: object, months: Array, active_months: Array) -> pa.Table:
    rows = pa.table([columns, values, months, active_months], schema=KEYS)
    counts = rows.group_by(KEYS.names).aggregate([([], "count_all")])
    return counts.select([*KEYS.names, "count_all"]).rename_columns([*KEYS.names, *SUMS.names])


def _count_groups(attributes: PatientAttributes, is_counted: Array, is_claimant: Array) -> pa.Table:
    inputs = select_attributes_as_of(attributes, None)
    entries = np.flatnonzero(is_counted[inputs.patient])
    names, strings = (inputs.values[key].take(entries).cast(pa.string()) for key in ("name", "text"))
    sizes = pa.table({"name": names, "text": strings}).group_by("name").aggregate([("text", "count_distinct")])
    unbounded = sizes["name"].filter(pc.greater(sizes["text_count_distinct"], _MAX_GROUPS))
    is_unbounded = pc.is_in(names, unbounded.combine_chunks())
    months = np.where(is_unbounded.to_numpy(), _TOO_MANY_VALUES, 0)
    return _count_by_key(names, pc.if_else(is_unbounded, "", strings), months, is_claimant[inputs.patient[entries]] * 1)


def count_members(
    population: PopulationFilter, first: date, last: date, with_groups: bool, history: ForecastHistory
) -> Iterator[pa.Table]:
    """Count a block's members from `first` to `last`, and if `with_groups`, by their latest `patients.inputs`.

    Members who were covered for under a year, or for under most of a shorter window, are not counted. Nor are those
    outside `population` on `last`, which must have no `codes`.
    """
    visits, patient_count = history.visits, len(history.people.in_patient_table)
    member, start, end = Enrollment.from_attributes(history.people, first, last).get_spans()
    covered_days = np.bincount(member, end + 1 - start, patient_count)
    is_counted = covered_days >= 0.9 * min(365, (last - first).days + 1)
    demographics = resolve_demographics(history.people, last)
    inputs = {"age": demographics.to_age_column(), "sex": demographics.to_sex_column()}
    is_counted &= population.find_failed_rules(inputs, history.people, last) == ELIGIBLE
    in_window = (visits.day >= to_epoch_day(first)) & (visits.day <= to_epoch_day(last))
    month = ((visits.day[in_window] - to_epoch_day(first)) / DAYS_PER_MONTH).astype(np.int32)
    active_months = np.bincount(find_distinct_pairs(visits.patient[in_window], month)[0], minlength=patient_count)
    months = np.maximum(np.rint(covered_days / DAYS_PER_MONTH).astype(np.int64), np.maximum(active_months, 1))
    empty_strings = pa.repeat("", int(is_counted.sum()))
    yield _count_by_key(empty_strings, empty_strings, months[is_counted], active_months[is_counted])
    if with_groups:
        yield _count_groups(history.people, is_counted, active_months > 0)


def _predict_claimless_count(months: Array, active_months: Array, members: Array) -> float:
    """Return an upper bound on the members without a claim, given the claimants' `active_months`.

    This fits a truncated beta-binomial on a grid, and extrapolates it to zero. Only the claimants with few months
    are fitted, because a heavy tail of frequent claimants would otherwise imply any number of unseen members.
    """
    from scipy.special import logsumexp

    cumulative = np.bincount(active_months, members).cumsum()
    max_active = max(_MIN_FITTED_MONTHS, int(np.searchsorted(cumulative, cumulative[-1] / 2)))
    alpha, beta = (grid.reshape(-1, 1) for grid in np.meshgrid(np.geomspace(0.02, 500, 70), np.geomspace(0.1, 2e4, 70)))
    log_likelihood, predicted = np.zeros(len(alpha)), np.zeros(len(alpha))
    for month_count in np.unique(months).tolist():
        is_fitted = (months == month_count) & (active_months <= max_active)
        # P(k + 1) / P(k) = (n - k) (alpha + k) / ((k + 1) (beta + n - k - 1)), so these are log(P(k + 1) / P(0)).
        k = np.arange(min(max_active, month_count))
        log_odds = np.log((month_count - k) * (alpha + k) / ((k + 1) * (beta + month_count - k - 1))).cumsum(axis=1)
        log_total = logsumexp(log_odds, axis=1, keepdims=True)
        log_likelihood += (log_odds - log_total)[:, active_months[is_fitted] - 1] @ members[is_fitted]
        predicted += members[is_fitted].sum() * np.exp(-log_total[:, 0])
    return float(predicted[log_likelihood >= log_likelihood.max() - _LOG_LIKELIHOOD_MARGIN].max())


def _validate_overall_claims(counts: pa.Table, window: str) -> None:
    months, active_months, members = (counts[name].to_numpy() for name in ("months", "active_months", "members"))
    is_claimant, total = active_months > 0, int(members.sum())
    claimless = int(members[~is_claimant].sum())
    margin = _STANDARD_ERRORS * np.sqrt(total) / 2
    is_sparse = active_months @ members < _MIN_MEAN_ACTIVE_MONTHS * (total - claimless)
    if is_sparse or claimless - margin <= _MAX_CLAIMLESS_FRACTION * total:
        return
    explained = 0.0
    if is_claimant.any():
        explained = _predict_claimless_count(months[is_claimant], active_months[is_claimant], members[is_claimant])
    if claimless - explained - margin > _MAX_UNEXPLAINED_FRACTION * total:
        raise DataError(
            f"{claimless / total:.0%} of the covered members have no claim {window}, where the other members' claims "
            f"explain at most {explained / total:.0%}: the claims seem to cover only part of the patient table. "
            f"{_ERROR_SUFFIX}"
        )


def _validate_group_claims(counts: pa.Table, total: int, claimants: int, window: str) -> None:
    groups: dict[str, dict[str, list[int]]] = {}
    for row in counts.sort_by([("column", "ascending"), ("value", "ascending")]).to_pylist():
        group = groups.setdefault(row["column"], {}).setdefault(row["value"], [0, 0])
        group[row["active_months"]] += row["members"]
    unbounded = set(counts["column"].filter(pc.equal(counts["months"], _TOO_MANY_VALUES)).to_pylist())
    for column, by_value in groups.items():
        for value, (without_claims, with_claims) in by_value.items():
            size = without_claims + with_claims
            if column in unbounded or len(by_value) > _MAX_GROUPS or not _MIN_GROUP_FRACTION * total <= size < total:
                continue
            expected = size * (claimants - with_claims) / (total - size)
            if expected >= _MIN_EXPECTED_CLAIMANTS and with_claims <= _MAX_GROUP_CLAIM_RATIO * expected:
                raise DataError(
                    f"almost none of the {size:,} covered members whose {column} is {value} has a claim {window}, "
                    f"where {expected / size:.0%} of the other members have one: the claims seem not to cover that "
                    f"group. {_ERROR_SUFFIX}"
                )


def validate_member_claims(counts: pa.Table, first: date, last: date) -> None:
    """Raise DataError if `counts`, the sums of `count_members`, show members whose claims are missing."""
    window = f"from {first} to {last}"
    is_overall = pc.equal(counts["column"], "")
    overall = counts.filter(is_overall)
    members, is_claimant = overall["members"].to_numpy(), overall["active_months"].to_numpy() > 0
    if len(overall):
        groups = counts.filter(pc.invert(is_overall))
        _validate_group_claims(groups, int(members.sum()), int(members[is_claimant].sum()), window)
        _validate_overall_claims(overall, window)
