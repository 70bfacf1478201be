"""Tables, progress and JSON for the commands."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

import cubemm
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.products import ProductResult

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


def print_json(**sections: Any) -> None:
    print(json.dumps(cubemm.info() | sections, indent=2, default=dataclasses.asdict))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_text = not any(str(row.get(heading, ""))[:1].isdigit() for row in rows)
        table.add_column(heading, justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*(str(row.get(heading, "")) for heading in headings))
    Console(width=400, markup=False).print(table)  # wide, so that no figure is cut short


def print_machine(ceilings: Ceilings) -> None:
    peaks = ", ".join(f"{name} {peak / 1e9:.0f}" for name, peak in ceilings.peaks.items())
    print(f"{cubemm.info()['isa']} on {cubemm.get_num_threads()} threads")
    print(f"Ceilings: {peaks} GOP/s; memory {ceilings.bandwidth / 1e9:.1f} GB/s")


def print_products(results: Sequence[ProductResult]) -> None:
    labels = [
        {
            "model": result.model,
            "projection": result.projection,
            "experts": result.experts,
            "weights": result.format,
            "activations": result.activations or "exact",
            "routing": result.routing,
            "kernel": result.kernel,
        }
        for result in results
    ]
    shared = {k: v for k, v in labels[0].items() if all(row[k] == v for row in labels)}
    print(", ".join(f"{heading}: {value}" for heading, value in shared.items()))
    print_table(
        [
            {k: v for k, v in label.items() if k not in shared} | _figures(result)
            for label, result in zip(labels, results, strict=True)
        ]
    )
    shares = [result.roofline_share for result in results]
    print(f"Roofline share: geometric mean {geometric_mean(shares):.0%}, lowest {min(shares):.0%}")
    for name in dict.fromkeys(name for result in results for name in result.rivals):
        ratios = [result.rivals[name].ratio for result in results if name in result.rivals]
        mean = geometric_mean(ratios)
        print(f"Against {name}: geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x")


def _figures(result: ProductResult) -> dict[str, object]:
    figures: dict[str, object] = {
        "tokens": result.tokens,
        "ms": f"{result.milliseconds:.2f}",
        "GOP/s": f"{result.gops:.0f}",
        "roofline": f"{result.roofline_share:.0%}",
        "error": f"{result.error:.0e}",
    }
    for name, rival in result.rivals.items():
        figures[f"{name}\nms"] = f"{rival.milliseconds:.2f}"
        figures[f"{name}\nratio"] = f"{rival.ratio:.2f}x"
        figures[f"{name}\nerror"] = f"{rival.error:.0e}"
    return figures
