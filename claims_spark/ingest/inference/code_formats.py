"""Inference of whether a column contains codes, and of their format, from the pattern counts of the first pass."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

import pyarrow as pa

from claims_spark.errors import DataError
from claims_spark.ingest.inference.code_columns import CodeColumn
from claims_spark.ingest.inference.patterns import (
    Pattern,
    PatternCounts,
    PatternList,
    count_by_argument,
    intern_patterns,
    sum_pattern_counts,
)
from claims_spark.ingest.parsing import codes
from claims_spark.ingest.parsing.codes import NO_VERSION, UNPADDED_CPT, CodeFormat
from claims_spark.ingest.parsing.dictionary_column import split_codes
from claims_spark.terminology.systems.base import CodeSystem
from claims_spark.terminology.systems.registry import HCPCS, ICD9_PROCEDURES, get_code_system

FILLED = Pattern("filled")
#: The value is in its system's code tables, at full length or as a parent.
IN_CODE_TABLE = Pattern("in_code_table")
#: The value is well formed, and it or its category is in its system's code tables, if there are any.
RECOGNIZED = Pattern("recognized")
#: The argument is the only system that the value can belong to.
ONLY_IN_SYSTEM = Pattern("only_in_system")
_WELL_FORMED = Pattern("well_formed")
_HAS_LETTERS = Pattern("has_letters")
_DOTTED = Pattern("dotted")
_UNDOTTED = Pattern("undotted")
_POINT_ZERO = Pattern("ends_in_point_zero")
_NUMBER = Pattern("number")
_SHORT = Pattern("number_shorter_than_category")
_LONG_NUMBER = Pattern("number_longer_than_category")
_FULL_LENGTH = Pattern("full_length_numeric_code")
_LEADING_ZERO = Pattern("leading_zero")
_UNPADDED_CPT = Pattern("unpadded_cpt")
# The argument is a number that is a full-length code when zero-padded. The pattern says what it is unpadded.
_NO_CODE_WITHOUT_ZEROS = Pattern("invalid_without_zeros")
_PARENT_WITHOUT_ZEROS = Pattern("parent_without_zeros")
_CODE_WITHOUT_ZEROS = Pattern("code_without_zeros")

_METADATA_WORDS = re.compile(
    r"\b(ver|dt|no|nbr|id|ind|cnt|age|pos|amt|seq)\b|version|vrsn|count|type|poa|flag|date|year|days|rank|num|order"
    r"|position|priority|qual|desc|name|text|label|source|system|status|cost|paid|amount|offset|string|idx|index"
    r"|ccs|drg|hcc|group|categ|weight|score"
)
# Distinct values per batch that are inspected in a wildcard match, which may contain ids or free text.
_MAX_INSPECTED_VALUES = 5000
_MIN_SAMPLE_SIZE = 20
# A column is in one system if its codes outnumber the other's by this factor, which tolerates typos.
_DOMINANCE_RATIO = 100


def _match_number_patterns(system: CodeSystem, number: str) -> list[Pattern]:
    patterns = [_NUMBER]
    if number.startswith("0"):
        patterns.append(_LEADING_ZERO)
    elif any("0" * zeros + number in system.descriptions for zeros in (1, 2, 3)):
        if number in system.descriptions:
            patterns.append(_CODE_WITHOUT_ZEROS.bind(number))
        elif len(number) >= (system.category_length or 0) and system.has_code(number):
            patterns.append(_PARENT_WITHOUT_ZEROS.bind(number))
        else:
            patterns.append(_NO_CODE_WITHOUT_ZEROS.bind(number))
    if number in system.descriptions:
        patterns.append(_FULL_LENGTH)
    if len(number) > (system.category_length or 0):
        patterns.append(_LONG_NUMBER)
    if len(number) < (system.category_length or 0):
        patterns.append(_SHORT)
    return patterns


def _match_format_patterns(system: CodeSystem, string: str) -> list[Pattern]:
    """Return the format patterns that matter to a `system` whose codes can lose their leading zeros."""
    number = string.removesuffix(".0")
    patterns = _match_number_patterns(system, number) if number.isdecimal() and number.strip("0") else []
    if re.fullmatch(r"\d+\.0", string):
        patterns.append(_POINT_ZERO)
    if re.fullmatch(r"\d+\.\d+", string) or (system.parse(string) and "." in string.rstrip(".")):
        patterns.append(_DOTTED)
    elif system.parse(string) and system.get_category(string) != string.rstrip("."):
        patterns.append(_UNDOTTED)
    return patterns


def _match_patterns(string: str, code_format: CodeFormat) -> tuple[Pattern, ...]:
    # The second pass usually parses with the same format, and then hits this cache.
    parsed = codes.get_code_parser(code_format, NO_VERSION)(string)
    if not parsed.codes and not parsed.reason:
        return ()
    if not parsed.codes:
        parsed = codes.parse_code(string.removesuffix(".0"), code_format)
    patterns = [FILLED, _WELL_FORMED] if parsed.codes else [FILLED]
    matches = [(get_code_system(system), code) for system, code in parsed.codes]
    if len(matches) == 1:
        patterns.append(ONLY_IN_SYSTEM.bind(parsed.codes[0][0]))
    if any(system.has_code(code) for system, code in matches):
        patterns.append(IN_CODE_TABLE)
    if any(system.is_plausible_code(code) or not system.descriptions for system, code in matches):
        patterns += [RECOGNIZED] if matches[0][1].isdecimal() else [RECOGNIZED, _HAS_LETTERS]
    first_system = get_code_system(code_format.systems[0])
    if first_system.has_leading_zeros:
        patterns += _match_format_patterns(first_system, codes.strip_padding(string))
    elif HCPCS in code_format.systems and re.fullmatch(r"0\d{4}", string):
        patterns.append(_LEADING_ZERO)
    if HCPCS in code_format.systems and UNPADDED_CPT.fullmatch(string):
        patterns.append(_UNPADDED_CPT)
    return tuple(patterns)


@lru_cache(maxsize=64)
def _get_pattern_matcher(code_format: CodeFormat) -> Callable[[str], PatternList]:
    return lru_cache(maxsize=2**18)(lambda string: intern_patterns(_match_patterns(string, code_format)))


def count_code_patterns(strings: pa.DictionaryArray, column: CodeColumn, missing: frozenset[str]) -> PatternCounts:
    """Count the codes in `strings` that match each pattern. `missing` has the configured placeholders."""
    _, values = split_codes(strings, [get_code_system(name) for name in column.systems])
    limit = _MAX_INSPECTED_VALUES if column.extra_words else len(values.dictionary)
    match_patterns = _get_pattern_matcher(CodeFormat(column.systems, missing=missing))
    return sum_pattern_counts(map(match_patterns, values.strings[:limit]), values.counts)


def is_metadata_name(words: str) -> bool:
    """Return True if `words`, from a column's name, denote metadata of a code, such as its version or date."""
    return bool(_METADATA_WORDS.search(re.sub(r"[\d_]+", " ", words.lower())))


def _differs_from_siblings(counts: PatternCounts, siblings: PatternCounts) -> bool:
    """Return True if `counts` has only numbers of up to three digits, while the codes of `siblings` are longer."""
    # A few real codes, such as 486, are that short.
    only_numbers = counts[_NUMBER] == counts[FILLED]
    is_short = only_numbers and not counts[_LONG_NUMBER] and 2 * counts[_FULL_LENGTH] < counts[FILLED]
    longer = siblings[_LONG_NUMBER] + siblings[_DOTTED] + siblings[_HAS_LETTERS]
    return is_short and counts[FILLED] >= _MIN_SAMPLE_SIZE and 2 * longer > siblings[FILLED]


def is_code_column(column: CodeColumn, counts: PatternCounts, siblings: PatternCounts) -> bool:
    """Return True if `column`, which a wildcard may have matched, contains codes. Raise `DataError` if ambiguous.

    `siblings` has the pooled counts of the columns that certainly contain codes.
    """
    if not column.extra_words or not counts[FILLED]:
        return True
    if not get_code_system(column.systems[0]).pattern:
        return not is_metadata_name(column.extra_words)
    recognized_fraction = counts[RECOGNIZED] / counts[FILLED]
    if counts[_HAS_LETTERS]:
        return recognized_fraction >= 0.2
    is_recognized = recognized_fraction >= 0.5
    if is_recognized and (is_metadata_name(column.extra_words) or _differs_from_siblings(counts, siblings)):
        raise DataError(
            f"source.{column.role}: a wildcard matches {column.name}, whose numbers could be codes or something "
            "else; list the columns of codes by name, or narrow the pattern, as in dx[0-9]*"
        )
    return is_recognized


def validate_code_values(column: CodeColumn, counts: PatternCounts) -> None:
    """Raise `DataError` if the values of `column` would parse as codes but are evidently not codes."""
    system_names = " or ".join(get_code_system(name).display_name for name in column.systems)
    fix = f"take it out of source.{column.role}, or name its code system"
    only_short_numbers = counts[FILLED] and counts[_SHORT] == counts[FILLED] and counts[_DOTTED] == counts[_POINT_ZERO]
    has_ambiguous_name = column.extra_words or is_metadata_name(column.name)
    if only_short_numbers and (counts[FILLED] >= _MIN_SAMPLE_SIZE or has_ambiguous_name):
        raise DataError(f"{column.name} holds only small numbers, which are not {system_names} codes: {fix}")
    if counts[_WELL_FORMED] >= _MIN_SAMPLE_SIZE and 2 * counts[RECOGNIZED] < counts[_WELL_FORMED]:
        fraction = counts[RECOGNIZED] / counts[_WELL_FORMED]
        raise DataError(
            f"only {fraction:.0%} of the values in {column.name} are codes that {system_names} lists: {fix}"
        )


def infer_code_format(
    column: CodeColumn, counts: PatternCounts, siblings: PatternCounts, missing: frozenset[str]
) -> CodeFormat:
    """Return the format of `column` in one file. If it has only short codes, the file's other columns decide."""
    has_float_suffix = counts[_POINT_ZERO] == counts[_DOTTED] > 0 and siblings[_LONG_NUMBER] > 0
    dotted_margin = counts[_DOTTED] - counts[_UNDOTTED] or siblings[_DOTTED] - siblings[_UNDOTTED]
    is_dotted = not has_float_suffix and dotted_margin > 0
    return CodeFormat(column.systems, is_dotted, has_float_suffix, missing)


def has_unpadded_cpt(context: str, column: CodeColumn, counts: PatternCounts, siblings: PatternCounts) -> bool:
    """Return True if the numbers from 100 to 1999 in `column` are CPT codes that lost their leading zeros.

    The column's name decides, or else its other values (`counts`), or else those of the source's other procedure
    columns (`siblings`). Raise `DataError` if the numbers could equally be ICD-9 procedures.
    """
    if not counts[_UNPADDED_CPT] or counts[_LEADING_ZERO]:
        return False
    if ICD9_PROCEDURES not in column.systems or re.search("cpt|hcpc", column.name, re.I):
        return True
    for evidence in (counts, siblings):
        hcpcs_count = evidence[ONLY_IN_SYSTEM.bind(HCPCS)]
        icd9_count = max(evidence[ONLY_IN_SYSTEM.bind(ICD9_PROCEDURES)] - evidence[_UNPADDED_CPT], 0)
        if hcpcs_count > _DOMINANCE_RATIO * icd9_count:
            return True
        if icd9_count > _DOMINANCE_RATIO * hcpcs_count:
            return False
        if hcpcs_count:
            break
    raise DataError(
        f"{context} has numbers from 100 to 1999, which could be ICD-9 procedures or CPT codes without their leading "
        "zeros (1402 is 14.02 or 01402). Set source.procedure_system to icd9proc or hcpcs, export the codes again as "
        "text, or set leading_zeros: intact if no zero was lost"
    )


def _find_truncated_numbers(counts: PatternCounts, siblings: PatternCounts) -> Counter[str]:
    """Return the numbers that indicate that a string column lost its leading zeros, if they are frequent enough."""
    # Column type inference leaves a column that has a V or E code as strings.
    if counts[_LEADING_ZERO] or (siblings[_LEADING_ZERO] and counts[_HAS_LETTERS]):
        return Counter()
    suspects = count_by_argument(counts, _NO_CODE_WITHOUT_ZEROS)
    parents = count_by_argument(counts, _PARENT_WITHOUT_ZEROS)
    others = counts[_NUMBER] - suspects.total() - parents.total()
    # Among categories or other truncated codes, a parent such as 401 is no evidence of lost zeros.
    if counts[_LONG_NUMBER] and counts[_FULL_LENGTH] >= max(1, 0.9 * others):
        suspects += parents
    return suspects if 1000 * suspects.total() >= counts[_NUMBER] else Counter()


def validate_leading_zeros(
    context: str, code_format: CodeFormat, counts: PatternCounts, siblings: PatternCounts, is_numeric: bool
) -> None:
    """Raise `DataError` if undotted codes were stored as numbers, so that 389 may be 038.9 or 389."""
    if code_format.is_dotted or code_format.pads_cpt:
        return
    if is_numeric and not counts[_LEADING_ZERO]:
        suspects = count_by_argument(counts, _NO_CODE_WITHOUT_ZEROS, _PARENT_WITHOUT_ZEROS, _CODE_WITHOUT_ZEROS)
    else:
        suspects = _find_truncated_numbers(counts, siblings)
    if suspects:
        example = max(sorted(suspects), key=suspects.__getitem__)
        raise DataError(
            f"{context} has lost its leading zeros, as codes do in a spreadsheet or a numeric column, so {example} may "
            f"be 0{example}. Export the codes again as text, or set leading_zeros: intact if they are right"
        )
