"""Tables on the terminal."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from claims_spark.terminology.systems.registry import format_code_label

_NON_TERMINAL_WIDTH = 160


def _format_value(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, Decimal):
        return f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_table(heading: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a table. Values are never interpreted as markup."""
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(_format_value, row))
    width = None if Console().is_terminal else _NON_TERMINAL_WIDTH
    print(f"\n{heading}")
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def print_neighbors(code: str, neighbors: Iterable[dict[str, Any]]) -> None:
    rows = (
        [format_code_label(row["system"], row["code"]), f"{row['cosine']:.3f}", row["description"], row["group"]]
        for row in neighbors
    )
    print_table(f"Neighbours of {code}", ["Code", "Cosine", "Description", "Group"], rows)
