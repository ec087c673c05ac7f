"""Reading of small reference tables: code groupings and known pairs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from claims_spark.config.root import ReferenceFile
from claims_spark.errors import DataError
from claims_spark.ingest.parsing.codes import CodeFormat, parse_code
from claims_spark.ingest.reference.fda_directory import read_fda_directory
from claims_spark.sources.column_matching import normalize_name
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.delimited import DelimitedTable, inspect_delimited
from claims_spark.sources.path_types import PathResolver
from claims_spark.sources.raw_batch import PADDING, ROW_ERROR_REASONS, RowError
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY, DrugDirectory
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import ICD9, ICD10, ICD10CM, SYSTEMS, normalize_system_name, remove_dots

# The normalized names of the group id columns in AHRQ's files: CCS, CCSR for diagnoses, and CCSR for procedures.
_AHRQ_GROUP_COLUMNS = ("ccscategory", "ccsrcategory1", "prccsr")
_CODE = re.compile(r"(\w+:)?[A-Za-z]?\d[\w.,\-]*")
DESCRIPTION_NAME = re.compile(r"desc|title|label|name|text")


@dataclass(frozen=True)
class ReferenceTable:
    """A table of strings. `columns` parallels `header`, which is also their first row if the file has no header."""

    header: list[str]
    columns: list[list[str]]


def inspect_table(path: StoragePath, encoding: str, expected: Sequence[str] | None = None) -> DelimitedTable:
    info = path.get_info()
    file = InputFile(path, path.uri, 0, 0)
    table = inspect_delimited(file, encoding, expected, {}) if info and not info.is_directory else None
    if table is None:
        raise DataError(f"{path} is missing or empty")
    return table


def read_reference_table(path: StoragePath, encoding: str = "utf-8") -> ReferenceTable:
    table = inspect_table(path, encoding)
    header = [name.strip(PADDING) for name in table.stored_names]
    has_no_header = any(_CODE.fullmatch(name) for name in header[:2])
    columns: list[list[str]] = [[name] if has_no_header else [] for name in header]
    # A name may be repeated or empty, so the columns are read by index.
    column_names = [f"column {index}" for index in range(len(header))]
    for batch in replace(table, stored_names=tuple(column_names)).read_batches(0, column_names):
        if batch.errors.any():
            raise DataError(f"{path}, row {batch.row_numbers[0]}: {ROW_ERROR_REASONS[RowError(batch.errors[0])]}")
        for column, values in zip(columns, batch.table.columns, strict=True):
            column += values.to_pylist()
    return ReferenceTable(header, columns)


def infer_code_system(strings: Sequence[str]) -> str | None:
    """Return the registered system whose code list has the most of `strings`, if it has over half of them."""
    codes = [remove_dots(string.replace(",", ".")) for string in strings]
    votes = {
        name: sum(bool(system.parse(code)) and system.has_code(code) for code in codes)
        for name, system in SYSTEMS.items()
    }
    best = max(votes, key=votes.__getitem__)
    return best if 2 * votes[best] > len(codes) else None


def _is_mostly_words(strings: Sequence[str]) -> bool:
    return 2 * sum(bool(re.search(r"[A-Za-z]{3}", string)) for string in strings) > len(strings)


def _find_code_column(table: ReferenceTable, declared_system: str | None) -> int:
    """Return the index of the code column: 1 only if column 0 has words, since group ids can resemble codes."""
    is_swapped = not declared_system and _is_mostly_words(table.columns[0]) and infer_code_system(table.columns[1])
    return 1 if is_swapped else 0


def _get_primary_groups(table: ReferenceTable, code_index: int) -> list[str]:
    """Return each row's group. A column of code descriptions is skipped if another column follows it."""
    if ahrq_names := [name for name in _AHRQ_GROUP_COLUMNS if name in map(normalize_name, table.header)]:
        return _read_ahrq_groups(table, ahrq_names[:1])[0]

    def is_description(index: int) -> bool:
        name, strings = normalize_name(table.header[index]), table.columns[index]
        has_description_name = DESCRIPTION_NAME.search(name) and not re.search(r"group|categ|class|ccs", name)
        is_mostly_distinct = len(set(strings)) > max(10, 0.9 * len(strings))
        return bool(has_description_name) or (is_mostly_distinct and _is_mostly_words(strings))

    others = [index for index in range(len(table.header)) if index != code_index and any(table.columns[index])]
    return table.columns[next((index for index in others if not is_description(index)), others[0])]


def _read_ahrq_groups(table: ReferenceTable, names: Sequence[str]) -> list[list[str]]:
    """Return each column of group ids in `names`, with the descriptions appended."""
    by_key = dict(zip(map(normalize_name, table.header), table.columns, strict=True))
    # AHRQ spells a few descriptions in two ways, so each id gets a single one.
    descriptions: dict[str, str] = {}
    for name in reversed(names):
        descriptions.update(zip(by_key[name], by_key.get(f"{name}description", ()), strict=False))
    return [[f"{group_id} {descriptions.get(group_id, '')}".strip() for group_id in by_key[name]] for name in names]


def _read_grouping(spec: ReferenceFile, path: StoragePath, fallback_system: str) -> tuple[str, dict[str, list[str]]]:
    """Return the file's code system and each code's groups, starting with the primary group of its last row."""
    table = read_reference_table(path, spec.encoding)
    if sum(map(any, table.columns)) < 2:
        raise DataError(f"{spec.path} needs a column of codes and a column of their groups")
    index = _find_code_column(table, spec.system)
    strings = [string.replace(",", ".") for string in table.columns[index]]
    system = normalize_system_name(spec.system) if spec.system else infer_code_system(strings) or fallback_system
    code_format = CodeFormat((system,), is_dotted=any("." in string for string in strings))
    # The CCSR file gives a code up to six categories.
    header_keys = dict.fromkeys(map(normalize_name, table.header))
    ccsr_names = [name for name in header_keys if re.fullmatch(r"ccsrcategory\d", name)]
    group_columns = [_get_primary_groups(table, index), *_read_ahrq_groups(table, ccsr_names)[1:]]
    groups: dict[str, list[str]] = {}
    for string, group, *secondary in zip(strings, *group_columns, strict=True):
        for _, code in parse_code(string, code_format).codes if group else ():
            groups[code] = [group, *filter(None, secondary), *groups.get(code, ())]
    if not groups or 2 * len(groups) < len(set(strings)):
        raise DataError(
            f"most of the first column of {spec.path} is not {system} codes: put the codes first, or give the file's "
            "`system`"
        )
    return system, groups


def read_groupings(
    specs: Sequence[ReferenceFile], diagnosis_systems: Sequence[str], resolve_path: PathResolver
) -> Grouping:
    """Read AHRQ's and FDA's files, or any code-to-group table. An undeclared system is inferred from the codes."""
    tables: dict[str, dict[str, list[str]]] = {}
    drug_updates = []
    for spec in specs:
        if drug_tables := read_fda_directory(resolve_path(spec.path)):
            drug_updates.append(drug_tables)
            continue
        system, groups = _read_grouping(spec, resolve_path(spec.path), next(iter(diagnosis_systems), ICD9))
        tables.setdefault(system, {}).update(groups)
    for edition, other in ((ICD10CM, ICD10), (ICD10, ICD10CM)):
        if edition in tables:
            tables.setdefault(other, tables[edition])
    primary = {system: {code: groups[0] for code, groups in table.items()} for system, table in tables.items()}
    return Grouping(primary, tables, DrugDirectory(drug_updates) if drug_updates else BUILT_IN_DIRECTORY)
