"""Synthetic tables, which are generated in chunks of patients, and their restriction to a range of dates."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.errors import ConfigError

_PATIENTS_PER_CHUNK = 5000
_CLAIM_IDS_PER_CHUNK = 10**9

Columns = dict[str, Array]


def concatenate_columns(batches: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def count_chunks(patient_count: int) -> int:
    return math.ceil(patient_count / _PATIENTS_PER_CHUNK)


def count_chunk_patients(patient_count: int, chunk_index: int) -> int:
    return min(_PATIENTS_PER_CHUNK, patient_count - chunk_index * _PATIENTS_PER_CHUNK)


def build_patient_ids(chunk_index: int, patient_count: int) -> pa.Array:
    """Return the globally unique identifiers, such as `P5000`, of the patients of one chunk."""
    patient_indices = pa.array(chunk_index * _PATIENTS_PER_CHUNK + np.arange(patient_count))
    return pc.binary_join_element_wise("P", patient_indices.cast(pa.string()), "")


def build_claim_ids(chunk_index: int, claim_count: int) -> Array:
    return chunk_index * _CLAIM_IDS_PER_CHUNK + np.arange(claim_count)


def _clip_spans(spans: pa.Table, first_date: date, last_date: date) -> pa.Table:
    """Return the parts of coverage `spans` from `first_date` to `last_date`, without the deaths after that."""
    spans = spans.filter((pc.field("coverage_start") <= last_date) & (pc.field("coverage_end") >= first_date))
    clipped = {
        "coverage_start": pc.max_element_wise(spans["coverage_start"], first_date),
        "coverage_end": pc.min_element_wise(spans["coverage_end"], last_date),
        "death_date": pc.if_else(pc.less_equal(spans["death_date"], last_date), spans["death_date"], None),
    }
    return pa.table({name: clipped.get(name, spans[name]) for name in spans.column_names}, schema=spans.schema)


@dataclass(frozen=True)
class SyntheticTable:
    """A table whose rows are dated by `date_column`, from `first_date` to `last_date`.

    `generate` yields the rows of the chunk with a given index, and the chunks may be generated in any order.
    """

    schema: pa.Schema
    chunk_count: int
    generate: Callable[[int], Iterator[pa.Table]]
    date_column: str
    first_date: date
    last_date: date

    def _generate_range(self, first_date: date, last_date: date, chunk_index: int) -> Iterator[pa.Table]:
        for table in self.generate(chunk_index):
            if "coverage_end" in table.column_names:
                yield _clip_spans(table, first_date, last_date)
            else:
                day = table[self.date_column]
                if "discharge_date" in table.column_names:
                    day = pc.coalesce(table["discharge_date"], day)
                yield table.filter(pc.and_(pc.greater_equal(day, first_date), pc.less_equal(day, last_date)))

    def select_dates(self, first_date: date | None, last_date: date | None) -> "SyntheticTable":
        """Return the rows of an inclusive range of dates, in which None is an open end.

        A stay is billed on its discharge date, and coverage spans are cut to the range.
        """
        if first_date and last_date and first_date > last_date:
            raise ConfigError(f"--from {first_date} is after --through {last_date}; swap them")
        first = max(first_date or date.min, self.first_date)
        last = min(last_date or date.max, self.last_date)
        if first > last:
            option = f"--from {first}" if first > self.last_date else f"--through {last}"
            raise ConfigError(f"{option} leaves no rows; these claims run from {self.first_date} to {self.last_date}")
        if (first, last) == (self.first_date, self.last_date):
            return self
        return replace(self, generate=partial(self._generate_range, first, last), first_date=first, last_date=last)
