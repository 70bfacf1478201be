"""The projection and models suites."""

import argparse
from dataclasses import replace
from pathlib import Path

from cubemm.bench.ceilings import Ceilings
from cubemm.bench.peers import PACKAGES, Peer, installed_names
from cubemm.bench.products import OWN_NAMES, Grid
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
    group.add_argument(
        "--ggml",
        action="append",
        metavar="NAME=PATH",
        help="also time a llama.cpp or ik_llama.cpp build, by its folder or library; repeatable",
    )
    group.add_argument("--unpacked", action="store_true", help="also time mapped, unpacked weights")
    group.add_argument("--max-mib", type=positive, help="drop experts to fit the weights in this")


def _ggml_peers(arguments: list[str]) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path and name.isprintable()):
            raise ValueError(f"--ggml is {argument!r}; expected NAME=PATH")
        if name in (*peers, *OWN_NAMES, "torch"):
            raise ValueError(f"--ggml has the name {name}; expected one that no contender has")
        peers[name] = Peer.ggml(name, Path(path).expanduser())
    return peers


def _peers(options: argparse.Namespace) -> list[Peer]:
    """A build that --ggml names takes the place of an installed peer of that name."""
    builds, names = _ggml_peers(options.ggml or []), options.peers
    if names is None:
        names = installed_names() if options.suite == "projection" else []
    names = [name for name in dict.fromkeys(names) if name not in builds]
    check_peers(names, installed_names())
    return [*map(Peer.installed, names), *builds.values()]


def run(options: argparse.Namespace) -> None:
    grid = replace(
        with_options(_SUITES[options.suite], options),
        peers=_peers(options),
        max_bytes=options.max_mib and options.max_mib * 2**20,
    )
    if options.ggml and "mxfp4" not in grid.formats:
        raise ValueError("--formats lacks mxfp4; expected it with --ggml, which takes no other")
    builds = {
        peer.name: peer.describe() for peer in grid.peers if {*peer.formats} & {*grid.formats}
    }
    samples: list[Ceilings] = []
    results = report.collect(grid.run(samples), grid.case_count)
    ceilings = Ceilings.median_of(samples)
    absent = [name for name in PACKAGES if name not in (*installed_names(), *builds)]
    if options.json:
        bench_report.print_json_with_machine(
            ceilings=ceilings, products=results, peers=builds, peers_not_installed=absent
        )
    else:
        bench_report.print_machine(ceilings)
        bench_report.print_products(results)
        for name, build in builds.items():
            print(f"{name}: {build}")
        if absent and not options.ggml:
            print(f"Peers not installed: {', '.join(absent)}; --ggml takes a build of your own")
    if options.chart:
        from cubemm.bench.charts import draw_products

        draw_products(results, builds, options.chart)
