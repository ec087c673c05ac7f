"""Rendering of the config that `init` prints."""

import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import yaml

from claims_spark.autoconfig import column_mapping
from claims_spark.autoconfig.config_lines import NO_DATE, format_claims, format_key, format_status, to_yaml
from claims_spark.autoconfig.layout_detection import LayoutMatch, detect_layout, select_layout_files
from claims_spark.autoconfig.overlap import pays_same_claims
from claims_spark.autoconfig.sampling import TableSample
from claims_spark.autoconfig.status_columns import StatusGuess, find_status_columns, guess_status
from claims_spark.config.sources import InputConfig, PatientsConfig, SourceConfig, load_layouts
from claims_spark.errors import ClaimsError, ConfigError, DataError
from claims_spark.sources.column_matching import get_all_patterns, match_columns, normalize_name
from claims_spark.sources.discovery import FileListing, InputFile, find_files
from claims_spark.sources.file_set import inspect_file
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.header_detection import build_no_header_error
from claims_spark.sources.path_types import detect_path_type
from claims_spark.storage.path import StoragePath

_DISPLAYED_LAYOUT_KEYS = (
    "patient",
    "date",
    "diagnoses",
    "procedures",
    "other_codes",
    "system",
    "claim",
    "amount",
    "value",
)
_MAX_DISPLAYED_FILES = 10
_MAX_DISPLAYED_COLUMNS = 60
_COMMENT_WIDTH = 110
_EXCLUSION_REASONS = {
    None: "hold neither claims nor patients that could be recognised",
    "undated": "hold codes without dates, which cannot join dated claims",
    "costs": "hold dated amounts, which cannot join claims without dates",
    "repeats": "hold amounts of claims that another source already pays",
    "services": "hold services with neither codes nor dated amounts",
}
_FOOTER = """\
output: {path: out}

# To predict a disease, name it by code prefix:
# prediction: {targets: ["585"]}
"""


@dataclass(frozen=True)
class _Proposal:
    """The lines of config for some files, whose `category` is claims, patients or a key of `_EXCLUSION_REASONS`.

    `unused_columns` and `unused_sheets` are those of the files that the lines do not read.
    """

    category: str | None
    files: list[InputFile]
    lines: list[str]
    unused_columns: list[str] = field(default_factory=list)
    unused_sheets: list[str] = field(default_factory=list)

    @property
    def spec(self) -> InputConfig:
        return _parse_lines(PatientsConfig if self.category == "patients" else SourceConfig, self.lines)


def _format_list_comment(label: str, names: Sequence[str], max_count: int) -> list[str]:
    """Return comment lines with `label` and the first `max_count` of `names`, or none if `names` is empty."""
    more = f", and {len(names) - max_count} more" if len(names) > max_count else ""
    sentence = f"{label}: {to_yaml(names[:max_count])}{more}" if names else ""
    lines = textwrap.wrap(sentence, _COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _abbreviate_series(names: Sequence[str]) -> list[str]:
    """Return `names` with each series of over three numbered columns written as its first and last."""
    series = defaultdict(list)
    for name in dict.fromkeys(names):
        series[re.sub(r"\d+", "#", name)].append(name)
    return [name for run in series.values() for name in (run if len(run) <= 3 else [f"{run[0]} to {run[-1]}"])]


def _format_entry(proposal: _Proposal, paths: Sequence[str]) -> list[str]:
    return [
        f"path: {to_yaml(paths[0] if len(paths) == 1 else paths)}",
        *proposal.lines,
        *_format_list_comment("Columns left out", _abbreviate_series(proposal.unused_columns), _MAX_DISPLAYED_COLUMNS),
        *_format_list_comment("Sheets left out", proposal.unused_sheets, _MAX_DISPLAYED_FILES),
    ]


def _guess_layout_status(match: LayoutMatch) -> StatusGuess:
    """Return the conditions for a status column that every file has beside the columns of the layout."""
    spec = match.spec
    if not isinstance(spec, SourceConfig) or spec.query or spec.reversal:
        return StatusGuess()
    try:
        sample = TableSample.from_table(max(match.tables, key=lambda table: table.file.size))
    except DataError:
        return StatusGuess()
    header = list(sample.words)
    names = [name for name in find_status_columns(sample) if all(match_columns([name], t.header) for t in match.tables)]
    line_key = match_columns([*spec.patient, spec.claim, *spec.line], header) if spec.claim else []
    return guess_status(sample, names, line_key, next(iter(match_columns(spec.amount, header)), None))


def _propose_layout(match: LayoutMatch, files: list[InputFile]) -> _Proposal:
    lines = [*format_key("encoding", match.encoding), f"layout: {match.layout}"]
    if isinstance(match.spec, SourceConfig):
        preset = load_layouts("claims")[match.layout]
        lines.append("# The layout supplies these keys; give one here to replace it.")
        lines += [f"# {name}: {to_yaml(preset[name])}" for name in _DISPLAYED_LAYOUT_KEYS if name in preset]
    status = _guess_layout_status(match)
    unused = [name for name in match.unused_columns if name not in status.columns]
    return _Proposal(match.spec.record_type, files, [*lines, *format_status(status)], unused)


def _parse_lines[Spec: InputConfig](config_type: type[Spec], lines: Sequence[str]) -> Spec:
    return config_type.model_validate(yaml.safe_load("\n".join(lines)))


def _find_unused_columns(config_type: type[InputConfig], lines: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return the columns of `header` that the config in `lines` does not read."""
    used = match_columns(get_all_patterns(_parse_lines(config_type, lines)), header)
    return [name for name in dict.fromkeys(header) if name and name not in used]


def _inspect_tables(file: InputFile, encoding: str | None) -> list[FileTable]:
    spec = SourceConfig(patient=["patient"], diagnoses=["dx"], encoding=encoding or "utf-8")
    return [table for table in inspect_file(file, spec, []) if isinstance(table, FileTable)]


def _propose_columns(table: FileTable, files: list[InputFile], encoding: str | None) -> _Proposal:
    """Return the proposal for one table that fits no layout."""
    sample = TableSample.from_table(table)
    claims = column_mapping.guess_claims(sample)
    if claims and claims.is_headerless:
        raise build_no_header_error(files[0].name)
    if claims:
        lines = [*format_key("encoding", encoding), *format_claims(claims, sample)]
        unused = _find_unused_columns(SourceConfig, lines, table.header)
        return _Proposal(
            "claims" if claims.diagnoses or claims.measurements.other_codes else "costs", files, lines, unused
        )
    if patients := column_mapping.guess_patients(sample):
        lines = [line for item in {"encoding": encoding, **patients}.items() for line in format_key(*item)]
        return _Proposal("patients", files, lines, _find_unused_columns(PatientsConfig, lines, table.header))
    return _Proposal("services" if column_mapping.is_service_table(sample) else None, files, [])


def _propose_for_files(files: list[InputFile], encoding: str | None) -> _Proposal:
    """Return the proposal for `files` that have the same columns."""
    for config_type in (SourceConfig, PatientsConfig):
        if layout := detect_layout(config_type, FileListing(files[:1]), encoding):
            return _propose_layout(layout, files)
    tables = _inspect_tables(max(files, key=lambda file: file.size), encoding)
    proposals = [_propose_columns(table, files, encoding) for table in tables]
    priority = ("claims", "costs", "patients", "services", None)
    best = min(proposals, key=lambda proposal: priority.index(proposal.category))
    unused_sheets = [table.name for table, each in zip(tables, proposals, strict=True) if each.lines != best.lines]
    return replace(best, unused_sheets=unused_sheets)


def _has_procedures(proposal: _Proposal) -> bool:
    return proposal.category == "costs" and _parse_lines(SourceConfig, proposal.lines).has_codes


def _build_proposals(listing: FileListing, encoding: str | None) -> list[_Proposal]:
    """Return a proposal per table schema. An unreadable file is only listed, unless no claims table is found."""
    by_columns: dict[frozenset[str], list[InputFile]] = defaultdict(list)
    proposals, errors = [], []
    for file in listing.files:
        try:
            tables = _inspect_tables(file, encoding)
            names = frozenset(normalize_name(name) for table in tables for name in table.header if name)
        except ClaimsError as error:
            errors.append(error)
            names = frozenset()
        if names:
            by_columns[names].append(file)
        else:
            proposals.append(_Proposal(None, [file], []))
    for files in by_columns.values():
        try:
            proposals.append(_propose_for_files(files, encoding))
        except ClaimsError as error:
            errors.append(error)
            proposals.append(_Proposal(None, files, []))
    if not any(proposal.category == "claims" for proposal in proposals):
        proposals = [replace(each, category="claims") if _has_procedures(each) else each for each in proposals]
    if not any(proposal.category == "claims" for proposal in proposals):
        cause = "no table has columns that look like a patient id and diagnosis codes, procedures, drugs or lab tests"
        raise errors[0] if errors else DataError(f"{cause}: write source by hand (docs/input.md)")
    return _merge_proposals(proposals)


def _merge_proposals(proposals: Sequence[_Proposal]) -> list[_Proposal]:
    """Merge the `proposals` for tables that differ only in unused columns."""
    groups: dict[tuple[str | None, tuple[str, ...]], list[_Proposal]] = defaultdict(list)
    for proposal in proposals:
        groups[proposal.category, tuple(proposal.lines)].append(proposal)
    return [
        replace(
            group[0],
            files=[file for each in group for file in each.files],
            unused_columns=[name for each in group for name in each.unused_columns],
            unused_sheets=[name for each in group for name in each.unused_sheets],
        )
        for group in groups.values()
    ]


def _exclude_if_duplicate(proposal: _Proposal, proposals: Sequence[_Proposal]) -> _Proposal:
    """Exclude `proposal` if it is a cost source that repeats the claims of one of `proposals`."""
    if proposal.category == "costs":
        spec = _parse_lines(SourceConfig, proposal.lines)
        for other in (each for each in proposals if each.category == "claims"):
            other_spec = _parse_lines(SourceConfig, other.lines)
            # The other files of a feed such as CCLF have its claim id, and only break its amounts down.
            is_same_feed = other_spec.file_columns and match_columns([other_spec.claim], proposal.unused_columns)
            if is_same_feed or pays_same_claims(spec, proposal.files[0], other_spec, other.files[0]):
                return replace(proposal, category="repeats")
    return proposal


def _exclude_undated(proposals: list[_Proposal]) -> list[_Proposal]:
    """Exclude undated claims if there are dated ones, since either all sources have dates or none does.

    Cost sources are dated, so they become sources only together with dated claims, and are listed after them.
    """
    if all(NO_DATE in each.lines for each in proposals if each.category == "claims"):
        return proposals
    others = [replace(each, category="undated") if NO_DATE in each.lines else each for each in proposals]
    costs = [replace(each, category="claims") for each in proposals if each.category == "costs"]
    return [*(each for each in others if each.category != "costs"), *costs]


def _get_source_type(proposal: _Proposal) -> str:
    """Return `pharmacy` or `labs` for a source that has only those, and otherwise the empty string."""
    spec = proposal.spec
    if not isinstance(spec, SourceConfig) or spec.diagnoses or not spec.other_codes:
        return ""
    return "labs" if spec.value or "loinc" in spec.other_codes else "pharmacy"


def _name_sources(proposals: Sequence[_Proposal]) -> Iterator[_Proposal]:
    """Yield the medical sources and the patient tables first, and then the others with a name that says their type."""
    counts = Counter[str]()
    for proposal in sorted(proposals, key=lambda each: bool(_get_source_type(each))):
        name = _get_source_type(proposal)
        counts[name] += 1
        suffix = counts[name] if counts[name] > 1 else ""
        yield replace(proposal, lines=[f"name: {name}{suffix}", *proposal.lines]) if name else proposal


def _find_shortest_paths(files: Sequence[InputFile], listing: FileListing, input_paths: Sequence[str]) -> list[str]:
    """Return paths that cover `files`: the topmost directories with no other file of `listing`, or else the files."""
    if len(files) == len(listing.files):
        return list(input_paths)
    selected = {file.path for file in files}
    mixed = {parent for file in listing.files if file.path not in selected for parent in file.path.ancestors}
    paths = []
    for file in files:
        topmost = [file.path, *(directory for directory in file.path.ancestors if directory not in mixed)][-1]
        is_relative = not topmost.scheme and not os.path.isabs(input_paths[0])
        paths.append(os.path.relpath(topmost.uri) if is_relative else topmost.uri)
    return list(dict.fromkeys(paths))


def _format_section(name: str, entries: Sequence[list[str]]) -> str:
    """Format the config section `name` from the lines of its `entries`: a mapping for one, and a list for several."""
    first_indent, indent = ("  ", "  ") if len(entries) == 1 else ("  - ", "    ")
    body = "".join(first_indent + f"\n{indent}".join(lines) + "\n" for lines in entries)
    return f"{name}:\n{body}" if entries else ""


def _format_unused_files(label: str, names: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in _format_list_comment(label, names, _MAX_DISPLAYED_FILES))


def _format_layout_source(match: LayoutMatch, listing: FileListing, paths: Sequence[str]) -> str:
    """Return the `source` section for a layout that is given `paths` as they are."""
    read = {table.file.path for table in match.tables}
    unused = [file.name for file in listing.files if file.path not in read]
    section = _format_section("source", [_format_entry(_propose_layout(match, listing.files), paths)])
    return section + _format_unused_files("These files are not read by the layout", unused)


def _format_sections(listing: FileListing, paths: Sequence[str], encoding: str | None) -> str:
    if (layout := detect_layout(SourceConfig, listing, encoding)) and not layout.spec.file_columns:
        return _format_layout_source(layout, listing, paths)
    proposals = _build_proposals(listing, encoding)
    proposals = _exclude_undated([_exclude_if_duplicate(proposal, proposals) for proposal in proposals])
    entries = defaultdict(list)
    read_files = set()
    for proposal in _name_sources([each for each in proposals if each.category in ("claims", "patients")]):
        files = proposal.files
        if proposal.spec.file_columns:
            files, crosswalks = select_layout_files(proposal.spec, listing)
            read_files.update(crosswalks)
        entries[proposal.category].append(_format_entry(proposal, _find_shortest_paths(files, listing, paths)))
    sections = _format_section("source", entries["claims"])
    if len(entries["claims"]) > 1:
        sections += "shared_patient_ids: true  # false if the same id can be two people in two sources\n"
    sections += _format_section("patients", entries["patients"])
    for category, reason in _EXCLUSION_REASONS.items():
        unused = [
            file.name
            for each in proposals
            if each.category == category
            for file in each.files
            if file not in read_files
        ]
        sections += _format_unused_files(f"These files {reason}", unused)
    return sections


def _resolve_meds_path(path: str) -> str:
    """Return the `data` directory of `path` if it is a MEDS root, which also has metadata, or else `path`."""
    is_root = all((StoragePath.parse(path) / name).is_directory() for name in ("metadata", "data"))
    return f"{path.rstrip('/')}/data" if is_root else path


def propose_config(paths: Sequence[str], encoding: str | None = None) -> str:
    """Return a commented YAML config for the files, directories or glob patterns in `paths`."""
    if any(detect_path_type(path, StoragePath.parse) == "delta" for path in paths):
        raise ConfigError("init reads files; for a Delta table, write source by hand (docs/input.md)")
    paths = [_resolve_meds_path(path) for path in paths]
    listing = find_files([StoragePath.parse(path) for path in paths])
    # A layout that joins several files is given their directory.
    is_joined_file = listing.files[0].path.name.lower().startswith("diagnoses_icd")
    directories = [os.path.dirname(paths[0]) or "."] if is_joined_file and not os.path.isdir(paths[0]) else paths
    if match := detect_layout(SourceConfig, None, encoding, directories):
        sections = _format_layout_source(match, listing, directories)
    else:
        sections = _format_sections(listing, paths, encoding)
    sections += _format_unused_files("These are skipped as no tables", [file.name for file in listing.skipped])
    return f"# Save this as study.yaml, then: claims-spark check -c study.yaml\n{sections}\n{_FOOTER}"
