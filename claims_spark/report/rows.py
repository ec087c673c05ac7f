"""Selection of table rows, and their conversion to dataclasses."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

Row = Mapping[str, Any]


def to_dataclasses[Record](record_type: type[Record], rows: Sequence[Row]) -> list[Record]:
    """Return `rows` as instances of the dataclass `record_type`, ignoring the columns that it has no field for."""
    names = [column.name for column in fields(record_type)]  # type: ignore[arg-type]
    return [record_type(*(row[name] for name in names)) for row in rows]


def select_longest_horizon[R: Row](rows: Sequence[R]) -> list[R]:
    """Return those of `rows` that describe the longest horizon, which is all of them if they have none."""
    longest = max((row.get("horizon_days") or 0 for row in rows), default=0)
    return [row for row in rows if (row.get("horizon_days") or 0) == longest]
