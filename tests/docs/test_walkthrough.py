"""The commands in docs/walkthrough.md, run in order, print the documented output."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers.support import ROOT

PAGE = (ROOT / "docs/walkthrough.md").read_text()
# Model metrics depend on floating-point rounding. Counts and amounts do not.
METRIC_PATTERN = re.compile(r"[+-]?\b0\.\d{3}\b")
# These follow the threshold with the best F1, which a small change in a model can move far.
THRESHOLD_COLUMN_COUNT = 3


def matches_documented_line(printed, documented):
    if METRIC_PATTERN.sub("#", printed).split() != METRIC_PATTERN.sub("#", documented).split():
        return False
    actual, expected = ([float(metric) for metric in METRIC_PATTERN.findall(line)] for line in (printed, documented))
    compared = slice(-THRESHOLD_COLUMN_COUNT) if len(expected) > 2 * THRESHOLD_COLUMN_COUNT else slice(None)
    return actual[compared] == pytest.approx(expected[compared], abs=0.03)


def run_console_session(session, directory):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, *documented in (entry.splitlines() for entry in re.split(r"^\$ ", session, flags=re.M)[1:]):
        process = subprocess.run(command, shell=True, cwd=directory, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, (command, process.stderr)
        printed = iter((process.stdout + process.stderr).splitlines())
        for line in documented:
            assert any(matches_documented_line(printed_line, line) for printed_line in printed), (line, process.stdout)


@pytest.mark.deployment
def test_walkthrough_output_matches_documentation(tmp_path):
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.S | re.M):
        if language == "yaml":
            with (tmp_path / "study.yaml").open("a") as config:
                config.write(block)
        else:
            run_console_session(block, tmp_path)

    assert (tmp_path / "out/report.html").exists()
    top = pd.read_csv(tmp_path / "outreach.csv", index_col="patient_id").head(40)
    documented_rows = re.findall(r"^\| \d+ \| (\w+) \| (\S+) \| (.*) \|$", PAGE, re.M)
    assert len(documented_rows) == 2
    for patient, probability, reasons in documented_rows:
        assert top.probability[patient] == pytest.approx(float(probability), abs=0.15)
        assert set(reasons.split("; ")) & set(top.reasons[patient].split(";"))
