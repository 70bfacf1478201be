"""GGUF files, read as NumPy arrays."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from cubemm._arrays import Array, numpy_type
from cubemm._tensor import BLOCK, MXTensor
from cubemm.checkpoint._entry import Entry

_HALF = BLOCK // 2
_SLAB_BLOCKS = 2**16


class GgufShards:
    def __init__(self, files: Iterable[Path]) -> None:
        self.entries: dict[str, Entry] = {}
        self._data: dict[str, Array] = {}
        for file in files:
            for tensor in _open(file).tensors:
                shape = tuple(reversed(tensor.shape.tolist()))
                entry = Entry(tensor.name, file, _format_of(tensor), shape, int(tensor.n_bytes))
                if self.entries.setdefault(entry.name, entry) is not entry:
                    raise entry.error(f"is also in {self.entries[entry.name].file}")
                self._data[entry.name] = tensor.data

    def read(self, names: Sequence[str]) -> list[Any]:
        return [_decode(self.entries[name], self._data[name]) for name in names]

    def read_scales(self, names: Sequence[str]) -> list[Array]:
        return [self._data[name][..., :: 1 + _HALF] for name in names]


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """Names the tensor that a file ends in, where the package reports only a failed reshape."""

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        for field in fields:
            try:
                super()._build_tensors(start_offs, [field])
            except ValueError as error:
                raise ValueError(f"{field.name} cannot be read ({error})") from None
        super()._build_tensors(start_offs, fields)


def _open(file: Path) -> Any:
    try:
        return _Reader(file)
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        raise ValueError(f"{file} is truncated or not GGUF: {error}") from None


def _format_of(tensor: Any) -> str:
    name = str(tensor.tensor_type.name)
    if tensor.data.dtype != np.uint8:
        return str(tensor.data.dtype.name)
    return {"MXFP4": "mxfp4", "BF16": "bfloat16"}.get(name, name)


def _decode(entry: Entry, data: Array) -> Any:
    if entry.format == "mxfp4":
        return _reorder_mxfp4(data, entry.shape)
    if entry.format == "bfloat16":
        return np.asarray(data).view(numpy_type("bfloat16"))
    if data.dtype == np.uint8:
        raise entry.error(f"is {entry.format}, an unsupported scheme; expected MXFP4 or dense")
    return np.asarray(data)


def _reorder_mxfp4(data: Array, shape: tuple[int, ...]) -> MXTensor:
    """A GGUF block is its scale, then 16 bytes that pair element j with element j + 16."""
    blocks = np.asarray(data).reshape(-1, 1 + _HALF)
    elements = np.empty((len(blocks), _HALF), np.uint8)
    for start in range(0, len(blocks), _SLAB_BLOCKS):
        pairs = blocks[start : start + _SLAB_BLOCKS, 1:]
        codes = np.concatenate([pairs & 0x0F, pairs >> 4], axis=1)
        elements[start : start + _SLAB_BLOCKS] = codes[:, 0::2] | codes[:, 1::2] << 4
    *rows, k = shape
    scales = blocks[:, 0].reshape(*rows, k // BLOCK).copy()
    return MXTensor(elements.reshape(*rows, k // 2), scales, "mxfp4")
