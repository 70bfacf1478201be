"""The float64 results that the benchmarks check against, as docs/contract.md defines them."""

import math
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm._tensor import BLOCK

_LEAST_NORMAL = 2.0**-126


def exact(values: Any) -> Array:
    is_quantised = isinstance(values, cubemm.MXTensor | cubemm.GGUFTensor)
    return (values.dequantize() if is_quantised else values).astype(np.float64)


def rounded(x: Array, activations: str | None) -> Array:
    """The values that a product with this `activations=` multiplies."""
    if activations != "int8":
        return exact(cubemm.quantize(x, activations) if activations else x)
    x, k = x.astype(np.float32), x.shape[-1]
    largest = np.maximum.reduceat(abs(x), np.arange(0, k, BLOCK), axis=-1)
    scales = np.repeat(largest / np.float32(127), BLOCK, axis=-1)[..., :k]
    return exact(np.rint(x / np.where(scales > 0, scales, 1))) * scales


def product(x: Array, w: Array, bias: Array | float = 0.0) -> tuple[Array, Array]:
    """x @ w.T + bias for float64 operands, and how far the contract lets a float32 sum stray."""
    k = x.shape[-1]
    bound = (k + 1) * 2.0**-23 * (abs(x) @ abs(w).T + abs(bias)) + k * _LEAST_NORMAL
    return x @ w.T + bias, bound


def subnormal_terms(x: Array, w: Array) -> Array:
    """What x @ w.T may lose if the subnormal elements of x count as zero."""
    return np.where(abs(x) < _LEAST_NORMAL, abs(x), 0) @ abs(w).T


def relative_error(y: Array, expected: Array) -> float:
    """The norm of the error over that of the result, for two vectors."""
    return math.dist(y, expected) / (math.hypot(*expected) or 1)


def share_of_bound(y: Array, expected: Array, bound: Array) -> float:
    """The largest error over its bound. Where the result is not finite, `y` must not be either."""
    finite = np.isfinite(expected)
    if (np.isfinite(y) != finite).any():
        return np.inf
    return float((abs(y[finite] - expected[finite]) / bound[finite]).max(initial=0))


def gated(sums: Array, activation: str = "swiglu", limit: float | None = None) -> Array:
    """What `MoE` puts between its two products."""
    if activation == "gpt_oss":
        gate, up, slope, offset, limit = sums[..., ::2], sums[..., 1::2], 1.702, 1, limit or 7
    else:
        (gate, up), slope, offset, limit = np.split(sums, 2, axis=-1), 1, 0, limit or np.inf
    gate, up = np.minimum(gate, limit), up.clip(-limit, limit)
    return gate * (up + offset) / (1 + np.exp(np.minimum(-slope * gate, 700)))


def expert_output(x: Array, gate_up: Array, down: Array) -> Array:
    """One token through one SwiGLU expert. einsum starts no BLAS threads, which would spin."""
    return np.einsum("nk,k", down, gated(np.einsum("nk,k", gate_up, x)))
