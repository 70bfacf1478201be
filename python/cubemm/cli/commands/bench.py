"""Time cubemm beside this machine's ceilings and each installed peer."""

import argparse
import functools
from dataclasses import fields

from cubemm.bench import awkward, conversions, dense, llama, moe, products, real, suite, sweep

_SUITES: dict[str, type[suite.Suite]] = {
    "projection": products.Projection,
    "models": products.Models,
    "moe": moe.Moe,
    "real": real.Real,
    "awkward": awkward.Awkward,
    "dense": dense.Dense,
    "sweep": sweep.Sweep,
    "conversions": conversions.Conversions,
    "llama": llama.Llama,
}


def _takers(option: str) -> list[str]:
    return [name for name, kind in _SUITES.items() if option in (f.name for f in fields(kind))]


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = " ".join(f"{name}: {kind.__doc__}" for name, kind in _SUITES.items())
    parser.add_argument("suite", nargs="?", default="projection", choices=_SUITES, help=suites)
    kinds: list[type[suite.Suite]] = [products.Grid, *_SUITES.values()]
    declared = {f.name: f.metadata for kind in kinds for f in fields(kind) if f.metadata}
    group = functools.cache(parser.add_argument_group)
    for option, arguments in declared.items():
        group(", ".join(_takers(option))).add_argument(_flag(option), **arguments)


def run(options: argparse.Namespace) -> None:
    given = {}
    for option, value in vars(options).items():
        takers = _takers(option)
        if options.suite in takers and value is not None:
            given[option] = value
        elif value and takers:
            expected = " or ".join(takers)
            raise ValueError(
                f"the {options.suite} suite has no {_flag(option)}; expected {expected}"
            )
    if options.chart:
        suite.check_chart(options.chart)
    _SUITES[options.suite](**given).main()
