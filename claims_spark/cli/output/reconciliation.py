"""The output of `check`. It shows only counts and positions, because a rejected value may be a patient id."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from claims_spark.cli.output.tables import print_table
from claims_spark.ingest.reconciliation import schema
from claims_spark.ingest.reconciliation.schema import Reconciliation, SourceTotals
from claims_spark.records.date_range import DateRange
from claims_spark.storage.path import StoragePath

_MAX_PRINTED_ROWS = 20


def _format_fraction(fraction: float | None) -> str:
    return "no tables" if fraction is None else f"{fraction:.1%}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _print_first_rows(heading: str, header: list[str], rows: Sequence[Sequence[object]], plural_noun: str) -> None:
    if rows:
        print_table(heading, header, rows[:_MAX_PRINTED_ROWS])
    if len(rows) > _MAX_PRINTED_ROWS:
        print(f"and {len(rows) - _MAX_PRINTED_ROWS:,} more {plural_noun}, which --json lists.")


def _print_files(sources: dict[str, SourceTotals]) -> None:
    file_lists = {name: source.files for name, source in sources.items()}
    counts = ([name, files.found, len(files.read), len(files.skipped)] for name, files in file_lists.items())
    print_table("Files", ["Source", "Found", "Read", "Skipped"], counts)
    skipped = [[name, file.name, file.reason] for name, source in sources.items() for file in source.files.skipped]
    _print_first_rows("Skipped files", ["Source", "File", "Why"], skipped, "files")


def _print_rows(sources: dict[str, SourceTotals]) -> None:
    def count_rows_by_outcome(source: SourceTotals) -> list[int]:
        excluded_counts = [source.filtered_rows, source.unusable_rows, source.rows_of_totals, source.reversed_rows]
        return [source.rows, *excluded_counts, source.rows - sum(excluded_counts)]

    header = ["Source", "Read", "Filtered", "Unusable", "Totals and notes", "Reversed", "Used"]
    print_table("Rows", header, ([name, *count_rows_by_outcome(source)] for name, source in sources.items()))
    for name, source in sources.items():
        if source.unmatched_reversals:
            print(f"In {name}, {_format_count(source.unmatched_reversals, 'reversal')} found no claim to reverse.")


def _format_date_range(dates: DateRange) -> list[str]:
    before = f"{_format_count(dates.rows_before, 'row')}, from {dates.earliest:%Y-%m}" if dates.rows_before else "none"
    after = f"{_format_count(dates.rows_after, 'row')}, to {dates.latest:%Y-%m}" if dates.rows_after else "none"
    return [dates.source, f"{dates.first:%Y-%m}", f"{dates.last:%Y-%m}", before, after]


def _print_completeness(date_ranges: list[DateRange]) -> None:
    rows, gaps, months = [], [], []
    for date_range in date_ranges:
        if estimate := date_range.completeness:
            name, run_out = date_range.source, estimate.last - estimate.complete_until
            rows.append([name, estimate.last, estimate.complete_until, run_out.days, len(estimate.gaps)])
            gaps += [[name, gap.first, gap.last] for gap in estimate.gaps]
            for month in reversed(estimate.incomplete_months):
                months.append([name, f"{month.month:%Y-%m}", f"{month.completeness:.0%}"])
    if rows:
        print_table("Completeness", ["Source", "Observed to", "Complete to", "Run-out in days", "Gaps"], rows)
    _print_first_rows("Gaps", ["Source", "From", "To"], gaps, "gaps")
    _print_first_rows("Incomplete months", ["Source", "Month", "Estimated completeness"], months, "incomplete months")
    for date_range in date_ranges:
        if date_range.is_shifted:
            print(f"In {date_range.source}, the dates are shifted for each patient, so no forecast is possible.")


def _print_amounts(reconciliation: Reconciliation) -> None:
    totals_by_source = {name: source.money for name, source in reconciliation.sources.items() if source.money}
    if len(totals_by_source) > 1 and reconciliation.money:
        totals_by_source["all"] = reconciliation.money
    if totals_by_source:
        header = ["Source", *(field.name.capitalize() for field in fields(schema.AmountTotals))]
        rows = ([name, *astuple(totals)] for name, totals in totals_by_source.items())
        print_table("Money (what was read is the sum of the rest)", header, rows)


def _print_care_settings(care_settings: list[schema.CareSettingTotals]) -> None:
    if not any(care_setting.name for care_setting in care_settings):
        return
    width = 2 if care_settings[0].paid is None else 3
    rows = ([totals.name or "(none)", totals.claims, totals.paid][:width] for totals in care_settings)
    print_table("Settings", ["Setting", "Claims", "Paid"][:width], rows)


def _print_codes(reconciliation: Reconciliation) -> None:
    columns = [
        [name, column.name, " or ".join(column.systems), column.values, _format_fraction(column.listed_share)]
        for name, source in reconciliation.sources.items()
        for column in source.columns
        if column.values
    ]
    print_table("Columns of codes", ["Source", "Column", "System", "Values", "Listed by the system"], columns[:100])
    for name, source in reconciliation.sources.items():
        if source.columns_left_out:
            column_names = ", ".join(source.columns_left_out)
            print(f"In {name}, these match a pattern but hold no codes, so are unread: {column_names}.")
    header = ["Read", *(field.name.capitalize() for field in fields(schema.CodeValueCounts)[1:])]
    print_table("Code values", header, [astuple(reconciliation.values)])
    systems = (
        [name, system.codes, system.events, _format_fraction(system.described / system.events), system.shortened]
        for name, system in reconciliation.systems.items()
    )
    print_table("Codes", ["System", "Codes", "Events", "With a description", "May have lost a trailing zero"], systems)


def _print_lab_results(reconciliation: Reconciliation) -> None:
    counts = [
        [name, *astuple(source.lab_results)] for name, source in reconciliation.sources.items() if source.lab_results
    ]
    _print_first_rows("Lab results", ["Source", "Readable", "Empty", "Unreadable"], counts, "sources")
    tests = [
        [
            test.system,
            test.code,
            test.results,
            test.units[0].unit if test.units else "",
            sum(unit.results for unit in test.units[1:]),
        ]
        for test in reconciliation.lab_tests
    ]
    _print_first_rows("Lab tests", ["System", "Code", "Results", "Unit", "Ignored, in another unit"], tests, "tests")


def _print_match(match: schema.PatientMatch) -> None:
    rows = [
        ["the claims", match.in_claims, match.both, _format_fraction(match.share_of_claims)],
        ["the patient table", match.in_table, match.both, _format_fraction(match.share_of_table)],
    ]
    print_table("Patients", ["In", "Patients", "Also in the other", "Share"], rows)


def print_reconciliation(reconciliation: Reconciliation, rejected_table: StoragePath) -> None:
    date_ranges = [source.period for source in reconciliation.sources.values() if source.period]
    span = f"from {reconciliation.first_date} to {reconciliation.last_date}" if date_ranges else "undated"
    print(f"{reconciliation.patients:,} patients, {reconciliation.events:,} events, {span}.")
    if reconciliation.paid is not None:
        print(f"Paid in all: {reconciliation.paid:,.2f}")
    _print_files(reconciliation.sources)
    _print_rows(reconciliation.sources)
    if date_ranges:
        header = ["Source", "First", "Last", "Strays before", "Strays after"]
        print_table("Months with a normal volume", header, map(_format_date_range, date_ranges))
    _print_completeness(date_ranges)
    _print_amounts(reconciliation)
    _print_care_settings(reconciliation.settings)
    _print_codes(reconciliation)
    _print_lab_results(reconciliation)
    if reconciliation.patient_match:
        _print_match(reconciliation.patient_match)
    if not reconciliation.rejects:
        print("\nNothing was rejected.")
        return
    rows = [[row.source, row.reason, row.column, row.count, row.first] for row in reconciliation.rejects]
    _print_first_rows("Rejected", ["Source", "Reason", "Column", "Count", "First at"], rows, "kinds")
    print(f"\nEvery rejected value is in the Parquet table {rejected_table}")
