"""The export of a table to one file. A shareable table passes through its export rule."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from claims_spark.embedding.embeddings import Embeddings
from claims_spark.errors import ConfigError, DataError
from claims_spark.outputs.batches import SCORES_TABLE, PublishedBatch
from claims_spark.outputs.export_paths import validate_export_path
from claims_spark.outputs.reader import TableReader
from claims_spark.outputs.schemas import EMBEDDINGS, RECOMMENDATIONS, Table, get_public_table, get_writer_name
from claims_spark.outputs.worklist import ListOptions, read_worklists
from claims_spark.privacy.export_rules import ExportContext, read_floats
from claims_spark.storage.external_sort import sort_on_disk
from claims_spark.storage.file_writers import WORD2VEC_EXTENSIONS, write_tables, write_word2vec
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.systems.registry import format_code_label, format_qualified_code


def _build_export_context(results: TableReader, name: str, min_patients: int) -> ExportContext:
    # A reader of one batch has no table of ingest, and the rules of its tables need none.
    codes = results.table("codes") if "codes" in results else pa.table({})
    if "patients" not in codes.column_names:
        # In output format 1, only the embeddings give each code's patient count.
        codes = results.table("embeddings") if "embeddings" in results else EMBEDDINGS.schema.empty_table()
    return ExportContext(
        patient_count=results.facts("ingest").get("patients", 0),
        codes=codes,
        min_patients=min_patients,
        summary=results.facts(get_writer_name(name)),
        read_p_values=lambda: read_floats(results.table(name, ["p_value"]), "p_value"),
    )


def _write_word2vec(chunks: Iterable[pa.Table], file: StoragePath, min_patients: int) -> int:
    non_empty = [chunk for chunk in chunks if len(chunk)]
    if not non_empty:
        raise DataError(f"no code is seen in {min_patients} patients, so there is nothing to export")
    embeddings = Embeddings(pa.concat_tables(non_empty))
    labels = [format_code_label(*code) for code in embeddings.codes]
    counts, pairs = Counter(labels), zip(labels, embeddings.codes, strict=True)
    names = [label if counts[label] == 1 else format_qualified_code(*code) for label, code in pairs]
    write_word2vec(names, embeddings.vectors, file)
    return len(names)


def _take_first_rows(chunks: Iterable[pa.Table], row_count: int) -> Iterator[pa.Table]:
    for chunk in chunks:
        yield chunk.slice(0, row_count)
        row_count -= len(chunk)
        if row_count <= 0:
            return


def _read_export_rows(results: TableReader, table: Table, min_patients: int, top: int | None) -> Iterable[pa.Table]:
    chunks: Iterable[pa.Table] = (pa.table(batch) for batch in results.batches(table.name))
    # Rounding precedes sorting, so that the order does not tell apart the values that round alike.
    if table.export_rule and min_patients > 0:
        context = _build_export_context(results, table.name, min_patients)
        chunks = (table.export_rule(chunk.cast(table.schema), context) for chunk in chunks)
    if table.order:
        chunks = sort_on_disk(chunks, table.schema, table.order)
    return _take_first_rows(chunks, top) if top else chunks


def _validate_options(name: str, options: ListOptions) -> None:
    if name != SCORES_TABLE and options != ListOptions(options.top):
        raise ConfigError(f"--horizon, --since and --dropped apply to {SCORES_TABLE}, and not to {name}")
    if options.top and name not in (SCORES_TABLE, RECOMMENDATIONS.name):
        raise ConfigError(
            f"--top takes a positive number of rows of {SCORES_TABLE} or {RECOMMENDATIONS.name}, "
            f"but is {options.top} for {name}"
        )


def export_table(
    results: TableReader,
    name: str,
    file: StoragePath,
    min_patients: int,
    batches: Sequence[PublishedBatch],
    options: ListOptions,
) -> int:
    """Write the public table `name` to `file`, and return the number of rows written.

    If there are `batches`, only those are written, one after another.
    """
    table = get_public_table(name)
    _validate_options(name, options)
    validate_export_path(results, file)
    if name == SCORES_TABLE:
        schema, lists = read_worklists(results, batches, options)
        return write_tables(lists, schema, file)
    sources = [results.restrict_to(batch.result) for batch in batches] or [results]
    chunks = (chunk for source in sources for chunk in _read_export_rows(source, table, min_patients, options.top))
    if name == "embeddings" and file.name.lower().endswith(WORD2VEC_EXTENSIONS):
        return _write_word2vec(chunks, file, min_patients)
    return write_tables(chunks, table.schema, file)
