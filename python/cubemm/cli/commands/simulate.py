"""Run a given or planned tiling on the model of the Ascend core, with every check."""

import argparse
from pathlib import Path

from cubemm.cli import report, tiling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tiling.add_arguments(parser)
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for Perfetto")
    parser.add_argument("--seed", type=int, default=0, help="of the generated operands")


def run(options: argparse.Namespace) -> None:
    plan = tiling.plan(options)
    if options.svg:
        tiling.write(options.svg, plan.svg().encode())
    result = plan.simulate(options.seed)
    if options.trace:
        tiling.write(options.trace, result.trace())
    if options.json:
        checks = {
            "ok": result.ok,
            "mismatches": result.mismatches,
            "findings": [finding._asdict() for finding in result.findings],
        }
        report.print_json(tiling.as_json(plan, result.estimate) | checks)
    else:
        tiling.print_plan(plan, result.estimate)
        for finding in result.findings:
            print(f"\n{finding.text}")
        if result.ok:
            print("\nChecked: no findings, and every output matches the CPU library.")
    if not result.ok:
        raise ValueError(
            f"the run has {len(result.findings)} findings and {result.mismatches} wrong outputs"
        )
