"""A whole mixture-of-experts layer."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, TypeAlias

from cubemm import _core
from cubemm._arrays import Array, dtype_name
from cubemm._linear import stack_biases
from cubemm._tensor import MXTensor, Weight

_Weights: TypeAlias = Weight | Sequence[Weight]
_Bias: TypeAlias = Array | Sequence[Array | None] | None


class MoE:
    """Experts with weights `gate_up` [E, 2I, H] and `down` [E, H, I], or lists of each expert's.

    The weights are used as they are, so `pack` them first for repeated use. `activation` is
    "swiglu" or "geglu" (gate rows, then up rows), "gpt_oss" (alternating rows), or "relu2", which
    has no gate, so that `gate_up` is [E, I, H]. `limit` caps the gate and clamps up; by default it
    is 7 for "gpt_oss" and absent otherwise. `activations` rounds the input of both products, as in
    `linear`.
    """

    def __init__(
        self,
        gate_up: _Weights,
        down: _Weights,
        activation: str = "swiglu",
        *,
        gate_up_bias: _Bias = None,
        down_bias: _Bias = None,
        limit: float | None = None,
        activations: str | None = None,
    ) -> None:
        biases = _stacked("gate_up_bias", gate_up_bias), _stacked("down_bias", down_bias)
        self._hold(_kept(gate_up), _kept(down), *biases, activation, _cap(limit), activations)

    @classmethod
    def from_separate(
        cls,
        gate: _Weights,
        up: _Weights,
        down: _Weights,
        activation: str = "swiglu",
        *,
        gate_bias: _Bias = None,
        up_bias: _Bias = None,
        down_bias: _Bias = None,
        limit: float | None = None,
        activations: str | None = None,
    ) -> "MoE":
        """The same layer, bit for bit, from `gate` and `up` [E, I, H] that are stored apart.

        An expert's gate and up must have the same format, and both be packed or neither.
        """
        biases = _stacked("gate_bias", gate_bias), _stacked("down_bias", down_bias)
        as_merged = _kept(gate), _kept(down), *biases, activation, _cap(limit), activations
        layer = cls.__new__(cls)
        layer._hold(*as_merged, _kept(up), _stacked("up_bias", up_bias))
        return layer

    def _hold(self, *arguments: Any) -> None:
        """Pickles store this tuple, so a new argument goes last, and only where it is used."""
        self._layer = arguments
        self._imported = _core.MoeLayer(arguments)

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


def _kept(weights: _Weights) -> _Weights:
    """A tuple, so that the layer keeps its experts whatever becomes of the caller's list."""
    return tuple(weights) if isinstance(weights, list) else weights


def _stacked(name: str, bias: _Bias) -> Array | None:
    return stack_biases(name, bias) if isinstance(bias, list | tuple) else bias


def _cap(limit: float | None) -> float | None:
    if not isinstance(limit, SupportsFloat | None):
        raise TypeError(f"limit is {limit!r}; expected a positive number, or None")
    return None if limit is None else float(limit)
