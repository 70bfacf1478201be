"""Quantising a model that is already loaded."""

from collections.abc import Sequence

import torch
from torch.nn import Module

import cubemm
from cubemm.checkpoint._schemes import KEPT_DENSE
from cubemm.torch._frozen import FLOATS
from cubemm.torch._slots import check_activations, find_slots, install, settle


def convert(
    model: Module,
    weights: str | None = "mxfp4",
    activations: str | None = None,
    *,
    scale_rounding: str = "floor",
    ignore: Sequence[str] = KEPT_DENSE,
) -> Module:
    """Freezes the model's linear and expert layers in an MX format, in place, and returns it.

    `weights=None` keeps their values and only moves them to cubemm. `activations` rounds each
    converted layer's input. `ignore` holds globs for the modules to leave alone, matched against
    their names' dotted tails; by default the output head, routers and adapters.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if weights is not None:
        cubemm.quantize(torch.zeros(1), weights, scale_rounding)  # checks both names
    check_activations(activations)
    patterns = [ignore] if isinstance(ignore, str) else ignore
    slots = [slot for slot in find_slots(model) if not slot.matches(patterns)]
    if not slots:
        raise ValueError("the model has no linear or expert layer left to convert")
    for slot in slots:
        weight = getattr(model.get_submodule(slot.module_name), slot.attribute)
        if weight.device.type != "cpu" or weight.dtype not in FLOATS:
            raise TypeError(
                f"{slot.name} is {weight.dtype} on {weight.device}; "
                "expected float32, float16 or bfloat16 on the CPU"
            )
    for slot in slots:
        weight = slot.as_rows(getattr(model.get_submodule(slot.module_name), slot.attribute))
        if weights is not None:
            weight = cubemm.quantize(weight.detach(), weights, scale_rounding)
        model = install(model, slot, [weight], activations, pack=True)
    settle(model)
    return model
