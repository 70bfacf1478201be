"""Find a good legal tiling for an Ascend cube core, and estimate its time."""

import argparse

from cubemm.cli import report, tiling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tiling.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    plan = tiling.plan(options)
    if options.svg:
        tiling.write(options.svg, plan.svg().encode())
    if options.json:
        figures = tiling.as_json(plan, plan.estimate) | {"is_sampled": plan.is_sampled}
        report.print_json(figures)
        return
    tiling.print_plan(plan, plan.estimate)
    if plan.is_sampled:
        print("  scaled up from the first rounds of tiles")
