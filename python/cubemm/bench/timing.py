"""What every benchmark records."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

Runner = Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    error: float


@dataclass(frozen=True)
class Comparison:
    """Medians over pairs of calls."""

    milliseconds: float
    baseline_milliseconds: float
    ratio: float


def seconds_for(call: Runner) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_ratio(seconds: Sequence[float], baseline: Sequence[float]) -> float:
    """Of timings that were taken in turn, so that a drift in the machine's speed cancels."""
    return median(own / other for own, other in zip(seconds, baseline, strict=True))


def compare(pairs: Iterable[tuple[Runner, Runner]], before: Runner = lambda: None) -> Comparison:
    """Times each call beside its baseline, with `before` run untimed ahead of both.

    The two swap places from pair to pair, so that neither gains from going second.
    """
    seconds: tuple[list[float], list[float]] = [], []
    for index, pair in enumerate(pairs):
        for side in (1, 0) if index % 2 else (0, 1):
            before()
            seconds[side].append(seconds_for(pair[side]))
    return Comparison(median(seconds[0]) * 1e3, median(seconds[1]) * 1e3, median_ratio(*seconds))


def worst_error(errors: Iterable[float]) -> float:
    """Keeps a NaN, which `max` may drop."""
    return float(np.max(list(errors)))
