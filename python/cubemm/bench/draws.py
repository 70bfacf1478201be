"""Seeded random Calls: the dense classes, and a sweep over every operation."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from cubemm import FORMATS
from cubemm.bench.call import CONVERSIONS, TOP_K, Call, bytes_of

FLOATS = ("float32", "bfloat16", "float16")
DENSE_TYPES = (*FLOATS, "int8")
LAYOUTS = ("NN", "NT", "TN", "TT")
_DENSE_ONLY = ("matmul", "grouped_matmul")
OPERATIONS = ("linear", "grouped_linear", "moe", *_DENSE_ONLY, *CONVERSIONS)


class _Sizes:
    """Log-uniform sizes for the shape numbered `index` of `count`."""

    def __init__(self, rng: random.Random, index: int = 0, count: int = 1) -> None:
        self._rng, self._index, self._count = rng, index, count

    def any(self, low: float, high: float, unit: int = 1) -> int:
        return unit * max(1, round(low * (high / low) ** self._rng.random() / unit))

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
DENSE_CLASSES: dict[str, Callable[[_Sizes], tuple[int, ...]]] = {
    "square": _square,
    "primes": _primes,
    "few-rows": lambda s: (s.stepped(1, 128), *_large_weights(s)),
    "tall-thin": lambda s: (s.any(4096, 65536), s.stepped(4, 128), s.any(16, 256)),
    "deep-k": lambda s: (s.stepped(4, 128), s.any(4, 128), s.any(8192, 131071)),
    "batch": _batch,
    "packed": lambda s: (s.stepped(4, 32), *_large_weights(s)),
}


def dense_calls(
    seed: int, classes: Sequence[str], types: Sequence[str], count: int
) -> dict[str, list[Call]]:
    """`count` shapes of each class, in all four layouts. Packed weights have only one."""
    labelled = {}
    for kind, name in itertools.product(types, classes):
        rng = random.Random(f"{seed} {name}")
        calls: list[Call] = []
        for index in range(count):
            m, n, k, *batch = DENSE_CLASSES[name](_Sizes(rng, index, count))
            call = Call("matmul", kind, kind, m, n, k, math.prod(batch))
            if name == "packed":
                calls.append(replace(call, operation="linear", packed=True))
            else:
                calls += [replace(call, layout=layout) for layout in LAYOUTS]
        labelled[f"{kind} {name}"] = calls
    return labelled


def _pairings() -> list[tuple[str, str, str | None]]:
    """x, w and `activations`: every pair of types, and each rounding with each weight format."""
    pairs = itertools.product((*FLOATS, *FORMATS), repeat=2)
    rounded = [(w, to) for w in FORMATS for to in ("int8", *FORMATS)]
    return [
        *((x, w, None) for x, w in [*pairs, ("int8", "int8")]),
        *((x, w, to) for x, (w, to) in zip(itertools.cycle(FLOATS), rounded)),
    ]


def _types_for(operation: str) -> list[tuple[str, str, str | None]]:
    if operation == "quantize":
        return [(x, w, None) for x in FLOATS for w in FORMATS]
    if operation == "pack":
        return [(w, w, None) for w in (*DENSE_TYPES, *FORMATS)]
    if operation in _DENSE_ONLY:
        return [(x, w, to) for x, w, to in _pairings() if x in DENSE_TYPES and w in DENSE_TYPES]
    return [(x, w, to) for x, w, to in _pairings() if operation != "moe" or x != "int8"]


def _draw(rng: random.Random, operation: str, x: str, w: str, activations: str | None) -> Call:
    """Sizes run from tiny to ten times a model's, within what takes a fraction of a second."""
    s = _Sizes(rng)
    while True:
        unit = rng.choice((1, 32, 32))
        m, n, k = s.any(1, 5120), s.any(16, 40960, unit), s.any(32, 40960, unit)
        groups = 1
        if operation in ("grouped_linear", "grouped_matmul", "moe", "pack"):
            groups = s.any(TOP_K, 320)
        elif operation == "matmul" and rng.random() < 0.3:
            groups = s.any(2, 1024)
        call = Call(
            operation,
            *(x, w, 1 if operation in CONVERSIONS else m, n, k, groups),
            layout=rng.choice(LAYOUTS) if operation == "matmul" else "NT",
            packed=operation not in (*_DENSE_ONLY, *CONVERSIONS) and rng.random() < 0.7,
            activations=activations,
        )
        if call.operations <= 2e10 * 4 / max(bytes_of(x), 2) and call.bytes_moved(groups) <= 4e8:
            return call


def sweep_calls(seed: int, operations: Sequence[str], count: int) -> dict[str, list[Call]]:
    """`count` calls of each operation, which go through its types in a random order."""
    labelled = {}
    for operation in operations:
        rng = random.Random(f"{seed} {operation}")
        types = _types_for(operation)
        rng.shuffle(types)
        chosen = itertools.islice(itertools.cycle(types), count)
        labelled[operation] = [_draw(rng, operation, *pairing) for pairing in chosen]
    return labelled
