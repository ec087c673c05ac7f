"""Totals of the statistics of all partitions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from claims_spark.common.hashing import Hashes
from claims_spark.errors import DataError
from claims_spark.ingest.counters import Counters
from claims_spark.ingest.reconciliation.overlap import select_smallest_hashes
from claims_spark.records.history import PartitionStatistics
from claims_spark.records.limits import MAX_VOCABULARY_SIZE
from claims_spark.terminology.systems.registry import parse_code_token

#: A source, a reason and a column.
RejectKey = tuple[str, str, str]


@dataclass
class IngestTotals:
    """Sums over all partitions. `events` and `patients` are by token; `first_reject` is a file index and a row."""

    counters: Counters = field(default_factory=Counters)
    events: Counter[str] = field(default_factory=Counter)
    patients: Counter[str] = field(default_factory=Counter)
    rejects: Counter[RejectKey] = field(default_factory=Counter)
    codes_lost: Counter[RejectKey] = field(default_factory=Counter)
    first_reject: dict[RejectKey, tuple[int, int]] = field(default_factory=dict)
    sample: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    max_codes: int = 0
    max_codes_per_day: int = 0

    @classmethod
    def from_partitions(cls, partitions: Iterable[PartitionStatistics]) -> "IngestTotals":
        totals = cls()
        for statistics in partitions:
            totals._add(statistics)
        return totals

    def _add(self, statistics: PartitionStatistics) -> None:
        self.counters.update(Counters.from_table(statistics.counters))
        codes = statistics.codes.to_pydict()
        self.events.update(dict(zip(codes["token"], codes["events"], strict=True)))
        self.patients.update(dict(zip(codes["token"], codes["patients"], strict=True)))
        if len(self.events) > MAX_VOCABULARY_SIZE:
            raise DataError(
                f"the code columns have over {MAX_VOCABULARY_SIZE:,} different values: remove any id column"
            )
        for row in statistics.rejection_counts.to_pylist():
            key = (row["source"], row["reason"], row["column"])
            position = (row["file_index"], row["row_min"])
            self.rejects[key] += row["row_count"]
            self.codes_lost[key] += row["codes_lost_sum"]
            self.first_reject[key] = min(position, self.first_reject.get(key, position))
        self.sample = select_smallest_hashes(np.concatenate([self.sample, statistics.sample_hashes]))
        self.max_codes = max(self.max_codes, statistics.max_distinct_codes)
        self.max_codes_per_day = max(self.max_codes_per_day, statistics.max_codes_per_day)

    def build_code_table(self) -> pa.Table:
        """Return the `system`, `code`, `events` and `patients` of each code, sorted by system and code."""
        tokens = sorted(self.events, key=parse_code_token)
        columns = {
            "system": pa.array([parse_code_token(token)[0] for token in tokens], pa.string()),
            "code": pa.array([parse_code_token(token)[1] for token in tokens], pa.string()),
            "events": pa.array([self.events[token] for token in tokens], pa.int64()),
            "patients": pa.array([self.patients[token] for token in tokens], pa.int64()),
        }
        return pa.table(columns)
