"""The vocabulary of counted conditions, indexed in descending order of frequency."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, take_dictionary_encoded
from claims_spark.embedding.cooccurrence.equivalent_codes import EquivalentCodes, get_table_codes
from claims_spark.errors import DataError
from claims_spark.terminology.systems.registry import Code, format_code_token

MAX_CODES = 2**21
OUT_OF_VOCABULARY = -1


def build_code_tokens(codes: pa.Table | pa.RecordBatch, suffix: str = "") -> pa.Array:
    """Return the `system:code` token of each row; with `suffix="_a"`, from the columns `system_a` and `code_a`."""
    tokens = pc.binary_join_element_wise(codes[f"system{suffix}"], codes[f"code{suffix}"], ":")
    return tokens.combine_chunks() if isinstance(tokens, pa.ChunkedArray) else tokens


def _sum_by_condition(codes: pa.Table, equivalents: EquivalentCodes, column: str) -> pa.Table:
    """Return one row per condition, with `column` summed over its codes."""
    if not equivalents:
        return codes.select(["system", "code", column])
    systems, values = zip(*(equivalents.get(code, code) for code in get_table_codes(codes)), strict=True)
    renamed = pa.table({"system": systems, "code": values, column: codes[column]})
    sums = renamed.group_by(["system", "code"], use_threads=False).aggregate([(column, "sum")])
    return pa.table({"system": sums["system"], "code": sums["code"], column: sums[f"{column}_sum"]})


@dataclass(frozen=True)
class Vocabulary:
    """One row of `table` (`system`, `code` and, for counting, `events`) per condition, in index order.

    A code in `equivalent_codes` has the index of its canonical code.
    """

    table: pa.Table
    equivalent_codes: EquivalentCodes = field(default_factory=dict)

    @classmethod
    def from_event_counts(
        cls, codes: pa.Table, min_count: int, equivalents: EquivalentCodes | None = None
    ) -> "Vocabulary":
        """Return the conditions with at least `min_count` events. Equal counts are ordered by system and code."""
        table = _sum_by_condition(codes, equivalents or {}, "events")
        table = table.filter(pc.greater_equal(table["events"], min_count))
        if len(table) > MAX_CODES:
            raise DataError(f"{len(table):,} distinct codes exceed the limit of {MAX_CODES:,}; increase min_count")
        order = [("events", "descending"), ("system", "ascending"), ("code", "ascending")]
        return cls(table.sort_by(order).combine_chunks(), equivalents or {})

    @classmethod
    def from_patient_counts(cls, codes: pa.Table, min_patients: int, equivalents: EquivalentCodes) -> "Vocabulary":
        """Return the conditions whose patient count, summed over their codes, is at least `min_patients`."""
        pooled = _sum_by_condition(codes, equivalents, "patients")
        common = pooled.filter(pc.greater_equal(pooled["patients"], min_patients))
        table = cls.from_event_counts(codes, 1, equivalents).table
        return cls(table.filter(pc.is_in(build_code_tokens(table), build_code_tokens(common))), equivalents)

    @classmethod
    def from_codes(cls, codes: Sequence[Code], equivalents: EquivalentCodes | None = None) -> "Vocabulary":
        systems = pa.array([system for system, _ in codes], pa.string())
        values = pa.array([value for _, value in codes], pa.string())
        return cls(pa.table({"system": systems, "code": values}), equivalents or {})

    def __len__(self) -> int:
        return len(self.table)

    @property
    def codes(self) -> list[Code]:
        return get_table_codes(self.table)

    @property
    def event_count(self) -> int:
        return int(self.table["events"].to_numpy().sum())

    def get_indices(self, tokens: pa.Array) -> Array:
        """Return the index of each `system:code` token, or OUT_OF_VOCABULARY."""
        if self.equivalent_codes:
            mapped_tokens = pa.array([format_code_token(code) for code in self.equivalent_codes])
            canonical_tokens = pa.array([format_code_token(canonical) for canonical in self.equivalent_codes.values()])
            tokens = pc.coalesce(canonical_tokens.take(pc.index_in(tokens, mapped_tokens)), tokens)
        return np.asarray(pc.index_in(tokens, build_code_tokens(self.table)).fill_null(OUT_OF_VOCABULARY).to_numpy())

    def build_pair_columns(self, a: Array, b: Array) -> dict[str, pa.Array]:
        """Return the columns `system_a`, `code_a`, `system_b` and `code_b` for the code indices `a` and `b`."""
        return {
            f"{name}_{side}": take_dictionary_encoded(self.table[name], indices)
            for side, indices in (("a", a), ("b", b))
            for name in ("system", "code")
        }
