"""Charts of the results, drawn with matplotlib."""

import random
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from cubemm.bench.calls import CallResult
from cubemm.bench.products import ProductResult

_WIN, _LOSS = "#1f6fb4", "#d1342f"


def _save(figure: Any, file: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cubemm"}):
        figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)


def draw_dense(results: Sequence[CallResult], file: Path) -> None:
    """One dot for each call: the best peer's time over cubemm's."""
    panels: dict[str, dict[str, list[float]]] = {}
    for result in results:
        if result.ratio:
            kind, name = result.label.split()
            panels.setdefault(kind, {}).setdefault(name, []).append(result.ratio)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    rng = random.Random(0)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (kind, classes) in zip(all_axes, panels.items(), strict=True):
        for row, ratios in enumerate(classes.values()):
            for color, marker, chosen in (
                (_WIN, "o", [r for r in ratios if r >= 1]),
                (_LOSS, "X", [r for r in ratios if r < 1]),
            ):
                heights = [row + rng.uniform(-0.3, 0.3) for _ in chosen]
                axes.plot(chosen, heights, marker, color=color, markersize=4, markeredgewidth=0)
            axes.plot([geometric_mean(ratios)] * 2, [row - 0.42, row + 0.42], color="black")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set(title=kind, yticks=range(len(classes)), yticklabels=list(classes))
        axes.set(xlim=(min(0.5, axes.get_xlim()[0]), None), ylim=(len(classes) - 0.5, -0.5))
    figure.supxlabel("Speed over the best peer. Red crosses are losses; bars are geometric means.")
    _save(figure, file)


def draw_products(results: Sequence[ProductResult], file: Path) -> None:
    """One panel for each mode of activations: every contender's speed by the token count."""
    panels: dict[str, list[ProductResult]] = {}
    for result in results:
        panels.setdefault(f"{result.format}, {result.activations or 'exact'}", []).append(result)
    figure = Figure(figsize=(4.8 * len(panels), 3.6), layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        tokens = [row.tokens for row in rows]
        limits = [row.gops / row.roofline_share for row in rows]
        axes.plot(tokens, limits, ":", color="grey", label="the machine's limit")
        axes.plot(tokens, [row.gops for row in rows], "o-", color=_WIN, label="cubemm")
        for index, name in enumerate(rows[0].rivals, 1):
            speeds = [row.gops / row.rivals[name].ratio for row in rows]
            axes.plot(tokens, speeds, "s-", color=f"C{index}", markersize=4, label=name)
        axes.set_xscale("log", base=2)
        axes.set(title=f"{title} activations", xlabel="tokens", ylabel="GOP/s", ylim=(0, None))
        axes.set(xticks=tokens, xticklabels=tokens)
        axes.legend(frameon=False, fontsize="small")
    _save(figure, file)
