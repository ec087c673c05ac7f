"""Resolution of the config's code column patterns against a header."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from claims_spark.config.sources import SourceConfig
from claims_spark.errors import ConfigError
from claims_spark.sources.column_matching import CONDITION_KEYS, get_patterns_by_key, match_columns, normalize_name
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import AUTO, HCPCS, ICD9, ICD9_PROCEDURES, ICD10_PROCEDURES, ICD10CM

DIAGNOSES, PROCEDURES, OTHER_CODES = "diagnoses", "procedures", "other_codes"
#: The systems that a column may contain when none is configured.
CANDIDATE_SYSTEMS = {DIAGNOSES: (ICD9, ICD10CM), PROCEDURES: (ICD9_PROCEDURES, ICD10_PROCEDURES, HCPCS)}


@dataclass(frozen=True)
class CodeColumn:
    """A code column. `role` is the config key that matched it, and `version` the column with its ICD version.

    `extra_words` are the letters that a wildcard matched, such as `count` where `dx*` matched `dx_count`. A column that
    has any may not be a sibling of `dx1` and `dx2`, so its values must show that it contains codes.
    """

    name: str
    role: str
    systems: tuple[str, ...]
    version: str | None = None
    extra_words: str = ""


def _find_version_column(column: str, versions: Mapping[str, str], names_by_key: Mapping[str, str]) -> str | None:
    """Return the version column of `column`: DX_VERSION3 for DX3, with `DX*: DX_VERSION*`."""
    for codes, version in versions.items():
        if match := re.fullmatch(re.escape(normalize_name(codes)).replace(r"\*", "(.*)"), normalize_name(column)):
            return names_by_key.get(normalize_name(version.replace("*", "".join(match.groups()))))
    return None


def _get_extra_words(name: str, patterns: Sequence[str]) -> str:
    remainder = normalize_name(name)
    if remainder in map(normalize_name, patterns):
        return ""
    pattern = next(pattern for pattern in map(normalize_name, patterns) if fnmatchcase(remainder, pattern))
    for literal in re.split(r"\[.*?\]|[*?]", pattern):
        remainder = remainder.replace(literal, "", 1)
    return " ".join(re.findall(r"[^\W\d_]+", remainder))


def _get_procedure_system(config: SourceConfig) -> str:
    if config.procedure_system or config.system == AUTO:
        return config.procedure_system or AUTO
    return registry.get_code_system(config.system).procedure_system or f"{config.system}_procedure"


def resolve_code_columns(config: SourceConfig, header: Sequence[str]) -> list[CodeColumn]:
    """Return the code columns, diagnoses first. A wildcard skips the columns that another config key names."""
    groups = [
        (DIAGNOSES, config.system, config.diagnoses),
        (PROCEDURES, _get_procedure_system(config), config.procedures),
        *((OTHER_CODES, registry.normalize_system_name(key), patterns) for key, patterns in config.other_codes.items()),
    ]
    reserved = set()
    for key, key_patterns in get_patterns_by_key(config).items():
        if not key.startswith((DIAGNOSES, PROCEDURES, OTHER_CODES, *CONDITION_KEYS)):
            reserved.update(match_columns(key_patterns, header))
    names_by_key = {normalize_name(name): name for name in header}

    columns = []
    for role, system, patterns in groups:
        systems = CANDIDATE_SYSTEMS.get(role, (system,)) if system == AUTO else (system,)
        for name in match_columns(patterns, header):
            if name not in reserved:
                version = _find_version_column(name, config.version, names_by_key) if system == AUTO else None
                columns.append(CodeColumn(name, role, systems, version, _get_extra_words(name, patterns)))
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise ConfigError(f"source: the column {name} is named as two kinds of code")
    if config.has_codes and not columns:
        raise ConfigError("source.diagnoses: every column that it names is taken by another key")
    return columns
