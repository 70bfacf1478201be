"""How one library's expert projection is timed, and cubemm's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm._tensor import Weight
from cubemm.bench.harness import Runner, Timing, seconds_for
from cubemm.bench.workload import Batch, Layer


@dataclass(frozen=True)
class Case:
    layer: Layer
    tokens: int
    routing: str = "even"
    activations: str | None = None

    def batch(self, seed: int) -> Batch:
        return Batch(self.layer, self.tokens, self.routing, seed)


class Contender(Protocol):
    """Holds one layer's weights in its own best form."""

    def prepare(self, batch: Batch, activations: str | None) -> Runner:
        """Sets up the inputs and returns the call to time."""

    def result(self, batch: Batch) -> Array:
        """The last call's output, with its rows grouped by expert."""


Timer = Callable[[Case, Sequence[int]], dict[str, Timing]]
"""Times a case on each of the seeds, for each form that a library can hold the weights in."""


def time_forms(
    forms: Mapping[str, Contender], case: Case, seeds: Sequence[int]
) -> dict[str, Timing]:
    return {form: _time_case(contender, case, seeds) for form, contender in forms.items()}


def _time_case(contender: Contender, case: Case, seeds: Sequence[int]) -> Timing:
    """Times one call on each seed's routing, and checks the last."""
    batches = [case.batch(seed) for seed in seeds]
    # One token wakes the threads without leaving much of the weights in the cache.
    warm_up = contender.prepare(Batch(case.layer, 1, "even", seeds[0] + 2**32), case.activations)
    calls = [contender.prepare(batch, case.activations) for batch in batches]
    warm_up()
    seconds = [seconds_for(call) for call in calls]
    return Timing(seconds, batches[-1].relative_error(contender.result(batches[-1])))


class GroupedLinear:
    """cubemm from NumPy. It allocates a bfloat16 output, or writes float32 to one that exists."""

    def __init__(self, w: Weight, allocates: bool = False) -> None:
        self._w, self._allocates = w, allocates
        self._out = self._y = np.empty((0, 0), np.float32)

    def prepare(self, batch: Batch, activations: str | None) -> Runner:
        x = batch.grouped_x()
        if not self._allocates and len(self._out) < len(x):
            self._out = np.full((len(x), batch.layer.n), np.nan, np.float32)
        out = None if self._allocates else self._out[: len(x)]

        def call() -> None:
            self._y = cubemm.grouped_linear(
                x, self._w, batch.ends, activations=activations, out=out
            )

        return call

    def result(self, batch: Batch) -> Array:
        return self._y
