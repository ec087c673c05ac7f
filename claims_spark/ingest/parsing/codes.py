"""Parsing of one code, given the format of its column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from claims_spark.common.arrays import to_epoch_day
from claims_spark.ingest.parsing.dictionary_column import is_missing
from claims_spark.terminology.systems.base import CodeSystem
from claims_spark.terminology.systems.registry import HCPCS, Code, get_code_system

#: The day on which US claims moved to ICD-10.
ICD10_CUTOVER_DAY = to_epoch_day(date(2015, 10, 1))
MASKED = "masked code"
INVALID = "not a code of its system"
UNDECIDED = "code in both ICD-9 and ICD-10, with no version or date"
VERSIONS = NO_VERSION, ICD_9, ICD_10 = range(3)
#: An anesthesia code of CPT, 00100 to 01999, without its leading zeros. It has the form of an ICD-9 procedure.
UNPADDED_CPT = re.compile(r"([1-9]\d\d|1\d{3})(\.0)?", re.ASCII)

_MAX_CODE_LENGTH = 64
_ROUNDED_NUMBER = re.compile(r"\d(\.\d+)?E\+\d+")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_MASK = re.compile(r"[A-Z]?\d?[_*#]+|[X*]{3,}")


@dataclass(frozen=True)
class CodeFormat:
    """The format of one code column of one file.

    `systems` are the candidates; if there are several, ICD-9 and ICD-10 come first, in that order. With `is_dotted`, 38
    is 038 without its zero. With `has_float_suffix`, 4019.0 is the undotted 4019. With `pads_cpt`, 1402 is the CPT code
    01402. `missing` has the configured placeholders, in upper case.
    """

    systems: tuple[str, ...]
    is_dotted: bool = False
    has_float_suffix: bool = False
    missing: frozenset[str] = frozenset()
    pads_cpt: bool = False


@dataclass(frozen=True)
class ParsedCode:
    """A string's `codes` (two if both ICD versions have it), or else its reject `reason`, which is None if empty."""

    codes: tuple[Code, ...] = ()
    reason: str | None = None


def parse_icd_version(string: str) -> int:
    """Return ICD_9, ICD_10 or NO_VERSION for a value of a version column. CMS writes 0 for ICD-10."""
    match = re.search(r"(?<!\d)(0?9|10|0)(?!\d)", string)
    if not match:
        return NO_VERSION
    return ICD_9 if match[1].endswith("9") else ICD_10


def strip_padding(string: str) -> str:
    """Return `string` in upper case without the dashes that pad fixed-width files. A minus sign is kept."""
    return string if _NEGATIVE_NUMBER.fullmatch(string) else string.upper().strip("-")


def _restore_zeros(system: CodeSystem, string: str, is_dotted: bool) -> str:
    """Restore a dotted code that was stored as a number: 38.9 is 038.9, and 486.00 is 486."""
    head, dot, tail = string.partition(".")
    digits = system.category_length or 0
    if not (system.has_leading_zeros and head.isdecimal() and len(head) <= digits and int(head) and (dot or is_dotted)):
        return string
    head = head.zfill(digits)
    while tail.endswith("0") and not system.has_code(head + tail):
        tail = tail[:-1]
    return f"{head}.{tail}" if tail else head


def _get_candidate_systems(code_format: CodeFormat, version: int) -> list[CodeSystem]:
    names = code_format.systems
    if version != NO_VERSION and len(names) > 1:
        names = (names[0] if version == ICD_9 else names[1], *names[2:])
    return [get_code_system(name) for name in names]


def parse_code(string: str, code_format: CodeFormat, version: int = NO_VERSION) -> ParsedCode:
    if is_missing(string, code_format.missing):
        return ParsedCode()
    if len(string) > _MAX_CODE_LENGTH or _ROUNDED_NUMBER.fullmatch(string.upper()):
        return ParsedCode(reason=INVALID)
    if code_format.pads_cpt and (unpadded_cpt := UNPADDED_CPT.fullmatch(string)):
        return ParsedCode(((HCPCS, unpadded_cpt[1].zfill(5)),))
    systems = _get_candidate_systems(code_format, version)
    normalized = string.removesuffix(".0") if code_format.has_float_suffix else string
    if systems[0].pattern:
        if _MASK.fullmatch(normalized.upper()):
            return ParsedCode(reason=MASKED)
        normalized = strip_padding(normalized)

    codes = {system: system.parse(_restore_zeros(system, normalized, code_format.is_dotted)) for system in systems}
    if "" in codes.values():
        return ParsedCode()
    well_formed = {system: code for system, code in codes.items() if code}
    in_table = {system: code for system, code in well_formed.items() if system.has_code(code)}
    matches = tuple((system.name, code) for system, code in (in_table or well_formed).items())
    return ParsedCode(matches) if matches else ParsedCode(reason=INVALID)


@lru_cache(maxsize=64)
def get_code_parser(code_format: CodeFormat, version: int) -> Callable[[str], ParsedCode]:
    """Return a memoized `parse_code` for `code_format` and `version`."""
    return lru_cache(maxsize=2**18)(lambda string: parse_code(string, code_format, version))
