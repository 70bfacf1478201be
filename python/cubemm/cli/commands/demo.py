"""Run, check and time a gpt-oss-20b-sized expert projection on generated weights."""

import argparse

from cubemm.bench.ceilings import Ceilings
from cubemm.bench.products import Grid
from cubemm.cli import bench_report, report
from cubemm.cli.options import token_count

# Float32 sums over K = 2880 stay far below this; rounding any operand lands far above it.
_MOST_ERROR = 1e-5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokens", type=token_count, nargs="+", default=[1, 32, 512])


def run(options: argparse.Namespace) -> None:
    samples: list[Ceilings] = []
    grid = Grid(tokens=options.tokens, rounds=3)
    results = report.collect(grid.run(samples), len(options.tokens))
    for result in results:
        if not result.error < _MOST_ERROR:
            raise ValueError(
                f"the error against float64 is {result.error}; expected under {_MOST_ERROR}"
            )
    ceilings = Ceilings.median_of(samples)
    if options.json:
        bench_report.print_json_with_machine(ceilings=ceilings, products=results)
        return
    bench_report.print_machine(ceilings)
    bench_report.print_products(results)
    print("Checked: the results match float64.")
