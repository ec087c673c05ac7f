"""A sample of a table's rows, with tests of each column's data type."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.errors import DataError
from claims_spark.ingest.inference import date_formats
from claims_spark.ingest.inference.code_columns import CANDIDATE_SYSTEMS, CodeColumn
from claims_spark.ingest.inference.code_formats import FILLED, RECOGNIZED, count_code_patterns
from claims_spark.ingest.inference.column_statistics import sum_counts
from claims_spark.ingest.parsing import amounts, dates
from claims_spark.ingest.parsing.care_settings import is_place_of_service_column, parse_care_setting
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.records.care_settings import CARE_SETTINGS
from claims_spark.records.limits import MAX_CARE_SETTINGS
from claims_spark.sources.decimal_marks import COMMA, POINT
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.raw_batch import RawBatch

_SAMPLE_ROWS = 5000
_MIN_STANDARD_SETTING_FRACTION = 0.5
# Unambiguous month formats. 201403 is not among them, since it may be a day of 2020.
_MONTH_FORMATS = ("%Y-%m", "%m/%Y", "%b-%Y", "%b %Y", "%b%Y", "%B %Y")


def _to_words(name: str) -> str:
    """Split a column name into lowercase words: `VisitLink` and `visit_link` both become `visit link`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


@dataclass(frozen=True)
class TableSample:
    """A table's first `block`, in which a claim's lines are adjacent, and `rows`, a systematic sample of it."""

    rows: RawBatch
    block: RawBatch
    table_name: str

    @classmethod
    def from_table(cls, table: FileTable) -> "TableSample":
        names = list(dict.fromkeys(filter(None, table.header)))
        block = next((rows for rows in table.read_batches(0, names) if len(rows) and not rows.errors.any()), None)
        if block is None:
            raise DataError(f"{table.name} has a header but no rows")
        # Rows are taken from all over the first block, since a column may be empty for a long stretch.
        rows = block.filter_rows(np.arange(len(block)) % -(-len(block) // _SAMPLE_ROWS) == 0)
        columns = {name: rows.get_column(name).dictionary_decode() for name in names}
        return cls(RawBatch.from_columns(0, columns, rows.row_numbers), block, table.name)

    @cached_property
    def words(self) -> dict[str, str]:
        return {name: _to_words(name) for name in self.rows.table.column_names}

    def find_columns(self, pattern: str, excluded: str = r"^$") -> list[str]:
        """Return the columns whose words match `pattern` and do not match `excluded`."""
        names = [name for name, words in self.words.items() if re.search(pattern, words)]
        return [name for name in names if not re.search(excluded, self.words[name])]

    def find_first_column(
        self, patterns: Sequence[str], accept: Callable[[str], object] = bool, excluded: str = r"^$"
    ) -> str | None:
        """Return the first column, in the order of `patterns`, that passes `accept` and does not match `excluded`."""
        return next(
            (name for pattern in patterns for name in self.find_columns(pattern, excluded) if accept(name)), None
        )

    def get_values(self, name: str) -> list[str]:
        """Return the distinct non-missing values of the column `name` in the sample."""
        return [value for value in self.rows.get_column(name).dictionary.to_pylist() if not is_missing(value)]

    def get_all_values(self, name: str) -> set[str]:
        """Return the distinct values of the column `name` in the whole block."""
        return {value for value in self.block.get_column(name).dictionary.to_pylist() if not is_missing(value)}

    def count_distinct(self, names: Sequence[str], mask: BoolArray) -> int:
        """Return the number of distinct combinations of the columns `names` in the rows of the block under `mask`."""
        indices = pa.table({name: self.block.get_column(name).indices for name in names}).filter(mask)
        return len(indices.group_by(indices.column_names, use_threads=False).aggregate([]))

    def read_amounts(self, name: str) -> Array:
        """Return the amount in the column `name` for each row of the block, or 0 where there is none."""
        column = DictionaryColumn.from_arrow(self.block.get_column(name))
        parsed = (amounts.parse_amounts(column, mark) for mark in (POINT, COMMA))
        units = min(parsed, key=lambda result: int(result.is_unreadable.sum())).units
        return np.where(units == amounts.NO_AMOUNT, 0, units)

    def matches_mostly(self, name: str, pattern: str) -> bool:
        """Return True if nearly all the distinct values of the column `name` match the regular expression."""
        values = self.get_values(name)
        return sum(bool(re.fullmatch(pattern, value, re.I)) for value in values) > 0.8 * len(values)

    def has_periods(self, name: str, allow_empty: bool = False) -> bool:
        """Return True if the column `name` has dates, months or years, as in a patient table."""
        pattern_counts = date_formats.count_date_patterns(self.rows.get_column(name), None, allow_periods=True)
        is_empty = not pattern_counts[date_formats.FILLED]
        return allow_empty if is_empty else date_formats.is_date_column(pattern_counts, False) or self.has_dates(name)

    def has_dates(self, name: str) -> bool:
        """Return True if the column `name` has dates, even in a format that must be declared."""
        pattern_counts = date_formats.count_date_patterns(self.rows.get_column(name), None)
        has_date_name = bool(re.search(r"date|\bdt\b|dt$|month|\bdob\b|collected|drawn|filled", self.words[name]))
        return date_formats.is_date_column(pattern_counts, has_date_name)

    def detect_month_format(self, name: str) -> str | None:
        """Return the format of the column `name` if it has only months."""
        values = self.get_values(name)
        formats = (form for form in _MONTH_FORMATS if all(dates.parse_declared_format(value, form) for value in values))
        return next(formats, None)

    def get_date_error(self, names: Sequence[str]) -> str | None:
        """Return the error message if the date columns `names` cannot be parsed without a declared format."""
        pattern_counts = {name: date_formats.count_date_patterns(self.rows.get_column(name), None) for name in names}
        try:
            for name, counts in pattern_counts.items():
                date_formats.infer_date_format(name, counts, counts, [sum_counts(pattern_counts.values())])
        except DataError as error:
            return str(error)
        return None

    def has_amounts(self, name: str) -> bool:
        column = DictionaryColumn.from_arrow(self.rows.get_column(name))
        unreadable = min(float(amounts.parse_amounts(column, mark).is_unreadable.mean()) for mark in (POINT, COMMA))
        return bool(self.get_values(name)) and unreadable < 0.1 and not self.has_dates(name)

    def has_care_settings(self, name: str) -> bool:
        """Return True if most values of the column `name` are standard care settings or CMS places of service."""
        column = DictionaryColumn.from_arrow(self.rows.get_column(name))
        counts = Counter(dict(zip(column.dictionary.to_pylist(), column.counts.tolist(), strict=True)))
        nonblank = Counter({value: counts[value] for value in self.get_values(name)})
        is_pos_code = is_place_of_service_column(name, nonblank)
        standard_values = [value for value in nonblank if parse_care_setting(value, is_pos_code) in CARE_SETTINGS]
        standard_count = sum(nonblank[value] for value in standard_values)
        return len(nonblank) <= MAX_CARE_SETTINGS and standard_count > _MIN_STANDARD_SETTING_FRACTION * nonblank.total()

    def compute_valid_fraction(self, name: str, role: str) -> float:
        """Return the fraction of the values of the column `name` that are valid codes for `role` as written."""
        column = CodeColumn(name, role, CANDIDATE_SYSTEMS[role])
        pattern_counts = count_code_patterns(self.rows.get_column(name), column, frozenset())
        return pattern_counts[RECOGNIZED] / max(pattern_counts[FILLED], 1)
