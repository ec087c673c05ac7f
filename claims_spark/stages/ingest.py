"""The `ingest` stage: infer the sources' formats, parse their rows, and group them into patient histories."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Self

import pyarrow as pa

from claims_spark.common.arrays import to_epoch_day
from claims_spark.config.root import Config
from claims_spark.config.sources import InputConfig, PatientsConfig, SourceConfig
from claims_spark.engine.base import Dataset, Engine, Fingerprints, SourceRows
from claims_spark.errors import ConfigError
from claims_spark.ingest import output_tables
from claims_spark.ingest.claims.parser import OptionalColumns, parse_claim_rows
from claims_spark.ingest.counters import CounterName
from claims_spark.ingest.history_builder import HistoryPlan, build_history
from claims_spark.ingest.inference import column_statistics, date_formats
from claims_spark.ingest.inference.code_columns import DIAGNOSES
from claims_spark.ingest.inference.code_formats import FILLED
from claims_spark.ingest.inference.column_statistics import ColumnStatistics, StatisticsColumns, sum_counts
from claims_spark.ingest.inference.parse_plan import SourceColumns, plan_source
from claims_spark.ingest.parsing.row_conditions import mark_rows
from claims_spark.ingest.partitioning import ParsedRows, partition_rows
from claims_spark.ingest.patients import parser as patient_parser
from claims_spark.ingest.patients.builder import VitalDateColumns
from claims_spark.ingest.patients.id_crosswalk import IdCrosswalk, read_id_pairs
from claims_spark.ingest.reconciliation.builder import InputDescription, reconcile, summarize_code_column
from claims_spark.ingest.reconciliation.lab_tests import list_lab_tests
from claims_spark.ingest.reconciliation.schema import Reconciliation
from claims_spark.ingest.reconciliation.totals import IngestTotals
from claims_spark.ingest.reconciliation.validation import get_patient_table_name, validate_reconciliation
from claims_spark.outputs.schemas import CLAIMS, ENCOUNTERS, EVENTS, PATIENTS, REJECTED
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.pipeline.stage import Stage
from claims_spark.records import history
from claims_spark.records.care_settings import LAB_RESULT
from claims_spark.records.population import Population
from claims_spark.sources.file_set import inspect_files
from claims_spark.sources.path_types import detect_path_type
from claims_spark.sources.small_blocks import split_block
from claims_spark.storage.arrow_types import COUNT

#: Blocks of `History`, whose fields later stages read as `histories.events`, `.claims`, `.visits` and `.people`.
HISTORIES = "histories"
#: The `system`, `code`, `events` and `patients` of each code.
CODES = "codes"
#: A `DateRange` for each dated source.
DATE_RANGES = "periods"
#: One row of `Population`.
POPULATION = "population"
#: The `hash` of each event of a sample, by which two runs' claims are compared.
SAMPLE = "sample"


@dataclass(frozen=True)
class IngestSettings:
    source: dict[str, SourceConfig]
    patients: dict[str, PatientsConfig]
    shared_patient_ids: bool | None

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Omit the rejection limits, which only validate the result: changing one must not rerun the stage."""
        sources = {name: spec.reset_keys("max_rejected") for name, spec in config.sources.items()}
        tables = {name: spec.reset_keys("max_rejected", "min_matched") for name, spec in config.patient_tables.items()}
        return cls(sources, tables, config.shared_patient_ids)

    def compute_fingerprints(self, engine: Engine) -> Fingerprints:
        specs = [*self.source.values(), *self.patients.values()]
        return {uri: fingerprint for spec in specs for uri, fingerprint in engine.compute_fingerprints(spec).items()}

    def get_id_prefix(self, source_name: str) -> str:
        return source_name if self.shared_patient_ids is False else ""


@dataclass(frozen=True)
class _InputTable:
    """A source or a patient table with its parse plan applied. `size` is the greater of its row and code counts."""

    metadata: InputDescription
    rows: Dataset[ParsedRows]
    size: int
    diagnosis_systems: frozenset[str] = frozenset()
    last_year: int | None = None
    birth_column: VitalDateColumns | None = None
    custom_columns: frozenset[str] = frozenset()
    attribute_columns: frozenset[str] = frozenset()


def _read_input(context: StageContext[IngestSettings], spec: InputConfig) -> SourceRows:
    rows = context.engine.read_source(spec)
    return replace(rows, blocks=rows.blocks.map(partial(mark_rows, spec)))


def _scan_columns(
    context: StageContext[IngestSettings], name: str, source: SourceRows, columns: StatisticsColumns
) -> ColumnStatistics:
    context.set_status(f"surveying {name}")
    pattern_counts = source.blocks.map(partial(column_statistics.count_patterns, columns))
    sums = pattern_counts.sum_by_key(column_statistics.STATISTICS_KEY_SCHEMA, pa.schema({"count": COUNT}))
    return ColumnStatistics(sums)


def _plan_source(context: StageContext[IngestSettings], index: int, name: str, spec: SourceConfig) -> _InputTable:
    context.set_status(f"reading {name}")
    source = _read_input(context, spec)
    columns = SourceColumns.from_config(spec, source.header)
    statistics = _scan_columns(context, name, source, columns.to_statistics_columns(spec))
    plan = plan_source(name, context.settings.get_id_prefix(name), spec, columns, source.source_files, statistics)
    codes = plan.columns.codes
    metadata = InputDescription(
        name=name,
        files=[file.file for file in plan.files],
        skipped=source.skipped,
        has_amounts=bool(plan.columns.amount),
        columns=[summarize_code_column(column, statistics) for column in codes],
        excluded_columns=plan.excluded_columns,
    )
    formats = [replace(file, file=plan.files[0].file) for file in plan.files]
    specs = context.settings.source.values()
    optional_columns = OptionalColumns(
        claims=any(other.claim or other.amount for other in specs),
        care_settings=any(other.setting_steps for other in specs),
        ends=any(other.discharge for other in specs),
        bill_types=any(other.bill_type for other in specs),
        line_files=any(other.line_files for other in specs),
        adjustments=any(other.adjustments for other in specs),
        fills=any(other.days_supply for other in specs),
        labs=any(other.value for other in specs),
    )
    blocks = source.blocks.map(partial(split_block, formats.__getitem__))
    return _InputTable(
        metadata=metadata,
        rows=blocks.map(partial(parse_claim_rows, plan, index, optional_columns)),
        size=max(statistics.row_count, sum(statistics.get_total_counts(column.name)[FILLED] for column in codes)),
        diagnosis_systems=frozenset(name for column in codes if column.role == DIAGNOSES for name in column.systems),
        last_year=date_formats.get_last_typical_year(sum_counts(map(statistics.get_total_counts, plan.columns.date))),
    )


def _plan_patient_table(
    context: StageContext[IngestSettings], index: int, source_name: str, spec: PatientsConfig
) -> _InputTable:
    name = get_patient_table_name(source_name)
    sources = list(context.settings.source.values())
    context.set_status(f"reading {name}")
    table = _read_input(context, patient_parser.add_claim_date_columns(spec, sources))
    claim_source = patient_parser.find_claim_source(table.all_columns, sources)
    columns = patient_parser.PatientColumns.from_config(spec, table.header, claim_source)
    statistics = _scan_columns(context, name, table, columns.to_statistics_columns())
    id_prefix = context.settings.get_id_prefix(source_name)
    plan = patient_parser.plan_patients(name, id_prefix, spec, columns, table.source_files, statistics)
    blocks = table.blocks.map(partial(split_block, plan.get_file_formats))
    return _InputTable(
        metadata=InputDescription(name, plan.files, table.skipped, is_patient_table=True),
        rows=blocks.map(partial(patient_parser.parse_patient_rows, plan, index)),
        size=statistics.row_count,
        birth_column=VitalDateColumns(name, columns.birth_date or "", spec.masked_births, columns.death_date or ""),
        custom_columns=frozenset(columns.custom_columns.values()),
        attribute_columns=frozenset(columns.attribute_columns.values()),
    )


def _iter_id_pairs(context: StageContext[IngestSettings]) -> Iterator[tuple[str, str]]:
    """Yield the old and new ids in the crosswalk files of every input."""
    for name, spec in [*context.settings.source.items(), *context.settings.patients.items()]:
        paths = [
            path
            for path in spec.path
            if spec.crosswalk and detect_path_type(path, context.engine.resolve_path) == "files"
        ]
        if spec.crosswalk and paths:
            tables = inspect_files(context.engine.list_files(paths), spec).crosswalks
            yield from read_id_pairs(tables, spec.crosswalk, context.settings.get_id_prefix(name))


def _write_histories(context: StageContext[IngestSettings], inputs: list[_InputTable]) -> StoredBlocks:
    context.set_status("grouping the rows by patient")
    last_year = max((table.last_year for table in inputs if table.last_year), default=date.today().year)
    plan = HistoryPlan(
        sources=list(context.settings.source),
        vital_date_columns=[table.birth_column for table in inputs if table.birth_column],
        last_claim_day=to_epoch_day(date(last_year, 12, 31)),
        has_received_dates=any(spec.received or spec.discharge for spec in context.settings.source.values()),
    )
    claim_size = sum(table.size for table in inputs if not table.birth_column)
    count = context.engine.compute_partition_count(max(claim_size, *(table.size for table in inputs)))
    partitioner = partial(partition_rows, count)
    partitions = inputs[0].rows.partition_by(partitioner, count, [(other.rows, partitioner) for other in inputs[1:]])
    return context.write_blocks(HISTORIES, partitions.map(partial(build_history, plan)), history.History)


def _write_public_tables(context: StageContext[IngestSettings], histories: StoredBlocks) -> None:
    context.write_table(EVENTS, histories.to_dataset(history.EventsOnly).map(output_tables.build_event_rows))
    if any(spec.claim or spec.amount for spec in context.settings.source.values()):
        context.write_table(CLAIMS, histories.to_dataset(history.EventsAndClaims).map(output_tables.build_claim_rows))
    if dated_sources := [spec for spec in context.settings.source.values() if spec.date]:
        build_rows = partial(output_tables.build_encounter_rows, any(spec.amount for spec in dated_sources))
        context.write_table(ENCOUNTERS, histories.to_dataset(history.EventsAndVisits).map(build_rows))
    if context.settings.patients:
        blocks = histories.to_dataset(history.EventsAndAttributes)
        context.write_table(PATIENTS, blocks.map(output_tables.build_patient_rows))


def _write_rejected_values(
    context: StageContext[IngestSettings], histories: StoredBlocks, inputs: list[_InputTable], totals: IngestTotals
) -> None:
    if not totals.rejects:
        context.write_small_table(REJECTED, [])
        return
    uris = {table.metadata.name: [file.uri for file in table.metadata.files] for table in inputs}
    build_rows = partial(output_tables.build_rejected_rows, uris)
    context.write_table(REJECTED, histories.to_dataset(history.RejectedValuesOnly).map(build_rows))


def _build_population(
    settings: IngestSettings, inputs: list[_InputTable], totals: IngestTotals, summary: Reconciliation
) -> Population:
    custom_columns = {name for table in inputs for name in table.custom_columns}
    return Population(
        patient_count=summary.patients,
        diagnosis_systems=summary.diagnosis_systems,
        max_distinct_codes=totals.max_codes,
        max_codes_per_day=totals.max_codes_per_day,
        care_settings=sorted(
            setting.name for setting in summary.settings if setting.name and setting.name != LAB_RESULT
        ),
        lab_tests=list_lab_tests(summary.lab_tests),
        has_days_supply=any(spec.days_supply for spec in settings.source.values()),
        has_amounts=summary.money is not None,
        has_deaths=totals.counters.get(CounterName.DECEASED_PATIENTS) > 0,
        custom_columns=sorted(custom_columns),
        attribute_columns=sorted({name for table in inputs for name in table.attribute_columns} - custom_columns),
    )


def _write_working_tables(context: StageContext[IngestSettings], totals: IngestTotals, summary: Reconciliation) -> None:
    codes = context.write_small_table(CODES, totals.build_code_table())
    context.write_small_table(SAMPLE, pa.table({"hash": totals.sample}))
    context.write_rows(DATE_RANGES, [source.period for source in summary.sources.values() if source.period])

    derived_tables = {"events": [EVENTS.name, SAMPLE], "claims": [CLAIMS.name], "people": [PATIENTS.name]}
    derived_tables |= {"visits": [], "fills": [], "labs": []}
    for field, tables in derived_tables.items():
        for table in (*tables, f"{HISTORIES}.{field}"):
            context.set_digest(table, totals.counters.get(CounterName.DIGEST, key=field))
    context.set_digest(CODES, codes.to_pydict())
    context.set_digest("summary", summary)


def run_ingest(context: StageContext[IngestSettings]) -> Reconciliation:
    settings = context.settings
    if not any(spec.has_codes for spec in settings.source.values()):
        raise ConfigError("source: name the columns of codes in diagnoses, or give a layout")
    inputs = [_plan_source(context, index, *item) for index, item in enumerate(settings.source.items())]
    inputs += [_plan_patient_table(context, index, *item) for index, item in enumerate(settings.patients.items())]
    crosswalk = IdCrosswalk.from_pairs(_iter_id_pairs(context))
    if len(crosswalk.old_ids):
        inputs = [replace(table, rows=table.rows.map(crosswalk.replace_ids)) for table in inputs]
    histories = _write_histories(context, inputs)
    totals = IngestTotals.from_partitions(block.account for block in histories.read_on_driver(history.StatisticsOnly))
    diagnosis_systems = {system for table in inputs for system in table.diagnosis_systems}
    summary = reconcile(totals, [table.metadata for table in inputs], diagnosis_systems)
    _write_public_tables(context, histories)
    _write_rejected_values(context, histories, inputs, totals)
    _write_working_tables(context, totals, summary)
    context.write_rows(POPULATION, [_build_population(settings, inputs, totals, summary)])
    return summary


INGEST = Stage(
    name="ingest",
    version=10,
    get_settings=IngestSettings.from_config,
    run=run_ingest,
    summary=Reconciliation,
    tables=(EVENTS, REJECTED, CLAIMS, ENCOUNTERS, PATIENTS),
    working_tables=(HISTORIES, CODES, DATE_RANGES, POPULATION, SAMPLE),
    get_external_inputs=IngestSettings.compute_fingerprints,
    validate_result=lambda summary, config, path: validate_reconciliation(summary, config, str(path / REJECTED.name)),
)
