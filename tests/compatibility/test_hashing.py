"""Stored splits and lists of training patients depend on these hashes. The expected values are from release 0.2.0."""

import pyarrow as pa
import pytest

from claims_spark.common.hashing import hash_strings, hash_to_unit_interval

pytestmark = pytest.mark.petastorm

PATIENT_IDS = pa.array(["P17", "007", "환자", None])


def test_patient_id_hashes_are_stable():
    expected = [2171547012605205802, 4175678020806771434, 7022140802557124243, 1760245841805064774]
    assert hash_strings(PATIENT_IDS).tolist() == expected


def test_split_assignment_is_stable():
    expected = [0.3392821144463525, 0.21208419480551977, 0.19126725734115835, 0.4043554284722809]
    assert hash_to_unit_interval(PATIENT_IDS, 0, "split").tolist() == expected
