"""Redaction of file paths for messages and the reconciliation, because a path can contain a patient id."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from claims_spark.storage.path import StoragePath

REDACTED = "***"
_PARTITION = re.compile(r"(?<![^/])([^/=]+)=([^/]*)")
_PERIOD_KEY = re.compile(r"(\w+_)?(year|yr|quarter|month)", re.I)
_WORD = re.compile(r"[0-9A-Za-z]+(?:-[0-9]+)*")
_PERIOD = re.compile(r"[a-z]*(19|20)\d\d(-?[01]\d(-?[0-3]\d)?|-(19|20)\d\d)?|part-\d+", re.I)
_MIN_ID_DIGITS = 5


def parse_partition_values(file: StoragePath) -> dict[str, str]:
    """Return the Hive partition columns in the path of `file`, such as `year=2020/`."""
    values = {unquote(name): unquote(value) for name, value in _PARTITION.findall(file.parent.uri)}
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in values.items()}


def _redact_partition(match: re.Match[str]) -> str:
    return match[0] if _PERIOD_KEY.fullmatch(match[1]) else f"{match[1]}={REDACTED}"


def _redact_number(match: re.Match[str]) -> str:
    may_be_id = sum(map(str.isdigit, match[0])) >= _MIN_ID_DIGITS and not _PERIOD.fullmatch(match[0])
    return REDACTED if may_be_id else match[0]


def get_display_name(file: StoragePath, root: StoragePath) -> str:
    """Return the path of `file` relative to `root`, with partition values and long numbers redacted, except dates."""
    path = file.uri.removeprefix(root.uri.rstrip("/") + "/")
    return _WORD.sub(_redact_number, _PARTITION.sub(_redact_partition, path))


def redact_patient_ids(name: str, patient_ids: Iterable[str]) -> str:
    """Redact `patient_ids` in the display name `name`, for a file that is named after its patient."""
    for patient_id in patient_ids:
        name = re.sub(rf"(?<![0-9A-Za-z]){re.escape(patient_id)}(?![0-9A-Za-z])", REDACTED, name)
    return name
