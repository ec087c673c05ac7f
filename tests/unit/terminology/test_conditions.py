"""The sex and ages that a diagnosis allows, and which diagnoses are chronic or equivalent."""

import pytest

from claims_spark.terminology.conditions import get_condition_keys, is_chronic_condition, is_main_condition
from claims_spark.terminology.demographic_limits import (
    DemographicLimits,
    get_demographic_limits,
    merge_demographic_limits,
)
from claims_spark.terminology.systems.registry import parse_code_token


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("icd9cm:185 icd9cm:60000 icd10cm:C61 icd10:N40", DemographicLimits("M", 15)),
        ("icd9cm:650 icd9cm:V220 icd10cm:O9A113 icd10cm:Z3A20", DemographicLimits("F", 12, 55)),
        ("icd9cm:7742 icd9cm:V3000 icd10cm:P599", DemographicLimits(None, 0, 0)),
        ("icd9cm:1749 icd10cm:C50911 icd10cm:N80", DemographicLimits("F")),
        ("icd9cm:233 icd9cm:E8120 icd9cm:780 icd10cm:C50 icd10cm:N60 icd9proc:6029 snomed:185", DemographicLimits()),
    ],
)
def test_demographic_limits_follow_definition(tokens, expected):
    assert {get_demographic_limits(parse_code_token(token)) for token in tokens.split()} == {expected}


def test_merged_limits_allow_every_code():
    assert merge_demographic_limits([("icd10cm", "C61"), ("icd10cm", "C56")]) == DemographicLimits()


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("icd9cm:428 icd9cm:250 icd9cm:151 icd10cm:N18 icd10cm:Q90 snomed:1", True),
        ("icd9cm:786 icd9cm:V45 icd9cm:841 icd9cm:460 icd9cm:410 icd10cm:Z00 icd10cm:R73 icd10cm:O24 ndc:1", False),
    ],
)
def test_chronic_conditions_exclude_symptoms_visits_and_injuries(tokens, expected):
    assert {is_chronic_condition(parse_code_token(token), ["snomed"]) for token in tokens.split()} == {expected}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("icd9cm:40390", "icd9cm:585", True),
        ("icd9cm:40390", "icd9cm:401", True),
        ("icd9cm:25000", "icd10cm:E11", True),
        ("icd10cm:E1122", "icd10cm:E10", True),
        ("icd10cm:I110", "icd10cm:I50", True),
        ("icd9cm:4019", "icd9cm:585", False),
        ("icd9cm:1749", "icd9cm:162", False),
        ("icd10cm:J45909", "icd10cm:J44", False),
    ],
)
def test_equivalent_codes_share_condition_key(first, second, expected):
    shared = get_condition_keys(parse_code_token(first)) & get_condition_keys(parse_code_token(second))

    assert bool(shared) == expected


@pytest.mark.parametrize(
    ("token", "expected"),
    [("icd10cm:C3490", True), ("icd10cm:I214", True), ("icd10cm:R634", False), ("icd9cm:27651", False)],
)
def test_main_conditions_omit_findings(token, expected):
    assert is_main_condition(parse_code_token(token), ()) == expected
