"""Charts of the results, drawn with matplotlib."""

import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from cubemm.bench.calls import CallResult
from cubemm.bench.llama import LlamaResult
from cubemm.bench.products import ProductResult
from cubemm.bench.report import describe_processor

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
    figure.suptitle(describe_processor(), fontsize="medium", parse_math=False)
    figure.supxlabel("Speed over the best peer. Red crosses are losses; bars are geometric means.")
    _save(figure, file)


def draw_models(results: Sequence[LlamaResult], file: Path) -> None:
    """One panel for each test: every engine's tokens a second on each model."""
    tests = list(dict.fromkeys(result.test for result in results))
    engines = list(results[0].tokens_per_second)
    figure = Figure(
        figsize=(4.8 * len(tests), 1.4 + 0.8 * len(results) / len(tests)), layout="constrained"
    )
    for axes, test in zip(figure.subplots(1, len(tests), sharey=True), tests, strict=True):
        rows = [result for result in results if result.test == test]
        for index, engine in enumerate(engines):
            places = [row + 0.8 * (index + 0.5) / len(engines) - 0.4 for row in range(len(rows))]
            speeds = [row.tokens_per_second[engine] for row in rows]
            bars = axes.barh(
                places, speeds, 0.75 / len(engines), color=f"C{index}" if index else _WIN
            )
            axes.bar_label(bars, fmt="%.0f", padding=2, fontsize="small")
        work = "Reading a prompt of" if test.startswith("pp") else "Generating"
        axes.set_title(f"{work} {test[2:]} tokens", fontsize="medium")
        axes.set_yticks(range(len(rows)), [row.model for row in rows], parse_math=False)
        axes.set(xlabel="tokens a second", ylim=(len(rows) - 0.5, -0.5))
        axes.margins(x=0.1)
    legend = figure.legend(
        axes.containers, engines, loc="outside lower center", ncols=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(describe_processor(), fontsize="medium", parse_math=False)
    _save(figure, file)


def draw_products(results: Sequence[ProductResult], builds: Mapping[str, str], file: Path) -> None:
    """One panel for each layer and mode: every contender's speed by the token count."""
    panels: dict[str, list[ProductResult]] = {}
    for r in results:
        title = (
            f"{r.model} {r.projection}, {r.format}, {r.activations or 'exact'} activations\n"
            f"{r.experts} experts, top {r.top_k}, N {r.n}, K {r.k}, {r.routing} routing"
        )
        panels.setdefault(title, []).append(r)
    notes = [describe_processor(), *(f"{name}: {build}" for name, build in builds.items())]
    columns = min(len(panels), 2)
    grid_rows = math.ceil(len(panels) / columns)
    size = max(4.8 * columns, 7), 3.8 * grid_rows + 0.15 * len(notes)
    figure = Figure(figsize=size, layout="constrained")
    for index, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(grid_rows, columns, index)
        axes.set_title(title, fontsize="medium")
        _draw_speeds(axes, rows)
    figure.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize="small", parse_math=False)
    _save(figure, file)


def _draw_speeds(axes: Any, rows: Sequence[ProductResult]) -> None:
    tokens = [row.tokens for row in rows]
    labels = []

    def line(label: str, speeds: Sequence[float | None], style: str, color: str) -> None:
        axes.plot(tokens, speeds, style, color=color, markersize=4)
        labels.append(label)

    line("the machine's limit", [row.gops / row.roofline_share for row in rows], ":", "grey")
    line("cubemm", [row.gops for row in rows], "o-", _WIN)
    if rows[0].allocating_gops:
        line("cubemm, allocating its output", [row.allocating_gops for row in rows], "--", _WIN)
    for index, (name, rival) in enumerate(rows[0].rivals.items(), 1):
        label, style = (
            (f"{name}, allocating its output", "s--") if rival.allocates else (name, "s-")
        )
        line(label, [row.rivals[name].gops for row in rows], style, f"C{index}")
    axes.set_xscale("log", base=2)
    axes.set(xlabel="tokens", ylabel="GOP/s", ylim=(0, None), xticks=tokens, xticklabels=tokens)
    for text in axes.legend(axes.lines, labels, frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
