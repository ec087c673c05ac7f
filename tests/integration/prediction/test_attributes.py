"""`patients.attributes`: columns that group and compare patients, and that no model sees."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from claims_spark.records.custom_attributes import get_attribute_values
from tests.helpers.generated_claims import TARGET, get_model_directory
from tests.helpers.simulated_plan import build_config, simulate_claims, simulate_members
from tests.helpers.stored_histories import read_histories
from tests.helpers.support import get_error_message, run_pipeline

CLAIMS = simulate_claims(1200)
CASE_IDS = set(CLAIMS[(CLAIMS.dx == TARGET) & (CLAIMS.date >= "2020-01-01")].id)


def build_span_config(directory, **prediction):
    """Return a config with two spans for each member. The later one, from after the index date, has the outcome."""
    members = simulate_members(1200)
    current = members.assign(end=pd.Timestamp("2020-03-31"), plan=np.where(members.index % 3, "HMO", "PPO"))
    later = members.assign(start=pd.Timestamp("2020-04-01"), plan=np.where(members.id.isin(CASE_IDS), "hospice", "HMO"))
    config = build_config(directory, CLAIMS, pd.concat([current, later]), patients={"attributes": "plan"})
    config["prediction"] |= prediction
    return config


def run_with_outcome_column(directory, key, **prediction):
    """Run a study whose undated second patient table has the outcome, under `key` if that is not None."""
    members = simulate_members(1200)
    config = build_config(directory, CLAIMS, members.assign(oracle=members.id.isin(CASE_IDS) * 1.0))
    if key:
        config["patients"] |= {key: "oracle", "date": "start"}
    config["prediction"] |= prediction
    return run_pipeline(config, "evaluate")


def read_probabilities(results):
    return results.table("predictions").to_pandas().set_index(["model", "patient_id"]).probability.sort_index()


@pytest.fixture(scope="module")
def oracle_results(tmp_path_factory):
    return run_with_outcome_column(tmp_path_factory.mktemp("oracle"), "attributes", scores="Oracle", subgroups="oracle")


@pytest.mark.slow
def test_attribute_equal_to_outcome_changes_no_model(oracle_results, tmp_path):
    expected = read_probabilities(run_with_outcome_column(tmp_path, None))
    pd.testing.assert_series_equal(read_probabilities(oracle_results)["naive_bayes"], expected["naive_bayes"])
    metadata = json.loads(Path(get_model_directory(oracle_results), "model.json").read_text())
    assert "oracle" not in json.dumps(metadata).lower()


@pytest.mark.slow
def test_score_is_compared_without_being_input(oracle_results):
    comparisons = oracle_results.table("comparisons").to_pandas().set_index(["model", "baseline", "metric"])
    assert comparisons.upper["naive_bayes", "score:Oracle", "roc_auc"] < -0.1
    assert oracle_results.facts("train")["targets"]["N18"]["best_baseline"] == "score:Oracle"


@pytest.mark.slow
def test_subgroup_comes_from_span_in_force_on_index_date(tmp_path):
    results = run_pipeline(build_span_config(tmp_path, subgroups=["PLAN", "age"]), "evaluate")
    predictions = results.table("predictions").to_pandas()
    plans = np.where(predictions.patient_id.str[1:].astype(int) % 3, "HMO", "PPO")
    expected = predictions.groupby(plans)[["probability", "label"]].sum()
    actual = results.table("calibration").to_pandas().query("dimension == 'plan'").set_index("group")
    assert actual.expected.to_dict() == pytest.approx(expected.probability.to_dict())
    assert actual.observed.to_dict() == expected.label.to_dict()
    assert "roc_auc[plan = HMO]" in results.table("metrics")["metric"].to_pylist()


def test_attribute_applies_from_start_of_its_span(tmp_path):
    histories = list(read_histories(run_pipeline(build_span_config(tmp_path), "ingest")))

    def list_values(day):
        columns = (get_attribute_values(history.people, ["plan"], day)["plan"] for history in histories)
        return {value for column in columns for value in column.strings.to_pylist()}

    assert list_values(date(2017, 12, 31)) == {None}
    assert list_values(date(2020, 3, 31)) == {"HMO", "PPO"}
    assert list_values(date(2020, 4, 1)) == {"HMO", "hospice"}


@pytest.mark.parametrize("key", ["subgroups", "scores"])
def test_unloaded_column_is_config_error(tmp_path, key):
    message = get_error_message(build_span_config(tmp_path, **{key: "race"}), "cohort")
    assert f"prediction.{key} names race, so list that column in patients.attributes" in message


@pytest.mark.slow
def test_later_value_selects_nobody_on_earlier_index_date(tmp_path):
    config = build_span_config(tmp_path, population={"attributes": {"plan": "hospice"}})
    assert "everyone is excluded by this rule: plan not hospice" in get_error_message(config, "cohort")
