"""Care settings of the public datasets, compared with a pandas reference."""

import os
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.helpers.stored_histories import read_visits
from tests.helpers.support import run_cli, run_ingest_stage, run_pipeline

DATA_DIRECTORY = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
pytestmark = [
    pytest.mark.public_data,
    pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="CLAIMS_SPARK_DATA is not a directory"),
]


def test_init_config_keeps_all_meps_visits(tmp_path):
    config = yaml.safe_load(run_cli("init", DATA_DIRECTORY / "meps").out) | {"output": {"path": str(tmp_path / "out")}}
    actual = read_visits(run_pipeline(config, "ingest")).groupby("setting").amount.agg(["size", "sum"])
    expected_groups = (
        pd.read_csv(DATA_DIRECTORY / "meps/claims.csv.gz", usecols=["setting", "paid"]).groupby("setting").paid
    )
    pd.testing.assert_frame_equal(actual, expected_groups.agg(["size", "sum"]), rtol=1e-10)


@pytest.mark.parametrize(
    ("layout", "path", "expected"),
    [
        ("desynpuf", "desynpuf/inpatient", {"inpatient"}),
        ("desynpuf", "desynpuf/layouts", {"outpatient", "office"}),
        ("cms_rif", "cms_rif", {"inpatient", "outpatient", "office", "urgent care"}),
        ("mimic3", "mimic3_demo", {"inpatient"}),
    ],
)
def test_layout_assigns_setting_to_every_claim(request, tmp_path, layout, path, expected):
    engine = "spark" if layout != "desynpuf" and request.getfixturevalue("spark") else "embedded"
    results = run_ingest_stage(tmp_path, {"layout": layout, "path": str(DATA_DIRECTORY / path)}, engine=engine)
    assert set(results.table("claims")["setting"].to_pylist()) == expected
