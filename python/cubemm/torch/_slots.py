"""The weights of a model that cubemm can take over, and putting frozen ones in their place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.nn import Module, ModuleList

import cubemm
from cubemm.torch._experts import BACK_END, is_experts, projections_of
from cubemm.torch._frozen import FrozenWeight
from cubemm.torch._linear import Linear


@dataclass(frozen=True)
class Slot:
    """A linear layer's weight, or one projection of a layer's experts."""

    module_name: str
    attribute: str
    shape: tuple[int, ...]
    """[N, K] or [E, N, K]."""
    is_transposed: bool
    """Whether the module stores it with K before N."""

    @property
    def name(self) -> str:
        return f"{self.module_name}.{self.attribute}".removeprefix(".")

    @property
    def is_experts(self) -> bool:
        return len(self.shape) == 3

    @property
    def stored_shape(self) -> tuple[int, ...]:
        *groups, n, k = self.shape
        return (*groups, k, n) if self.is_transposed else self.shape

    def as_rows(self, stored: Any) -> Any:
        """MX tensors always have K last."""
        return stored.mT if self.is_transposed and isinstance(stored, torch.Tensor) else stored

    def matches(self, patterns: Sequence[str]) -> bool:
        """Whether a glob matches the module's name or a dotted tail of it."""
        return any(fnmatchcase("." + self.module_name, "*." + pattern) for pattern in patterns)


def find_slots(model: Module) -> list[Slot]:
    slots = []
    for name, module in _places(model):
        for attribute, is_transposed in _weights_of(module):
            weight = getattr(module, attribute)
            if isinstance(weight, torch.Tensor):
                shape = weight.mT.shape if is_transposed else weight.shape
                slots.append(Slot(name, attribute, tuple(shape), is_transposed))
    return slots


def _places(model: Module) -> Iterator[tuple[str, Module]]:
    """Like named_modules, but a layer with two parents comes twice: each needs its replacement."""
    yield "", model
    for prefix, parent in model.named_modules():
        for name, child in parent._modules.items():
            if child is not None:
                yield f"{prefix}.{name}".removeprefix("."), child


def _weights_of(module: Module) -> list[tuple[str, bool]]:
    if is_experts(module):
        return [(name, module.is_transposed) for name in projections_of(module)]
    kind = type(module)
    if kind is torch.nn.Linear:  # a subclass may compute something else
        return [("weight", False)]
    if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D"):
        return [("weight", True)]
    return []


def install(
    model: Module, slot: Slot, parts: Sequence[Any], activations: str | None, pack: bool
) -> Module:
    """Freezes `parts`, which split N between them, in the slot. Returns the model."""
    module = model.get_submodule(slot.module_name)
    if slot.is_experts:
        frozen = [FrozenWeight(part, pack) for part in parts]
        delattr(module, slot.attribute)
        setattr(module, slot.attribute, frozen[0] if len(frozen) == 1 else ModuleList(frozen))
        module.activations = activations
        module.config._experts_implementation = BACK_END
        return model
    layer = Linear(parts[0], module.bias, activations, pack=pack, dtype=module.weight.dtype)
    layer.train(module.training)
    # Pruning and weight norm recompute the weight in a pre-hook, whose result is frozen now.
    stale = () if "weight" in module._parameters else ("_forward_pre_hooks",)
    layer.__dict__.update({k: v for k, v in vars(module).items() if "hook" in k and k not in stale})
    if module is model:
        return layer
    model.set_submodule(slot.module_name, layer)
    return model


def check_activations(activations: str | None) -> None:
    cubemm.kernel_name("float32", "mxfp4", activations)


def settle(model: Module) -> None:
    """Adjusts the methods of a transformers model that take every weight for a parameter."""
    if hasattr(model, "save_pretrained"):
        model.save_pretrained = _refuse_to_save
    for module in model.modules():
        if tied := getattr(module, "all_tied_weights_keys", None):
            names = {name for name, _ in module.named_parameters(remove_duplicate=False)}
            kept = {copy: source for copy, source in tied.items() if {copy, source} <= names}
            module.all_tied_weights_keys, module._tied_weights_keys = kept, dict(kept)


def _refuse_to_save(*arguments: Any, **keywords: Any) -> None:
    """transformers would load what it wrote as missing weights."""
    raise TypeError(
        "a model with frozen cubemm weights has no standard form to save; write an MX checkpoint "
        "with `cubemm quantize`, and save adapters on their own"
    )
