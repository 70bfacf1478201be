"""The few things that NumPy and PyTorch spell differently."""

import functools
import importlib
import operator
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a PyTorch CPU tensor. PyTorch is optional, so its type cannot be named."""


def library_of(name: str, array: Array) -> ModuleType:
    if isinstance(array, np.ndarray):
        return np
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return torch
    raise TypeError(f"{name} is a {type(array).__name__}; expected a NumPy array or a CPU tensor")


def numpy_type(name: str) -> Any:
    """ml_dtypes is slow to import, so only bfloat16 does."""
    return importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else np.dtype(name)


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}; expected an integer") from None


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: Any) -> str:
    """'bfloat16' for that name, for NumPy's type or dtype, and for torch.bfloat16."""
    if isinstance(dtype, type):
        return str(np.dtype(dtype))
    return str(dtype).removeprefix("torch.")


def to_tensor(array: Array) -> Array:
    """The same memory. The two libraries share no bfloat16 type, so that goes as its bits."""
    torch = importlib.import_module("torch")
    if dtype_name(array.dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(array: Array) -> Array:
    """The reverse of `to_tensor`. NumPy's own arrays and scalars pass through."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if dtype_name(array.dtype) == "bfloat16":
        return array.view(sys.modules["torch"].int16).numpy().view(numpy_type("bfloat16"))
    return array.numpy()
