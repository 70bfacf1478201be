"""The timing loop of every suite.

A shared machine's speed can halve within seconds. So contenders take turns in short rounds, and a
ratio is the median of the rounds' ratios.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

import numpy as np

from cubemm.bench.ceilings import Ceilings

Key = TypeVar("Key")
Round = TypeVar("Round")
Result = TypeVar("Result")
Runner = Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    error: float
    """Relative to the float64 result."""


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


def take_turns(
    contenders: Mapping[Key, Callable[[Round], Result]],
    rounds: Iterable[Round],
    *,
    before: Runner = lambda: None,
    swap: bool = False,
    samples: list[Ceilings] | None = None,
) -> dict[Key, list[Result]]:
    """Calls every contender with each item of `rounds`, and returns each one's results.

    `before` runs ahead of every turn. `swap` reverses the order in odd rounds, so that none gains
    from its place. `samples` gains a measurement of the ceilings at the start of each round.
    """
    results: dict[Key, list[Result]] = {name: [] for name in contenders}
    for index, item in enumerate(rounds):
        if samples is not None:
            samples.append(Ceilings.sample())
        for name in reversed(results) if swap and index % 2 else results:
            before()
            results[name].append(contenders[name](item))
    return results


def compare(pairs: Iterable[tuple[Runner, Runner]], before: Runner = lambda: None) -> Comparison:
    """Times each call beside its baseline, the two swapping places from pair to pair."""
    sides = {"own": lambda pair: seconds_for(pair[0]), "base": lambda pair: seconds_for(pair[1])}
    own, baseline = take_turns(sides, pairs, before=before, swap=True).values()
    return Comparison(median(own) * 1e3, median(baseline) * 1e3, median_ratio(own, baseline))


def join_rounds(rounds: Sequence[Mapping[Key, Timing]]) -> dict[Key, Timing]:
    """For each key, the times of all rounds in order and the worst of their errors."""
    return {
        key: Timing(
            [seconds for timings in rounds for seconds in timings[key].seconds],
            worst_error(timings[key].error for timings in rounds),
        )
        for key in rounds[0]
    }


def median_ratio(seconds: Sequence[float], baseline: Sequence[float]) -> float:
    """Of timings that were taken in turn, so that a drift in the machine's speed cancels."""
    return median(own / other for own, other in zip(seconds, baseline, strict=True))


def worst_error(errors: Iterable[float]) -> float:
    """Keeps a NaN, which `max` may drop."""
    return float(np.max(list(errors)))
