"""FDA's directory against MEPS's own drug names."""

import os
from pathlib import Path

import pytest

from benchmarks.drugs import measure_recognition

DATA_DIRECTORY = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
pytestmark = [
    pytest.mark.public_data,
    pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="CLAIMS_SPARK_DATA is not a directory"),
]


def test_real_fills_get_the_ingredient_that_the_survey_names():
    recognized, agreeing = measure_recognition(DATA_DIRECTORY)
    assert recognized >= 0.9
    assert agreeing >= 0.98
