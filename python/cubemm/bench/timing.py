"""What every benchmark records."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    error: float


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def worst_error(errors: Iterable[float]) -> float:
    """Keeps a NaN, which `max` may drop."""
    return float(np.max(list(errors)))
