"""The monthly list: its details of each member, and its comparison with the previous list."""

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results, Study
from tests.helpers.generated_claims import (
    INDEX,
    SOURCE,
    build_forecast_config,
    generate_visits,
    offset_to_date,
    write_csv,
)
from tests.helpers.support import read_sorted_frame, run_cli, run_pipeline, run_with_config

pytestmark = pytest.mark.slow

MEMBER_COUNT = 1500
TOP = 40
HORIZONS = [90, 365]
NEXT_MONTH = offset_to_date(31)
IDS = np.array([f"p{index:04}" for index in range(MEMBER_COUNT)])
HEART_FAILURE_IDS, LATE_HEART_FAILURE_IDS, SMOKER_IDS = IDS[::10], IDS[1::10], IDS[2::10]
STAYS = generate_visits(IDS[::3], 1, -700, 60, codes=["J18.9"]).assign(setting="inpatient")


def generate_claims():
    """Return claims in which heart failure and smoking predict N18.6. Some heart failure starts after INDEX."""
    visits = [
        generate_visits(IDS, 12, -729, 730, codes=["I10", "J06.9", "R05", "Z00.00"]),
        generate_visits(HEART_FAILURE_IDS, 1, -300, -1, codes=["I50.22"]),
        generate_visits(LATE_HEART_FAILURE_IDS, 1, 1, 30, codes=["I50.22"]),
        generate_visits(
            np.concatenate([HEART_FAILURE_IDS[20:], SMOKER_IDS[::2], IDS[5::30]]), 1, 40, 200, codes=["N18.6"]
        ),
    ]
    return pd.concat([pd.concat(visits).assign(setting="office"), STAYS], ignore_index=True)


def generate_members():
    members = pd.DataFrame({"id": IDS, "age": 30 + np.arange(MEMBER_COUNT) % 7, "sex": "F"})
    members["smoker"] = np.where(members.id.isin(SMOKER_IDS), "Yes", "No")
    members["plan"] = np.resize(["007", "=Gold", "Silver", None], MEMBER_COUNT)
    return members.assign(rank="senior")


CLAIMS, MEMBERS = generate_claims(), generate_members()


def build_config(directory, claims=CLAIMS):
    source = SOURCE | {"path": write_csv(directory, "claims.csv", claims), "setting": "setting"}
    patients = {"path": write_csv(directory, "members.csv", MEMBERS[MEMBERS.id.isin(claims.id)]), "patient": "id"}
    patients |= {"age": "age", "sex": "sex", "inputs": ["smoker"], "attributes": ["plan", "rank"]}
    config = build_forecast_config(directory, source, patients=patients)
    config["prediction"] |= {"models": ["logistic"]}
    config["prediction"]["forecast"]["horizon_days"] = HORIZONS
    return config


def run_score(config, as_of):
    outcome = run_with_config("score", config, "--model", "N18", "--as-of", as_of)
    assert outcome.code == 0, outcome.err


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """A study that scored INDEX, and then NEXT_MONTH twice: again with a new model, and without the first member."""
    directory = tmp_path_factory.mktemp("worklist")
    config = build_config(directory)
    run_pipeline(config, "train")
    run_score(config, INDEX)
    run_score(config, NEXT_MONTH)
    first_id = read_ranking(Results(directory / "out"), INDEX, 365).index[0]
    config = build_config(directory, CLAIMS[CLAIMS.id != first_id])
    run_pipeline(config, "train")
    run_score(config, NEXT_MONTH)
    return config


@pytest.fixture(scope="module")
def results(config):
    return Results(config["output"]["path"])


def read_ranking(results, as_of, horizon):
    """Return the stored rank of each ranked member, in order."""
    scores = results.table("current_scores" if as_of == NEXT_MONTH else "scores").to_pandas()
    is_ranked = scores["flags"].map(lambda flags: not {"has_target", "not_eligible"} & set(flags))
    scores = scores[(scores.as_of == as_of) & (scores.horizon_days == horizon) & is_ranked]
    return scores.sort_values(["rank", "patient_id"]).set_index("patient_id")["rank"]


def export_list(results, *arguments):
    file = f"{results.root}-list.csv"
    outcome = run_cli("export", "scores", "--output", results.root, "--to", file, *arguments)
    assert outcome.code == 0, outcome.err
    return pd.read_csv(file, dtype={"plan": str}).set_index("patient_id")


def test_top_has_rows_for_each_horizon(results):
    rows = export_list(results, "--top", TOP)

    assert rows.horizon_days.tolist() == np.repeat(HORIZONS, TOP).tolist()
    assert rows.index.tolist() == [
        id_ for days in HORIZONS for id_ in read_ranking(results, NEXT_MONTH, days).index[:TOP]
    ]


def test_top_leaves_out_unranked_members(results):
    rows = export_list(results, "--top", MEMBER_COUNT, "--horizon", 365)

    assert rows.index.tolist() == read_ranking(results, NEXT_MONTH, 365).index.tolist()
    assert len(rows) < MEMBER_COUNT - 1


@pytest.mark.parametrize("horizon", HORIZONS)
def test_list_is_compared_with_previous_month(results, horizon):
    previous = read_ranking(results, INDEX, horizon)

    rows = export_list(results, "--top", TOP, "--horizon", horizon)

    np.testing.assert_array_equal(rows.previous_rank, previous.reindex(rows.index))
    assert rows.is_new.tolist() == (~rows.index.isin(previous.index[:TOP])).tolist()
    assert set(rows.is_new) == {True, False}
    assert set(rows.previous_as_of) == {str(INDEX)}


def test_first_list_has_no_comparison(results):
    rows = export_list(results, "--top", TOP, "--as-of", INDEX)

    assert rows[["is_new", "previous_rank", "previous_as_of"]].isna().all(axis=None)


def test_dropped_lists_previous_top_with_current_ranks(results):
    previous, current = read_ranking(results, INDEX, 365), read_ranking(results, NEXT_MONTH, 365)
    expected = previous[:TOP].drop(current.index[:TOP], errors="ignore")

    rows = export_list(results, "--top", TOP, "--horizon", 365, "--dropped")

    assert rows.previous_rank.to_dict() == expected.to_dict()
    np.testing.assert_array_equal(rows["rank"], current.reindex(expected.index))
    assert np.isnan(rows["rank"].iloc[0])


def test_attributes_are_columns_of_text(results):
    rows = export_list(results, "--horizon", 365)

    members = MEMBERS.set_index("id").loc[rows.index]
    assert rows.plan.fillna("").tolist() == members.plan.replace("=Gold", "'=Gold").fillna("").tolist()
    assert rows.age.tolist() == members.age.tolist()
    assert set(rows.attribute_rank) == {"senior"}


def test_last_admission_is_latest_known_stay(results):
    rows = export_list(results, "--horizon", 365, "--as-of", INDEX)

    assert rows.last_admission.dropna().to_dict() == STAYS[STAYS.date <= INDEX].set_index("id").date.map(str).to_dict()


def test_conditions_lead_with_most_severe_and_omit_symptoms(results):
    conditions = export_list(results, "--horizon", 365, "--as-of", INDEX).conditions

    assert conditions[HEART_FAILURE_IDS].str.startswith("Chronic systolic (congestive) heart failure (I50.22)").all()
    assert set(conditions.dropna().str.findall(r"\(([A-Z]\d[\d.]+)\)").explode()) == {"I50.22", "I10"}


def test_reason_names_specific_code_and_its_month(results):
    reasons = export_list(results, "--horizon", 365, "--as-of", INDEX).reasons.str.split(";").str[0]

    dates = CLAIMS[CLAIMS.dx == "I50.22"].set_index("id").date[HEART_FAILURE_IDS]
    expected = [f"Chronic systolic (congestive) heart failure (I50.22), last seen in {day:%B %Y}" for day in dates]
    assert reasons[HEART_FAILURE_IDS].tolist() == expected


def test_custom_input_is_reason(results):
    reasons = export_list(results, "--horizon", 365).reasons

    assert reasons[SMOKER_IDS].str.startswith("smoker: yes").all()


def test_study_returns_exported_list(config, results):
    rows = Study(None, config, quiet=True).worklist("N18", TOP, horizon=90)

    assert rows.patient_id.tolist() == export_list(results, "--top", TOP, "--horizon", 90).index.tolist()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--horizon", 30], 3, "set it to one of 90, 365"),
        (["--since", "2001-01-01"], 3, f"are: {INDEX}"),
        (["--dropped"], 2, "needs --top N"),
    ],
)
def test_export_rejects_invalid_option(results, tmp_path, arguments, code, message):
    outcome = run_cli("export", "scores", "--output", results.root, "--to", tmp_path / "list.csv", *arguments)

    assert outcome.code == code
    assert message in outcome.err


def test_spark_writes_same_list(spark, config, results, tmp_path):
    model = results.root / "models" / results.facts("train")["targets"]["N18"]["models"]["logistic"]
    study = Study(spark, config, output=tmp_path / "out", quiet=True)

    scores = study.score(str(model), NEXT_MONTH)

    assert scores.where(scores.attributes["plan"] == "007").count() > 0
    pd.testing.assert_frame_equal(*(read_sorted_frame(each, "current_scores") for each in (study.results, results)))
    assert study.results.worklist(top=TOP)["plan"] == results.worklist(top=TOP)["plan"]
