"""Named integer counters, whose sum over tasks does not depend on the order of the tasks."""

from collections import Counter, defaultdict
from decimal import Decimal
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array


class CounterName(StrEnum):
    ROWS = auto()
    FILTERED_ROWS = auto()
    UNUSABLE_ROWS = auto()
    ROWS_OF_TOTALS = auto()
    REVERSED_ROWS = auto()
    UNMATCHED_REVERSALS = auto()
    #: Usable rows, by their day.
    ROWS_BY_DAY = auto()

    # Values of the code columns. A value with several codes counts once for each.
    VALUES = auto()
    EMPTY_VALUES = auto()
    FILTERED_VALUES = auto()
    KEPT_VALUES = auto()

    AMOUNT_READ = auto()
    AMOUNT_FILTERED = auto()
    AMOUNT_REJECTED = auto()
    AMOUNT_REVERSED = auto()
    AMOUNT_MERGED = auto()
    AMOUNT_KEPT = auto()
    # Sums of absolute amounts, which give the rejected fraction.
    ABSOLUTE_AMOUNT = auto()
    ABSOLUTE_AMOUNT_REJECTED = auto()

    #: Usable rows by the content of `source.value`. The key is a field of `LabResultCounts`.
    LAB_VALUES = auto()

    # Counters of `completeness.activity`. Their source is its index in the config.
    VISITS_BY_DAY = auto()
    COVERED_VISITS_BY_DAY = auto()
    VISITS_BY_RECEIVED_DAY = auto()
    #: The key is `month * (MAX_LAG_MONTHS + 1) + lag`.
    VISITS_BY_LAG = auto()
    VISITS_RECEIVED_LATER = auto()
    SQUARED_VISITS = auto()
    #: The net change in the number of covered claimants, by day.
    COVERAGE_CHANGES = auto()
    #: The patients that the source has in common with the source whose index is the key.
    SHARED_PATIENTS = auto()

    # Counters of the whole study, which have no source.
    PATIENTS_WITH_EVENTS = auto()
    PATIENTS_WITH_CLAIMS = auto()
    PATIENTS_IN_TABLE = auto()
    PATIENTS_MATCHED = auto()
    PATIENTS_NEARLY_MATCHED = auto()
    DECEASED_PATIENTS = auto()
    #: Final-action claims and their amounts by care setting. The key is empty for claims with none.
    CLAIMS_BY_CARE_SETTING = auto()
    AMOUNT_BY_CARE_SETTING = auto()
    #: Readable lab results. The key is the test's token and the unit, separated by a tab.
    LAB_RESULTS = auto()
    #: The sum of the hashes of a table's rows, by the table's name.
    DIGEST = auto()


_SCHEMA = pa.schema({"name": pa.string(), "source": pa.string(), "key": pa.string(), "value": pa.decimal128(38, 0)})


class Counters:
    """Integer totals by counter name, source and optional key."""

    def __init__(self) -> None:
        self._totals = defaultdict[tuple[CounterName, str], Counter[str]](Counter)

    def add(self, name: CounterName, value: int | np.integer, source: str = "", key: str = "") -> None:
        self._totals[name, source][key] += int(value)

    def add_histogram(self, name: CounterName, source: str, values: Array, weight: int = 1) -> None:
        """Add `weight` for each of the integer `values`, with the value as the key."""
        from claims_spark.common.kernels import count_values

        if len(values):
            minimum = int(values.min())
            counts = count_values(values.astype(np.int32, copy=False), minimum, int(values.max()))
            offsets = np.flatnonzero(counts)
            keys = map(str, (offsets + minimum).tolist())
            self._totals[name, source].update(dict(zip(keys, (weight * counts[offsets]).tolist(), strict=True)))

    def update(self, other: "Counters") -> None:
        for group, counts in other._totals.items():
            self._totals[group].update(counts)

    def get(self, name: CounterName, source: str = "", key: str = "") -> int:
        return self._totals[name, source][key]

    def get_counts_by_key(self, name: CounterName, source: str = "") -> dict[str, int]:
        return dict(self._totals[name, source])

    def get_histogram(self, name: CounterName, source: str) -> dict[int, int]:
        """Return the counts of `add_histogram` by value."""
        return {int(value): count for value, count in self.get_counts_by_key(name, source).items()}

    def to_table(self) -> pa.Table:
        rows = [
            {"name": name, "source": source, "key": key, "value": Decimal(value)}
            for (name, source), counts in self._totals.items()
            for key, value in counts.items()
        ]
        return pa.Table.from_pylist(rows, _SCHEMA)

    @classmethod
    def from_table(cls, table: pa.Table) -> "Counters":
        counters = cls()
        for row in table.to_pylist():
            counters.add(CounterName(row["name"]), int(row["value"]), row["source"], row["key"])
        return counters
