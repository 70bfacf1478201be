"""Weights that PyTorch does not train, held in whatever form the kernels read."""

import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

import cubemm
from cubemm._arrays import dtype_name, library_of, to_tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_SLAB_ELEMENTS = 2**21

# Operators take only tensors, so a weight travels through them as a tensor holding its key here.
_WEIGHTS: dict[int, Any] = {}


def weight_of(handle: torch.Tensor) -> Any:
    try:
        return _WEIGHTS[int(handle)]
    except KeyError:
        raise ValueError("the graph's weights belong to another process; load them here") from None


def _new_handle(weight: Any) -> torch.Tensor:
    key = np.array(secrets.randbits(63), np.int64)
    _WEIGHTS[int(key)] = weight
    # The tensor's storage owns `key`, so a graph awaiting its backward pass keeps the weight alive.
    weakref.finalize(key, _WEIGHTS.pop, int(key))
    return torch.from_numpy(key)


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    return to_tensor(np.require(array, requirements=["C", "W"]))


def map_parts(function: Callable[..., torch.Tensor], *weights: Any) -> Any:
    """Applies `function` to dense weights, to GGUF blocks, or to MX elements and then scales."""
    first = weights[0]
    if isinstance(first, cubemm.GGUFTensor):
        return cubemm.GGUFTensor(function(*(w.data for w in weights)), first.format)
    if not isinstance(first, cubemm.MXTensor):
        return function(*weights)
    data, scales = function(*(w.data for w in weights)), function(*(w.scales for w in weights))
    return cubemm.MXTensor(data, scales, first.format, first.k)


def stack(weights: Sequence[Any]) -> Any:
    return map_parts(lambda *parts: torch.stack(parts), *weights)


def unpacked(weight: Any) -> Any:
    """Any form of weight as one tensor, or one MXTensor or GGUFTensor of tensors."""
    if isinstance(weight, list):
        return stack([unpacked(group) for group in weight])
    if isinstance(weight, cubemm.PackedWeight):
        weight = weight.unpack()
    return map_parts(as_tensor, weight)


def widened(matrix: Any, dtype: torch.dtype, rows: slice = slice(None)) -> torch.Tensor:
    """Some rows of a weight as a tensor. `dtype` is for MX values; others are kept exact."""
    part = unpacked(
        matrix.unpack(rows) if isinstance(matrix, cubemm.PackedWeight) else matrix[rows]
    )
    if isinstance(part, cubemm.GGUFTensor):  # bfloat16 would round a float scale's products
        return part.dequantize(torch.float32)
    return part.dequantize(dtype) if isinstance(part, cubemm.MXTensor) else part


def row_slabs(matrix: Any) -> Iterator[slice]:
    """Ranges of rows that are cheap to widen."""
    n, k = matrix.shape
    step = max(1, _SLAB_ELEMENTS // max(1, k))
    return (slice(start, start + step) for start in range(0, n, step))


class FrozenWeight(torch.nn.Module):
    """An [N, K] or [G, N, K] weight for the operators: dense, MX, GGUF, packed, or a list.

    With `pack` it is copied into the kernels' order; without, it is read where it lies. `to` and
    `float` leave it as it is. Its state is `data`, with `scales` for MX, in checkpoint order.
    """

    def __init__(self, weight: Any, pack: bool = True) -> None:
        super().__init__()
        self._hold(weight, pack)

    def _hold(self, weight: Any, pack: bool) -> None:
        is_list = isinstance(weight, list | tuple)
        groups = list(weight) if is_list else [weight]
        kinds = {(_format_of(group), tuple(group.shape)) for group in groups}
        if len(kinds) != 1:
            raise ValueError(f"weight holds {sorted(kinds)}; expected one format and shape")
        self.format, shape = kinds.pop()
        self.shape = (len(groups), *shape) if is_list else shape
        if len(self.shape) not in (2, 3):
            raise ValueError(f"weight has shape {list(self.shape)}; expected [N, K] or [G, N, K]")
        groups = [group.detach() if isinstance(group, torch.Tensor) else group for group in groups]
        if pack:
            groups = cubemm.pack(groups)
        self.packed = isinstance(groups[0], cubemm.PackedWeight)
        self.nbytes = sum(int(group.nbytes) for group in groups)
        self.value: Any = groups if is_list else groups[0]
        self.handle = _new_handle(self.value)

    def extra_repr(self) -> str:
        return f"{self.format}, shape={self.shape}, packed={self.packed}"

    def _state(self) -> dict[str, torch.Tensor]:
        weight = unpacked(self.value)
        if isinstance(weight, cubemm.MXTensor):
            return {"data": weight.data, "scales": weight.scales}
        return {"data": weight.data if isinstance(weight, cubemm.GGUFTensor) else weight}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, _: bool) -> None:
        destination.update({prefix + name: part for name, part in self._state().items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        is_mx = self.format in cubemm.FORMATS
        names = [prefix + "data", prefix + "scales"] if is_mx else [prefix + "data"]
        unexpected += [name for name in state if name.startswith(prefix) and name not in names]
        if absent := [name for name in names if name not in state]:
            missing += absent
            return
        weight, *scales = (state[name].clone() for name in names)
        try:
            if is_mx:
                weight = cubemm.MXTensor(weight, scales[0], self.format, self.shape[-1])
            elif self.format in cubemm.GGUF_FORMATS:
                weight = cubemm.GGUFTensor(weight, self.format)
            if tuple(weight.shape) != self.shape:
                raise ValueError(f"the shape is {list(weight.shape)}; expected {list(self.shape)}")
            self._hold(weight, self.packed)
        except (TypeError, ValueError) as error:
            errors.append(f"{names[0]}: {error}")

    def __deepcopy__(self, memo: dict[int, Any]) -> "FrozenWeight":
        return FrozenWeight(self.value, pack=False)  # nothing writes to the weight, so share it

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenWeight, (unpacked(self.value), self.packed)


def _format_of(weight: Any) -> str:
    if isinstance(weight, cubemm.MXTensor | cubemm.GGUFTensor | cubemm.PackedWeight):
        return weight.format
    library_of("weight", weight)
    return dtype_name(weight.dtype)
