"""Times a whole MoE call beside its two products."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

import cubemm
from cubemm._tensor import Weight
from cubemm.bench.ceilings import evict_caches
from cubemm.bench.experts import Tokens
from cubemm.bench.timing import Runner, compare
from cubemm.bench.workload import PROJECTIONS, Batch, Layer


@dataclass(frozen=True)
class MoeResult:
    model: str
    activations: str | None
    tokens: int
    milliseconds: float
    products_milliseconds: float
    """Two grouped_linear calls on rows that are already sorted. Neither side allocates outputs."""
    ratio: float


def time_moe(
    model: str,
    activations: Sequence[str | None],
    token_counts: Sequence[int],
    rounds: int,
    max_bytes: float | None,
) -> Iterator[MoeResult]:
    first, second = (Layer.of(model, name, "mxfp4", max_bytes) for name in PROJECTIONS)
    gate_up = cubemm.pack(first.weights())
    down = cubemm.pack(second.weights()[: first.experts])
    for mode in activations:
        layer = cubemm.MoE(gate_up, down, activations=mode)
        for tokens in token_counts:
            seeds = range(rounds * max(1, 32 // tokens))
            pairs = (
                _pair(layer, gate_up, down, Batch(first, tokens, "even", s), mode) for s in seeds
            )
            timing = compare(pairs, before=evict_caches)
            yield MoeResult(model, mode, tokens, *astuple(timing))


def _pair(
    layer: cubemm.MoE, gate_up: Weight, down: Weight, batch: Batch, activations: str | None
) -> tuple[Runner, Runner]:
    x = batch.grouped_x()
    both, y = np.ones((len(x), batch.layer.n), x.dtype), np.ones(x.shape, np.float32)
    inner = both[:, : batch.layer.n // 2]
    product = partial(cubemm.grouped_linear, offs=batch.ends, activations=activations)
    tokens = Tokens(batch.x, batch.expert_ids, np.ones(batch.expert_ids.shape, np.float32))
    return (
        tokens.through(layer, batch.x.copy()),
        lambda: (product(x, gate_up, out=both), product(inner, down, out=y)),
    )
