"""The conversions suite."""

import argparse

from cubemm.bench.commands import time_commands
from cubemm.bench.conversions import time_conversions, time_overheads
from cubemm.cli import bench_report, report


def run(options: argparse.Namespace) -> None:
    conversions = report.collect(time_conversions(options.rounds))
    overheads = report.collect(time_overheads(options.rounds))
    commands = report.collect(time_commands(options.rounds))
    if options.json:
        bench_report.print_json_with_machine(
            conversions=conversions, overheads=overheads, commands=commands
        )
        return
    report.print_table(
        [
            {
                "operation": result.operation,
                "GB/s": f"{result.gbps:.1f}",
                "copy GB/s": f"{result.copy_gbps:.1f}",
                "share": f"{result.share_of_copy:.0%}",
            }
            for result in conversions
        ]
    )
    report.print_table(
        [{"call": r.call, "microseconds": f"{r.microseconds:.2f}"} for r in overheads]
    )
    report.print_table(
        [
            {"command": f"cubemm {r.command}", "ms": f"{r.milliseconds:.0f}"}
            | (
                {"of which product": f"{r.product_milliseconds:.2f}"}
                if r.product_milliseconds
                else {}
            )
            for r in commands
        ]
    )
