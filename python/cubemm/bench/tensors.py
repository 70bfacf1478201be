"""Operands in each type and format, and passing them between NumPy and PyTorch."""

import math
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import cubemm
from cubemm import _core
from cubemm._arrays import Array, numpy_type, to_numpy, to_tensor
from cubemm._tensor import BLOCK

WEIGHT_FORMATS = (*cubemm.FORMATS, *cubemm.GGUF_FORMATS)

_GGUF_BLOCK_BYTES = {"q8_0": 34, "gguf_mxfp4": 17}
_DENSE_BYTES = {"float32": 4, "int32": 4, "float16": 2, "bfloat16": 2, "int8": 1}


def bytes_of(kind: str) -> float:
    """For each element, with its share of a block's scale."""
    if kind in cubemm.GGUF_FORMATS:
        return _GGUF_BLOCK_BYTES[kind] / BLOCK
    return _DENSE_BYTES.get(kind) or _core.element_bits(kind) / 8 + 1 / BLOCK


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Aligned as PyTorch's tensors are. NumPy's alignment varies, and the speed with it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def gguf_blocks(w: cubemm.MXTensor) -> Array:
    """MXFP4 in GGUF's 17-byte blocks: the scale, then bytes that pair elements j and j + 16."""
    codes = np.stack([w.data & 15, w.data >> 4], -1).reshape(*w.scales.shape, 2, BLOCK // 2)
    pairs = codes[..., 0, :] | codes[..., 1, :] << 4
    return np.concatenate([w.scales[..., None], pairs], -1).reshape(*w.shape[:-1], -1)


def stored_as(values: Array, kind: str) -> Any:
    """In an MX format, a GGUF format or a dense type."""
    if kind == "q8_0":
        import gguf

        with np.errstate(all="ignore"):  # awkward values overflow the float16 scale
            data = gguf.quantize(values.astype(np.float32), gguf.GGMLQuantizationType.Q8_0)
        return cubemm.GGUFTensor(data, kind)
    if kind == "gguf_mxfp4":
        return cubemm.GGUFTensor(gguf_blocks(cubemm.quantize(values, "mxfp4")), kind)
    if kind in cubemm.FORMATS:
        return cubemm.quantize(values, kind)
    stored = aligned_empty(values.shape, numpy_type(kind))
    stored[...] = values
    return stored


def map_arrays(value: Any, convert: Callable[[Array], Array]) -> Any:
    """Converts a dense array, or each array inside a quantised tensor."""
    if isinstance(value, cubemm.MXTensor):
        return cubemm.MXTensor(convert(value.data), convert(value.scales), value.format, value.k)
    if isinstance(value, cubemm.GGUFTensor):
        return cubemm.GGUFTensor(convert(value.data), value.format)
    return convert(value)


def mapped(w: Any) -> Any:
    """A copy of quantised weights in a read-only mapping of a file, as a checkpoint's are."""

    def through_file(array: Array) -> Array:
        with tempfile.TemporaryFile() as file:
            for part in array:
                part.tofile(file)
            file.flush()
            mapping = np.memmap(file, np.uint8, "r", shape=array.shape)
        mapping.max()  # maps every page, as a model's first use does
        return mapping

    return map_arrays(w, through_file)


def as_tensor(operand: Any) -> Any:
    return map_arrays(operand, to_tensor)


def as_array(result: Any) -> Any:
    return result if isinstance(result, cubemm.PackedWeight) else map_arrays(result, to_numpy)
