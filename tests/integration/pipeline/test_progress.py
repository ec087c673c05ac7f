"""Progress reporting in logs and on a terminal."""

import os
import pty
import re
import subprocess
import sys
import time

import pytest
import yaml

from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.pipeline import progress
from tests.helpers.support import build_study_config


def test_progress_log_estimates_remaining_time(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr("rich.console.monotonic", lambda: now)

    with progress.Progress().track_stage("ingest") as stage:
        stage.set_status("writing events")
        for completed in range(1, 5):
            now += 5
            stage.report_progress(completed, 40)

    assert "ingest: writing events (10% done, about 0:03:00 left)" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["embedded", "spark"])
def test_engine_reports_task_progress(request, tmp_path, monkeypatch, name):
    monkeypatch.setattr("claims_spark.engine.spark.progress._POLL_INTERVAL_SECONDS", 0.02)
    output = str(tmp_path)
    engine = EmbeddedEngine(output) if name == "embedded" else SparkEngine(request.getfixturevalue("spark"), output)
    reports = []

    with engine.track_progress(lambda completed, total: reports.append((completed, total))):
        engine.range(240).map(lambda index: [time.sleep(0.003)]).collect()

    assert any(0 < completed < total for completed, total in reports)


@pytest.mark.slow
def test_terminal_shows_progress_bar_with_remaining_time(claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out")
    config["prediction"]["models"] = ["eesae", "xgboost"]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "claims_spark", "run", "train", "-c", tmp_path / "study.yaml"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}

    with (
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=terminal, env=environment),
        open(screen) as terminal_output,
    ):
        os.close(terminal)
        lines = (re.sub(r"\x1b\[[0-9;?]*\w", "", line) for line in terminal_output)
        output_text = ""
        for line in lines:
            output_text += line
            if re.match(r"train +[\d.]+ s", line):
                break

    assert re.search(r"train: .*━.* \d+% \d\d:\d\d", output_text)
