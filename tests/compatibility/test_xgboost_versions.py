"""A saved model scores the same under the oldest supported XGBoost and the installed one."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost

from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.models.base import TrainingRun
from claims_spark.prediction.models.boosting.estimator import XGBoostEstimator
from claims_spark.prediction.models.boosting.portability import make_portable
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.serialization import read_model, write_model
from claims_spark.storage.path import StoragePath
from tests.helpers.simulated_studies import CLASS_TARGET, COST_TARGET, FEATURES, simulate_rows
from tests.helpers.support import ROOT, require_or_skip


def print_scores(directory):
    """Train any missing models with the imported XGBoost, and print the scores of all models in `directory`."""
    scores = {}
    for target in (CLASS_TARGET, COST_TARGET):
        rows = simulate_rows(np.random.default_rng(0), target, 1, 600, 1)
        sample = rows.to_sample()
        validation = rows.select([0, 1]).to_sample()
        data = SimpleNamespace(train_sample=rows.select([2, 3, 4, 5]).to_sample(), validation_sample=validation)
        data.is_amount = target.is_amount
        for booster in ("gbtree", "dart"):
            path = directory / f"{target.name}-{booster}-{xgboost.__version__}"
            if not path.exists():
                dropout = {"rate_drop": 0.2} if booster == "dart" else {}
                settings = XGBoostEstimator().get_params(
                    PredictionConfig(xgboost={"booster": booster, "learning_rate": 0.5} | dropout)
                )
                arrays = XGBoostEstimator().fit(data, settings, TrainingRun(0, thread_count=1)).arrays
                model = FittedModel(ModelMetadata(path.name, "xgboost", target, FEATURES, settings), arrays)
                write_model(model.calibrate([validation]), StoragePath.parse(path))
        for path in directory.glob(f"{target.name}-*"):
            model = read_model(StoragePath.parse(path))
            scores[path.name] = model.apply_calibration(model.predict_logits(sample.matrix)).tolist()
    print(json.dumps({"version": xgboost.__version__, "scores": scores}))


def train_and_score(directory, *import_paths):
    """Run `print_scores` in a subprocess with `import_paths` first on PYTHONPATH, and return its parsed output."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*import_paths, str(ROOT)])}
    process = subprocess.run(
        [sys.executable, "-P", __file__, directory], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.slow
def test_saved_model_scores_match_under_oldest_xgboost(tmp_path):
    oldest_directory = os.environ.get("CLAIMS_SPARK_OLDEST_XGBOOST")
    require_or_skip(
        oldest_directory, "CLAIMS_SPARK_OLDEST_XGBOOST must name a directory in which XGBoost 3.0 is installed"
    )
    train_and_score(tmp_path)

    oldest = train_and_score(tmp_path, oldest_directory)
    newest = train_and_score(tmp_path)

    assert oldest["version"].startswith("3.0.")
    assert len(oldest["scores"]) == 4 * len({oldest["version"], newest["version"]})
    for name, expected in newest["scores"].items():
        np.testing.assert_allclose(oldest["scores"][name], expected, rtol=1e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("dropout", [{}, {"booster": "dart", "rate_drop": 0.9}], ids=["gbtree", "dart"])
@pytest.mark.parametrize(("objective", "scale"), [("binary:logistic", 1), ("reg:tweedie", 2000)])
def test_portable_booster_has_scalar_base_score_and_same_margins(objective, scale, dropout):
    rng = np.random.default_rng(0)
    data = xgboost.DMatrix(rng.random((200, 3)), scale * (rng.random(200) < 0.05), nthread=1)
    booster = xgboost.train({"objective": objective, "nthread": 1} | dropout, data, 3)

    portable = make_portable(bytes(booster.save_raw("ubj")))

    length_start = portable.index(b"base_scoreSL") + len(b"base_scoreSL")
    length = int.from_bytes(portable[length_start : length_start + 8])
    assert float(portable[length_start + 8 :][:length]) > 0
    loaded = xgboost.Booster(model_file=bytearray(portable))
    assert loaded.predict(data, output_margin=True).tolist() == booster.predict(data, output_margin=True).tolist()


if __name__ == "__main__":
    print_scores(Path(sys.argv[1]))
