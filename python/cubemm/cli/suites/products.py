"""The projection and models suites."""

import argparse
from dataclasses import replace

from cubemm.bench.ceilings import Ceilings
from cubemm.bench.peers import PEERS
from cubemm.bench.products import Grid
from cubemm.bench.workload import MODELS, PROJECTIONS, ROUTINGS
from cubemm.cli import bench_report, report
from cubemm.cli.options import check_peers, positive
from cubemm.cli.suites.grids import with_options

_SUITES = {
    "projection": Grid(activations=("exact", "int8")),
    "models": Grid(tuple(MODELS), PROJECTIONS, ("mxfp4", "mxfp8"), ("exact", "same"), ROUTINGS),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("projection, models and moe")
    group.add_argument("--unpacked", action="store_true", help="also time mapped, unpacked weights")
    group.add_argument("--max-mib", type=positive, help="drop experts to fit the weights in this")


def run(options: argparse.Namespace) -> None:
    installed = [name for name, peer in PEERS.items() if peer.is_installed()]
    peers = options.peers
    if peers is None:
        peers = installed if options.suite == "projection" else []
    check_peers(peers, installed)
    grid = replace(
        with_options(_SUITES[options.suite], options),
        peers=peers,
        max_bytes=options.max_mib and options.max_mib * 2**20,
    )
    samples: list[Ceilings] = []
    results = report.collect(grid.run(samples), grid.case_count)
    ceilings = Ceilings.median_of(samples)
    absent = [name for name in PEERS if name not in installed]
    if options.json:
        bench_report.print_json_with_machine(
            ceilings=ceilings, products=results, peers_not_installed=absent
        )
    else:
        bench_report.print_machine(ceilings)
        bench_report.print_products(results)
        if absent:
            print(f"Peers not installed: {', '.join(absent)}")
    if options.chart:
        from cubemm.bench.charts import draw_products

        draw_products(results, options.chart)
