"""The conversions suite: quantize and pack beside a memory copy, and the cost of small jobs."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import cubemm
from cubemm._arrays import Array, numpy_type
from cubemm.bench.harness import median_ratio, seconds_for, take_turns
from cubemm.bench.suite import Suite
from cubemm.cli.report import collect, print_table

_SIDES = (8, 2048)


@dataclass(frozen=True)
class ConversionResult:
    operation: str
    gbps: float
    """Bytes read plus bytes written, per second. The output is freshly allocated."""
    copy_gbps: float
    """The same for a threaded copy between two arrays that are already in memory."""
    share_of_copy: float

    def row(self) -> dict[str, str]:
        rates = {"GB/s": f"{self.gbps:.1f}", "copy GB/s": f"{self.copy_gbps:.1f}"}
        return {"operation": self.operation, **rates, "share": f"{self.share_of_copy:.0%}"}


@dataclass(frozen=True)
class OverheadResult:
    call: str
    microseconds: float

    def row(self) -> dict[str, str]:
        return {"call": self.call, "microseconds": f"{self.microseconds:.2f}"}


@dataclass(frozen=True)
class CommandResult:
    command: str
    milliseconds: float
    product_milliseconds: float | None
    """The part that `cubemm matmul` reports for its one call, on files that it has just mapped."""

    def row(self) -> dict[str, str]:
        row = {"command": f"cubemm {self.command}", "ms": f"{self.milliseconds:.0f}"}
        if self.product_milliseconds:
            row["of which product"] = f"{self.product_milliseconds:.2f}"
        return row


@dataclass(frozen=True)
class Conversions(Suite):
    """quantize, pack, the shortest calls and whole commands."""

    def main(self) -> None:
        conversions = collect(time_conversions(self.rounds))
        overheads = collect(time_overheads(self.rounds))
        commands = collect(time_commands(self.rounds))

        def print_tables() -> None:
            for results in (conversions, overheads, commands):
                print_table([result.row() for result in results])

        self.report(print_tables, conversions=conversions, overheads=overheads, commands=commands)


def time_conversions(rounds: int) -> Iterator[ConversionResult]:
    matrix = np.random.default_rng(0).standard_normal((5760, 2880), np.float32)
    source, target = np.ones(2**29, np.uint8), np.ones(2**29, np.uint8)
    threads = cubemm.get_num_threads()

    def beside_copy(name: str, convert: Callable[[], Array], bytes_in: int) -> ConversionResult:
        moved = bytes_in + convert().nbytes
        with ThreadPoolExecutor(threads) as pool:
            parts = np.array_split(target, threads), np.array_split(source, threads)
            copy = partial(seconds_for, lambda: list(pool.map(np.copyto, *parts)))
            turns = {
                "copy": lambda _: 2 * source.nbytes / copy() / 1e9,
                "convert": lambda _: moved / seconds_for(convert) / 1e9,
            }
            copy_rates, rates = take_turns(turns, range(rounds)).values()
        share = median_ratio(rates, copy_rates)
        return ConversionResult(name, median(rates), median(copy_rates), share)

    for kind in (np.float32, numpy_type("bfloat16")):
        x = np.tile(matrix.astype(kind), (16, 1, 1))
        for format in ("mxfp4", "mxfp8"):
            name = f"quantize {x.dtype} to {format}"
            yield beside_copy(name, partial(cubemm.quantize, x, format), x.nbytes)
    for format in ("mxfp4", "mxfp8"):
        w = cubemm.quantize(np.broadcast_to(matrix, (32, *matrix.shape)), format)
        yield beside_copy(f"pack {format}", partial(cubemm.pack, w), w.nbytes)


def time_overheads(rounds: int) -> Iterator[OverheadResult]:
    """One row, K = 32 and N = 16, with the result allocated by the call."""
    kinds: dict[str, Callable[[Array], Array]] = {"NumPy": np.asarray}
    if importlib.util.find_spec("torch"):
        kinds["PyTorch"] = importlib.import_module("torch").from_numpy
    for library, convert in kinds.items():
        x, offs = convert(np.ones((1, 32), np.float32)), convert(np.array([0, 1]))
        w = cubemm.quantize(convert(np.ones((2, 16, 32), np.float32)), "mxfp4")
        calls = {
            "linear, packed": partial(cubemm.linear, x, cubemm.pack(w[0])),
            "linear, unpacked": partial(cubemm.linear, x, w[0]),
            "grouped_linear, packed": partial(cubemm.grouped_linear, x, cubemm.pack(w), offs),
        }
        for name, call in calls.items():
            seconds = median(timeit.repeat(call, number=10_000, repeat=rounds)) / 10_000
            yield OverheadResult(f"{name}, {library}", seconds * 1e6)


def _run(command: str, folder: str) -> tuple[float, float | None]:
    arguments = [sys.executable, "-m", "cubemm", *command.split(), "--json"]
    arguments += ["--threads", str(cubemm.get_num_threads())]
    start = time.perf_counter()
    output = subprocess.run(arguments, cwd=folder, check=True, capture_output=True).stdout
    milliseconds = (time.perf_counter() - start) * 1e3
    return milliseconds, json.loads(output)["milliseconds"] if "matmul" in command else None


def time_commands(rounds: int) -> Iterator[CommandResult]:
    """From the start of each command's process."""
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        for side in _SIDES:
            np.save(Path(folder, f"{side}.npy"), rng.standard_normal((side, side), np.float32))
        products = [f"matmul {side}.npy {side}.npy" for side in _SIDES]
        for command in ("info", "plan 256 256 256", "simulate 256 256 256", *products):
            whole, parts = zip(*(_run(command, folder) for _ in range(rounds)), strict=True)
            yield CommandResult(command, median(whole), parts[0] and median(parts))
