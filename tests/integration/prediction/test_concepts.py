"""Drugs, procedure groups and groupings as a model's inputs and reasons."""

import pytest

from claims_spark import Results
from tests.helpers.drug_plan import (
    BASE_RISK,
    PLANTED_RISK,
    UNLISTED_NDC,
    generate_plan,
    list_packages,
    write_plan,
    write_product_file,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

pytestmark = pytest.mark.slow


def score_plan(config, model):
    result = run_with_config("score", config, "--model", model, "--as-of", "2020-12-31")
    assert result.code == 0, result.err
    scores = Results(config["output"]["path"]).table("scores").to_pandas().set_index("patient_id").sort_index()
    return scores.assign(cohort=scores.index.str.partition("-").get_level_values(0))


@pytest.fixture(scope="module")
def plan():
    return generate_plan(10_000)


@pytest.fixture(scope="module")
def study(plan, tmp_path_factory):
    """The directory of the trained model, and its scores."""
    directory = tmp_path_factory.mktemp("drugs")
    config = write_plan(directory, *plan, models=["xgboost"], cross_validate=False)
    run_pipeline(config, "train")
    (model,) = (directory / "out/models").glob("admission-xgboost*")
    return model, score_plan(config, model)


@pytest.mark.parametrize(
    ("cohort", "words"),
    [
        ("package", ["lisinopril"]),
        ("ingredient", ["metformin"]),
        ("lapsed", ["warfarin", "lapsed"]),
        ("procedure", ["Chemotherap"]),
        ("grouping", ["Frailty"]),
    ],
)
def test_planted_risk_is_forecast_and_named(study, cohort, words):
    scores = study[1].query("cohort == @cohort")
    assert scores.probability.mean() == pytest.approx(PLANTED_RISK, rel=0.15)
    assert scores.reasons.map(lambda reasons: all(word in "".join(reasons[:1]) for word in words)).mean() > 0.9


@pytest.mark.parametrize("cohort", ["sibling", "active"])
def test_other_users_of_a_planted_drug_keep_the_base_risk(study, cohort):
    assert study[1].query("cohort == @cohort").probability.mean() == pytest.approx(BASE_RISK, abs=0.05)


def test_packages_first_seen_at_scoring_reach_their_ingredient(study, plan, tmp_path):
    claims, fills = plan
    metformin = list_packages("metformin")
    replacements = dict(zip(metformin[:150], [*metformin[150:225], *["99991000101"] * 75], strict=True))
    config = write_plan(tmp_path, claims, fills.replace({"ndc": replacements}))
    config["groupings"].append(write_product_file(tmp_path / "product.txt", ("99991-001", "METFORMIN HCL", "")))
    assert score_plan(config, study[0]).probability.equals(study[1].probability)


def test_other_tables_change_no_score_for_known_codes(study, plan, tmp_path):
    config = write_plan(tmp_path, *plan)
    known = [f"{ndc[:5]}-{ndc[5:9]}" for ndc in (UNLISTED_NDC, list_packages("lisinopril")[0])]
    config["groupings"] = write_product_file(tmp_path / "product.txt", *((ndc, "METFORMIN", "") for ndc in known))
    assert score_plan(config, study[0]).probability.equals(study[1].probability)


def test_score_requires_days_supply(study, plan, tmp_path):
    config = write_plan(tmp_path, *plan)
    del config["source"][1]["days_supply"]
    assert "source.days_supply" in get_error_message(config, "--model", study[0], name="score")
