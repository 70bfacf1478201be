"""Time cubemm beside this machine's ceilings and each installed peer."""

import argparse
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cubemm.bench.peers import PACKAGES
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.cli.options import positive
from cubemm.cli.suites import awkward, calls, conversions, grids, moe, products, real


class _Suite(NamedTuple):
    run: Callable[[argparse.Namespace], None]
    about: str
    options: tuple[str, ...] = ()
    """Those that it reads, besides the ones that all suites do."""


_LAYERS = ("models", "activations", "tokens", "max_mib")
_PRODUCTS = (*_LAYERS, "projections", "formats", "routings", "unpacked", "peers", "ggml")
_DATA = ("inputs", "activations", "tokens")
_DRAWS = ("seed", "count", "interfaces")
_SUITES = {
    "projection": _Suite(
        products.run,
        "gpt-oss-20b's gate/up projection beside the peers (the default)",
        (*_PRODUCTS, "chart"),
    ),
    "models": _Suite(products.run, "every model, projection and routing", _PRODUCTS),
    "moe": _Suite(moe.run, "a whole MXFP4 layer beside its two products", _LAYERS),
    "real": _Suite(
        real.run,
        "a trained model's expert layers beside the same shapes on random data",
        (*_DATA, "model", "layers", "formats"),
    ),
    "awkward": _Suite(
        awkward.run,
        "tiny, huge and non-finite values beside ordinary ones, and rounding beside the exact mode",
        (*_DATA, "kinds", "weights", "side"),
    ),
    "dense": _Suite(
        calls.run_dense,
        "matmul on random shapes of each class, beside the peers",
        (*_DRAWS, "classes", "types", "peers", "chart"),
    ),
    "sweep": _Suite(
        calls.run_sweep,
        "every operation, type and interface on random shapes",
        (*_DRAWS, "operations"),
    ),
    "conversions": _Suite(conversions.run, "quantize, pack, the shortest calls and whole commands"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = "; ".join(f"{name}: {suite.about}" for name, suite in _SUITES.items())
    parser.add_argument("suite", nargs="?", default="projection", choices=_SUITES, help=suites)
    parser.add_argument("--rounds", type=positive, default=5, help="timings to take a median of")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=list(dict.fromkeys([*PACKAGES, *(peer.package for peer in DENSE_PEERS.values())])),
        help="default: those installed, in projection and dense; give no name to time none",
    )
    parser.add_argument(
        "--chart", type=Path, help="an .svg or .png to draw projection or dense in, with matplotlib"
    )
    for module in (grids, products, real, awkward, calls):
        module.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    for option, value in vars(options).items():
        takers = [name for name, suite in _SUITES.items() if option in suite.options]
        if value and takers and options.suite not in takers:
            flag = "--" + option.replace("_", "-")
            raise ValueError(
                f"the {options.suite} suite has no {flag}; expected {' or '.join(takers)}"
            )
    if options.chart:
        _check_chart(options.chart)
    _SUITES[options.suite].run(options)


def _check_chart(file: Path) -> None:
    """Before the timings, which take minutes."""
    if file.suffix not in (".svg", ".png") or file.is_dir() or not file.parent.is_dir():
        raise ValueError(f"the chart is {file}; expected an .svg or .png in a folder that exists")
    if not importlib.util.find_spec("matplotlib"):
        raise ValueError("the chart needs matplotlib; pip install 'cubemm[charts]'")
