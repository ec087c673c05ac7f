"""`score` gives reasons to the top of a long list, and the same scores as with reasons for all."""

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.prediction.inference import explainer
from tests.helpers.support import build_input_config, run_on_rows, run_with_config

PREDICTION = {"targets": ["100"], "models": ["logistic"], "min_codes": 0, "cross_validate": False}


@pytest.fixture(scope="module")
def score_patients(tmp_path_factory):
    """A function from `prediction.explained_fraction` and `events_per_task` to the scores, sorted by id."""
    directory = tmp_path_factory.mktemp("explained")
    rng = np.random.default_rng(0)
    has_code = rng.random((2000, 20)) < 0.25
    has_code[:, 0] = rng.random(2000) < has_code[:, 1:] @ np.linspace(0, 0.1, 19)
    patients, codes = np.nonzero(has_code)
    trained = run_on_rows(directory, pd.DataFrame({"id": patients, "dx": 100 + codes}), "train", prediction=PREDICTION)
    model = trained.root / "models" / trained.facts("train")["targets"]["100"]["models"]["logistic"]

    def run_score(fraction, events_per_task=10**6):
        prediction = PREDICTION | {"explained_fraction": fraction}
        config = build_input_config(directory, {"system": "made_up"}, prediction=prediction)
        config["output"]["path"] = str(tmp_path_factory.mktemp("scores") / "out")
        result = run_with_config("score", config | {"events_per_task": events_per_task}, "--model", model)
        assert result.code == 0, result.err
        scores = Results(config["output"]["path"]).table("scores").sort_by("patient_id").to_pandas()
        return scores.assign(reasons=scores.reasons.map(tuple), flags=scores["flags"].map(tuple))

    return run_score


def test_only_the_top_fraction_has_reasons(score_patients, monkeypatch):
    monkeypatch.setattr(explainer, "_MIN_EXPLAINED_PATIENTS", 0)

    expected, actual = score_patients(1), score_patients(0.1, events_per_task=1000)

    is_ranked = ~expected["flags"].map(lambda flags: "has_target" in flags)
    in_top = expected["rank"] <= 0.1 * is_ranked.sum()
    in_remainder = is_ranked & (expected["rank"] > 0.15 * is_ranked.sum())
    assert actual.reasons[in_top].map(len).min() > 0
    assert actual.reasons[in_top].tolist() == expected.reasons[in_top].tolist()
    assert actual.reasons[in_remainder].map(len).max() == 0
    assert expected.reasons[in_remainder].map(len).mean() > 1
    pd.testing.assert_frame_equal(actual[["probability", "rank", "flags"]], expected[["probability", "rank", "flags"]])


def test_short_list_has_all_reasons(score_patients):
    assert score_patients(0).reasons.tolist() == score_patients(1).reasons.tolist()
