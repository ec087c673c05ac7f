"""Detection of the decimal mark in formatted numbers such as `$1,234.50`, `1.234,50` and `(12.00)`."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, to_mask

POINT, COMMA, AMBIGUOUS = ".", ",", "either mark"
PLAIN_NUMBER = r"^-?\d{1,12}(\.\d\d?)?$"
_MARK_PATTERNS = {
    POINT: r"\.(\d{1,2}|\d{4,})$|(^-?0?|\d{4}|,\d{3})\.\d{3}$|,\d{3},",
    COMMA: r",(\d{1,2}|\d{4,})$|(^-?0?|\d{4}|\.\d{3}),\d{3}$|\.\d{3}\.",
    AMBIGUOUS: r"^-?[1-9]\d{0,2}[.,]\d{3}$",
}


def normalize_numbers(strings: pa.Array) -> pa.Array:
    """Return `strings` without currency symbols or spaces, with ASCII digits, and with any minus sign first."""
    strings = pc.utf8_normalize(strings, "NFKC")
    strings = pc.replace_substring_regex(strings, r"(?i)[\s$€£¥₩'’\x{a0}\x{202f}]|^\+|USD|EUR|GBP|KRW", "")
    strings = pc.replace_substring(strings, "−", "-")
    return pc.replace_substring_regex(strings, r"^\((.*)\)$|^(.+)(?:-|CR)$", r"-\1\2")


def count_decimal_marks(strings: pa.Array, counts: Array) -> Counter[str]:
    """Count the values whose mark is POINT, COMMA or AMBIGUOUS, where `strings[i]` occurs `counts[i]` times."""
    is_plain = to_mask(pc.match_substring_regex(strings, PLAIN_NUMBER))
    mark_counts = Counter({POINT: int(counts[is_plain & to_mask(pc.match_substring(strings, POINT))].sum())})
    is_formatted = ~is_plain & to_mask(pc.not_equal(strings, ""))
    # Compiling the patterns costs more than matching a short column.
    if is_formatted.any():
        normalized = normalize_numbers(pc.filter(strings, is_formatted))
        for mark, pattern in _MARK_PATTERNS.items():
            mark_counts[mark] += int(counts[is_formatted][to_mask(pc.match_substring_regex(normalized, pattern))].sum())
    return +mark_counts
