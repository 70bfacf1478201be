"""Time cubemm beside this machine's ceilings and each installed peer."""

import argparse
import importlib.util
from pathlib import Path

from cubemm.bench.peers import PEERS
from cubemm.cli.options import positive
from cubemm.cli.suites import calls, conversions, moe, products

_SUITES = {
    "projection": (products.run, "gpt-oss-20b's gate/up projection beside the peers (the default)"),
    "models": (products.run, "every model, projection and routing"),
    "moe": (moe.run, "a whole MXFP4 layer beside its two products"),
    "dense": (calls.run_dense, "matmul on random shapes of each class, beside the peers"),
    "sweep": (calls.run_sweep, "every operation, type and interface on random shapes"),
    "conversions": (conversions.run, "quantize, pack, the shortest calls and whole commands"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = "; ".join(f"{name}: {about}" for name, (_, about) in _SUITES.items())
    parser.add_argument("suite", nargs="?", default="projection", choices=_SUITES, help=suites)
    parser.add_argument("--rounds", type=positive, default=5, help="timings to take a median of")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        help="default: those installed, in projection and dense; give no name to time none",
    )
    parser.add_argument(
        "--chart", type=Path, help="an .svg or .png to draw projection or dense in, with matplotlib"
    )
    products.add_arguments(parser)
    calls.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.chart:
        _check_chart(options.chart, options.suite)
    _SUITES[options.suite][0](options)


def _check_chart(file: Path, suite: str) -> None:
    """Before the timings, which a late failure would lose."""
    if suite not in ("projection", "dense"):
        raise ValueError(f"the {suite} suite has no chart; expected projection or dense")
    if file.suffix not in (".svg", ".png") or not file.parent.is_dir():
        raise ValueError(f"the chart is {file}; expected an .svg or .png in a folder that exists")
    if not importlib.util.find_spec("matplotlib"):
        raise ValueError("the chart needs matplotlib; pip install 'cubemm[charts]'")
