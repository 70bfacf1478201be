"""Multiply operands from .npy, safetensors or GGUF files."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array, dtype_name, to_numpy
from cubemm.checkpoint import Checkpoint
from cubemm.cli import report
from cubemm.cli.output import shape_text, staged

_OUTPUTS = (".npy", ".safetensors")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", help="[..., M, K], as FILE.npy or CHECKPOINT[:TENSOR]")
    parser.add_argument("b", help="[..., K, N]; MX weights are [N, K], or [G, N, K] in groups")
    parser.add_argument("-o", "--output", type=Path, help="a .npy or .safetensors file to write")
    parser.add_argument("--linear", action="store_true", help="a dense b holds weights, [N, K]")
    parser.add_argument("--bias", help="[N], or [G, N] in groups")
    groups = parser.add_mutually_exclusive_group()
    groups.add_argument("--offs", type=int, nargs="+", help="the row of a at which each group ends")
    groups.add_argument("--sizes", type=int, nargs="+", help="the rows of a in each group")
    parser.add_argument(
        "--activations", choices=("int8", *cubemm.FORMATS), help="round a to this first"
    )
    parser.add_argument(
        "--out-dtype",
        choices=("float32", "float16", "bfloat16"),
        help="default: float32, or int32 for int8 operands",
    )


def run(options: argparse.Namespace) -> None:
    sources = [source for source in (options.a, options.b, options.bias) if source is not None]
    if "" in sources:
        raise ValueError("an operand is empty; expected FILE.npy or CHECKPOINT[:TENSOR]")
    if options.output:
        _check_output(options, sources)
    a, b, *bias = (_read(source) for source in sources)
    start = time.perf_counter()
    try:
        result = _multiply(a, b, bias[0] if bias else None, options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{options.a} times {options.b}: {error}") from None
    milliseconds = (time.perf_counter() - start) * 1e3
    result = to_numpy(result)
    if options.output:
        with staged(options.output) as draft:
            _write(result, draft)
    if options.json:
        figures = {"shape": result.shape, "dtype": str(result.dtype), "milliseconds": milliseconds}
        report.print_json(figures)
        return
    print(f"{shape_text(result.shape)} {result.dtype} in {milliseconds:.2f} ms")
    if not options.output:
        print(result)


def _split(source: str) -> tuple[str, str | None]:
    """A path may hold a colon too."""
    if ":" not in source or Path(source).exists():
        return source, None
    path, _, tensor = source.rpartition(":")
    return path, tensor


def _check_output(options: argparse.Namespace, sources: list[str]) -> None:
    output: Path = options.output
    if output.suffix not in _OUTPUTS or output.is_dir():
        raise ValueError(f"the output is {output}; expected a {' or '.join(_OUTPUTS)} file")
    if output.suffix == ".npy" and options.out_dtype == "bfloat16":
        raise ValueError(f"{output} cannot hold bfloat16; expected a .safetensors file")
    inputs = {Path(_split(source)[0]).resolve() for source in sources}
    places = {output.resolve(), *([output.parent.resolve()] if output.suffix != ".npy" else [])}
    if output.exists() and inputs & places:
        raise ValueError(f"{output} is an input; expected another file for the output")


def _read(source: str) -> Any:
    path, name = _split(source)
    if path.lower().endswith(".npy"):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"{path} is truncated or not a .npy of numbers: {error}") from None
    checkpoint = Checkpoint(path)
    if name is None and len(checkpoint) != 1:
        example = next(iter(checkpoint), "TENSOR")
        raise ValueError(f"{path} has {len(checkpoint)} tensors; name one, as in {path}:{example}")
    try:
        return checkpoint[name or next(iter(checkpoint))]
    except KeyError as error:
        raise ValueError(error.args[0]) from None


def _multiply(a: Any, b: Any, bias: Array | None, options: argparse.Namespace) -> Array:
    is_integer = not isinstance(a, cubemm.MXTensor) and dtype_name(a.dtype) == "int8"
    shared: dict[str, Any] = {
        "bias": bias,
        "out_dtype": options.out_dtype or (None if is_integer else "float32"),
    }
    holds_rows = options.linear or isinstance(b, cubemm.MXTensor)
    is_grouped = options.offs or options.sizes
    if not (holds_rows or is_grouped or options.activations or isinstance(a, cubemm.MXTensor)):
        return cubemm.matmul(a, b, **shared)
    w = b if holds_rows or b.ndim < 2 else b.swapaxes(-1, -2)
    shared["activations"] = options.activations
    if is_grouped:
        return cubemm.grouped_linear(a, w, options.offs, sizes=options.sizes, **shared)
    return cubemm.linear(a, w, **shared)


def _write(result: Array, file: Path) -> None:
    if file.suffix == ".npy":
        np.save(file, result)
        return
    from safetensors.numpy import save

    file.write_bytes(save({"result": result}))
