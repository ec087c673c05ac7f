"""Replacement of patients' earlier ids by their current ones, so that each patient has one history."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.strings import to_dictionary
from claims_spark.config.sources import Crosswalk
from claims_spark.ingest.parsing.dictionary_column import parse_identifiers
from claims_spark.ingest.partitioning import ParsedRows
from claims_spark.sources.formats.base import FileTable


def read_id_pairs(tables: Iterable[FileTable], columns: Crosswalk, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the old and the new id of each complete row of `tables`."""
    names = [columns.old, columns.new]
    for batch in (batch for table in tables for batch in table.read_batches(0, names)):
        old_ids, new_ids = (parse_identifiers(batch, [name], prefix).to_pylist() for name in names)
        yield from (pair for pair in zip(old_ids, new_ids, strict=True) if all(pair))


def _follow_chain(new_by_old: dict[str, str], patient_id: str) -> str:
    while patient_id in new_by_old:
        patient_id = new_by_old[patient_id]
    return patient_id


@dataclass(frozen=True)
class IdCrosswalk:
    """The `old_ids`, and the current id of each."""

    old_ids: pa.Array
    current_ids: pa.Array

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """Join the ids that `pairs` link, directly or in a chain. If the pairs form a cycle, the last one decides."""
        new_by_old: dict[str, str] = {}
        for old_id, new_id in pairs:
            old_root = _follow_chain(new_by_old, old_id)
            new_root = _follow_chain(new_by_old, new_id)
            if old_root != new_root:
                new_by_old[old_root] = new_root
            elif old_id == new_root != new_id:
                del new_by_old[new_id]
                new_by_old[old_id] = new_id
        current_ids = [_follow_chain(new_by_old, old_id) for old_id in new_by_old]
        return cls(pa.array(list(new_by_old), pa.string()), pa.array(current_ids, pa.string()))

    def _replace_in_table(self, rows: pa.Table | None) -> pa.Table | None:
        if rows is None:
            return None
        ids = to_dictionary(rows["patient_id"])
        strings = pc.coalesce(self.current_ids.take(pc.index_in(ids.dictionary, self.old_ids)), ids.dictionary)
        current_ids = pa.DictionaryArray.from_arrays(ids.indices, strings).cast(rows["patient_id"].type)
        return rows.set_column(rows.column_names.index("patient_id"), "patient_id", current_ids)

    def replace_ids(self, rows: ParsedRows) -> Iterator[ParsedRows]:
        yield replace(
            rows,
            claims=self._replace_in_table(rows.claims),
            patients=self._replace_in_table(rows.patients),
            custom_values=self._replace_in_table(rows.custom_values),
        )
