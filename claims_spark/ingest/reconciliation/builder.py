"""Construction of the reconciliation from the totals of all partitions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from claims_spark.ingest.claims.measurements import UNREADABLE_RESULT
from claims_spark.ingest.completeness.date_range import find_date_range
from claims_spark.ingest.completeness.estimation import estimate_completeness
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.inference.code_columns import CodeColumn
from claims_spark.ingest.inference.code_formats import FILLED, IN_CODE_TABLE, ONLY_IN_SYSTEM
from claims_spark.ingest.inference.column_statistics import ColumnStatistics
from claims_spark.ingest.parsing.amounts import to_decimal
from claims_spark.ingest.parsing.care_settings import get_acuity_key
from claims_spark.ingest.parsing.codes import MASKED
from claims_spark.ingest.patients.deaths import DEATH_REASONS
from claims_spark.ingest.reconciliation import schema
from claims_spark.ingest.reconciliation.lab_tests import summarize_lab_tests
from claims_spark.ingest.reconciliation.totals import IngestTotals
from claims_spark.ingest.rejected_values import ROW_OF_TOTALS
from claims_spark.records.date_range import DateRange
from claims_spark.sources.discovery import SkippedFile
from claims_spark.sources.file_set import QUERY_SOURCE_NAME, SourceFile
from claims_spark.terminology.systems.registry import get_code_system, parse_code_token

#: These lose no claim, so they do not count toward `max_rejected`. Deaths have a separate limit.
_HARMLESS_REASONS = (MASKED, ROW_OF_TOTALS, UNREADABLE_RESULT, *DEATH_REASONS[1:])
# If a smaller fraction of the events is longer than a category, the data is coded to categories on purpose.
_MIN_FULL_LENGTH_FRACTION = 0.1


@dataclass(frozen=True)
class InputDescription:
    """What is known about a source or a patient table before its rows are parsed."""

    name: str
    files: Sequence[SourceFile]
    skipped: Sequence[SkippedFile]
    is_patient_table: bool = False
    has_amounts: bool = False
    columns: Sequence[schema.CodeColumnCounts] = ()
    excluded_columns: Sequence[str] = ()


def summarize_code_column(column: CodeColumn, statistics: ColumnStatistics) -> schema.CodeColumnCounts:
    counts = statistics.get_total_counts(column.name)
    values = counts[FILLED]
    systems = [name for name in column.systems if counts[ONLY_IN_SYSTEM.bind(name)]] or list(column.systems)
    has_tables = values and all(get_code_system(name).descriptions for name in systems)
    fraction = counts[IN_CODE_TABLE] / values if has_tables else None
    return schema.CodeColumnCounts(column.name, systems, values, fraction)


def _summarize_rejections(totals: IngestTotals, descriptions: Sequence[InputDescription]) -> list[schema.RejectCounts]:
    """Return the reject counts by source, reason and column, most frequent first."""
    files = {description.name: description.files for description in descriptions}
    summaries = []
    for key, count in sorted(totals.rejects.items(), key=lambda item: (-item[1], item[0])):
        source, reason, column = key
        file_index, row = totals.first_reject[key]
        first = files[source][file_index].name + (f", row {row}" if row else "")
        codes_lost, is_limited = totals.codes_lost[key], reason not in _HARMLESS_REASONS
        summaries.append(schema.RejectCounts(source, reason, column or None, count, codes_lost, first, is_limited))
    return summaries


def _summarize_amounts(counters: Counters, sources: Sequence[str]) -> schema.AmountTotals:
    def sum_over_sources(name: CounterName) -> Decimal:
        return to_decimal(sum(counters.get(name, source) for source in sources))

    return schema.AmountTotals(
        read=sum_over_sources(CounterName.AMOUNT_READ),
        merged=sum_over_sources(CounterName.AMOUNT_MERGED),
        reversed=sum_over_sources(CounterName.AMOUNT_REVERSED),
        rejected=sum_over_sources(CounterName.AMOUNT_REJECTED),
        filtered=sum_over_sources(CounterName.AMOUNT_FILTERED),
        kept=sum_over_sources(CounterName.AMOUNT_KEPT),
    )


def _compute_rejected_fraction(counters: Counters, source: str, rejects: Sequence[schema.RejectCounts]) -> float:
    rows = max(counters.get(CounterName.ROWS, source) - counters.get(CounterName.FILTERED_ROWS, source), 1)
    filled = counters.get(CounterName.KEPT_VALUES, source) + sum(reject.codes_lost for reject in rejects)
    counted = [reject for reject in rejects if reject.counts]
    return max(
        counters.get(CounterName.UNUSABLE_ROWS, source) / rows,
        sum(reject.codes_lost for reject in counted) / max(filled, 1),
        counters.get(CounterName.ABSOLUTE_AMOUNT_REJECTED, source)
        / max(counters.get(CounterName.ABSOLUTE_AMOUNT, source), 1),
        # A bad amount, age or birth date costs neither a row nor a code.
        *(reject.count / rows for reject in counted if not reject.codes_lost),
    )


def _summarize_source(
    counters: Counters, description: InputDescription, rejects: Sequence[schema.RejectCounts], period: DateRange | None
) -> schema.SourceTotals:
    name = description.name
    rejects = [reject for reject in rejects if reject.source == name]
    lab_values = counters.get_counts_by_key(CounterName.LAB_VALUES, name)
    names_read = [file.name for file in description.files if file.name != QUERY_SOURCE_NAME]
    return schema.SourceTotals(
        files=schema.FileCounts(len(names_read) + len(description.skipped), names_read, list(description.skipped)),
        rows=counters.get(CounterName.ROWS, name),
        filtered_rows=counters.get(CounterName.FILTERED_ROWS, name),
        unusable_rows=counters.get(CounterName.UNUSABLE_ROWS, name),
        rows_of_totals=counters.get(CounterName.ROWS_OF_TOTALS, name),
        reversed_rows=counters.get(CounterName.REVERSED_ROWS, name),
        unmatched_reversals=counters.get(CounterName.UNMATCHED_REVERSALS, name),
        values=counters.get(CounterName.VALUES, name),
        empty=counters.get(CounterName.EMPTY_VALUES, name),
        filtered=counters.get(CounterName.FILTERED_VALUES, name),
        kept=counters.get(CounterName.KEPT_VALUES, name),
        rejected=sum(reject.codes_lost for reject in rejects),
        rejected_share=_compute_rejected_fraction(counters, name, rejects),
        period=period,
        money=_summarize_amounts(counters, [name]) if description.has_amounts else None,
        columns=list(description.columns),
        columns_left_out=list(description.excluded_columns),
        lab_results=schema.LabResultCounts(**lab_values) if lab_values else None,
    )


def _summarize_system(name: str, events: Counter[str]) -> schema.CodeSystemCounts:
    """Summarize one code system. A code may be truncated if appending zeros gives a full-length code, as 428 does."""
    system = get_code_system(name)
    is_described = system.has_code if system.descriptions else system.get_description
    described = sum(count for code, count in events.items() if is_described(code))
    longer_than_category = sum(count for code, count in events.items() if code != system.get_category(code))
    shortened = 0
    if system.has_leading_zeros and longer_than_category >= _MIN_FULL_LENGTH_FRACTION * events.total():
        table = system.descriptions
        unknown = [code for code in events if code.isdecimal() and code not in table]
        shortened = sum(events[code] for code in unknown if code + "0" in table or code + "00" in table)
    return schema.CodeSystemCounts(len(events), events.total(), described, shortened)


def _summarize_systems(events_by_token: Counter[str]) -> dict[str, schema.CodeSystemCounts]:
    by_system: dict[str, Counter[str]] = defaultdict(Counter)
    for token, events in (+events_by_token).items():
        system, code = parse_code_token(token)
        by_system[system][code] = events
    return {system: _summarize_system(system, by_system[system]) for system in sorted(by_system)}


def _summarize_care_settings(counters: Counters, has_amounts: bool) -> list[schema.CareSettingTotals]:
    """Return the totals by care setting, most acute first, and last those of the claims with none."""
    claims = counters.get_counts_by_key(CounterName.CLAIMS_BY_CARE_SETTING)
    units_by_name = counters.get_counts_by_key(CounterName.AMOUNT_BY_CARE_SETTING) if has_amounts else {}
    paid = {name: to_decimal(units) for name, units in units_by_name.items()}
    names = sorted(claims, key=lambda name: (not name, get_acuity_key(name)))
    return [schema.CareSettingTotals(name or None, claims[name], paid.get(name)) for name in names]


def _summarize_patient_match(counters: Counters) -> schema.PatientMatch:
    in_claims = counters.get(CounterName.PATIENTS_WITH_CLAIMS)
    in_table = counters.get(CounterName.PATIENTS_IN_TABLE)
    both = counters.get(CounterName.PATIENTS_MATCHED)
    nearly = counters.get(CounterName.PATIENTS_NEARLY_MATCHED)
    return schema.PatientMatch(in_claims, in_table, both, nearly, both / max(in_claims, 1), both / max(in_table, 1))


def _summarize_values(sources: Sequence[schema.SourceTotals], events: int) -> schema.CodeValueCounts:
    return schema.CodeValueCounts(
        values=sum(source.values for source in sources),
        used=events,
        repeated=sum(source.kept for source in sources) - events,
        empty=sum(source.empty for source in sources),
        filtered=sum(source.filtered for source in sources),
        rejected=sum(source.rejected for source in sources),
    )


def reconcile(
    totals: IngestTotals, descriptions: Sequence[InputDescription], diagnosis_systems: set[str]
) -> schema.Reconciliation:
    """Return the reconciliation. `diagnosis_systems` are the candidate systems of the diagnosis columns."""
    rejects = _summarize_rejections(totals, descriptions)
    rows = [totals.counters.get_histogram(CounterName.ROWS_BY_DAY, description.name) for description in descriptions]
    observed = {index: find_date_range(descriptions[index].name, by_day) for index, by_day in enumerate(rows) if by_day}
    by_index = estimate_completeness(totals.counters, observed)
    sources = {
        description.name: _summarize_source(totals.counters, description, rejects, by_index.get(index))
        for index, description in enumerate(descriptions)
    }
    periods = list(by_index.values())
    sources_with_amounts = [description.name for description in descriptions if description.has_amounts]
    amounts = _summarize_amounts(totals.counters, sources_with_amounts) if sources_with_amounts else None
    systems = _summarize_systems(totals.events)
    has_patient_table = any(description.is_patient_table for description in descriptions)
    return schema.Reconciliation(
        patients=totals.counters.get(CounterName.PATIENTS_WITH_EVENTS),
        events=totals.events.total(),
        paid=amounts.kept if amounts else None,
        first_date=min((period.earliest for period in periods), default=None),
        last_date=max((period.latest for period in periods), default=None),
        data_end=max((period.last for period in periods), default=None),
        sources=sources,
        money=amounts,
        values=_summarize_values(list(sources.values()), totals.events.total()),
        systems=systems,
        diagnosis_systems=sorted(diagnosis_systems.intersection(systems)),
        patient_match=_summarize_patient_match(totals.counters) if has_patient_table else None,
        rejects=rejects,
        settings=_summarize_care_settings(totals.counters, bool(sources_with_amounts)),
        lab_tests=summarize_lab_tests(totals.counters),
    )
