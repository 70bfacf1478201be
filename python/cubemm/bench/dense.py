"""The dense suite: matmul on seeded random shapes of each class, beside the peers."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from cubemm.bench.call import DENSE_TYPES, LAYOUTS, Call
from cubemm.bench.calls import (
    INTERFACES,
    PYTHON_INTERFACES,
    log_uniform,
    print_calls,
    time_labelled,
)
from cubemm.bench.peers.dense import DENSE_PACKAGES, DENSE_PEERS
from cubemm.bench.suite import Suite, option, some_of
from cubemm.cli.options import check_peers, positive


class _Sizes:
    """Log-uniform sizes for the shape numbered `index` of `count`."""

    def __init__(self, rng: random.Random, index: int, count: int) -> None:
        self._rng, self._index, self._count = rng, index, count
        self.any = partial(log_uniform, rng)

    def stepped(self, low: int, high: int) -> int:
        """From this shape's own part of the range. The first and last shapes take its ends."""
        position = (self._index + self._rng.random() - 0.5) / max(self._count - 1, 1)
        if self._index in (0, self._count - 1):
            position = self._index / max(self._count - 1, 1)
        return round(low * math.pow(high / low, position))


def _next_prime(start: int) -> int:
    return next(
        n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1))
    )


def _large_weights(s: _Sizes) -> tuple[int, int]:
    return s.any(2048, 8192, 64), s.any(2048, 8192, 64)


def _square(s: _Sizes) -> tuple[int, ...]:
    return (s.stepped(8, 4096),) * 3


def _primes(s: _Sizes) -> tuple[int, ...]:
    side = s.stepped(16, 1500)
    return tuple(_next_prime(s.any(side / 1.5, side * 1.5)) for _ in "mnk")


def _batch(s: _Sizes) -> tuple[int, ...]:
    side = s.stepped(4, 96)
    return (*(s.any(side / 1.5, side * 1.5) for _ in "mnk"), s.any(32, 1024))


# Each gives M, N, K and perhaps the batch.
_CLASSES: dict[str, Callable[[_Sizes], tuple[int, ...]]] = {
    "square": _square,
    "primes": _primes,
    "few-rows": lambda s: (s.stepped(1, 128), *_large_weights(s)),
    "tall-thin": lambda s: (s.any(4096, 65536), s.stepped(4, 128), s.any(16, 256)),
    "deep-k": lambda s: (s.stepped(4, 128), s.any(4, 128), s.any(8192, 131071)),
    "batch": _batch,
    "packed": lambda s: (s.stepped(4, 32), *_large_weights(s)),
}


@dataclass(frozen=True)
class Dense(Suite):
    """matmul on random shapes of each class, beside the peers."""

    seed: int = option(0, "draws other shapes", type=int)
    count: int = option(10, "shapes of each class or operation", type=positive)
    interfaces: Sequence[str] = some_of(INTERFACES, ["numpy", "c++"])
    classes: Sequence[str] = some_of(_CLASSES)
    types: Sequence[str] = some_of(DENSE_TYPES)
    peers: Sequence[str] | None = None
    chart: Path | None = None

    def main(self) -> None:
        installed = [package for package in DENSE_PACKAGES if find_spec(package)]
        packages = installed if self.peers is None else self.peers
        check_peers(packages, installed)
        labelled = {f"{t} {name}": self.draw(t, name) for t in self.types for name in self.classes}
        compared = [interface for interface in self.interfaces if interface in PYTHON_INTERFACES]
        every_call = list(itertools.chain(*labelled.values()))
        peers = [
            name
            for name, peer in DENSE_PEERS.items()
            if compared and peer.package in packages and any(map(peer.takes, every_call))
        ]
        if self.chart and not peers:
            raise ValueError("no peer takes these types and interfaces; expected one for the chart")
        results, ceilings = time_labelled(labelled, self.interfaces, peers, self.rounds)
        self.report(lambda: print_calls(results), ceilings=ceilings, calls=results)
        if self.chart:
            from cubemm.bench.charts import draw_dense

            draw_dense([r for r in results if r.interface == compared[0]], self.chart)

    def draw(self, kind: str, name: str) -> list[Call]:
        """`count` shapes of one class, in all four layouts. Packed weights have only one."""
        rng = random.Random(f"{self.seed} {name}")
        calls: list[Call] = []
        for index in range(self.count):
            m, n, k, *batch = _CLASSES[name](_Sizes(rng, index, self.count))
            call = Call("matmul", kind, kind, m, n, k, math.prod(batch))
            if name == "packed":
                calls.append(replace(call, operation="linear", packed=True))
            else:
                calls += [replace(call, layout=layout) for layout in LAYOUTS]
        return calls
