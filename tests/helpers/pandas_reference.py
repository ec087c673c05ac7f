"""A forecast's cohort, features and labels: a pandas reference implementation of their definitions.

Claims have one row each, with `id`, `date`, `setting`, `paid`, `dx*` and, for inpatient claims, optionally `discharge`.
Members have `id`, `start`, `end` and optionally `died`.
"""

import numpy as np
import pandas as pd

YEAR = 365


def _to_day_offsets(dates, index_date):
    return (pd.to_datetime(dates) - pd.Timestamp(index_date)).dt.days


def _list_hospital_days(claims):
    """Return a row for each `id` and `day` in hospital, with the `admitted` and `discharged` days of its stay."""
    inpatient = claims[claims.setting == "inpatient"]
    spans = zip(inpatient.id, inpatient.day, inpatient.last_day, strict=True)
    pairs = {(member, day) for member, first, last in spans for day in range(first, last + 1)}
    days = pd.DataFrame(sorted(pairs), columns=["id", "day"]).astype({"id": claims.id.dtype, "day": int})
    stays = days.groupby((days.groupby("id").day.diff() != 1).cumsum()).day
    return days.assign(admitted=stays.transform("min"), discharged=stays.transform("max"))


def assign_encounters(claims, index_date, is_input=False):
    """Return `claims` with the `day` and `setting` of each one's encounter, in days after `index_date`.

    `claim_setting` is the billed setting, `last_day` the claim's end, and `code_day` the day of its codes. If
    `is_input`, only the claims that had ended by `index_date` are grouped.
    """
    claims = claims.assign(day=_to_day_offsets(claims.date, index_date), claim_setting=claims.setting)
    ends = _to_day_offsets(claims.discharge, index_date) if "discharge" in claims else claims.day
    claims = claims.assign(last_day=ends.fillna(claims.day).astype(int))
    claims = claims[claims.last_day <= 0] if is_input else claims
    claims = claims.merge(_list_hospital_days(claims), how="left", on=["id", "day"])
    is_overnight = (claims.day < claims.discharged) & (claims.setting != "pharmacy")
    is_in_stay = is_overnight & ((claims.day > claims.admitted) | (claims.setting == "emergency"))
    is_in_stay |= claims.setting == "inpatient"
    return claims.assign(
        day=claims.day.mask(is_in_stay, claims.admitted).astype(int),
        setting=claims.setting.mask(is_in_stay, "inpatient"),
        code_day=claims.admitted.fillna(claims.day).astype(int),
    )


def _melt_diagnoses(claims):
    codes = claims.melt(["id", "code_day"], list(claims.filter(like="dx")), value_name="code")
    return codes.dropna(subset="code").rename(columns={"code_day": "day"})


def _select_visit_days(claims, setting):
    """Return the distinct start days of encounters in `setting`. A stay with an emergency claim is in both settings."""
    is_emergency = (claims.claim_setting == "emergency") & (setting == "emergency")
    return claims[(claims.setting == setting) | is_emergency][["id", "day"]].drop_duplicates()


def select_eligible_members(members, index_date):
    """Return members enrolled from the index date into the horizon, with `observed_days` of the horizon."""
    spans = members.assign(died=members.get("died"))
    spans = spans.assign(**{name: _to_day_offsets(spans[name], index_date) for name in ("start", "end", "died")})
    member_spans = spans.groupby("id").agg({"start": "min", "end": "max", "died": "min"})
    # A gap of 45 days is allowed before a death.
    member_spans["observed_days"] = member_spans.end.clip(0, YEAR).mask(
        member_spans.died <= member_spans.end + 45, YEAR
    )
    return member_spans[
        (member_spans.start <= 0)
        & (member_spans.end >= 0)
        & (member_spans.observed_days > 0)
        & ~(member_spans.died <= 0)
    ]


def compute_expected_features(claims, members, index_date):
    """Return the utilization features of each eligible member."""
    past = assign_encounters(claims, index_date, is_input=True).query(f"-{YEAR} < day")
    visits = past[past.setting != "pharmacy"]
    columns = {}
    for days in (30, 91, 182, YEAR):
        recent = past[past.day > -days]
        columns[f"visits anywhere {days}"] = visits[visits.day > -days].groupby("id").day.nunique()
        columns[f"cost anywhere {days}"] = recent.groupby("id").paid.sum()
        for setting in past.setting.unique():
            columns[f"visits {setting} {days}"] = (
                _select_visit_days(past, setting).query(f"day > -{days}").groupby("id").size()
            )
            columns[f"cost {setting} {days}"] = recent[recent.setting == setting].groupby("id").paid.sum()
    columns[f"recency anywhere {YEAR}"] = 1 + visits.groupby("id").day.max() / YEAR
    return pd.DataFrame(columns).reindex(select_eligible_members(members, index_date).index).fillna(0)


def compute_expected_codes(claims, members, index_date):
    """Return, by eligible member and code, the count of coded days in the lookback and the days since the last."""
    past = assign_encounters(claims, index_date, is_input=True).query(f"-{YEAR} < code_day")
    coded = _melt_diagnoses(past[past.id.isin(select_eligible_members(members, index_date).index)])
    return coded.groupby(["id", "code"]).day.agg(code_days="nunique", code_days_ago=lambda days: -days.max())


def compute_expected_labels(claims, members, index_date, category, high_cost):
    """Return the labels of each eligible member. `onset` is NaN if `category` was coded by the index date.

    A member who disenrolls before the horizon ends is a case or NaN, and has the cost of their observed days.
    """
    member_spans = select_eligible_members(members, index_date)
    claims = assign_encounters(claims, index_date)
    in_horizon = f"0 < day <= {YEAR}"
    diagnosed = _melt_diagnoses(claims).loc[lambda rows: rows.code.str.startswith(category)]
    cost = claims.query(in_horizon).groupby("id").paid.sum().reindex(member_spans.index, fill_value=0)
    flare = member_spans.index.isin(diagnosed.query(in_horizon).id)
    labels = {
        "onset": np.where(member_spans.index.isin(diagnosed.query("day <= 0").id), np.nan, flare),
        "flare": flare,
        "admission": member_spans.index.isin(_select_visit_days(claims, "inpatient").query(in_horizon).id),
        "emergency": member_spans.index.isin(_select_visit_days(claims, "emergency").query(in_horizon).id),
        "high_cost": cost > high_cost,
        "death": member_spans.died <= YEAR,
    }
    labels = pd.DataFrame(labels, member_spans.index).astype(float)
    labels = labels.mask(labels.eq(0).mul(member_spans.observed_days < YEAR, axis=0))
    observed = claims[(claims.day > 0) & (claims.day <= claims.id.map(member_spans.observed_days))]
    labels.insert(5, "cost", observed.groupby("id").paid.sum().reindex(member_spans.index, fill_value=0))
    return labels


def build_target_configs(category, high_cost):
    """Return the target configs for the columns of `compute_expected_labels`, in the same order."""
    return [
        {"name": "onset", "codes": [category]},
        {"name": "flare", "codes": [category], "recurrent": True},
        {"name": "admission", "setting": "inpatient"},
        {"name": "emergency", "setting": "emergency"},
        {"name": "high_cost", "cost_above": high_cost},
        {"name": "cost", "cost": "total"},
        {"name": "death", "death": True},
    ]


def assert_feature_rows_match_reference(profiles, claims, members, index_date, category, high_cost):
    """Compare the cohort stage's `profiles` with the reference. Its targets are a prefix of `build_target_configs`."""
    actual = profiles[profiles.index_date.astype(str) == index_date].set_index("patient_id").sort_index()
    features = compute_expected_features(claims, members, index_date)
    assert actual.index.tolist() == features.index.tolist()
    np.testing.assert_allclose(actual[list(features)], features, rtol=1e-6, atol=1e-6)

    labels = np.stack(actual.labels)
    expected = compute_expected_labels(claims, members, index_date, category, high_cost)
    np.testing.assert_allclose(labels, expected.iloc[:, : labels.shape[1]], atol=1e-6)

    codes = actual[["codes", "code_days", "code_days_ago"]].explode(["codes", "code_days", "code_days_ago"]).dropna()
    codes = codes.set_index(codes.pop("codes").str.split(":").str[1], append=True).sort_index()
    pd.testing.assert_frame_equal(
        codes.astype(int),
        compute_expected_codes(claims, members, index_date),
        check_names=False,
        check_index_type=False,
    )
