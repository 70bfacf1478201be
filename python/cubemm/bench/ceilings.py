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
        """Of the fastest instruction that is exact for these types."""
        return self.peaks[cubemm.kernel_name(x, w, activations)]
