"""The same memory as a PyTorch tensor or a NumPy array, bfloat16 and MX included."""

import importlib
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import dtype_name, numpy_type


def as_tensor(array: Any) -> Any:
    if isinstance(array, cubemm.MXTensor):
        return cubemm.MXTensor(
            as_tensor(array.data), as_tensor(array.scales), array.format, array.k
        )
    torch = importlib.import_module("torch")
    if dtype_name(array.dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_array(result: Any) -> Any:
    if isinstance(result, cubemm.MXTensor):
        data, scales = np.asarray(result.data), np.asarray(result.scales)
        return cubemm.MXTensor(data, scales, result.format, result.k)
    if not hasattr(result, "numpy"):
        return result
    if dtype_name(result.dtype) == "bfloat16":
        bits = result.view(importlib.import_module("torch").int16)
        return bits.numpy().view(numpy_type("bfloat16"))
    return result.numpy()
