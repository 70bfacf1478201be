"""Expert projections of real models' shapes, on generated weights and routing."""

import functools
import os
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import cubemm
from cubemm._arrays import Array, numpy_type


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


def rounding_for(mode: str, format: str) -> str | None:
    """`mode` is "exact", "same" for the weights' format, or what `activations=` takes."""
    return {"exact": None, "same": format}.get(mode, mode)


@dataclass(frozen=True)
class Layer:
    """One projection's weights, [experts, n, k]."""

    experts: int
    n: int
    k: int
    top_k: int
    format: str

    @classmethod
    def of(cls, model_name: str, projection: str, format: str, max_bytes: float | None) -> "Layer":
        """Drops experts until the weights fit `max_bytes`: by default, a third of the memory."""
        model = MODELS[model_name]
        n, k = model.hidden, model.intermediate
        if projection == "gate_up":
            n, k = 2 * model.intermediate, model.hidden
        max_bytes = max_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 3
        fitting = int(max_bytes // cls(1, n, k, 1, format).expert_bytes)
        return cls(max(model.top_k, min(model.experts, fitting)), n, k, model.top_k, format)

    @property
    def expert_bytes(self) -> int:
        return self.n * cubemm.quantize(np.zeros(self.k, np.float32), self.format).nbytes

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def rows(self) -> cubemm.MXTensor:
        """Normal weights. Expert e starts at row e, so all differ and few need generating."""
        shape = (self.n + self.experts - 1, self.k)
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        return cubemm.quantize(values / 50, self.format)

    def by_expert(self, rows: Array) -> Array:
        """An overlapping view of `rows` as [experts, n, ...]. Copy it before timing."""
        return sliding_window_view(rows, self.n, axis=0).transpose(0, 2, 1)

    def weights(self) -> cubemm.MXTensor:
        rows = self.rows()
        return cubemm.MXTensor(self.by_expert(rows.data), self.by_expert(rows.scales), self.format)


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
        """The norm of the error against float64 over that of the result, on sampled outputs."""
        rng = np.random.default_rng(2)
        error = norm = 0.0
        for row in rng.integers(len(grouped_y), size=16):
            slot = self.slots_by_expert[row]
            columns = rng.integers(self.layer.n, size=64)
            weights = self.layer.rows()[columns + self.expert_ids.flat[slot]].dequantize()
            x = self.x[slot // self.layer.top_k]
            exact = (weights * x.astype(np.float64)).sum(axis=1)
            error += np.square(grouped_y[row, columns].astype(np.float64) - exact).sum()
            norm += np.square(exact).sum()
        return float(np.sqrt(error / norm))
