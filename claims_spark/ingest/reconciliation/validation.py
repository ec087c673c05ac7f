"""Validation of the reconciliation, which stops a run whose results would be wrong."""

from claims_spark.config.root import Config
from claims_spark.config.sources import SourceConfig
from claims_spark.errors import DataError
from claims_spark.ingest.parsing import codes, dates
from claims_spark.ingest.patients.builder import IMPOSSIBLE_BIRTH
from claims_spark.ingest.patients.deaths import DEATH_REASONS
from claims_spark.ingest.reconciliation.lab_tests import validate_lab_units
from claims_spark.ingest.reconciliation.schema import PatientMatch, Reconciliation, SourceTotals

_FIXES = {
    codes.INVALID: "If these values stand for no code, list them in source.missing",
    codes.UNDECIDED: "Set source.system or source.version",
    dates.REASONS[dates.UNREADABLE]: "If they share a spelling, set date_format",
    "unknown spelling of sex": "Derive a column of M and F with patients.derive",
    IMPOSSIBLE_BIRTH: "If the oldest patients' births are set far back on purpose, set patients.masked_births: true",
}
# A few contradicted deaths occur in an ordinary extract of any size, and do not show that the column is wrong.
_ALWAYS_TOLERATED_COUNT = 10
_MAX_UNREADABLE_RATIO = 4
# Two patients' ids can differ by only a leading zero, but not in more than this fraction of patients.
_MAX_NEAR_MATCH_FRACTION = 0.01


def get_patient_table_name(name: str) -> str:
    """Return the name of the patient table of the source `name` in the reconciliation."""
    return f"patients of {name}"


def _validate_reject_rate(name: str, key: str, limit: float, reconciliation: Reconciliation, table_path: str) -> None:
    """Raise `DataError` if the input `name` has a rejected fraction over `limit`, which is the config `key`."""
    fraction = reconciliation.sources[name].rejected_share
    if fraction <= limit:
        return
    main = next(reject for reject in reconciliation.rejects if reject.source == name and reject.counts)
    column = f" in {main.column}" if main.column else ""
    times = "once" if main.count == 1 else f"{main.count:,} times"
    fix = f"{_FIXES[main.reason]}. " if main.reason in _FIXES else ""
    raise DataError(
        f"{fraction:.1%} of the rows, codes or money of {name} was rejected, over the limit of {limit:.1%} "
        f'({key}). The main reason is "{main.reason}"{column}, {times}, first at '
        f"{main.first}. {fix}All are listed in {table_path}"
    )


def _validate_deaths(name: str, limit: float, reconciliation: Reconciliation, table_path: str) -> None:
    """Raise DataError if the patient table `name` has rejected deaths for over a fraction `limit` of its patients."""
    rejects = [reject for reject in reconciliation.rejects if reject.source == name and reject.reason in DEATH_REASONS]
    count = sum(reject.count for reject in rejects)
    patient_count = reconciliation.patient_match.in_table if reconciliation.patient_match else 0
    if limit < 1 and count > max(_ALWAYS_TOLERATED_COUNT, limit * patient_count):
        raise DataError(
            f"{count:,} death dates of {name} were rejected, over the limit of {limit:.1%} of its patients "
            f'(patients.max_rejected). The main reason is "{rejects[0].reason}", first at {rejects[0].first}. '
            f"Check that patients.death_date={rejects[0].column} holds dates of death. "
            f"All are listed in {table_path}"
        )


def _validate_not_empty(name: str, totals: SourceTotals, requires_codes: bool) -> None:
    if not totals.rows:
        raise DataError(f"the input is empty: {name} has no rows")
    if totals.filtered_rows == totals.rows:
        raise DataError(f"the input is empty: {name} has only filtered rows")
    if requires_codes and not totals.kept:
        raise DataError(f"the input is empty: {name} has no codes")


def _validate_lab_results(name: str, source: SourceConfig, totals: SourceTotals, table_path: str) -> None:
    """Raise `DataError` if the column of results is evidently the wrong one. Some free text is normal in it."""
    counts = totals.lab_results
    if counts and counts.unreadable > _MAX_UNREADABLE_RATIO * counts.readable + _ALWAYS_TOLERATED_COUNT:
        raise DataError(
            f"source.value: {counts.unreadable:,} values of {source.value} in {name} are not lab results, and only "
            f"{counts.readable:,} are. Name the column with results such as 7.2, <5 or positive, or leave out the "
            f"reports in free text with source.drop. All are listed in {table_path}"
        )


def _validate_patient_match(match: PatientMatch, min_matched: float, has_enrollment: bool) -> None:
    """Raise `DataError` if too few patients match. A table with coverage may select a subset of the claimants."""
    summary = f"only {match.share_of_claims:.1%} of the claims' patients are in the patient table"
    if match.nearly > _MAX_NEAR_MATCH_FRACTION * match.in_claims and min_matched:
        raise DataError(
            f"{summary}, and {match.nearly / match.in_claims:.1%} more would be but for leading zeros or letter case: "
            "export both ids as text, or spell them alike with `derive`"
        )
    if max(match.share_of_claims, match.share_of_table if has_enrollment else 0) < min_matched:
        raise DataError(
            f"{summary}: check patients.patient and patients.path, or lower patients.min_matched if the table is meant "
            "to hold so few"
        )


def validate_reconciliation(reconciliation: Reconciliation, config: Config, table_path: str) -> None:
    """Raise `DataError` for an empty input, too many rejects, or a patient table that does not match the claims."""
    for name, source in config.sources.items():
        _validate_reject_rate(name, "source.max_rejected", source.max_rejected, reconciliation, table_path)
        _validate_not_empty(name, reconciliation.sources[name], requires_codes=source.has_codes)
        if source.value:
            _validate_lab_results(name, source, reconciliation.sources[name], table_path)
    if lab_limits := [source.max_rejected for source in config.source if source.value]:
        validate_lab_units(reconciliation.lab_tests, max(lab_limits))
    default_limit = max(source.max_rejected for source in config.source)
    for source_name, table in config.patient_tables.items():
        name = get_patient_table_name(source_name)
        limit = default_limit if table.max_rejected is None else table.max_rejected
        _validate_reject_rate(name, "patients.max_rejected", limit, reconciliation, table_path)
        _validate_deaths(name, limit, reconciliation, table_path)
        _validate_not_empty(name, reconciliation.sources[name], requires_codes=False)
    if reconciliation.patient_match:
        min_matched = min(table.min_matched for table in config.patients)
        _validate_patient_match(reconciliation.patient_match, min_matched, config.has_enrollment)
