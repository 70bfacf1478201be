"""Tables, progress and JSON for the commands."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

T = TypeVar("T")


def collect(results: Iterable[T], total: int | None = None) -> list[T]:
    """Shows progress between results only: a refresh thread would disturb the timings."""
    console = Console(stderr=True)
    hidden = not console.is_terminal
    return list(
        track(
            results,
            "Timing",
            total,
            auto_refresh=False,
            console=console,
            transient=True,
            disable=hidden,
        )
    )


def print_json(figures: Mapping[str, Any]) -> None:
    print(json.dumps(figures, indent=2, default=dataclasses.asdict))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_text = not any(str(row.get(heading, ""))[:1].isdigit() for row in rows)
        table.add_column(heading, justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*(str(row.get(heading, "")) for heading in headings))
    Console(width=400, markup=False).print(table)  # wide, so that no figure is cut short
