"""What `plan` and `simulate` share: the problem's options, and printing a plan."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from cubemm import cube
from cubemm.cli.staging import staged_file

_FLOATS = ("float16", "bfloat16", "float32")
_OPERANDS = (*_FLOATS, "int8", "mxfp4", "mxfp4_e1m2", "mxfp8", "mxfp8_e5m2")
_LAYOUTS = ("nd", "dn", "nz", "zn")
_PIPES = {"MTE2": "GM to L1", "MTE1": "L1 to L0", "M": "multiply", "FIX": "L0C to GM"}


def _integers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 100,0,28") from None


def _settings(text: str) -> list[tuple[str, float]]:
    settings: list[tuple[str, float]] = []
    for part in text.split(","):
        name, _, value = part.partition("=")
        try:
            number = float(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{part!r} is not NAME=NUMBER") from None
        settings.append((name.strip(), int(number) if number.is_integer() else number))
    return settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in "mnk":
        parser.add_argument(name, type=int, metavar=name.upper())
    add = parser.add_argument
    add("--dtype", choices=_OPERANDS, default="float16", help="of A and B (default: float16)")
    add("--b-dtype", choices=_OPERANDS, metavar="TYPE", help="of B, if it is another MX format")
    add("--out-dtype", choices=(*_FLOATS, "int32"), help="default: A's, float32 for MX, or int32")
    add("--bias-dtype", choices=(*_FLOATS, "int32"), help="add a bias of this type")
    add("--a-layout", choices=_LAYOUTS, default="nd", help="dn and zn are transposed")
    add("--b-layout", choices=_LAYOUTS, default="nd")
    add("--activation", choices=("relu", "gelu", "silu"))
    add("--batch", type=int, default=1)
    groups = parser.add_mutually_exclusive_group()
    groups.add_argument("--sizes", type=_integers, metavar="A,B,...", help="groups, as counts")
    groups.add_argument("--offs", type=_integers, metavar="A,B,...", help="groups, as their ends")
    add("--group-axis", choices=("m", "k"), default="m", help="what groups split (default: m)")
    add("--chip", choices=cube.CHIPS, help="default: 910b2, or 950 for MX types")
    settings: dict[str, Any] = {"type": _settings, "action": "extend", "metavar": "NAME=N,..."}
    add("--figure", default=[], help="replace the chip's figures, such as cores=20", **settings)
    add(
        "--param", default=[], help="fix Params, such as baseM=128; others are searched", **settings
    )
    add("--svg", type=Path, metavar="FILE", help="draw the tiles by core and order")


def plan(options: argparse.Namespace) -> cube.Plan:
    fields = dataclasses.fields(cube.Problem)
    problem = cube.Problem(**{field.name: getattr(options, field.name) for field in fields})
    try:
        chip = cube.chip(options.chip or problem.default_chip, **dict(options.figure))
        return cube.plan(problem, chip, **dict(options.param))
    except TypeError as error:  # here, a wrong mix of the user's options
        raise ValueError(str(error)) from None


def write(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    with staged_file(path) as draft:
        draft.write_bytes(content)


def as_json(plan: cube.Plan, estimate: cube.Estimate) -> dict[str, Any]:
    return {
        "problem": dataclasses.asdict(plan.problem),
        "chip": plan.chip,
        "params": plan.params,
        "tiles": plan.tile_count,
        "buffers": {name: use._asdict() for name, use in plan.buffers.items()},
        "estimate": dataclasses.asdict(estimate),
    }


def print_plan(plan: cube.Plan, estimate: cube.Estimate) -> None:
    problem, cores = plan.problem, plan.chip["cores"]
    print(
        f"{problem.m} x {problem.n} x {problem.k} {problem.dtype} on {plan.chip['name']}: "
        f"{plan.tile_count} tiles on {min(plan.tile_count, cores)} of {cores} cores\n\nParams"
    )
    settings = [f"{name}={value}" for name, value in plan.params.items()]
    for first in range(0, len(settings), 6):
        print(" ", "  ".join(settings[first : first + 6]))
    print("\nBuffers, in bytes")
    for name, (used, capacity) in plan.buffers.items():
        print(f"  {name:15} {used:7} of {capacity:7} {used / capacity:5.0%}")
    print(
        f"\nEstimate (not a measurement): {estimate.seconds * 1e6:.1f} us, "
        f"{estimate.tflops:.1f} TFLOP/s"
    )
    for pipe, seconds in estimate.busy_seconds.items():
        note = "  <- bottleneck" if pipe == estimate.bottleneck and seconds else ""
        share = seconds / estimate.seconds if seconds else 0
        print(f"  {pipe:5} {_PIPES[pipe]:9} {seconds * 1e6:10.1f} us busy {share:5.0%}{note}")
    print(f"  {'launch':15} {plan.chip['launch_seconds'] * 1e6:10.1f} us")
