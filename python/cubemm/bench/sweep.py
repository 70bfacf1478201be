"""The sweep suite: seeded random calls of every operation, beside the roofline."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from cubemm import FORMATS, GGUF_FORMATS
from cubemm.bench.call import CONVERSIONS, DENSE_TYPES, FLOATS, LAYOUTS, TOP_K, Call
from cubemm.bench.calls import INTERFACES, log_uniform, print_calls, time_labelled
from cubemm.bench.suite import Suite, some_of
from cubemm.bench.tensors import bytes_of

_DENSE_ONLY = ("matmul", "grouped_matmul")
OPERATIONS = ("linear", "grouped_linear", "moe", *_DENSE_ONLY, *CONVERSIONS)
# Shorter calls are mostly overhead, which the conversions suite reports.
_LEAST_MICROSECONDS = 100


@dataclass(frozen=True)
class Sweep(Suite):
    """Every operation, type and interface on random shapes."""

    seed: int = 0
    count: int = 24
    interfaces: Sequence[str] = ()
    operations: Sequence[str] = some_of(OPERATIONS)
    formats: Sequence[str] = FORMATS
    """Of the quantised weights. The dense types are always drawn too."""

    def main(self) -> None:
        labelled = {operation: self.draw(operation) for operation in self.operations}
        installed = [name for name in INTERFACES if name != "pytorch" or find_spec("torch")]
        results, ceilings = time_labelled(labelled, self.interfaces or installed, [], self.rounds)

        def print_tables() -> None:
            if counted := [r for r in results if r.microseconds > _LEAST_MICROSECONDS]:
                print_calls(counted)
            else:
                print(f"No call took over {_LEAST_MICROSECONDS} microseconds.")

        self.report(print_tables, ceilings=ceilings, calls=results)

    def draw(self, operation: str) -> list[Call]:
        """`count` calls, which go through the operation's types in a random order."""
        rng = random.Random(f"{self.seed} {operation}")
        types = _types_for(operation, self.formats)
        rng.shuffle(types)
        chosen = itertools.islice(itertools.cycle(types), self.count)
        return [_draw(rng, operation, *pairing) for pairing in chosen]


def _pairings(formats: Sequence[str]) -> list[tuple[str, str, str | None]]:
    """x, w and `activations`: every pair of types, and each rounding with each weight format."""
    pairs = itertools.product((*FLOATS, *FORMATS), (*FLOATS, *formats))
    rounded = [(w, to) for w in formats for to in ("int8", *FORMATS)]
    return [
        *((x, w, None) for x, w in [*pairs, ("int8", "int8")]),
        *((x, w, to) for x, (w, to) in zip(itertools.cycle(FLOATS), rounded)),
    ]


def _types_for(operation: str, formats: Sequence[str]) -> list[tuple[str, str, str | None]]:
    if operation == "quantize":
        return [(x, w, None) for x in FLOATS for w in FORMATS]
    if operation == "pack":
        return [(w, w, None) for w in (*DENSE_TYPES, *formats)]
    if operation in _DENSE_ONLY:
        return [
            (x, w, to) for x, w, to in _pairings(formats) if x in DENSE_TYPES and w in DENSE_TYPES
        ]
    return [(x, w, to) for x, w, to in _pairings(formats) if operation != "moe" or x != "int8"]


def _draw(rng: random.Random, operation: str, x: str, w: str, activations: str | None) -> Call:
    """Sizes run from tiny to ten times a model's, within what takes a fraction of a second."""
    size = partial(log_uniform, rng)
    while True:
        unit = 32 if w in GGUF_FORMATS else rng.choice((1, 32, 32))  # GGUF has whole blocks
        m, n, k = size(1, 5120), size(16, 40960, unit), size(32, 40960, unit)
        groups = 1
        if operation in ("grouped_linear", "grouped_matmul", "moe", "pack"):
            groups = size(TOP_K, 320)
        elif operation == "matmul" and rng.random() < 0.3:
            groups = size(2, 1024)
        call = Call(
            operation,
            *(x, w, 1 if operation in CONVERSIONS else m, n, k, groups),
            layout=rng.choice(LAYOUTS) if operation == "matmul" else "NT",
            packed=operation not in (*_DENSE_ONLY, *CONVERSIONS) and rng.random() < 0.7,
            activations=activations,
        )
        if call.operations <= 2e10 * 4 / max(bytes_of(x), 2) and call.bytes_moved(groups) <= 4e8:
            return call
