"""A lazy result stays readable after later runs, or raises `ClaimsError`."""

import subprocess
import sys
from pathlib import Path

import pytest

from claims_spark import Study
from claims_spark.errors import DataError
from claims_spark.storage import leases
from claims_spark.storage.path import StoragePath
from tests.helpers.generated_claims import SOURCE, build_forecast_config, generate_noise_claims, write_csv
from tests.helpers.support import run_ingest_stage, write_input_file

HOLD_LEASE = """
import sys
from claims_spark.storage.leases import acquire_lease
from claims_spark.storage.path import StoragePath

acquire_lease(StoragePath.parse(sys.argv[1]))
print("leased", flush=True)
sys.stdin.read()
"""


def ingest_patients(directory, patient_count):
    write_input_file(directory, "claims.csv", "id,dx\n" + "".join(f"p{index},4019\n" for index in range(patient_count)))
    return run_ingest_stage(directory, {"system": "icd9cm"})


def test_batches_raises_when_files_were_cleaned(tmp_path):
    batches = ingest_patients(tmp_path, 20).batches("events")
    for patient_count in (21, 22):
        ingest_patients(tmp_path, patient_count)

    with pytest.raises(DataError, match="later runs have replaced"):
        list(batches)


@pytest.mark.slow
def test_clean_keeps_table_while_another_process_leases_it(tmp_path):
    first = ingest_patients(tmp_path, 20)
    (directory,) = first.get_directories("events")

    arguments = [sys.executable, "-c", HOLD_LEASE, directory]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"leased\n"
        for patient_count in (21, 22):
            ingest_patients(tmp_path, patient_count)
        assert len(first.table("events")) == 20
        assert [entry.name for entry in Path(directory).parent.iterdir()] == ["events"]
    ingest_patients(tmp_path, 23)

    assert not directory.parent.exists()


@pytest.mark.parametrize(("lifetime_seconds", "is_kept"), [(3600, True), (0, False)])
def test_clean_keeps_table_on_volume_until_lease_expires(tmp_path, monkeypatch, lifetime_seconds, is_kept):
    monkeypatch.setattr(StoragePath, "is_posix", False)
    monkeypatch.setattr(leases, "_MARKER_LIFETIME_SECONDS", lifetime_seconds)
    (directory,) = ingest_patients(tmp_path, 20).get_directories("events")

    leases.acquire_lease(directory)
    for patient_count in (21, 22):
        ingest_patients(tmp_path, patient_count)

    assert directory.exists() == is_kept


def test_first_prediction_is_readable_after_two_more(spark, tmp_path):
    config = build_forecast_config(
        tmp_path, SOURCE | {"path": write_csv(tmp_path, "claims.csv", generate_noise_claims(800))}
    )
    study = Study(spark, config, quiet=True)
    first = study.predict("N18")
    expected = {table: study.results.count_rows(table) for table in ("metrics", "predictions", "attrition")}

    for target in ("I10", "E11"):
        study.predict(target)

    assert {table: len(getattr(first, table).collect()) for table in expected} == expected
