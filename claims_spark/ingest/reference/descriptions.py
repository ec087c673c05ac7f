"""Reading of code descriptions from OMOP's CONCEPT table, or from any code-to-description table."""

import bisect
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from claims_spark.config.root import ReferenceFile
from claims_spark.errors import DataError
from claims_spark.ingest.parsing.codes import CodeFormat, parse_code
from claims_spark.ingest.reference import groupings
from claims_spark.sources.column_matching import normalize_name
from claims_spark.sources.formats.delimited import DelimitedTable, get_compression
from claims_spark.sources.path_types import PathResolver
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.ndc import Ndc
from claims_spark.terminology.systems.registry import HCPCS, ICD9, ICD10, ICD10CM, SYSTEMS, normalize_system_name

DescriptionsBySystem = dict[str, Mapping[str, str]]

_OMOP = "omop"
_CONCEPT_COLUMNS = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
_CPT_VOCABULARY = "CPT4"
_LETTER = re.compile(r"[^\W\d_]")
_SAMPLE_ROWS = 1000


class _SortedDescriptions(Mapping[str, str]):
    """A code-to-description mapping by binary search in Arrow arrays, since a CONCEPT table has millions of rows."""

    def __init__(self, codes: pa.ChunkedArray, descriptions: pa.ChunkedArray) -> None:
        normalized = pc.replace_substring(pc.utf8_upper(codes), ".", "")
        order = pc.sort_indices(normalized)
        self._codes = normalized.take(order)
        self._descriptions = descriptions.take(order)

    def __getitem__(self, code: str) -> str:
        row = bisect.bisect_left(self._codes, code, key=lambda scalar: scalar.as_py())
        if row == len(self) or self._codes[row].as_py() != code:
            raise KeyError(code)
        return self._descriptions[row].as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes.to_pylist())

    def __len__(self) -> int:
        return len(self._codes)


def _get_column_names(table: DelimitedTable) -> list[str]:
    """Return each column's OMOP name, matching spellings such as `Concept Id`, or else its index as a string."""
    omop_names = {name.replace("_", ""): name for name in _CONCEPT_COLUMNS}
    keys = (normalize_name(name).replace("_", "") for name in table.stored_names)
    return [omop_names.get(key, str(index)) for index, key in enumerate(keys)]


def _read_concepts(spec: ReferenceFile, table: DelimitedTable) -> dict[str, pa.ChunkedArray]:
    """Read the CONCEPT columns. Athena's files are tab-separated and unquoted, but a name may start with a quote."""
    names = _get_column_names(table)
    included = [name for name in _CONCEPT_COLUMNS if name in names]
    column_types = dict.fromkeys(included, pa.large_string())
    is_unquoted = table.separator == "\t"
    try:
        read_options = arrow_csv.ReadOptions(skip_rows=table.header_lines, column_names=names, encoding=table.encoding)
        parse_options = arrow_csv.ParseOptions(
            delimiter=table.separator,
            quote_char=False if is_unquoted else '"',
            newlines_in_values=not is_unquoted,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        convert_options = arrow_csv.ConvertOptions(include_columns=included, column_types=column_types)
        with table.file.path.open() as file:
            stream = pa.input_stream(file, compression=get_compression(table.file))
            concepts = arrow_csv.read_csv(stream, read_options, parse_options, convert_options)
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise DataError(f"{spec.path} cannot be read as a CONCEPT table in {table.encoding}: {error}") from None
    columns = {name: pc.utf8_trim_whitespace(concepts[name]) for name in included}
    return {name: _strip_quotes(column) if is_unquoted else column for name, column in columns.items()}


def _strip_quotes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the quotes that a spreadsheet adds around a field of a tab-separated file."""
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(column, r'^"([^"]|"")*"$'), unquoted, column)


def _read_concept_table(
    spec: ReferenceFile, table: DelimitedTable, diagnosis_systems: Sequence[str]
) -> DescriptionsBySystem:
    """Key the descriptions by concept code for a system named like a vocabulary, and otherwise by concept id."""
    concepts = _read_concepts(spec, table)
    names = concepts["concept_name"]
    custom_systems = set(diagnosis_systems) - set(SYSTEMS)
    id_systems = [normalize_system_name(spec.system)] if spec.system else [_OMOP, *custom_systems]
    ids = pc.replace_substring_regex(concepts["concept_id"], r"\.0$", "")
    descriptions: DescriptionsBySystem = dict.fromkeys(id_systems, _SortedDescriptions(ids, names))
    if "vocabulary_id" not in concepts or "concept_code" not in concepts:
        return descriptions
    vocabularies = defaultdict(list)
    for vocabulary in pc.unique(concepts["vocabulary_id"]).to_pylist():
        system = normalize_system_name("cpt" if vocabulary == _CPT_VOCABULARY else vocabulary)
        vocabularies[normalize_name(system)].append(vocabulary)
    extra_systems = [] if spec.system else [HCPCS, Ndc.name]
    for system in (name for name in (*id_systems, *extra_systems) if normalize_name(name) in vocabularies):
        rows = pc.is_in(concepts["vocabulary_id"], pa.array(vocabularies[normalize_name(system)], pa.large_string()))
        descriptions[system] = _SortedDescriptions(pc.filter(concepts["concept_code"], rows), pc.filter(names, rows))
    return descriptions


def _count_letters(strings: Sequence[str]) -> int:
    return sum(len(_LETTER.findall(string)) for string in set(strings[:_SAMPLE_ROWS]))


def _find_columns(table: groupings.ReferenceTable) -> tuple[int, int]:
    """Return the code and description column indices. By default the descriptions have the most letters."""
    nonblank = [index for index, column in enumerate(table.columns) if any(column)]
    header = table.header
    names = {index: normalize_name(header[index]) for index in nonblank if table.columns[index][0] != header[index]}
    described = [index for index, name in names.items() if groupings.DESCRIPTION_NAME.search(name)]
    specific = [index for index in described if not re.search(r"group|categ|class|ccs|chapter", names[index])]
    candidates = specific or described or nonblank[::-1]
    description_index = max(candidates, key=lambda index: _count_letters(table.columns[index]))

    others = [index for index in nonblank if index != description_index]
    coded = [index for index in others if names.get(index, "").endswith("code")]
    # Of several candidates, the code column has the most distinct values.
    return max(coded or others, key=lambda index: (len(set(table.columns[index])), -index)), description_index


def _select_system(spec: ReferenceFile, strings: Sequence[str], diagnosis_systems: Sequence[str]) -> str:
    """Return `spec.system`, else the claims' custom system, unless `strings` are in a built-in one that they use."""
    if spec.system:
        return normalize_system_name(spec.system)
    inferred_system = groupings.infer_code_system(strings)
    custom_system = next((name for name in diagnosis_systems if name not in SYSTEMS), None)
    if custom_system and inferred_system not in diagnosis_systems:
        return custom_system
    if inferred_system is None:
        raise DataError(f"no built-in system lists the codes of {spec.path}: give the file's `system`")
    return inferred_system


def _read_code_table(spec: ReferenceFile, path: StoragePath, diagnosis_systems: Sequence[str]) -> DescriptionsBySystem:
    table = groupings.read_reference_table(path, spec.encoding)
    if sum(map(any, table.columns)) < 2:
        raise DataError(f"{spec.path} needs a column of codes and a column of their titles")
    code_index, description_index = _find_columns(table)
    rows = [row for row in zip(table.columns[code_index], table.columns[description_index], strict=True) if all(row)]
    system = _select_system(spec, [string for string, _ in rows], diagnosis_systems)
    # A code such as DM resembles a column name, so the header is kept as a row. A real header matches no code.
    rows.insert(0, (table.header[code_index], table.header[description_index]))
    has_dot = registry.get_code_system(system).has_dot
    if has_dot:
        rows = [(string.replace(",", "."), description) for string, description in rows]

    other_icd_version = () if spec.system else {ICD9: (ICD10CM,), ICD10CM: (ICD9,)}.get(system, ())
    are_floats = not has_dot and all(re.fullmatch(r"\d+\.0", string) for string, _ in rows[1:])
    is_dotted = any("." in string for string, _ in rows)
    code_format = CodeFormat((system, *other_icd_version), is_dotted, has_float_suffix=are_floats)
    result: dict[str, dict[str, str]] = defaultdict(dict)
    for string, description in rows:
        for name, code in parse_code(string, code_format).codes[:1]:
            result[name][code] = description
    if 2 * sum(map(len, result.values())) < len(dict(rows[1:])):
        raise DataError(f"most of the codes in {spec.path} are not {system} codes: give the file's `system`")
    if system in (ICD10, ICD10CM) and not spec.system:
        result[ICD10] = result[ICD10CM] = result[system]
    return dict(result)


def _read_file(spec: ReferenceFile, path: StoragePath, diagnosis_systems: Sequence[str]) -> DescriptionsBySystem:
    # A file that fails here, such as a headerless one, is not a CONCEPT table. A real error is raised again below.
    table = None
    with contextlib.suppress(DataError):
        table = groupings.inspect_table(path, spec.encoding, _CONCEPT_COLUMNS[:2])
    if table and set(_CONCEPT_COLUMNS[:2]) <= set(_get_column_names(table)):
        return _read_concept_table(spec, table, diagnosis_systems)
    return _read_code_table(spec, path, diagnosis_systems)


def read_description_files(
    specs: Sequence[ReferenceFile], diagnosis_systems: Sequence[str], resolve_path: PathResolver
) -> Descriptions:
    """Read the description files `specs`. If several describe the same code, the last takes precedence."""
    return Descriptions(*(_read_file(spec, resolve_path(spec.path), diagnosis_systems) for spec in reversed(specs)))
