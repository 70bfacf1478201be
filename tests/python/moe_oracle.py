"""Random layers of experts, and their definition in float64."""

import numpy as np

import cubemm
from oracle import (
    assert_rounds_to,
    bfloat16,
    quantize,
    random_x,
    rounded,
    sigmoid,
    to_gguf,
    values_of,
)


def experts(rng, count, hidden, inner, kind="mxfp4", biased=True, has_gate=True):
    """MoE's arguments, sized so that some gates pass a limit of 7."""

    def weights(n, k, size):
        dense = random_x(rng, (count, n, k), np.float32) * np.float32(size / max(k, 1) ** 0.5)
        if kind in cubemm.GGUF_FORMATS:
            return to_gguf(dense, kind)
        return quantize(dense, kind) if isinstance(kind, str) else dense.astype(kind)

    rows = 2 * inner if has_gate else inner
    parts = {"gate_up": weights(rows, hidden, 4), "down": weights(hidden, inner, 1)}
    if biased:
        parts["gate_up_bias"] = random_x(rng, (count, rows), bfloat16)
        parts["down_bias"] = random_x(rng, (count, hidden), np.float32)
    return parts


def packed(parts):
    return parts | {name: cubemm.pack(parts[name]) for name in ("gate_up", "down")}


def routing(rng, tokens, count, top_k):
    """With repeated ids, and with the skip marker `count`."""
    return rng.integers(0, count + 1, (tokens, top_k)), rng.random((tokens, top_k), np.float32)


def gated(sums, activation, limit):
    if activation == "relu2":
        return np.maximum(sums, 0) ** 2
    if activation == "gpt_oss":
        limit = 7 if limit is None else limit
        gate, up = np.minimum(sums[:, 0::2], limit), sums[:, 1::2].clip(-limit, limit)
        return gate * sigmoid(1.702 * gate) * (up + 1)
    limit = np.inf if limit is None else limit
    gate, up = np.split(sums, 2, axis=1)
    gate = np.minimum(gate, limit)
    if activation == "geglu":
        tanh = np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))
        return gate * (1 + tanh) / 2 * up.clip(-limit, limit)
    return gate * sigmoid(gate) * up.clip(-limit, limit)


def assert_is_moe(y, x, ids, weights, parts, activation="swiglu", limit=None, activations=None):
    """Bounds each output by the sizes of its terms, which is far tighter than a mistake."""
    exact, sizes = np.zeros((2, *x.shape))
    stays_narrow = getattr(x, "dtype", None) == bfloat16 and not activations
    gate_up, down, a = (
        values_of(parts["gate_up"]),
        values_of(parts["down"]),
        rounded(x, activations),
    )
    for expert in range(len(down)):
        tokens, slots = np.nonzero(ids == expert)
        first, second = (
            values_of(parts[name][expert]) if name in parts else 0
            for name in ("gate_up_bias", "down_bias")
        )
        inner = gated(a[tokens] @ gate_up[expert].T + first, activation, limit)
        if activations:
            inner = rounded(inner.astype(np.float32), activations)
        share = values_of(weights)[tokens, slots, None]
        np.add.at(exact, tokens, share * (inner @ down[expert].T + second))
        np.add.at(
            sizes, tokens, abs(share) * ((abs(inner) + 1) @ abs(down[expert]).T + abs(second))
        )
    assert_rounds_to(y, exact, sizes * (2.0**-8 if stays_narrow else 2.0**-17))
