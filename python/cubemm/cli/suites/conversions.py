"""The conversions suite."""

import argparse

from cubemm.bench.conversions import time_conversions, time_overheads
from cubemm.cli import report


def run(options: argparse.Namespace) -> None:
    conversions = report.collect(time_conversions(options.rounds))
    overheads = report.collect(time_overheads(options.rounds))
    if options.json:
        report.print_json(conversions=conversions, overheads=overheads)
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
