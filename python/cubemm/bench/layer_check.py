"""Checks sampled tokens of a quantised MoE layer, and of its two products, against float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm.bench import reference
from cubemm.bench.experts import Experts, Tokens
from cubemm.bench.harness import worst_error

_TOKEN_STEP = 16
# The float32 and float64 sums may round a value between the products to neighbouring steps. The
# coarsest of those, MXFP4's, can move a token's output by some percent, and the others far less.
_MOST_LAYER_ERROR = {None: 2**-7, "int8": 2**-6}
_MOST_LAYER_ERROR_IN_MX = 2**-2


@dataclass(frozen=True)
class LayerErrors:
    gate_up: float
    """The largest error of this product, as a share of the contract's bound."""
    down: float
    layer: float
    """The norm of the error over that of the result, for the worst token."""
    matches: bool


def check_layer(
    experts: Experts, every_token: Tokens, activations: str | None, batches: Sequence[slice]
) -> LayerErrors:
    """The layer takes each of `batches`, and the products the sampled tokens at once."""
    indices = np.arange(len(every_token.x))
    sampled = np.union1d(indices[::_TOKEN_STEP], [indices[rows][0] for rows in batches])
    tokens = every_token[sampled]
    packed, top_k = experts.packed(), tokens.expert_ids.shape[1]
    slots = np.argsort(tokens.expert_ids, axis=None, kind="stable")
    sizes = np.bincount(tokens.expert_ids.ravel(), minlength=len(experts.down))

    def project(name: str, x: Array) -> tuple[Array, float]:
        bias = getattr(experts, name + "_bias")
        options = {"bias": bias, "activations": activations, "out_dtype": "float32"}
        y = cubemm.grouped_linear(x, getattr(packed, name), sizes=sizes, **options)
        groups = np.split(reference.rounded(x, activations), np.cumsum(sizes)[:-1])
        weights = getattr(experts, name).dequantize()
        parts = [
            reference.product(rows, reference.exact(w), 0.0 if bias is None else bias[expert])
            for expert, (rows, w) in enumerate(zip(groups, weights, strict=True))
        ]
        sums, bound = map(np.concatenate, zip(*parts, strict=True))
        return sums, reference.share_of_bound(y, sums, bound)

    sums, first_share = project("gate_up", tokens.x[slots // top_k])
    inner = reference.gated(sums, experts.activation, experts.limit)
    outputs, second_share = project(
        "down", inner.astype(np.float32 if activations else tokens.x.dtype)
    )
    by_token = outputs[np.argsort(slots)].reshape(len(tokens.x), top_k, -1)
    expected = np.einsum("tsh,ts->th", by_token, tokens.expert_weights)

    layer, errors = packed.layer(activations), []
    for rows in batches:
        batch = every_token[rows]
        y = batch.through(layer, np.empty(batch.x.shape, np.float32))()
        _, own, other = np.intersect1d(indices[rows], sampled, return_indices=True)
        distance, norm = np.linalg.norm([y[own] - expected[other], expected[other]], axis=-1)
        errors.extend(distance / np.where(norm > 0, norm, 1))
    error = worst_error(errors)
    allowed = _MOST_LAYER_ERROR.get(activations, _MOST_LAYER_ERROR_IN_MX)
    matches = first_share <= 1 and second_share <= 1 and error <= allowed
    return LayerErrors(first_share, second_share, error, matches)
