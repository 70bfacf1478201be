"""Times a whole MoE call beside its two products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

import cubemm
from cubemm.bench.ceilings import evict_caches
from cubemm.bench.timing import seconds_for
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
            whole, products = [], []
            for seed in range(rounds * max(1, 32 // tokens)):
                batch = Batch(first, tokens, "even", seed)
                x = batch.grouped_x()
                both = np.ones((len(x), first.n), x.dtype)
                y = np.ones((len(x), second.n), np.float32)
                weights = np.ones(batch.expert_ids.shape, np.float32)
                product = partial(cubemm.grouped_linear, offs=batch.ends, activations=mode)
                calls = [
                    partial(layer, batch.x, batch.expert_ids, weights, out=batch.x.copy()),
                    partial(product, x, gate_up, out=both),
                    partial(product, both[:, : second.k], down, out=y),
                ]
                seconds = []
                for timed in (calls[:1], calls[1:]):
                    evict_caches()
                    seconds.append(sum(map(seconds_for, timed)))
                whole.append(seconds[0])
                products.append(seconds[1])
            ratio = median(a / b for a, b in zip(whole, products, strict=True))
            yield MoeResult(model, mode, tokens, median(whole) * 1e3, median(products) * 1e3, ratio)
