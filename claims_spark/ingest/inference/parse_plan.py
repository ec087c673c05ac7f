"""The parse plan of a source: the format of each column of each file, inferred from the column statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from claims_spark.config.sources import InputConfig, SourceConfig
from claims_spark.errors import DataError
from claims_spark.ingest.inference import care_setting_rules, code_formats, column_statistics, date_formats
from claims_spark.ingest.inference.code_columns import DIAGNOSES, CodeColumn, resolve_code_columns
from claims_spark.ingest.inference.column_statistics import DECIMAL_MARK, ColumnStatistics, StatisticsColumns
from claims_spark.ingest.inference.patterns import PatternCounts
from claims_spark.ingest.parsing.codes import CodeFormat
from claims_spark.records.limits import MAX_CODES_PER_PATIENT, build_code_limit_error
from claims_spark.sources.column_matching import match_columns, normalize_name
from claims_spark.sources.decimal_marks import AMBIGUOUS, COMMA, POINT
from claims_spark.sources.file_set import SourceFile
from claims_spark.sources.path_redaction import redact_patient_ids

# A source with this many codes of one ICD version and none of the other is assumed to use that version.
_MIN_CODES_FOR_ICD_VERSION = 100

type _CountsByColumn = Mapping[str, PatternCounts]


@dataclass(frozen=True)
class SourceColumns:
    """The header's columns that match each config key of a source."""

    patient: list[str]
    date: list[str]
    received: list[str]
    discharge: list[str]
    codes: list[CodeColumn]
    claim: list[str]
    claim_source: list[str]
    line: list[str]
    position: list[str]
    amount: list[str]
    days_supply: list[str]
    value: list[str]
    unit: list[str]
    reverses: list[str]
    bill_type: list[str]
    provider: list[str]
    adjustment_type: list[str]
    adjustment_key: list[str]
    header: list[str]
    setting: list[str]
    setting_evidence: list[str]

    @classmethod
    def from_config(cls, config: SourceConfig, header: Sequence[str]) -> "SourceColumns":
        if config.line_files and not match_columns(config.header_columns, header):
            raise DataError(
                f"source.path has only line files, since none has {config.header_columns[0]}: add the files that hold "
                "the claims' dates and amounts"
            )
        return cls(
            patient=match_columns(config.patient, header),
            date=match_columns(config.date, header),
            received=match_columns([config.received], header),
            discharge=match_columns(config.discharge, header),
            codes=resolve_code_columns(config, header),
            claim=match_columns([config.claim], header),
            claim_source=match_columns([config.claim_source], header),
            line=match_columns(config.line, header),
            position=match_columns([config.position], header),
            amount=match_columns(config.amount, header),
            days_supply=match_columns([config.days_supply], header),
            value=match_columns([config.value], header),
            unit=match_columns([config.unit], header),
            reverses=match_columns([config.reversal.reverses] if config.reversal else [], header),
            bill_type=match_columns(config.bill_type, header),
            provider=match_columns(config.provider, header),
            adjustment_type=match_columns([config.adjustments.type] if config.adjustments else [], header),
            adjustment_key=match_columns(config.adjustments.key if config.adjustments else [], header),
            header=match_columns(config.header_columns, header),
            setting=match_columns(config.setting_columns, header),
            setting_evidence=care_setting_rules.get_evidence_columns(config, header),
        )

    def to_statistics_columns(self, config: SourceConfig) -> StatisticsColumns:
        declared = date_formats.to_strptime_format(config.date_format)
        dates = dict.fromkeys([*self.date, *self.received, *self.discharge], declared)
        labels, missing = [*self.setting, *self.setting_evidence], config.placeholders
        numeric = [*self.amount, *self.days_supply, *self.value]
        return StatisticsColumns(self.patient, self.codes, dates, numeric, labels=labels, missing=missing)


@dataclass(frozen=True)
class FilePlan:
    """The formats of one file, by column name. The marks of amounts are in `decimal_marks`."""

    file: SourceFile
    code_formats: Mapping[str, CodeFormat]
    date_formats: Mapping[str, str]
    decimal_marks: Mapping[str, str]
    measurement_marks: Mapping[str, str]


@dataclass(frozen=True)
class IcdVersionEvidence:
    """The only ICD version among a source's unambiguous codes, and whether that determines the ambiguous ones."""

    only_system: str | None
    is_conclusive: bool


@dataclass(frozen=True)
class SourcePlan:
    """Everything that a task needs to parse a source. `prefix` separates its patient ids from other sources'."""

    name: str
    prefix: str
    columns: SourceColumns
    files: Sequence[FilePlan]
    icd_version: IcdVersionEvidence
    excluded_columns: Sequence[str]
    care_settings: care_setting_rules.CareSettingPlan
    placeholders: frozenset[str]
    has_line_files: bool
    latest_version_wins: bool


def redact_file_names(files: Sequence[SourceFile], statistics: ColumnStatistics) -> Iterator[SourceFile]:
    """Yield `files` with the patient id redacted from the name of any file that is named after a patient."""
    for index, file in enumerate(files):
        # A shorter id would redact the 1 of `claims_1.csv`.
        ids = [value for value in statistics.count_frequent_ids(index) if len(value) > 2]
        yield replace(file, name=redact_patient_ids(file.name, ids))


def infer_date_formats(
    columns: StatisticsColumns, statistics: ColumnStatistics, index: int, file: SourceFile
) -> dict[str, str]:
    """Return the format of each date column of the file at `index`. The columns pool their counts."""
    pooled_counts = [statistics.get_file_counts(index, *columns.dates), statistics.get_total_counts(*columns.dates)]
    formats = {}
    for name, declared in columns.dates.items():
        counts = statistics.get_file_counts(index, name), statistics.get_total_counts(name)
        formats[name] = declared or date_formats.infer_date_format(f"in {file.name}, {name}", *counts, pooled_counts)
    return formats


def infer_decimal_mark(
    config: InputConfig, file: SourceFile, name: str, counts: Counter[str], fallback: Counter[str]
) -> str:
    """Return the decimal mark of the column `name`: the configured one, or else the one that the counts prove."""
    if normalize_name(name) in file.numeric_keys:
        return POINT
    if config.decimal:
        return config.decimal
    evidence = counts if counts[POINT] or counts[COMMA] else fallback
    if counts[AMBIGUOUS] and bool(evidence[POINT]) == bool(evidence[COMMA]):
        raise DataError(
            f"in {file.name}, {name} has numbers like 1,234 that can be read two ways: set decimal to '.' or ','"
        )
    return COMMA if evidence[COMMA] > evidence[POINT] else POINT


def _infer_measurement_mark(
    config: SourceConfig, statistics: ColumnStatistics, index: int, file: SourceFile, name: str
) -> str:
    """Return the decimal mark of the column `name`. The majority decides, since results are partly free text."""
    counts = statistics.count_arguments(DECIMAL_MARK, name, file_index=index)
    totals = statistics.count_arguments(DECIMAL_MARK, name)
    for evidence in (counts, totals):
        del evidence[POINT if evidence[COMMA] > evidence[POINT] else COMMA]
    # A days' supply such as 30.000 has no thousands.
    if name in match_columns([config.days_supply], [name]):
        del counts[AMBIGUOUS]
    return infer_decimal_mark(config, file, name, counts, totals)


def _select_code_columns(candidates: Sequence[CodeColumn], totals: _CountsByColumn) -> list[CodeColumn]:
    certain_counts = (totals[column.name] for column in candidates if not column.extra_words)
    certain = column_statistics.sum_counts(certain_counts)
    columns = [column for column in candidates if code_formats.is_code_column(column, totals[column.name], certain)]
    if candidates and not columns:
        names = ", ".join(column.name for column in candidates[:5])
        raise DataError(f"none of the columns that the patterns match holds codes ({names}): correct source.diagnoses")
    for column in columns:
        code_formats.validate_code_values(column, totals[column.name])
    return columns


def _pool_siblings(columns: Sequence[CodeColumn], counts: _CountsByColumn) -> _CountsByColumn:
    """Return for each column the sum of the `counts` of all `columns` that have its candidate systems."""
    sums = defaultdict[tuple[str, ...], PatternCounts](Counter)
    for column in columns:
        sums[column.systems].update(counts[column.name])
    return {column.name: sums[column.systems] for column in columns}


def _infer_code_formats(
    config: SourceConfig, columns: list[CodeColumn], counts: _CountsByColumn, totals: _CountsByColumn, file: SourceFile
) -> dict[str, CodeFormat]:
    """Return the format of each code column from the `counts` of one `file`. `totals` pools all files and siblings."""
    siblings = _pool_siblings(columns, counts)
    formats = {}
    for column in columns:
        name, context = column.name, f"in {file.name}, {column.name}"
        formats[name] = code_formats.infer_code_format(column, counts[name], siblings[name], config.placeholders)
        if config.leading_zeros == "check":
            pads_cpt = code_formats.has_unpadded_cpt(context, column, counts[name], totals[name])
            formats[name] = replace(formats[name], pads_cpt=pads_cpt)
            is_numeric = normalize_name(name) in file.numeric_keys
            code_formats.validate_leading_zeros(context, formats[name], counts[name], siblings[name], is_numeric)
    return formats


def _infer_icd_version(columns: Sequence[CodeColumn], statistics: ColumnStatistics) -> IcdVersionEvidence:
    names = [column.name for column in columns if column.role == DIAGNOSES]
    by_system = statistics.count_arguments(code_formats.ONLY_IN_SYSTEM, *names)
    if len(by_system) != 1:
        return IcdVersionEvidence(None, is_conclusive=False)
    return IcdVersionEvidence(next(iter(by_system)), is_conclusive=by_system.total() >= _MIN_CODES_FOR_ICD_VERSION)


def plan_source(
    name: str,
    prefix: str,
    config: SourceConfig,
    matched: SourceColumns,
    files: Sequence[SourceFile],
    statistics: ColumnStatistics,
) -> SourcePlan:
    """Return the parse plan of a source. Raise `DataError` if a format is ambiguous."""
    if max(statistics.count_frequent_ids().values(), default=0) > MAX_CODES_PER_PATIENT:
        raise build_code_limit_error()
    care_setting_rules.validate_required_columns(config, matched.setting_evidence, statistics, len(files))
    totals = {column.name: statistics.get_total_counts(column.name) for column in matched.codes}
    columns = replace(matched, codes=_select_code_columns(matched.codes, totals))
    inspected, sibling_totals = columns.to_statistics_columns(config), _pool_siblings(columns.codes, totals)
    total_marks = statistics.count_arguments(DECIMAL_MARK, *columns.amount)
    plans = []
    for index, file in enumerate(redact_file_names(files, statistics)):
        counts = {column.name: statistics.get_file_counts(index, column.name) for column in columns.codes}
        codes = _infer_code_formats(config, columns.codes, counts, sibling_totals, file)
        dates = infer_date_formats(inspected, statistics, index, file)
        file_marks = statistics.count_arguments(DECIMAL_MARK, *columns.amount, file_index=index)
        marks = {column: infer_decimal_mark(config, file, column, file_marks, total_marks) for column in columns.amount}
        measured = [*columns.days_supply, *columns.value]
        measurement_marks = {each: _infer_measurement_mark(config, statistics, index, file, each) for each in measured}
        plans.append(FilePlan(file, codes, dates, marks, measurement_marks))
    excluded = [column.name for column in matched.codes if column not in columns.codes]
    care_settings = care_setting_rules.plan_care_settings(config, columns.setting, statistics)
    icd_version = _infer_icd_version(columns.codes, statistics)
    return SourcePlan(
        name=name,
        prefix=prefix,
        columns=columns,
        files=plans,
        icd_version=icd_version,
        excluded_columns=excluded,
        care_settings=care_settings,
        placeholders=config.placeholders,
        has_line_files=bool(config.line_files),
        latest_version_wins=bool(config.adjustments and config.adjustments.latest_wins),
    )
