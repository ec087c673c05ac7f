"""The first pass over an input, which collects format statistics for each file and column."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from claims_spark.ingest.inference import date_formats
from claims_spark.ingest.inference.code_columns import CodeColumn
from claims_spark.ingest.inference.code_formats import count_code_patterns
from claims_spark.ingest.inference.patterns import Pattern, PatternCounts, count_by_argument
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.records.limits import MAX_CARE_SETTINGS
from claims_spark.sources.decimal_marks import count_decimal_marks
from claims_spark.sources.raw_batch import RawBatch
from claims_spark.sources.small_blocks import split_block

STATISTICS_KEY_SCHEMA = pa.schema(
    {"file_index": pa.int32()} | dict.fromkeys(("column", "pattern", "argument"), pa.string())
)
# The column name under which the rows and the frequent patient ids are counted.
_ROW_LEVEL = ""
_ROW = Pattern("row")
# The argument of these is the value itself.
_FREQUENT_ID, FREQUENT_VALUE, LABEL = Pattern("frequent_id"), Pattern("frequent_value"), Pattern("label")
#: The argument is POINT, COMMA or AMBIGUOUS.
DECIMAL_MARK = Pattern("decimal_mark")
# A value is frequent if it fills this fraction of a batch.
_MIN_FREQUENT_FRACTION = 0.02


@dataclass(frozen=True)
class StatisticsColumns:
    """The columns that the first pass inspects. One column may be in several groups.

    `dates` maps each date column to its declared format; those in `periods` may contain months or years. Decimal marks
    are counted in `numeric`, the frequent values in `categorical`, and all values in `labels`.
    """

    patient: Sequence[str]
    codes: Sequence[CodeColumn] = ()
    dates: Mapping[str, str | None] = field(default_factory=dict)
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    labels: Sequence[str] = ()
    missing: frozenset[str] = frozenset()
    periods: frozenset[str] = frozenset()


def _count_values(column: pa.DictionaryArray, pattern: Pattern, min_count: float = 1) -> PatternCounts:
    """Count the values that occur at least `min_count` times, truncated once there are provably too many labels."""
    values = DictionaryColumn.from_arrow(column)
    counts = values.counts
    indices = np.flatnonzero(counts >= max(min_count, 1))[: 2 * MAX_CARE_SETTINGS]
    pairs = zip(values.dictionary.take(indices).to_pylist(), counts[indices].tolist(), strict=True)
    return Counter({pattern.bind(value): count for value, count in pairs if not is_missing(value)})


def count_patterns(columns: StatisticsColumns, batch: RawBatch) -> Iterator[pa.Table]:
    """Yield the `count` of each pattern by file and column, among the rows that the filter keeps."""
    records = [
        {"file_index": file_batch.file_index, "column": name, "pattern": pattern, "argument": argument, "count": count}
        for file_batch in split_block(int, batch)
        for name, counts in _count_file_patterns(columns, file_batch).items()
        for (pattern, argument), count in counts.items()
    ]
    yield pa.Table.from_pylist(records, STATISTICS_KEY_SCHEMA.append(pa.field("count", pa.int64())))


def _count_file_patterns(columns: StatisticsColumns, batch: RawBatch) -> dict[str, PatternCounts]:
    rows = batch.filter_rows(batch.is_kept)
    min_count = _MIN_FREQUENT_FRACTION * len(rows)
    counts = defaultdict(Counter, {_ROW_LEVEL: Counter({_ROW: len(batch)})})
    if len(columns.patient) == 1:
        counts[_ROW_LEVEL] |= _count_values(rows.get_column(columns.patient[0]), _FREQUENT_ID, min_count)
    for column in columns.codes:
        counts[column.name] |= count_code_patterns(rows.get_column(column.name), column, columns.missing)
    for name, declared in columns.dates.items():
        counts[name] |= date_formats.count_date_patterns(rows.get_column(name), declared, name in columns.periods)
    for name in columns.numeric:
        values = DictionaryColumn.from_arrow(rows.get_column(name))
        marks = count_decimal_marks(values.dictionary, values.counts)
        counts[name] |= Counter({DECIMAL_MARK.bind(mark): count for mark, count in marks.items()})
    for name in columns.categorical:
        counts[name] |= _count_values(rows.get_column(name), FREQUENT_VALUE, min_count)
    for name in columns.labels:
        counts[name] |= _count_values(rows.get_column(name), LABEL)
    return counts


class ColumnStatistics:
    """The sums of `count_patterns` over a whole input."""

    def __init__(self, totals: pa.Table) -> None:
        self._counts: dict[tuple[int | None, str], PatternCounts] = defaultdict(Counter)
        for row in totals.to_pylist():
            for file_index in (row["file_index"], None):
                self._counts[file_index, row["column"]][Pattern(row["pattern"], row["argument"])] += row["count"]

    def get_file_counts(self, file_index: int | None, *columns: str) -> PatternCounts:
        """Return the sum of the counts of `columns` in one file, or in all files if `file_index` is None."""
        counts = [self._counts[file_index, column] for column in columns]
        return counts[0] if len(counts) == 1 else sum_counts(counts)

    def get_total_counts(self, *columns: str) -> PatternCounts:
        return self.get_file_counts(None, *columns)

    def count_arguments(self, pattern: Pattern, *columns: str, file_index: int | None = None) -> Counter[str]:
        return count_by_argument(self.get_file_counts(file_index, *columns), pattern)

    def count_frequent_ids(self, file_index: int | None = None) -> Counter[str]:
        return self.count_arguments(_FREQUENT_ID, _ROW_LEVEL, file_index=file_index)

    @property
    def row_count(self) -> int:
        return self.get_total_counts(_ROW_LEVEL)[_ROW]


def sum_counts(addends: Iterable[PatternCounts]) -> PatternCounts:
    total = Counter[Pattern]()
    for counts in addends:
        total.update(counts)
    return total
