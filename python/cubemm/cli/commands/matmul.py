"""Multiply operands from NumPy, PyTorch, safetensors or GGUF files."""

import argparse
import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array, dtype_name, to_numpy
from cubemm._tensor import BlockTensor
from cubemm.checkpoint._files import SINGLE
from cubemm.cli import report
from cubemm.cli.operands import Operand
from cubemm.cli.output import printable, shape_text
from cubemm.cli.staging import staged_file

_OUTPUTS = (".npy", ".safetensors")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", help="[..., M, K], as FILE.npy or CHECKPOINT[:TENSOR]")
    parser.add_argument("b", help="[..., K, N]; MX or GGUF weights are [N, K] or [G, N, K]")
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
        _check_output_type(options)
    with staged_file(options.output) if options.output else contextlib.nullcontext() as draft:
        operands = [Operand(source) for source in sources]
        if options.output:
            _check_inputs_survive(options.output, operands)
        a, b = (operand.read() for operand in operands[:2])
        if isinstance(a, cubemm.GGUFTensor):  # the kernels take blocks only as weights
            a = a.dequantize()
        bias = operands[2].read(as_integers=_is_int8(a)) if options.bias else None
        start = time.perf_counter()
        try:
            result = _multiply(a, b, bias, options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{options.a} times {options.b}: {error}") from None
        milliseconds = (time.perf_counter() - start) * 1e3
        result = to_numpy(result)
        if draft:
            _write(result, draft, options.output.suffix)
    for operand in operands:
        if operand.was_rounded:
            print(f"cubemm: {printable(operand.source)} was rounded to float32", file=sys.stderr)
    if options.json:
        figures = {"shape": result.shape, "dtype": str(result.dtype), "milliseconds": milliseconds}
        report.print_json(figures)
        return
    print(f"{shape_text(result.shape)} {result.dtype} in {milliseconds:.2f} ms")
    if not options.output:
        print(result)


def _check_output_type(options: argparse.Namespace) -> None:
    output: Path = options.output
    if output.suffix not in _OUTPUTS or output.is_dir():
        raise ValueError(f"the output is {output}; expected a {' or '.join(_OUTPUTS)} file")
    if output.suffix == ".npy" and options.out_dtype == "bfloat16":
        raise ValueError(f"{output} cannot hold bfloat16; expected a .safetensors file")


def _check_inputs_survive(output: Path, operands: list[Operand]) -> None:
    for checkpoint in (operand.checkpoint for operand in operands):
        files = list(checkpoint.files)
        if checkpoint.path.is_dir():
            files += filter(Path.exists, checkpoint.path.glob("*.safetensors"))
        if output.exists() and any(output.samefile(file) for file in files):
            raise ValueError(f"{output} is an input; expected another file for the output")
        if checkpoint.path.is_dir() and output.resolve() == (checkpoint.path / SINGLE).resolve():
            raise ValueError(
                f"{output} would be read in place of the weights in {checkpoint.path}; "
                "expected another file for the output"
            )


def _is_int8(operand: Any) -> bool:
    return not isinstance(operand, BlockTensor) and dtype_name(operand.dtype) == "int8"


def _multiply(a: Any, b: Any, bias: Array | None, options: argparse.Namespace) -> Array:
    shared: dict[str, Any] = {
        "bias": bias,
        "out_dtype": options.out_dtype or (None if _is_int8(a) else "float32"),
    }
    holds_rows = options.linear or isinstance(b, BlockTensor)
    is_grouped = options.offs or options.sizes
    if not (holds_rows or is_grouped or options.activations or isinstance(a, cubemm.MXTensor)):
        return cubemm.matmul(a, b, **shared)
    w = b if holds_rows or b.ndim < 2 else b.swapaxes(-1, -2)
    shared["activations"] = options.activations
    if is_grouped:
        return cubemm.grouped_linear(a, w, options.offs, sizes=options.sizes, **shared)
    return cubemm.linear(a, w, **shared)


def _write(result: Array, file: Path, suffix: str) -> None:
    if suffix == ".npy":
        with file.open("wb") as stream:
            np.save(stream, result)
        return
    from safetensors.numpy import save

    file.write_bytes(save({"result": result}))
