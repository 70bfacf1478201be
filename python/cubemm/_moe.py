"""A whole mixture-of-experts layer."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

from cubemm import _core
from cubemm._arrays import Array, dtype_name
from cubemm._linear import stack_biases
from cubemm._tensor import MXTensor, Weight


class MoE:
    """Experts with weights `gate_up` [E, 2I, H] and `down` [E, H, I], or lists of each expert's.

    The weights are used as they are, so `pack` them first for repeated use. `activation` is
    "swiglu" (gate rows, then up rows) or "gpt_oss" (alternating rows). `limit` caps the gate and
    clamps up; by default it is 7 for "gpt_oss" and absent for "swiglu". `activations` rounds the
    input of both products, as in `linear`.
    """

    def __init__(
        self,
        gate_up: Weight | Sequence[Weight],
        down: Weight | Sequence[Weight],
        activation: str = "swiglu",
        *,
        gate_up_bias: Array | Sequence[Array | None] | None = None,
        down_bias: Array | Sequence[Array | None] | None = None,
        limit: float | None = None,
        activations: str | None = None,
    ) -> None:
        biases = [
            stack_biases(name, bias) if isinstance(bias, list | tuple) else bias
            for name, bias in (("gate_up_bias", gate_up_bias), ("down_bias", down_bias))
        ]
        if not isinstance(limit, SupportsFloat | None):
            raise TypeError(f"limit is {limit!r}; expected a positive number, or None")
        cap = None if limit is None else float(limit)
        # Tuples, so that the layer keeps its experts whatever becomes of the caller's lists.
        weights = [tuple(w) if isinstance(w, list) else w for w in (gate_up, down)]
        self._layer = (*weights, *biases, activation, cap, activations)
        self._imported = _core.MoeLayer(self._layer)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_imported"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._imported = _core.MoeLayer(self._layer)

    def __call__(
        self,
        x: Array | MXTensor,
        expert_ids: Array,
        expert_weights: Array,
        *,
        out_dtype: Any = None,
        out: Array | None = None,
    ) -> Array:
        """For x [T, H], each token's weighted sum of experts [T, H]; ids and weights are [T, k].

        An id of E or more skips its slot. Between the two products the values are float32, except
        that unrounded bfloat16 `x` keeps them in bfloat16.
        """
        type_name = None if out_dtype is None else dtype_name(out_dtype)
        return self._imported.run(x, expert_ids, expert_weights, type_name, out)
