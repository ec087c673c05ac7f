"""Progress lines go through the `claims_spark` logger, and reach standard error once."""

import logging
import subprocess
import sys

import pytest

from claims_spark.pipeline.progress import Progress
from tests.helpers.support import build_input_config, run_with_config, write_input_file

LOGGER = logging.getLogger("claims_spark")


@pytest.fixture
def config(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx\nsecret-id-1,486\nsecret-id-2,4019\n")
    return build_input_config(tmp_path)


@pytest.mark.parametrize("logger_name", ["root", "claims_spark"])
def test_message_is_printed_once_when_application_logs_to_stderr(logger_name, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(logger_name), "handlers", [logging.StreamHandler(sys.stderr)])
    Progress().log_message("Engine: embedded.")
    assert capsys.readouterr() == ("", "Engine: embedded.\n")


def test_quiet_progress_prints_nothing(capsys):
    with Progress(quiet=True).track_stage("ingest"):
        pass
    assert capsys.readouterr() == ("", "")


def test_quiet_progress_reaches_application_handlers(caplog):
    with caplog.at_level(logging.INFO, "claims_spark"):
        Progress(quiet=True).log_message("Engine: embedded.")
    assert caplog.record_tuples == [("claims_spark", logging.INFO, "Engine: embedded.")]


def test_command_restores_logger_configuration(config):
    assert run_with_config("run", config, "ingest").code == 0
    assert LOGGER.handlers == []
    assert LOGGER.level == logging.NOTSET
    assert LOGGER.propagate is True


def test_command_logs_progress_without_patient_ids(config, monkeypatch, caplog):
    monkeypatch.setattr(LOGGER, "handlers", [caplog.handler])
    monkeypatch.setattr("claims_spark.pipeline.progress._LOG_INTERVAL_SECONDS", -1)
    outcome = run_with_config("run", config, "ingest")
    assert caplog.messages[0].startswith("Engine: embedded")
    assert outcome.err.splitlines() == caplog.messages
    assert "secret-id" not in caplog.text


def test_spark_engine_silences_pandas_version_warning():
    """`Study` imports the engine before it calls Spark. A subprocess has the warning filters that a user has."""
    script = "import claims_spark.engine.spark.engine, pyspark.sql.pandas.utils as utils\n"
    script += "utils.require_minimum_pandas_version()"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stderr == ""
