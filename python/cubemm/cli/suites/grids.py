"""The options that several suites share, each of which replaces one axis of a suite's grid."""

import argparse
import dataclasses
from typing import Any, TypeVar

import cubemm
from cubemm.bench.workload import MODELS, PROJECTIONS, ROUTINGS
from cubemm.cli.options import token_count

AnyGrid = TypeVar("AnyGrid", bound=Any)

_AXES = {
    "models": tuple(MODELS),
    "projections": PROJECTIONS,
    "formats": cubemm.FORMATS,
    "inputs": ("bfloat16", "float32"),
    "activations": ("exact", "same", "int8", *cubemm.FORMATS),
    "routings": ROUTINGS,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cases", "Each replaces the suite's own list.")
    for axis, choices in _AXES.items():
        group.add_argument(f"--{axis}", nargs="+", choices=choices)
    group.add_argument("--tokens", nargs="+", type=token_count)


def with_options(grid: AnyGrid, options: argparse.Namespace) -> AnyGrid:
    """`grid` with each field replaced that an option of the same name gives."""
    given = {field.name: vars(options).get(field.name) for field in dataclasses.fields(grid)}
    return dataclasses.replace(grid, **{name: value for name, value in given.items() if value})
