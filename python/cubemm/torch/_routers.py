"""Routers' products, which are so small that PyTorch's own spends most of its time setting up."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.nn import Module, Parameter

import cubemm
from cubemm.torch._experts import is_experts
from cubemm.torch._ops import is_traced, needs_gradient


class _RouterWeight(Parameter):
    """Each model has a router class of its own, but they all hand their weight to F.linear."""

    @classmethod
    def __torch_function__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if op is F.linear and not kwargs and _is_plain_inference(*args):
                return cubemm.linear(*args)
            return op(*args, **(kwargs or {}))


def _is_plain_inference(x: torch.Tensor, *others: torch.Tensor | None) -> bool:
    return not (is_traced(x) or needs_gradient(x, *others) or torch.is_autocast_enabled("cpu"))


def take_over_routers(model: Module) -> None:
    """Their weights stay parameters, and can be trained."""
    for block in model.modules():
        if any(is_experts(child) for child in block.children()):
            for child in block.children():
                weight = child._parameters.get("weight")
                if weight is not None and weight.dim() == 2:
                    child.weight = _RouterWeight(weight.data, weight.requires_grad)
