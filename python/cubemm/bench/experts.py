"""A whole MoE layer's weights, and the tokens that are routed through it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm.bench.harness import Runner
from cubemm.bench.tensors import stored_as


def random_weights(rng: np.random.Generator, *shape: int) -> Array:
    """Of the size that keeps a product's outputs as large as its inputs."""
    return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-1]))


@dataclass(frozen=True)
class Experts:
    """The arguments of `cubemm.MoE`."""

    gate_up: Any
    down: Any
    activation: str = "swiglu"
    limit: float | None = None
    gate_up_bias: Array | None = None
    down_bias: Array | None = None

    def stored_as(self, kind: str) -> "Experts":
        return replace(self, gate_up=stored_as(self.gate_up, kind), down=stored_as(self.down, kind))

    def packed(self) -> "Experts":
        return replace(self, gate_up=cubemm.pack(self.gate_up), down=cubemm.pack(self.down))

    def layer(self, activations: str | None) -> cubemm.MoE:
        return cubemm.MoE(**vars(self), activations=activations)


@dataclass(frozen=True)
class Tokens:
    """The arguments of a call of `cubemm.MoE`."""

    x: Array
    expert_ids: Array
    expert_weights: Array

    def __getitem__(self, rows: slice | Array) -> "Tokens":
        return Tokens(self.x[rows], self.expert_ids[rows], self.expert_weights[rows])

    def stored_as(self, kind: str) -> "Tokens":
        return replace(self, x=stored_as(self.x, kind))

    def through(self, layer: cubemm.MoE, out: Array) -> Runner:
        return partial(layer, self.x, self.expert_ids, self.expert_weights, out=out)
