"""Expert projections of real models' shapes, on generated weights and routing."""

import functools
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cubemm._arrays import Array, numpy_type
from cubemm.bench import reference
from cubemm.bench.tensors import bytes_of, map_arrays, stored_as


@dataclass(frozen=True)
class Model:
    hidden: int
    intermediate: int
    experts: int
    top_k: int


MODELS = {
    "gpt-oss-20b": Model(2880, 2880, 32, 4),
    "gpt-oss-120b": Model(2880, 2880, 128, 4),
    "deepseek-v4-flash": Model(4096, 2048, 256, 6),
    "deepseek-v3": Model(7168, 2048, 256, 8),
    "qwen3-30b-a3b": Model(2048, 768, 128, 8),
}
PROJECTIONS = ("gate_up", "down")
ROUTINGS = ("even", "skewed")
TOKEN_COUNTS = (1, 8, 32, 128, 512, 2048)


def rounding_for(mode: str, format: str) -> str | None:
    """`mode` is "exact", "same" for the weights' format, or what `activations=` takes."""
    same = {"q8_0": "int8", "gguf_mxfp4": "mxfp4"}.get(format, format)  # GGUF is for weights only
    return {"exact": None, "same": same}.get(mode, mode)


@dataclass(frozen=True)
class Layer:
    """One projection's weights, [experts, n, k]."""

    experts: int
    n: int
    k: int
    top_k: int
    format: str

    @classmethod
    def of(cls, model_name: str, projection: str, format: str, max_mib: int | None) -> "Layer":
        """Drops experts until the weights fit `max_mib`: by default, a third of the memory."""
        model = MODELS[model_name]
        n, k = model.hidden, model.intermediate
        if projection == "gate_up":
            n, k = 2 * model.intermediate, model.hidden
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        max_bytes = max_mib * 2**20 if max_mib else memory / 3
        fitting = int(max_bytes // cls(1, n, k, 1, format).expert_bytes)
        return cls(max(model.top_k, min(model.experts, fitting)), n, k, model.top_k, format)

    @property
    def expert_bytes(self) -> int:
        return round(self.n * self.k * bytes_of(self.format))

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def rows(self) -> Any:
        """Normal weights. Expert e starts at row e, so all differ and few need generating."""
        shape = (self.n + self.experts - 1, self.k)
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        return stored_as(values / 50, self.format)

    def by_expert(self, rows: Array) -> Array:
        """An overlapping view of `rows` as [experts, n, ...]. Copy it before timing."""
        return sliding_window_view(rows, self.n, axis=0).transpose(0, 2, 1)

    def weights(self) -> Any:
        return map_arrays(self.rows(), self.by_expert)


@functools.lru_cache(maxsize=1)
def _token_rows(tokens: int, k: int) -> Array:
    values = np.random.default_rng(1).standard_normal((tokens, k), np.float32)
    return values.astype(numpy_type("bfloat16"))


class Batch:
    """Tokens and their experts. Slot s is choice s % top_k of token s // top_k."""

    def __init__(self, layer: Layer, tokens: int, routing: str, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.layer = layer
        self.x = _token_rows(tokens, layer.k)
        # Adding Gumbel noise to log weights samples without replacement. Skewed is Zipf's law.
        scores = rng.gumbel(size=(tokens, layer.experts))
        if routing == "skewed":
            scores -= np.log1p(rng.permutation(layer.experts))
        self.expert_ids = np.argsort(-scores)[:, : layer.top_k].astype(np.int32)
        self.slots_by_expert = np.argsort(self.expert_ids, axis=None, kind="stable")
        self.sizes = np.bincount(self.expert_ids.ravel(), minlength=layer.experts)
        self.ends = np.cumsum(self.sizes, dtype=np.int32)

    def grouped_x(self) -> Array:
        return self.x[self.slots_by_expert // self.layer.top_k]

    @property
    def operations(self) -> float:
        return 2.0 * self.expert_ids.size * self.layer.n * self.layer.k

    @property
    def bytes_moved(self) -> int:
        """The active weights, bfloat16 input rows and float32 output, once each."""
        row_bytes = 2 * self.layer.k + 4 * self.layer.n
        active = int(np.count_nonzero(self.sizes))
        return active * self.layer.expert_bytes + int(self.expert_ids.size) * row_bytes

    def relative_error(self, grouped_y: Array) -> float:
        """Against float64, on sampled outputs."""
        rng = np.random.default_rng(2)
        samples = []
        for row in rng.integers(len(grouped_y), size=16):
            slot = self.slots_by_expert[row]
            columns = rng.integers(self.layer.n, size=64)
            w = reference.exact(self.layer.rows()[columns + self.expert_ids.flat[slot]])
            x = reference.exact(self.x[slot // self.layer.top_k])
            samples.append((reference.exact(grouped_y[row, columns]), (w * x).sum(axis=1)))
        return reference.relative_error(*np.hstack(samples))
