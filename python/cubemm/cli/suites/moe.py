"""The moe suite."""

import argparse
import itertools

from cubemm.bench.moe import time_moe
from cubemm.bench.products import Grid
from cubemm.bench.workload import rounding_for
from cubemm.cli import bench_report, report


def run(options: argparse.Namespace) -> None:
    modes = [rounding_for(mode, "mxfp4") for mode in options.activations or ("exact", "int8")]
    max_bytes = options.max_mib and options.max_mib * 2**20
    results = report.collect(
        itertools.chain.from_iterable(
            time_moe(model, modes, options.tokens or Grid.tokens, options.rounds, max_bytes)
            for model in options.models or ("gpt-oss-20b", "qwen3-30b-a3b")
        )
    )
    if options.json:
        bench_report.print_json_with_machine(moe=results)
        return
    report.print_table(
        [
            {
                "model": result.model,
                "activations": result.activations or "exact",
                "tokens": result.tokens,
                "MoE ms": f"{result.milliseconds:.2f}",
                "products ms": f"{result.products_milliseconds:.2f}",
                "MoE over products": f"{result.ratio:.2f}x",
            }
            for result in results
        ]
    )
