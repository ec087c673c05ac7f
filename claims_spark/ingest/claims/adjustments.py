"""Resolution of feeds that deliver every version of a claim under an id of its own, as CMS's CCLF does.

The versions of one claim are related by a natural key. The rules follow section 5 of the CCLF Information Packet.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, DayArray
from claims_spark.common.hashing import hash_rows, hash_strings
from claims_spark.ingest.claims.corrections import Corrections
from claims_spark.ingest.claims.key_lookup import find_members
from claims_spark.ingest.inference.parse_plan import SourcePlan
from claims_spark.ingest.parsing.amounts import NO_AMOUNT
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.sources.raw_batch import RawBatch

VERSION_TYPE = "version_type"


class VersionType(IntEnum):
    """The values of `adjustments.type`, in the order in which versions that arrive together were issued."""

    ORIGINAL = 0
    CANCELLATION = 1
    ADJUSTMENT = 2


def _normalize(value: str) -> str:
    """Return `value` without the leading zeros that only some files keep. A missing value is empty."""
    return "" if is_missing(value) else value.upper().removesuffix(".0").lstrip("0")


def _parse_type(value: str) -> VersionType:
    return {"": VersionType.ORIGINAL, "1": VersionType.CANCELLATION}.get(_normalize(value), VersionType.ADJUSTMENT)


def parse_version_columns(batch: RawBatch, plan: SourcePlan, days: DayArray) -> dict[str, Array]:
    """Return each row's `VersionType` and the hash of its natural key, which includes its day."""
    types = np.zeros(len(batch), np.int8)
    for name in plan.columns.adjustment_type:
        types = DictionaryColumn.from_arrow(batch.get_column(name)).map(_parse_type, np.int8)
    keys = np.zeros(len(batch), np.uint64)
    for name in plan.columns.adjustment_key:
        column = DictionaryColumn.from_arrow(batch.get_column(name))
        strings = pa.array(map(_normalize, column.dictionary.to_pylist()), pa.string())
        keys = hash_rows(keys, hash_strings(strings)[column.indices])
    latest_wins = np.full(len(batch), plan.latest_version_wins)
    return {VERSION_TYPE: types, "version_key": hash_rows(keys, days).view(np.int64), "latest_wins": latest_wins}


@dataclass(frozen=True, order=True)
class _Version:
    """One version of a claim line, with the rows of all its deliveries. The first three fields order it in time."""

    available_day: int
    file_index: int
    type: int
    claim_id: str
    amount: int
    row_indices: list[int] = field(compare=False)

    def arrived_before(self, other: "_Version") -> bool:
        return (self.available_day, self.file_index) < (other.available_day, other.file_index)


def _build_version(rows: Sequence[dict[str, Any]]) -> _Version:
    first = min(rows, key=lambda row: (row["available_day"], row["file_position"]))
    return _Version(
        available_day=first["available_day"],
        file_index=first["file_position"] >> 32,
        type=first[VERSION_TYPE],
        claim_id=first["claim_id"] or "",
        amount=0 if first["amount"] == NO_AMOUNT else abs(first["amount"]),
        row_indices=[row["index"] for row in rows],
    )


def _select_superseded(version: _Version, active: Sequence[_Version], latest_wins: bool) -> list[_Version]:
    """Return those of the `active` versions that `version` supersedes."""
    if latest_wins:
        return [other for other in active if other < version]
    if version.type != VersionType.CANCELLATION:
        return []
    # An adjustment that arrives with a cancellation is the replacement, and so never the version that is cancelled.
    equal = [other for other in active if other.amount == version.amount]
    candidates = [other for other in equal if other.type == VersionType.ORIGINAL or other.arrived_before(version)]
    return sorted(candidates, key=lambda other: (other.available_day > version.available_day, other.type))[:1]


def _resolve_versions(versions: Sequence[_Version], latest_wins: bool, result: Corrections) -> None:
    """Add to `result` the outcome of the related `versions`, which are sorted."""
    active = [version for version in versions if version.type != VersionType.CANCELLATION]
    for version in (version for version in versions if version.type != VersionType.ORIGINAL):
        superseded = _select_superseded(version, active, latest_wins)
        for other in superseded:
            active.remove(other)
            result.superseded_on.update(dict.fromkeys(other.row_indices, version.available_day))
        if version.type == VersionType.CANCELLATION:
            result.superseded_on.update(dict.fromkeys(version.row_indices, NO_DAY))
            result.unmatched.update(() if superseded else version.row_indices)


def find_adjustments(rows: pa.Table, patient: Array, available_day: DayArray) -> Corrections:
    """Return the rows that later versions supersede, and the cancellations' own rows."""
    result = Corrections()
    if VERSION_TYPE not in rows.column_names:
        return result
    keys = hash_rows(rows["version_key"].to_numpy().view(np.uint64), patient, rows["source"].to_numpy())
    indices = np.flatnonzero(find_members(keys, keys[rows[VERSION_TYPE].to_numpy() != VersionType.ORIGINAL]))
    selected = rows.select(["claim_id", "line", "amount", "file_position", VERSION_TYPE, "latest_wins"]).take(indices)
    rows_by_key: dict[tuple[int, bool], dict[object, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for index, row in zip(indices.tolist(), selected.to_pylist(), strict=True):
        version = (row["claim_id"] or index, row["line"], row[VERSION_TYPE])
        rows_by_key[keys[index], row["latest_wins"]][version].append(
            row | {"index": index, "available_day": int(available_day[index])}
        )
    for (_, latest_wins), rows_by_version in rows_by_key.items():
        _resolve_versions(sorted(map(_build_version, rows_by_version.values())), latest_wins, result)
    return result
