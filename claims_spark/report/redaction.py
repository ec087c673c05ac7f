"""Redaction of the report's counts and config. Every count on the page is formatted here."""

from typing import Any

from claims_spark.config.root import Config
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS, get_count_range, is_small_count, round_count

# SQL and paths can contain a patient ID, and a highlighted or excluded code may be rare.
_REDACTED_KEYS = (
    *("path", "tables", "known_pairs"),
    *("filter", "query", "derive", "reversal"),
    *("missing", "highlight", "exclude"),
)
#: Keys that configure the execution, not the analysis. `spark` and `mlflow` can contain credentials.
RUNTIME_CONFIG_KEYS = ("output", "spark", "engine", "events_per_task", "mlflow")
#: Counts from 11 to 24 all round to this, because 10 would represent only four values.
MIN_ROUNDED_COUNT = round_count(MIN_SHARED_PATIENTS)
_MAX_REPORTED_PRECISION = 0.9


def is_shareable(patient_count: int | None) -> bool:
    return (patient_count or 0) >= MIN_SHARED_PATIENTS


def format_count(exact_count: int) -> str:
    """Format `exact_count` to the nearest ten, so that subtracting two counts reveals no small cell."""
    if not is_shareable(exact_count):
        return f"fewer than {MIN_SHARED_PATIENTS}"
    if round_count(exact_count) == MIN_ROUNDED_COUNT:
        return "{} to {}".format(*get_count_range(exact_count))
    return f"{round_count(exact_count):,}"


def format_count_difference(larger: int, smaller: int) -> str:
    """Format `larger - smaller` consistently with both formatted counts, revealing no more than they do."""
    if larger - smaller < MIN_ROUNDED_COUNT:
        return f"0 to {MIN_ROUNDED_COUNT - 1}"
    return f"{round_count(larger) - round_count(smaller):,}"


def format_case_fraction(patient_count: int, precision: float) -> str:
    """Format the `precision` of a proxy among `patient_count` patients without revealing a small cell."""
    case_count = round(patient_count * precision)
    if precision > _MAX_REPORTED_PRECISION:
        return f"over {_MAX_REPORTED_PRECISION:.0%}"
    if is_small_count(case_count) or is_small_count(patient_count - case_count):
        return "over half" if precision >= 0.5 else "under half"
    return f"about {round(precision, 1):.0%}"


def redact_config_values(node: Any) -> Any:
    """Return the config `node` with the values of sensitive keys replaced, at any depth."""
    if isinstance(node, list):
        return [redact_config_values(item) for item in node]
    if isinstance(node, dict):
        return {key: "(withheld)" if key in _REDACTED_KEYS else redact_config_values(node[key]) for key in node}
    return node


def dump_redacted_config(config: Config, with_defaults: bool = False) -> dict[str, Any]:
    """Return `config` as JSON values, without its runtime keys and with sensitive values redacted."""
    excluded = set(RUNTIME_CONFIG_KEYS)
    values = config.model_dump(mode="json", by_alias=True, exclude=excluded, exclude_defaults=not with_defaults)
    return redact_config_values(values)
