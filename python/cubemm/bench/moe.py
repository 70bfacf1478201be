"""The moe suite: a whole MoE call beside its two products."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

import cubemm
from cubemm.bench.ceilings import evict_caches
from cubemm.bench.experts import Experts, Tokens
from cubemm.bench.harness import Runner, compare
from cubemm.bench.suite import Suite
from cubemm.bench.tensors import mapped
from cubemm.bench.workload import PROJECTIONS, TOKEN_COUNTS, Batch, Layer, rounding_for
from cubemm.cli.report import collect, print_table


@dataclass(frozen=True)
class MoeResult:
    model: str
    format: str
    packed: bool
    activations: str | None
    tokens: int
    milliseconds: float
    products_milliseconds: float
    """Two grouped_linear calls on rows that are already sorted. Neither side allocates outputs."""
    ratio: float


@dataclass(frozen=True)
class Moe(Suite):
    """A whole layer beside its two products."""

    models: Sequence[str] = ("gpt-oss-20b", "qwen3-30b-a3b")
    formats: Sequence[str] = ("mxfp4",)
    activations: Sequence[str] = ("exact", "int8")
    tokens: Sequence[int] = TOKEN_COUNTS
    unpacked: bool = False
    max_mib: int | None = None

    def main(self) -> None:
        layers = itertools.product(self.models, self.formats)
        results = collect(result for names in layers for result in self._time(*names))
        self.report(lambda: print_table([*map(_row, results)]), moe=results)

    def _time(self, model: str, format: str) -> Iterator[MoeResult]:
        first, second = (Layer.of(model, name, format, self.max_mib) for name in PROJECTIONS)
        weights = first.weights(), second.weights()[: first.experts]
        for packed in (True, False) if self.unpacked else (True,):
            experts = Experts(*(cubemm.pack(w) if packed else mapped(w) for w in weights))
            for mode in self.activations:
                rounding = rounding_for(mode, format)
                pair = partial(_pair, experts.layer(rounding), experts, rounding)
                for tokens in self.tokens:
                    seeds = range(self.rounds * max(1, 32 // tokens))
                    pairs = (pair(Batch(first, tokens, "even", seed)) for seed in seeds)
                    timing = compare(pairs, before=evict_caches)
                    yield MoeResult(model, format, packed, rounding, tokens, *astuple(timing))


def _pair(
    layer: cubemm.MoE, experts: Experts, activations: str | None, batch: Batch
) -> tuple[Runner, Runner]:
    x = batch.grouped_x()
    both, y = np.ones((len(x), batch.layer.n), x.dtype), np.ones(x.shape, np.float32)
    inner = both[:, : batch.layer.n // 2]
    product = partial(cubemm.grouped_linear, offs=batch.ends, activations=activations)
    tokens = Tokens(batch.x, batch.expert_ids, np.ones(batch.expert_ids.shape, np.float32))
    return (
        tokens.through(layer, batch.x.copy()),
        lambda: (product(x, experts.gate_up, out=both), product(inner, experts.down, out=y)),
    )


def _row(result: MoeResult) -> dict[str, object]:
    return {
        "model": result.model,
        "weights": result.format if result.packed else f"{result.format}, unpacked",
        "activations": result.activations or "exact",
        "tokens": result.tokens,
        "MoE ms": f"{result.milliseconds:.2f}",
        "products ms": f"{result.products_milliseconds:.2f}",
        "MoE over products": f"{result.ratio:.2f}x",
    }
