"""Planning and parsing of a patient table: birth date or age, sex, death and coverage spans."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, to_epoch_day, to_mask
from claims_spark.config.sources import PatientsConfig, SourceConfig
from claims_spark.errors import DataError
from claims_spark.ingest.inference import column_statistics, date_formats
from claims_spark.ingest.inference.column_statistics import DECIMAL_MARK, ColumnStatistics, StatisticsColumns
from claims_spark.ingest.inference.parse_plan import infer_date_formats, infer_decimal_mark, redact_file_names
from claims_spark.ingest.parsing import dates
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, find_total_labels, is_missing
from claims_spark.ingest.partitioning import ParsedRows
from claims_spark.ingest.patients.custom_attributes import parse_custom_values, resolve_custom_columns
from claims_spark.ingest.rejected_values import ROW_OF_TOTALS, RejectedValues
from claims_spark.ingest.row_keys import PATIENT_ID_REASONS, RowDates, count_rows, parse_patient_ids
from claims_spark.records.history import FEMALE, MALE, NO_AGE, NO_SEX, OPEN_END
from claims_spark.sources.column_matching import match_columns, normalize_name
from claims_spark.sources.decimal_marks import COMMA, POINT
from claims_spark.sources.file_set import SourceFile
from claims_spark.sources.raw_batch import RawBatch, RowError, build_constant_column

MAX_AGE = 125
#: The start of a coverage span whose start date is blank or a placeholder.
OPEN_START = to_epoch_day(date(1900, 1, 1))
_UNREADABLE = -2
# A note below a table, unlike an id, has three words or more.
_NOTE = r"\S+ +\S+ +\S+"
# 1 and 2 are those of CMS and NHIS, 0 and 9 their unknown, and the long numbers are OMOP's concepts.
_SEXES = {
    **dict.fromkeys(("1", "M", "MALE", "MAN", "8507"), MALE),
    **dict.fromkeys(("2", "F", "FEMALE", "WOMAN", "8532"), FEMALE),
    **dict.fromkeys(("0", "9", "U", "O", "X", "OTHER", "INDETERMINATE", "8551", "8521", "8570"), NO_SEX),
}


@dataclass(frozen=True)
class PatientColumns:
    """The header's columns that match each config key of a patient table.

    `date` gives the day on which a row's values applied, and `available_dates` further days before which they were not
    available. `periods` are the table's own date columns, which may contain months or years with no day.
    """

    patient: list[str]
    date: list[str]
    available_dates: list[str]
    birth_date: str | None
    age: str | None
    sex: str | None
    death_date: str | None
    coverage_start: str | None
    coverage_end: str | None
    custom_columns: Mapping[str, str]
    attribute_columns: Mapping[str, str]
    declared_formats: Mapping[str, str | None]
    periods: frozenset[str]

    @classmethod
    def from_config(
        cls, config: PatientsConfig, header: Sequence[str], claim_source: SourceConfig | None
    ) -> "PatientColumns":
        """Match `config` against `header`. If the table's rows are claims, `claim_source` is their source."""

        def find_column(pattern: str | None) -> str | None:
            return next(iter(match_columns([pattern], header)), None)

        date_patterns = [config.birth_date, config.death_date, config.coverage_start, config.coverage_end, *config.date]
        periods = match_columns(date_patterns, header)
        formats = dict.fromkeys(periods, date_formats.to_strptime_format(config.date_format))
        date, available = match_columns(config.date, header), []
        if claim_source and not date:
            date = match_columns(claim_source.date, header)
            available = match_columns([claim_source.received, *claim_source.discharge], header)
            formats |= dict.fromkeys([*date, *available], date_formats.to_strptime_format(claim_source.date_format))
        return cls(
            patient=match_columns(config.patient, header),
            date=date,
            available_dates=available,
            birth_date=find_column(config.birth_date),
            age=find_column(config.age),
            sex=find_column(config.sex),
            death_date=find_column(config.death_date),
            coverage_start=find_column(config.coverage_start),
            coverage_end=find_column(config.coverage_end),
            custom_columns=resolve_custom_columns(config.inputs, header),
            attribute_columns=resolve_custom_columns(config.attributes, header),
            declared_formats=formats,
            periods=frozenset(periods),
        )

    @property
    def value_columns(self) -> dict[str, str]:
        """The name of each column of `inputs` or `attributes`, which are parsed and stored alike."""
        return {**self.attribute_columns, **self.custom_columns}

    def to_statistics_columns(self) -> StatisticsColumns:
        numeric, categorical = list(self.value_columns), [self.sex] if self.sex else []
        return StatisticsColumns(self.patient, (), self.declared_formats, numeric, categorical, periods=self.periods)


def add_claim_date_columns(config: PatientsConfig, sources: Sequence[SourceConfig]) -> PatientsConfig:
    """Return `config` extended so that the date columns of `sources` are read too, if the table has them."""
    if config.date:
        return config
    names = [name for source in sources for name in [*source.date, source.received, *source.discharge] if name]
    return config.model_copy(update={"date": names, "optional": [*config.optional, *names]})


def find_claim_source(all_columns: Sequence[str], sources: Sequence[SourceConfig]) -> SourceConfig | None:
    """Return the source whose date and code columns are in `all_columns`, which makes the table's rows claims."""
    for source in sources:
        code_patterns = [*source.diagnoses, *source.procedures]
        if match_columns(source.date, all_columns) and match_columns(code_patterns, all_columns):
            return source
    return None


@dataclass(frozen=True)
class PatientPlan:
    """Everything that a task needs to parse a patient table. `date_formats` and `decimal_marks` are by file."""

    name: str
    prefix: str
    columns: PatientColumns
    files: Sequence[SourceFile]
    date_formats: Sequence[Mapping[str, str]]
    decimal_marks: Sequence[Mapping[str, str]]
    masked_births: bool

    def get_file_formats(self, file_index: int) -> object:
        """Return a key that is equal for any two files that have the same formats."""
        return self.date_formats[file_index], self.decimal_marks[file_index]


def _infer_decimal_marks(
    config: PatientsConfig, names: Sequence[str], statistics: ColumnStatistics, index: int, file: SourceFile
) -> dict[str, str]:
    """Return each custom column's decimal mark, from its own values or else from the file's other custom columns."""
    file_counts = statistics.count_arguments(DECIMAL_MARK, *names, file_index=index)
    has_proof = file_counts[POINT] or file_counts[COMMA]
    marks = {}
    for name in names:
        counts = statistics.count_arguments(DECIMAL_MARK, name, file_index=index)
        fallback = file_counts if has_proof else statistics.count_arguments(DECIMAL_MARK, name)
        marks[name] = infer_decimal_mark(config, file, name, counts, fallback)
    return marks


def plan_patients(
    name: str,
    prefix: str,
    config: PatientsConfig,
    columns: PatientColumns,
    files: Sequence[SourceFile],
    statistics: ColumnStatistics,
) -> PatientPlan:
    sex_counts = statistics.count_arguments(column_statistics.FREQUENT_VALUE, columns.sex or "")
    sexes = {normalize_name(value).removesuffix(".0") for value in sex_counts}
    if sexes & {"0", "1", "2"} == {"0", "1"}:
        raise DataError(f"patients.sex: {columns.sex} holds 0 and 1, and either may be female; derive M and F from it")
    files, inspected = list(redact_file_names(files, statistics)), columns.to_statistics_columns()
    formats = [infer_date_formats(inspected, statistics, *item) for item in enumerate(files)]
    marks = [_infer_decimal_marks(config, inspected.numeric, statistics, *item) for item in enumerate(files)]
    return PatientPlan(name, prefix, columns, files, formats, marks, config.masked_births)


def _parse_age(string: str) -> int:
    """Parse an age in whole years. De-identified files write 90+."""
    if is_missing(string):
        return NO_AGE
    match = re.fullmatch(r">? ?(\d{1,3})([.,]\d*|\+)?", string)
    return int(match[1]) if match and int(match[1]) <= MAX_AGE else _UNREADABLE


def _parse_sex(string: str) -> int:
    return NO_SEX if is_missing(string) else _SEXES.get(string.upper().removesuffix(".0"), _UNREADABLE)


@dataclass(frozen=True)
class _Spans:
    """The first and last day of each row's coverage. `start` is NO_DAY for a row with no usable span.

    The row's values apply from the day `valid_from`, which is NO_DAY if the start is open.
    """

    start: Array
    end: Array
    valid_from: Array


class _RowParser:
    """Parser of the columns of one batch, which rejects the invalid values."""

    def __init__(self, plan: PatientPlan, batch: RawBatch, usable: BoolArray, rejected: RejectedValues) -> None:
        self._formats = plan.date_formats[batch.file_index]
        self._batch = batch
        self._usable = usable
        self._rejected = rejected

    def parse_integers(self, name: str | None, parse: Callable[[str], int], default: int, reason: str) -> Array:
        if name is None:
            return np.full(len(self._batch), default, np.int16)
        values = DictionaryColumn.from_arrow(self._batch.get_column(name)).map(parse, np.int16)
        self._rejected.add(np.flatnonzero((values == _UNREADABLE) & self._usable), name, reason)
        return np.where(values == _UNREADABLE, default, values).astype(np.int16)

    def parse_dates(self, name: str | None, years: range = dates.REAL_YEARS) -> dates.ParsedDays:
        """Parse the column `name`. A placeholder such as 9999-12-31 means an open span or no death, not a reject."""
        if name is None:
            return dates.parse_days(build_constant_column("", len(self._batch)), dates.MONTH_FIRST)
        parsed = dates.parse_days(self._batch.get_column(name), self._formats[name], years, allow_periods=True)
        is_rejected = dates.find_invalid(parsed.reasons) & self._usable
        self._rejected.add_by_reason(parsed.reasons * is_rejected, dates.REASONS, name)
        return parsed

    def parse_coverage(self, start_name: str | None, end_name: str | None) -> _Spans:
        """Parse the coverage spans. A blank or a placeholder is an open start or end, but two blanks give no span.

        If `start_name` equals `end_name`, each row covers the month or the year in that column.
        """
        start = self.parse_dates(start_name)
        is_invalid = dates.find_invalid(start.reasons)
        if start_name == end_name:
            first, last = dates.get_month_bounds(start.days)[0], dates.get_month_bounds(start.last_days)[1]
            return _Spans(first, last, np.where(is_invalid, OPEN_END, first))

        end = self.parse_dates(end_name)
        # 12/31/99 and similar dates denote an end in the far future.
        is_next_century = end.short_years & (end.last_days < start.days)
        last = end.last_days.copy()
        last[is_next_century] = dates.add_years(last[is_next_century], 100)
        last = np.where(np.isin(end.reasons, (dates.MISSING, dates.PLACEHOLDER)), OPEN_END, last)
        is_open = (start.reasons == dates.PLACEHOLDER) & ~start.are_far_future
        is_open |= (start.reasons == dates.MISSING) & (end.reasons != dates.MISSING)
        first = np.where(is_open, OPEN_START, start.days)
        backward_rows = np.flatnonzero((last != NO_DAY) & (last < first) & self._usable)
        self._rejected.add(backward_rows, end_name or "", "coverage ends before it starts")
        return _Spans(np.where(last < first, NO_DAY, first), last, np.where(is_invalid, OPEN_END, start.days))


def _get_row_days(plan: PatientPlan, batch: RawBatch, spans: _Spans) -> tuple[Array, Array, Array]:
    """Return `as_of`, `valid_from` and `recorded_by` for each row, any of which may be NO_DAY.

    A row's age applies on `as_of`, it describes its patient from `valid_from`, and its custom values had certainly
    been recorded by `recorded_by`.
    """
    columns, formats = plan.columns, plan.date_formats[batch.file_index]
    as_of = RowDates.from_batch(batch, columns.date, formats, period_ends=columns.periods.issuperset(columns.date)).days
    if not columns.date:
        # An enrollment system updates a span's row in place, so a value may have been written on any day until its end.
        span_end = np.where(spans.start == NO_DAY, OPEN_END, spans.end)
        return as_of, spans.valid_from, span_end if columns.coverage_start else as_of
    # Nothing shows that a claim with no date came before an index date.
    available = np.where(as_of == NO_DAY, OPEN_END, as_of)
    for name in columns.available_dates:
        available = np.maximum(available, RowDates.from_batch(batch, [name], formats).days)
    return as_of, available, available


def _find_total_rows(plan: PatientPlan, batch: RawBatch, ids: pa.Array) -> BoolArray:
    """Return a mask of the rows of totals or notes that a report adds below its patients. They have no date."""
    candidates = batch.is_kept & (batch.errors == RowError.NONE)
    for name, date_format in plan.date_formats[batch.file_index].items():
        # A count such as 2015 would pass for a year, so periods are not read here.
        candidates &= dates.parse_days(batch.get_column(name), date_format, dates.BIRTH_YEARS).reasons != dates.VALID
    is_total = find_total_labels(ids, candidates)
    no_patient = candidates & to_mask(ids.is_null())
    for name in batch.table.column_names if no_patient.any() else ():
        is_total |= find_total_labels(batch.get_column(name), no_patient)
    is_note = np.zeros(len(batch), np.bool_)
    is_note[candidates] = to_mask(pc.match_substring_regex(pc.filter(ids, candidates), _NOTE))
    others = [name for name in batch.table.column_names if name not in plan.columns.patient]
    if others and is_note.any():
        is_total |= is_note & batch.match_values(dict.fromkeys(others, ""))
    return is_total


def _drop_duplicates(rows: pa.Table) -> pa.Table:
    """Keep the first of the equal rows of each year. If patients are read from claims, this drops most rows."""
    rows = rows.take(np.lexsort((rows["day"].to_numpy(), rows["available_day"].to_numpy())))
    years = rows["available_day"].to_numpy().astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)
    values = ["patient_id", "birth", "age", "sex", "death", "coverage_start", "coverage_end"]
    keyed = rows.select(values).append_column("year", [years]).append_column("index", [np.arange(len(rows))])
    first_rows = keyed.group_by([*values, "year"], use_threads=False).aggregate([("index", "min")])
    return rows.take(first_rows["index_min"])


def parse_patient_rows(plan: PatientPlan, table_index: int, batch: RawBatch) -> Iterator[ParsedRows]:
    """Yield the usable rows of one batch of a patient table, with its rejected values and counters."""
    rejected = RejectedValues(plan.name, batch)
    encoded_ids, id_reasons = parse_patient_ids(batch, plan.columns.patient, plan.prefix)
    patient_ids = encoded_ids.dictionary_decode()
    is_total = _find_total_rows(plan, batch, patient_ids)
    rejected.add(np.flatnonzero(is_total), "", ROW_OF_TOTALS)
    candidates = batch.is_kept & ~is_total
    rejected.add_by_reason(id_reasons * candidates, PATIENT_ID_REASONS, "")
    usable = candidates & (id_reasons == 0)

    parser = _RowParser(plan, batch, usable, rejected)
    birth = parser.parse_dates(plan.columns.birth_date, dates.BIRTH_YEARS)
    spans = parser.parse_coverage(plan.columns.coverage_start, plan.columns.coverage_end)
    as_of, valid_from, recorded_by = _get_row_days(plan, batch, spans)
    rows = {
        "patient_id": patient_ids,
        "table": np.full(len(batch), table_index, np.int16),
        "file_index": batch.file_indices,
        "row": batch.row_numbers,
        "day": as_of,
        "available_day": valid_from.astype(np.int32),
        "birth": birth.days,
        "birth_lacks_century": birth.short_years,
        "age": parser.parse_integers(plan.columns.age, _parse_age, NO_AGE, "unreadable age"),
        "sex": parser.parse_integers(plan.columns.sex, _parse_sex, NO_SEX, "unknown spelling of sex"),
        "death": parser.parse_dates(plan.columns.death_date).last_days,
        "coverage_start": spans.start.astype(np.int32),
        "coverage_end": spans.end.astype(np.int32),
    }

    counters = count_rows(plan.name, batch, is_total, usable)
    patient_rows = _drop_duplicates(pa.table(rows).filter(usable))
    marks = plan.decimal_marks[batch.file_index]
    row_keys = pa.table({"patient_id": patient_ids, "valid_from": valid_from, "available_day": recorded_by})
    custom_values = parse_custom_values(batch, plan.columns.value_columns, marks, row_keys, usable)
    yield ParsedRows(None, patient_rows, custom_values if len(custom_values) else None, rejected.to_table(), counters)
