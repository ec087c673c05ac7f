"""The reconciliation, which `check` prints and each run records. The field names are public `--json` keys."""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from claims_spark.records.date_range import DateRange
from claims_spark.sources.discovery import SkippedFile


@dataclass(frozen=True)
class FileCounts:
    """The files, sheets or tables of an input. `found` counts those `read` and those `skipped`."""

    found: int
    read: list[str]
    skipped: list[SkippedFile]


@dataclass(frozen=True)
class AmountTotals:
    """Sums of amounts by outcome. `read` is the sum of the others.

    `merged` is on duplicates of a claim line, `reversed` is the net of the cancelled rows, `rejected` is on unusable
    rows, and `filtered` is on the rows that the source's filter drops.
    """

    read: Decimal
    merged: Decimal
    reversed: Decimal
    rejected: Decimal
    filtered: Decimal
    kept: Decimal


@dataclass(frozen=True)
class CodeColumnCounts:
    """A code column's filled `values`, and the fraction in its code tables (None if its system has no tables)."""

    name: str
    systems: list[str]
    values: int
    listed_share: float | None


@dataclass(frozen=True)
class LabResultCounts:
    """The usable rows of a source with `value`, by the content of that column."""

    readable: int
    empty: int
    unreadable: int


@dataclass(frozen=True)
class LabUnitCounts:
    unit: str
    results: int


@dataclass(frozen=True)
class LabTestCounts:
    """A test's readable `results`. `units` counts those that name a unit, the most frequent unit first."""

    system: str
    code: str
    results: int
    units: list[LabUnitCounts]


@dataclass(frozen=True)
class SourceTotals:
    """The totals of a source or a patient table. Its code `values` are `empty`, `filtered`, `kept` or `rejected`.

    `rejected_share` is the largest rejected fraction of its rows, codes, amounts or any one column. `columns_left_out`
    matched a wildcard but contain no codes.
    """

    files: FileCounts
    rows: int
    filtered_rows: int
    unusable_rows: int
    rows_of_totals: int
    reversed_rows: int
    unmatched_reversals: int
    values: int
    empty: int
    filtered: int
    kept: int
    rejected: int
    rejected_share: float
    period: DateRange | None
    money: AmountTotals | None
    columns: list[CodeColumnCounts]
    columns_left_out: list[str]
    lab_results: LabResultCounts | None = None


@dataclass(frozen=True)
class CodeValueCounts:
    """The `values` of all code columns, by outcome."""

    values: int
    used: int
    repeated: int
    empty: int
    filtered: int
    rejected: int


@dataclass(frozen=True)
class CodeSystemCounts:
    """A code system's distinct `codes` and its `events`, of which some are `described` and some may be `shortened`."""

    codes: int
    events: int
    described: int
    shortened: int


@dataclass(frozen=True)
class CareSettingTotals:
    """The claim lines of one care setting, and the amount `paid`. `name` is None for claims with no care setting."""

    name: str | None
    claims: int
    paid: Decimal | None


@dataclass(frozen=True)
class RejectCounts:
    """The rejects of one reason and column, with the location of the `first`. `counts` is False if no limit applies."""

    source: str
    reason: str
    column: str | None
    count: int
    codes_lost: int
    first: str
    counts: bool


@dataclass(frozen=True)
class PatientMatch:
    """Patient counts by input. `nearly` counts claims-only patients who match, ignoring leading zeros and case."""

    in_claims: int
    in_table: int
    both: int
    nearly: int
    share_of_claims: float
    share_of_table: float


@dataclass(frozen=True)
class Reconciliation:
    """The whole reconciliation. `patients` have an event; `data_end` is the last day of normal volume in any source."""

    patients: int
    events: int
    paid: Decimal | None
    first_date: date | None
    last_date: date | None
    data_end: date | None
    sources: dict[str, SourceTotals]
    money: AmountTotals | None
    values: CodeValueCounts
    systems: dict[str, CodeSystemCounts]
    diagnosis_systems: list[str]
    patient_match: PatientMatch | None
    rejects: list[RejectCounts]
    settings: list[CareSettingTotals]
    lab_tests: list[LabTestCounts] = field(default_factory=list)
