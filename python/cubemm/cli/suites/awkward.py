"""The awkward suite."""

import argparse
import fnmatch
import itertools
from collections.abc import Sequence
from statistics import median

import cubemm
from cubemm._tensor import BLOCK
from cubemm.bench.awkward import AwkwardGrid, AwkwardResult
from cubemm.bench.awkward_data import KINDS
from cubemm.bench.timing import worst_error
from cubemm.cli import bench_report, report
from cubemm.cli.options import positive
from cubemm.cli.suites.grids import with_options

_ROUNDING = "rounding"
_SIDES = range(4 * BLOCK, 8193)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("awkward")
    group.add_argument(
        "--kinds", nargs="+", help=f"names or globs, such as 'w-*' or {_ROUNDING}; default: all"
    )
    group.add_argument("--weights", nargs="+", choices=(*cubemm.FORMATS, "bfloat16", "float32"))
    group.add_argument("--side", type=positive, help=f"N and K; default: {AwkwardGrid.side}")


def run(options: argparse.Namespace) -> None:
    grid = with_options(AwkwardGrid(), options)
    if grid.side not in _SIDES:
        raise ValueError(f"--side is {grid.side}; expected {_SIDES[0]} to {_SIDES[-1]}")
    if "same" in grid.activations and not set(grid.weights) <= set(cubemm.FORMATS):
        raise ValueError("--activations same has dense weights; expected only MX ones in --weights")
    names = _matching(options.kinds or ["*"])
    timed = (list(grid.time_kind(name)) for name in names if name != _ROUNDING)
    results = list(itertools.chain(*report.collect(timed, len(names))))
    roundings = report.collect(grid.time_roundings()) if _ROUNDING in names else []
    if options.json:
        bench_report.print_json_with_machine(awkward=results, roundings=roundings)
    else:
        bench_report.print_processor()
        _print_worst("Time on awkward data over that on ordinary data:", results)
        _print_worst("Time with rounded activations over that of the exact mode:", roundings)
    if wrong := [result for result in results if not (result.share_of_bound or 0) <= 1]:
        raise ValueError(f"{wrong[0].call} is outside the contract's bound on {wrong[0].kind}")


def _matching(patterns: Sequence[str]) -> list[str]:
    names = [*KINDS, _ROUNDING]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise ValueError(f"--kinds has {pattern}; expected a match in {', '.join(names)}")
    return [name for name in names if any(fnmatch.fnmatch(name, p) for p in patterns)]


def _over_target(result: AwkwardResult) -> float:
    return result.timing.ratio / result.target


def _print_worst(title: str, results: Sequence[AwkwardResult]) -> None:
    if not results:
        return
    kinds: dict[str, list[AwkwardResult]] = {}
    for result in results:
        kinds.setdefault(result.kind, []).append(result)
    print(title)
    report.print_table([{"kind": kind} | _summary(cases) for kind, cases in kinds.items()])
    over = sum(_over_target(result) > 1 for result in results)
    print(f"{over} of {len(results)} cases are over their target.")


def _summary(cases: Sequence[AwkwardResult]) -> dict[str, object]:
    worst = max(cases, key=_over_target)
    summary = {
        "median": f"{median(case.timing.ratio for case in cases):.2f}x",
        "cases over\ntarget": sum(_over_target(case) > 1 for case in cases),
        "worst": f"{worst.timing.ratio:.2f}x",
        "its\ntarget": f"{worst.target:.2f}x",
        "its call": worst.call,
    }
    if shares := [case.share_of_bound for case in cases if case.share_of_bound is not None]:
        summary["largest error\nover its bound"] = f"{worst_error(shares):.3f}"
    return summary
