"""Time cubemm beside this machine's ceilings and each installed peer."""

import argparse
import math

import cubemm
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.conversions import time_conversions, time_overheads
from cubemm.bench.peers import PEERS
from cubemm.bench.products import Sweep
from cubemm.bench.workload import MODELS, PROJECTIONS, ROUTINGS
from cubemm.cli import report
from cubemm.cli.options import positive, token_count

_AXES = {
    "models": tuple(MODELS),
    "projections": PROJECTIONS,
    "formats": cubemm.FORMATS,
    "activations": ("exact", "same", "int8", *cubemm.FORMATS),
    "routings": ROUTINGS,
}
_SUITES = {
    "projection": Sweep(activations=("exact", "int8")),
    "models": Sweep(tuple(MODELS), PROJECTIONS, ("mxfp4", "mxfp8"), ("exact", "same"), ROUTINGS),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "suite",
        nargs="?",
        default="projection",
        choices=[*_SUITES, "conversions"],
        help="projection (the default): gpt-oss-20b's gate/up beside the peers; models: every "
        "model, projection and routing; conversions: quantize, pack and tiny calls",
    )
    for axis, choices in _AXES.items():
        parser.add_argument(f"--{axis}", nargs="+", choices=choices, help="replaces the suite's")
    parser.add_argument("--tokens", nargs="+", type=token_count, help="replaces the suite's")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help="default: those installed, in `projection` only"
    )
    parser.add_argument(
        "--unpacked", action="store_true", help="also time mapped, unpacked weights"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="timings to take a median of")
    parser.add_argument("--max-mib", type=positive, help="drop experts to fit the weights in this")


def run(options: argparse.Namespace) -> None:
    if options.suite == "conversions":
        _run_conversions(options)
    else:
        _run_products(options)


def _run_products(options: argparse.Namespace) -> None:
    installed = [name for name, peer in PEERS.items() if peer.is_installed()]
    peers = options.peers
    if peers is None:
        peers = installed if options.suite == "projection" else []
    if missing := [name for name in peers if name not in installed]:
        raise ValueError(f"{missing[0]} is not installed; see docs/performance.md")
    suite = _SUITES[options.suite]
    axes = {axis: getattr(options, axis) or getattr(suite, axis) for axis in (*_AXES, "tokens")}
    sweep = Sweep(
        **axes,
        peers=peers,
        unpacked=options.unpacked,
        rounds=options.rounds,
        max_bytes=options.max_mib and options.max_mib * 2**20,
    )
    samples: list[Ceilings] = []
    results = report.collect(sweep.run(samples), math.prod(map(len, axes.values())))
    ceilings = Ceilings.median_of(samples)
    absent = [name for name in PEERS if name not in installed]
    if options.json:
        report.print_json(ceilings=ceilings, products=results, peers_not_installed=absent)
        return
    report.print_machine(ceilings)
    report.print_products(results)
    if absent:
        print(f"Peers not installed: {', '.join(absent)}")


def _run_conversions(options: argparse.Namespace) -> None:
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
