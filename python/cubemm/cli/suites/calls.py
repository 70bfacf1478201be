"""The dense and sweep suites."""

import argparse
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from statistics import geometric_mean, mode

from cubemm.bench import draws
from cubemm.bench.call import Call
from cubemm.bench.calls import HOPELESS_RATIO, HOPELESS_SECONDS, CallResult, time_labelled
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.interfaces import INTERFACES, PYTHON_INTERFACES, installed_interfaces
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.bench.timing import worst_error
from cubemm.cli import bench_report, report
from cubemm.cli.options import check_peers, positive

# Shorter calls are mostly overhead, which the conversions suite reports.
_LEAST_MICROSECONDS = 100
_WORST_SHOWN = 15
_LOSS = 0.95


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("dense and sweep")
    group.add_argument("--seed", type=int, default=0, help="draws other shapes")
    group.add_argument("--count", type=positive, help="shapes of each class or operation")
    group.add_argument("--interfaces", nargs="+", choices=INTERFACES)
    for name, choices, suite in (
        ("classes", tuple(draws.DENSE_CLASSES), "dense"),
        ("types", draws.DENSE_TYPES, "dense"),
        ("operations", draws.OPERATIONS, "sweep"),
    ):
        group.add_argument(f"--{name}", nargs="+", choices=choices, help=suite)


def run_dense(options: argparse.Namespace) -> None:
    installed = sorted({p.package for p in DENSE_PEERS.values() if find_spec(p.package)})
    packages = installed if options.peers is None else options.peers
    check_peers(packages, installed)
    classes, types = options.classes or [*draws.DENSE_CLASSES], options.types or draws.DENSE_TYPES
    labelled = draws.dense_calls(options.seed, classes, types, options.count or 10)
    interfaces = options.interfaces or ["numpy", "c++"]
    compared = [interface for interface in interfaces if interface in PYTHON_INTERFACES]
    every_call = list(itertools.chain(*labelled.values()))
    peers = [
        name
        for name, peer in DENSE_PEERS.items()
        if compared and peer.package in packages and any(map(peer.takes, every_call))
    ]
    if options.chart and not peers:
        raise ValueError("no peer takes these types and interfaces; expected one for the chart")
    results, ceilings = _time(labelled, interfaces, peers, options)
    _show(results, results, ceilings, options)
    if options.chart:
        from cubemm.bench.charts import draw_dense

        draw_dense([r for r in results if r.interface == compared[0]], options.chart)


def run_sweep(options: argparse.Namespace) -> None:
    operations = options.operations or draws.OPERATIONS
    labelled = draws.sweep_calls(options.seed, operations, options.count or 24)
    results, ceilings = _time(labelled, options.interfaces or installed_interfaces(), [], options)
    _show(results, [r for r in results if r.microseconds > _LEAST_MICROSECONDS], ceilings, options)


def _time(
    labelled: Mapping[str, Sequence[Call]],
    interfaces: Sequence[str],
    peers: Sequence[str],
    options: argparse.Namespace,
) -> tuple[list[CallResult], Ceilings]:
    samples: list[Ceilings] = []
    timed = time_labelled(labelled, interfaces, peers, options.rounds, samples)
    results = list(itertools.chain(*report.collect(timed, len(labelled))))
    return results, Ceilings.median_of(samples)


def _show(
    results: Sequence[CallResult],
    counted: Sequence[CallResult],
    ceilings: Ceilings,
    options: argparse.Namespace,
) -> None:
    if options.json:
        bench_report.print_json_with_machine(ceilings=ceilings, calls=results)
        return
    bench_report.print_machine(ceilings)
    if not counted:
        print(f"No call took over {_LEAST_MICROSECONDS} microseconds.")
        return
    groups: dict[tuple[str, str], list[CallResult]] = {}
    for result in counted:
        groups.setdefault((result.label, result.interface), []).append(result)
    for interface in dict.fromkeys(result.interface for result in counted):
        groups["all", interface] = [result for result in counted if result.interface == interface]
    groups["all", "all"] = list(counted)
    report.print_table(
        [
            {"calls": label, "interface": interface} | _summary(group)
            for (label, interface), group in groups.items()
        ]
    )
    hopeless = {(peer, result.call) for result in counted for peer in result.hopeless_peers}
    for peer, count in Counter(peer for peer, _ in hopeless).items():
        print(
            f"{peer} was not timed on {count} calls that would take it over "
            f"{HOPELESS_SECONDS} s and {HOPELESS_RATIO} times cubemm's time."
        )
    print("The worst calls:")
    worst = sorted(counted, key=lambda result: (result.ratio or math.inf, result.roofline_share))
    report.print_table(
        [
            {"call": result.call, "interface": result.interface}
            | {"microseconds": f"{result.microseconds:.1f}"}
            | {"roofline": f"{result.roofline_share:.0%}", "error": f"{result.error:.0e}"}
            | (
                {"peer": result.best_peer, "its time\nover ours": f"{result.ratio:.2f}x"}
                if result.ratio
                else {}
            )
            for result in worst[:_WORST_SHOWN]
        ]
    )


def _summary(results: Sequence[CallResult]) -> dict[str, str]:
    """Geometric means. A call that the caches speed up counts as no more than its roofline."""
    shares = [min(result.roofline_share, 1) for result in results]
    summary = {
        "cases": str(len(results)),
        "roofline\nmean": f"{geometric_mean(shares):.0%}",
        "roofline\nlowest": f"{min(shares):.0%}",
        "largest\nerror": f"{worst_error(result.error for result in results):.0e}",
    }
    if ratios := [result.ratio for result in results if result.ratio]:
        summary |= {
            "best peer's time\nover ours, mean": f"{geometric_mean(ratios):.2f}x",
            "lowest": f"{min(ratios):.2f}x",
            f"cases under\n{_LOSS}x": str(sum(ratio < _LOSS for ratio in ratios)),
            "most often\nthe best peer": mode(r.best_peer for r in results if r.best_peer),
            "peer's\nerror": f"{worst_error(result.peer_error or 0 for result in results):.0e}",
        }
    return summary
