"""The machine's limits, sampled between timings because they drift on shared machines."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

import cubemm
from cubemm import _core
from cubemm._arrays import Array

# Types by what holds their elements exactly, with any block scale set aside.
_SMALL_INTEGERS = {"mxfp4", "mxfp4_e1m2", "gguf_mxfp4"}
_INTEGERS = {*_SMALL_INTEGERS, "mxint8", "q8_0", "int8"}
_FIT_BFLOAT16 = {*_INTEGERS, "mxfp8", "mxfp8_e5m2", "bfloat16"}


@functools.cache
def _beyond_the_caches() -> Iterator[Array]:
    return itertools.cycle(np.split(np.ones(2**30, np.uint8), 4))


def _read_memory() -> float:
    return _core.measure_bandwidth(next(_beyond_the_caches()))


def evict_caches() -> None:
    """Also leaves the threads awake."""
    _read_memory()


@dataclass(frozen=True)
class Ceilings:
    peaks: dict[str, float]
    """Operations per second, by kernel."""
    bandwidth: float
    """Bytes read per second."""

    @classmethod
    def sample(cls) -> "Ceilings":
        bandwidth = _read_memory()
        return cls({name: _core.measure_peak(name) for name in cubemm.info()["kernels"]}, bandwidth)

    @classmethod
    def median_of(cls, samples: list["Ceilings"]) -> "Ceilings":
        peaks = {name: median(s.peaks[name] for s in samples) for name in samples[0].peaks}
        return cls(peaks, median(s.bandwidth for s in samples))

    def peak_for(self, x: str, w: str, activations: str | None) -> float:
        """Of the fastest instruction that is exact for these types, whichever kernel runs."""
        operands = {activations or x, w}
        return max(peak for kernel, peak in self.peaks.items() if _is_exact(kernel, operands))


def _is_exact(kernel: str, operands: set[str]) -> bool:
    """A kernel's name ends with the type that its instruction multiplies."""
    if kernel.endswith("_fp32"):
        return True
    if kernel.endswith("_bf16"):
        return operands <= _FIT_BFLOAT16
    if kernel.endswith(("_int16", "_dense_int8")):
        return operands <= _INTEGERS
    if kernel.endswith("_int8"):
        # Without a dense int8 kernel beside it, it adds in 16 bits, which 8-bit pairs overflow.
        return operands <= _INTEGERS and bool(operands & _SMALL_INTEGERS)
    raise ValueError(f"the kernel is {kernel}; expected a name that ends with its operands' type")
