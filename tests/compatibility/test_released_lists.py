"""A batch of scores from an earlier release is exported beside a new one, and compared with it."""

import shutil

import pandas as pd
import pytest

from claims_spark import Results
from tests.helpers.support import ROOT, run_with_config


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_released_batch_is_compared_with_new_batch(tmp_path, release):
    output = tmp_path / "out"
    shutil.unpack_archive(ROOT / f"tests/compatibility/released/{release}.tar.xz", output, filter="data")
    shutil.copytree(Results(output).get_directories("events")[0], tmp_path / "events")
    source = {"path": str(tmp_path / "events"), "patient": "patient_id", "date": "date", "diagnoses": "code"}
    config = {"source": source, "output": {"path": str(output)}}
    model = next(output.glob("models/*logistic*"))
    assert run_with_config("score", config, "--model", model, "--as-of", "2013-01-01").code == 0

    Results(output).export("scores", tmp_path / "all.csv", all_batches=True)

    rows = pd.read_csv(tmp_path / "all.csv").fillna({"flags": ""})
    earlier, released = rows[rows.as_of == "2013-01-01"], rows[rows.as_of > "2013-01-01"]
    expected = earlier[~earlier["flags"].str.contains("has_target")].set_index("patient_id")["rank"]
    assert len(rows) == Results(output).count_rows("scores")
    assert earlier.conditions.notna().any()
    assert released.conditions.isna().all()
    assert released.set_index("patient_id").previous_rank.dropna().to_dict() == expected.to_dict()
