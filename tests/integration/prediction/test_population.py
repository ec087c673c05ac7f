"""`prediction.population` selects on what was known on the index date, in training, `score` and `validate`."""

import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.config.population import PopulationConfig
from tests.helpers import event_plan
from tests.helpers.event_plan import DAY_COUNT, to_date, write_plan
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

INDEX_DAY = 450
LOOKBACK_DAYS = 365
FORECAST = {"index_date": to_date(INDEX_DAY), "horizon_days": 365, "run_out_days": 0}
POPULATION = {
    "min_age": 45,
    "max_age": 80,
    "sex": "female",
    "codes": ["250", "401"],
    "attributes": {"PLAN": "medicare"},
}
#: Members who meet every criterion except the one that they are named after. `control` meets them all.
PLANTED_CLAIMS = [
    ("control", 400, 400, "office", "250.00", 0),
    ("diagnosed_later", INDEX_DAY + 1, INDEX_DAY + 1, "office", "250.00", 0),
    ("received_later", INDEX_DAY - 5, INDEX_DAY - 5, "office", "250.00", 6),
    ("diagnosed_long_ago", INDEX_DAY - LOOKBACK_DAYS, INDEX_DAY - LOOKBACK_DAYS, "office", "250.00", 0),
    ("joins_plan_later", 400, 400, "office", "250.00", 0),
]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    claims = event_plan.add_claims(event_plan.generate_claims(seed=6, member_count=3000), PLANTED_CLAIMS)
    members = event_plan.build_members(claims)
    members.loc[~members.id.str.startswith("m"), ["birth", "sex", "plan"]] = [to_date(-365 * 60), "F", "Medicare"]
    is_joiner = members.id == "joins_plan_later"
    later_span = members[is_joiner].assign(start=to_date(INDEX_DAY + 1))
    members.loc[is_joiner, ["end", "plan"]] = [to_date(INDEX_DAY), "Commercial"]
    members = pd.concat([members, later_span], ignore_index=True)
    targets = [{"name": "admission", "setting": "inpatient"}]
    directory = tmp_path_factory.mktemp("population")
    config = write_plan(directory, claims, members, targets=targets, forecast=FORECAST, population=POPULATION)
    config["prediction"]["cross_validate"] = True
    return claims, members, config | {"report": {"enabled": False}}


@pytest.fixture(scope="module")
def results(plan):
    return run_pipeline(plan[2], "train")


def get_model_id(results):
    (model_id,) = results.facts("train")["targets"]["admission"]["models"].values()
    return model_id


def list_remaining_members(claims, members, day):
    """Return the ids that remain on `day` after each criterion of POPULATION."""
    members = members[(members.start <= to_date(day)) & (members.end >= to_date(day))]
    age = (
        int(to_date(day).strftime("%Y%m%d")) - members.birth.map(lambda birth: int(birth.strftime("%Y%m%d")))
    ) // 10000
    known = claims[(claims.day > day - LOOKBACK_DAYS) & (claims.last_day + claims.lag <= day)]
    diagnosed = members.id.isin(known.id[known.dx1.isin(["250.00", "401.9"])])
    criteria = pd.concat(
        [age >= 45, age <= 80, members.sex == "F", diagnosed, members.plan.str.strip() == "Medicare"], axis=1
    )
    return [set(members.id[criteria.iloc[:, : count + 1].all(axis=1)]) for count in range(criteria.shape[1])]


@pytest.mark.slow
def test_cohort_matches_pandas(plan, results):
    claims, members, _ = plan

    assert set(read_stored_feature_rows(results).patient_id) == list_remaining_members(claims, members, INDEX_DAY)[-1]


@pytest.mark.slow
def test_population_ignores_what_was_not_known_on_index_date(results):
    ids = read_stored_feature_rows(results).patient_id

    assert ids[~ids.str.startswith("m")].tolist() == ["control"]


@pytest.mark.slow
def test_attrition_has_step_for_each_criterion(plan, results):
    claims, members, _ = plan
    steps = results.table("attrition").to_pandas().sort_values("step")

    actual = steps.patients[steps.rule.str.contains("(population.", regex=False)].tolist()

    assert actual == [len(ids) for ids in list_remaining_members(claims, members, INDEX_DAY)]


@pytest.mark.slow
def test_score_applies_saved_population_on_scoring_date(plan, results):
    claims, members, config = plan
    config = config | {"prediction": config["prediction"] | {"population": {}}}

    result = run_with_config("score", config, "--model", get_model_id(results), "--as-of", to_date(DAY_COUNT - 20))

    assert result.code == 0, result.err
    scored = Results(config["output"]["path"]).table("scores")["patient_id"].to_pylist()
    assert set(scored) == list_remaining_members(claims, members, DAY_COUNT - 20)[-1]


@pytest.mark.slow
def test_validate_applies_saved_population(plan, results):
    claims, members, config = plan

    result = run_with_config("validate", config, "--model", get_model_id(results), "--as-of", to_date(INDEX_DAY + 30))

    assert result.code == 0, result.err
    expected = list_remaining_members(claims, members, INDEX_DAY + 30)[-1]
    assert f"measured: {len(expected)}." in result.out + result.err


@pytest.mark.slow
def test_score_accepts_feed_whose_codes_population_mostly_lacks(tmp_path):
    claims = event_plan.generate_claims(seed=7, member_count=1200)
    is_other = claims.id.str[1:].astype(int) % 3 > 0
    claims["dx1"] = claims.dx1.mask(is_other, claims.day.mod(3).map({0: "382.9", 1: "465.9", 2: "493.90"}))
    targets = [{"name": "admission", "setting": "inpatient"}]
    population = {"attributes": {"plan": "medicare"}}
    config = write_plan(tmp_path, claims, targets=targets, forecast=FORECAST, population=population, models=["age_sex"])
    config["prediction"]["cross_validate"] = True
    model_id = get_model_id(run_pipeline(config, "train"))

    result = run_with_config("score", config, "--model", model_id)

    assert result.code == 0, result.err


@pytest.fixture(scope="module")
def small_config(tmp_path_factory):
    claims = event_plan.generate_claims(seed=8, member_count=400)
    return write_plan(tmp_path_factory.mktemp("small"), claims, targets=["428"], min_codes=1)


@pytest.mark.slow
def test_identification_applies_population(small_config):
    config = small_config | {
        "prediction": small_config["prediction"] | {"population": {"sex": "M"}, "cross_validate": True}
    }

    assert read_stored_feature_rows(run_pipeline(config, "cohort")).sex.tolist() == ["M"] * 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("population", "expected"),
    [
        ({"min_age": 50, "codes": ["042"], "sex": "F"}, "this rule: no earlier record of 042 (population.codes)"),
        ({"min_age": 109, "sex": "F"}, "this rule: age under 109 or unknown (population.min_age)"),
        ({"attributes": {"plan": "medicaid"}}, "this rule: plan not medicaid (population.attributes.plan)"),
        ({"attributes": {"region": "west"}}, "names region, so list that column in patients.attributes"),
        ({"codes": ["250", "428"]}, "includes the target 428"),
    ],
)
def test_invalid_population_is_reported_before_training(small_config, population, expected):
    config = small_config | {"prediction": small_config["prediction"] | {"population": population}}

    assert expected in get_error_message(config, "cohort")


@pytest.mark.parametrize(
    ("population", "expected"),
    [
        ({"min_age": 70, "max_age": 60}, "above max_age"),
        ({"codes": [250]}, "as text"),
        ({"attributes": {"plan": []}}, "no value"),
    ],
)
def test_config_rejects_impossible_population(population, expected):
    with pytest.raises(ValueError, match=expected):
        PopulationConfig(**population)
