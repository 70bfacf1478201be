"""Times quantize and pack beside a memory copy, and the smallest calls."""

import importlib.util
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

import cubemm
from cubemm._arrays import Array, numpy_type
from cubemm.bench.timing import seconds_for


@dataclass(frozen=True)
class ConversionResult:
    operation: str
    gbps: float
    """Bytes read plus bytes written, per second. The output is freshly allocated."""
    copy_gbps: float
    """The same for a threaded copy between two arrays that are already in memory."""
    share_of_copy: float


@dataclass(frozen=True)
class OverheadResult:
    call: str
    microseconds: float


def time_conversions(rounds: int) -> Iterator[ConversionResult]:
    matrix = np.random.default_rng(0).standard_normal((5760, 2880), np.float32)
    source, target = np.ones(2**29, np.uint8), np.ones(2**29, np.uint8)
    threads = cubemm.get_num_threads()

    def beside_copy(name: str, convert: Callable[[], Array], bytes_in: int) -> ConversionResult:
        moved = bytes_in + convert().nbytes
        rates, copy_rates = [], []
        with ThreadPoolExecutor(threads) as pool:
            parts = np.array_split(target, threads), np.array_split(source, threads)
            for _ in range(rounds):
                copy_seconds = seconds_for(lambda: list(pool.map(np.copyto, *parts)))
                copy_rates.append(2 * source.nbytes / copy_seconds / 1e9)
                rates.append(moved / seconds_for(convert) / 1e9)
        share = median(rate / copy for rate, copy in zip(rates, copy_rates, strict=True))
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
