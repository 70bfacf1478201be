"""What `bench` and `demo` print about the machine and about expert projections."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import cubemm
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.processor import cpu_name, describe_processor
from cubemm.bench.products import ProductResult
from cubemm.cli.report import print_json, print_table


def print_json_with_machine(**sections: Any) -> None:
    print_json(cubemm.info() | {"cpu": cpu_name()} | sections)


def print_processor() -> None:
    print(describe_processor())


def print_machine(ceilings: Ceilings) -> None:
    peaks = ", ".join(f"{name} {peak / 1e9:.0f}" for name, peak in ceilings.peaks.items())
    print_processor()
    print(f"Ceilings: {peaks} GOP/s; memory {ceilings.bandwidth / 1e9:.1f} GB/s")


def print_products(results: Sequence[ProductResult]) -> None:
    labels = [
        {
            "model": result.model,
            "projection": result.projection,
            "experts": result.experts,
            "N x K": f"{result.n}x{result.k}",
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
    if result.allocating_milliseconds:
        figures["allocating\nms"] = f"{result.allocating_milliseconds:.2f}"
    for name, rival in result.rivals.items():
        figures[f"{name}\nms"] = f"{rival.milliseconds:.2f}"
        figures[f"{name}\nover {'allocating' if rival.allocates else 'ours'}"] = (
            f"{rival.ratio:.2f}x"
        )
        figures[f"{name}\nweights"] = rival.weights
        figures[f"{name}\nerror"] = f"{rival.error:.0e}"
    return figures
