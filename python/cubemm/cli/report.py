"""Tables, progress and JSON for the commands."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.progress import track

from cubemm.cli.output import printable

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
    """Plain text. rich's tables act on markup and emoji codes, and take 0.5 ms for each row.

    A heading may have several lines.
    """
    headings = dict.fromkeys(heading for row in rows for heading in row)
    height = max((heading.count("\n") + 1 for heading in headings), default=0)
    columns = []
    for heading in headings:
        title = ([""] * height + heading.split("\n"))[-height:]
        cells = [*map(printable, title), *(printable(str(row.get(heading, ""))) for row in rows)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        has_figures = any(cell[:1].isdigit() for cell in cells[height:])
        left, right = (gaps, cells) if has_figures else (cells, gaps)
        padded = [first + second for first, second in zip(left, right, strict=True)]
        columns.append([*padded[:height], "-" * width, *padded[height:]])
    lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    print("", *lines, "", sep="\n")
