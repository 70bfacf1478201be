"""Allocating operands, and passing them between NumPy and PyTorch, MX ones included."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array, to_numpy, to_tensor


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Aligned as PyTorch's tensors are. NumPy's alignment varies, and the speed with it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _converted(value: Any, convert: Callable[[Array], Array]) -> Any:
    if isinstance(value, cubemm.MXTensor):
        return cubemm.MXTensor(convert(value.data), convert(value.scales), value.format, value.k)
    return convert(value)


def as_tensor(operand: Any) -> Any:
    return _converted(operand, to_tensor)


def as_array(result: Any) -> Any:
    return result if isinstance(result, cubemm.PackedWeight) else _converted(result, to_numpy)
