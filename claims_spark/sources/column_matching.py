"""Matching of the config's column names and glob patterns against a table's header."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from claims_spark.config.sources import InputConfig, SourceConfig
from claims_spark.errors import ConfigError, format_suggestion

SETTING_RULES_KEY = "setting.when"
#: Config keys whose columns are only tested by a row condition, and so may be used by another key too.
CONDITION_KEYS = (SETTING_RULES_KEY, "keep", "drop", "reversal.when")
_COLUMN_KEYS = (
    *("patient", "date", "received", "discharge", "diagnoses", "procedures"),
    *("claim", "claim_source", "line", "position", "amount", "bill_type", "provider"),
    *("days_supply", "value", "unit"),
    *("birth_date", "age", "sex", "death_date", "coverage_start", "coverage_end", "inputs", "attributes"),
)


@lru_cache(maxsize=2**16)
def normalize_name(name: str) -> str:
    """Return the comparison key of a column name: casefolded, without whitespace, quotes or byte-order mark."""
    return re.sub(r"[\s\ufeff]", "", name).strip("\"'").casefold()


def is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?\[]", name))


def apply_aliases(header: Iterable[str], aliases: Mapping[str, list[str]]) -> list[str]:
    """Return `header` trimmed, with each alias replaced by its canonical name unless that name is present too."""
    names = [name.replace("\ufeff", "").strip().strip("\"'") for name in header]
    present = set(map(normalize_name, names))
    absent = [name for name in aliases if normalize_name(name) not in present]
    name_by_alias = {normalize_name(alias): name for name in absent for alias in aliases[name]}
    return [name_by_alias.get(normalize_name(name), name) for name in names]


def _get_natural_sort_key(name: str) -> list[str | int]:
    tokens = re.split(r"(\d+)", normalize_name(name))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def match_columns(patterns: Iterable[str | None], header: Sequence[str]) -> list[str]:
    """Return the columns of `header` that match `patterns`, in pattern order and then natural order (dx2, dx10)."""
    by_key = {normalize_name(name): name for name in reversed(header)}
    matches: list[str] = []
    for pattern in (normalize_name(pattern) for pattern in patterns if pattern):
        if pattern in by_key:
            matches.append(by_key[pattern])
        elif is_pattern(pattern):
            names = [name for name in by_key.values() if fnmatchcase(normalize_name(name), pattern)]
            matches += sorted(names, key=_get_natural_sort_key)
    return list(dict.fromkeys(matches))


def get_patterns_by_key(spec: InputConfig) -> dict[str, list[str]]:
    """Return the column names and patterns of `spec`, by config key."""
    values = {name: getattr(spec, name, None) for name in _COLUMN_KEYS}
    patterns = {name: [value] if isinstance(value, str) else value for name, value in values.items() if value}
    patterns["keep"] = [name for condition in spec.keep for name in condition]
    patterns["drop"] = [name for condition in spec.drop for name in condition]
    if isinstance(spec, SourceConfig):
        patterns |= {f"other_codes.{system}": names for system, names in spec.other_codes.items()}
        patterns["version"] = list(spec.version.values())
        patterns["setting"] = spec.setting_columns
        patterns[SETTING_RULES_KEY] = [name for rule in spec.setting_rules for name in rule.when]
        patterns["reversal.when"] = [name for condition in spec.reversal_conditions for name in condition]
        if spec.adjustments:
            patterns["adjustments.type"] = [spec.adjustments.type]
            patterns["adjustments.key"] = spec.adjustments.key
        if spec.reversal and spec.reversal.reverses:
            patterns["reversal.reverses"] = [spec.reversal.reverses]
    return patterns


def get_all_patterns(spec: InputConfig) -> list[str]:
    return [pattern for patterns in get_patterns_by_key(spec).values() for pattern in patterns]


def _suggest_column(pattern: str, header: Sequence[str]) -> str:
    # In a headerless file the names are row values, and one with several digits may be a patient id.
    names = [name for name in header if not re.search(r"\d{3}", name)]
    return format_suggestion(pattern, names) or "; `claims-spark init` proposes columns"


def is_line_file(spec: InputConfig, header: Sequence[str]) -> bool:
    """Return True if `header` has one of the `line_files` columns of `spec`, and none of its `header_columns`."""
    if not isinstance(spec, SourceConfig) or not match_columns(spec.line_files, header):
        return False
    return not match_columns(spec.header_columns, header)


def validate_header(spec: InputConfig, header: Sequence[str], table_name: str) -> None:
    """Raise ConfigError if `header` lacks a required column of `spec`, or has a used column twice."""
    section = "source" if isinstance(spec, SourceConfig) else "patients"
    columns = [*header, *spec.derive]
    name_counts = Counter(map(normalize_name, header))
    keys = set(map(normalize_name, columns))
    has_only_lines = is_line_file(spec, columns)
    for name, patterns in get_patterns_by_key(spec).items():
        if has_only_lines and name not in ("patient", "claim"):
            continue
        matches = match_columns(patterns, columns)
        missing = [each for each in patterns if normalize_name(each) not in keys and not match_columns([each], columns)]
        # The date columns may each be optional, but at least one must be present.
        is_required = isinstance(spec, SourceConfig) and name == "date" and not matches
        # A layout's care setting rules cover several file types, each of which has only some of their columns.
        if isinstance(spec, SourceConfig) and name.startswith("setting") and spec.uses_layout_setting:
            missing = []
        for pattern in missing:
            if is_required or not match_columns(spec.optional, [pattern]):
                advice = _suggest_column(pattern, columns)
                if name == "setting":
                    advice += f"; to give every claim this setting, write setting: {{name: {pattern}}}"
                raise ConfigError(f"{section}.{name}: no column {pattern} in {table_name}{advice}")
        for column in matches:
            if name_counts[normalize_name(column)] > 1:
                raise ConfigError(f"{section}.{name}: {table_name} has two columns named {column}; rename one")


def select_used_columns(spec: InputConfig, header: Sequence[str]) -> list[str]:
    """Return the columns of `header` that `spec` names, or that its SQL expressions may reference."""
    expressions = [spec.filter or "", *spec.derive.values()]
    if isinstance(spec, SourceConfig) and spec.reversal_sql:
        expressions.append(spec.reversal_sql)
    sql = normalize_name(" ".join(expressions))
    matched = set(match_columns(get_all_patterns(spec), header))
    return [name for name in header if name and (name in matched or normalize_name(name) in sql)]


def merge_headers(headers: Iterable[Sequence[str]]) -> list[str]:
    """Return the union of `headers`, with each column in its first spelling."""
    spellings: dict[str, str] = {}
    for header in headers:
        for name in filter(None, header):
            spellings.setdefault(normalize_name(name), name)
    return list(spellings.values())
