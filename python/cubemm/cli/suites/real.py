"""The real suite."""

import argparse
import itertools
from collections.abc import Sequence
from statistics import median

from cubemm.bench.real import TARGET, RealCheck, RealGrid, RealResult, Setting
from cubemm.bench.timing import worst_error
from cubemm.cli import bench_report, report
from cubemm.cli.suites.grids import with_options

_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("real")
    group.add_argument("--model", help=f"a transformers MoE, by folder or name; default: {_MODEL}")
    group.add_argument("--layers", nargs="+", type=int, help="counted from 0; default: all")


def run(options: argparse.Namespace) -> None:
    from cubemm.bench.capture import capture

    grid, model = with_options(RealGrid(), options), options.model or _MODEL
    layers = capture(model, max(grid.tokens))
    chosen = options.layers or range(len(layers))
    if absent := [index for index in chosen if index not in range(len(layers))]:
        raise ValueError(f"--layers has {absent[0]}; expected 0 to {len(layers) - 1}")
    timed = (grid.time(index, *layers[index], options.rounds) for index in chosen)
    results = list(itertools.chain(*report.collect(timed, len(chosen))))
    checked = (grid.check(index, *layers[index]) for index in chosen)
    checks = list(itertools.chain(*report.collect(checked, len(chosen))))
    if options.json:
        bench_report.print_json_with_machine(model=model, layers=results, checks=checks)
    else:
        bench_report.print_processor()
        _print_ratios(results)
        _print_checks(checks)
    if wrong := [check for check in checks if not check.errors.matches]:
        raise ValueError(
            f"layer {wrong[0].layer} does not match float64 ({_name(wrong[0].setting)})"
        )


def _name(setting: Setting) -> str:
    return f"{setting.format}, {setting.x} x, {setting.activations or 'exact'}"


def _print_ratios(results: Sequence[RealResult]) -> None:
    rows: dict[object, dict[str, object]] = {}
    columns: dict[str, list[RealResult]] = {}
    for result in results:
        heading = f"{_name(result.setting)}, {result.tokens} tokens".replace(", ", "\n")
        rows.setdefault(result.layer, {})[heading] = f"{result.ratio:.2f}x"
        columns.setdefault(heading, []).append(result)
    for heading, column in columns.items():
        summary = {
            "median": f"{median(r.ratio for r in column):.2f}x",
            "worst": f"{max(r.ratio for r in column):.2f}x",
            "worst batch": f"{max(max(r.batch_ratios) for r in column):.2f}x",
            "random data": f"{median(r.random_milliseconds for r in column):.2f} ms",
        }
        for name, figure in summary.items():
            rows.setdefault(name, {})[heading] = figure
    print("A layer's time on its real weights and activations, over that on random data:")
    report.print_table([{"layer": layer} | row for layer, row in rows.items()])
    over = sum(result.ratio > TARGET for result in results)
    print(f"{over} of {len(results)} cases are over the target of {TARGET}x.")


def _print_checks(checks: Sequence[RealCheck]) -> None:
    rows = []
    for setting in dict.fromkeys(check.setting for check in checks):
        errors = [check.errors for check in checks if check.setting == setting]
        rows.append(
            {
                "against float64": _name(setting),
                "gate/up error\nover its bound": f"{worst_error(e.gate_up for e in errors):.3f}",
                "down error\nover its bound": f"{worst_error(e.down for e in errors):.3f}",
                "layer's error,\nworst token": f"{worst_error(e.layer for e in errors):.0e}",
            }
        )
    report.print_table(rows)
