"""The linear module."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

import cubemm
from cubemm.torch._frozen import FrozenWeight, widened
from cubemm.torch._ops import linear


class Linear(torch.nn.Linear):
    """A linear layer with a frozen [N, K] weight: dense, MX, GGUF or packed.

    `activations` rounds the input first, as in cubemm.linear. The input and the bias get gradients.
    `dtype` is the type that `weight` shows; the result has the type of the input.
    """

    def __init__(
        self,
        weight: Any,
        bias: Tensor | None = None,
        activations: str | None = None,
        *,
        pack: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        # Adapter libraries look for nn.Linear, but its constructor would allocate a dense weight.
        torch.nn.Module.__init__(self)
        self.frozen = FrozenWeight(weight, pack)
        if len(self.frozen.shape) != 2:
            raise ValueError(f"weight has shape {list(self.frozen.shape)}; expected [N, K]")
        self.out_features, self.in_features = self.frozen.shape
        if not isinstance(bias, Tensor | None):
            raise TypeError(f"bias is a {type(bias).__name__}; expected a tensor")
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"bias has shape {list(bias.shape)}; expected [{self.out_features}]")
        if bias is not None and not isinstance(bias, torch.nn.Parameter):
            bias = torch.nn.Parameter(bias, bias.requires_grad)
        self.register_parameter("bias", bias)
        cubemm.kernel_name("float32", self.frozen.format, activations)  # checks the pairing
        self.activations = activations
        self.register_buffer("_type", torch.empty(0, dtype=dtype), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            input = input.to(torch.get_autocast_dtype("cpu"))
        return linear(input, self.frozen, self.bias, self.activations)

    @property
    def weight(self) -> Tensor:
        """A read-only view for code that expects nn.Linear. It widens only if computed with."""
        return _WeightView(self.frozen, self._type.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activations={self.activations}"


class _WeightView(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    frozen: FrozenWeight

    def __new__(cls, frozen: FrozenWeight, dtype: torch.dtype) -> "_WeightView":
        view: _WeightView = Tensor._make_wrapper_subclass(
            cls, frozen.shape, dtype=dtype, device="cpu"
        )
        view.frozen = frozen
        return view

    def __repr__(self) -> str:
        return repr(self.frozen)

    @property
    def data(self) -> "_WeightView":
        return self

    @data.setter
    def data(self, _: Tensor) -> None:
        raise TypeError(_READ_ONLY)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.detach.default:
            return cls(args[0].frozen, args[0].dtype)
        if op._schema.is_mutable and isinstance(kwargs.get("out", args[0]), cls):
            raise TypeError(_READ_ONLY)
        args, kwargs = tree_map_only(
            cls,
            lambda view: widened(view.frozen.value, view.dtype).to(view.dtype, copy=True),
            (args, kwargs),
        )
        return op(*args, **kwargs)


_READ_ONLY = "the weight of a cubemm.torch.Linear is frozen; change the model before converting it"
