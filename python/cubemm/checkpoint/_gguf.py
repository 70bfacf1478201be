"""GGUF files, read as NumPy arrays."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from cubemm._arrays import Array, numpy_type
from cubemm._tensor import BLOCK, MXTensor
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._shards import Shards, by_name, in_native_order

_HALF = BLOCK // 2
_SLAB_BLOCKS = 2**16
_KNOWN_TYPES = frozenset(gguf.GGMLQuantizationType)


class GgufShards(Shards):
    def __init__(self, files: Iterable[Path]) -> None:
        self._data: dict[str, Array] = {}
        self.entries = by_name(entry for file in files for entry in self._list(file))

    def _list(self, file: Path) -> Iterator[Entry]:
        reader = _open(file)
        for tensor in reader.tensors:
            data = np.asarray(tensor.data)
            if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:  # the package gives bytes
                data = data.view(np.dtype(np.uint16).newbyteorder(reader.byte_order))
            self._data[tensor.name] = data
            yield Entry(tensor.name, file, _format_of(tensor), _shape(tensor.shape), data.nbytes)
        for name, (type_id, dimensions, nbytes) in reader.of_unknown_type.items():
            yield Entry(name, file, f"GGUF type {type_id}", _shape(dimensions), nbytes)

    def read(self, name: str) -> Any:
        entry = self.entries[name]
        if name not in self._data:
            raise entry.error(f"is {entry.format}, unknown to gguf; expected MXFP4 or dense")
        return _decode(entry, self._data[name])

    def read_scales(self, name: str) -> Array:
        return self._data[name][..., :: 1 + _HALF]


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """The package refuses a whole file for one type that is newer than itself, and reports a
    truncated tensor only as a failed reshape."""

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        # The size of an unknown type is unknown too, so such a tensor reaches to the next one.
        starts = sorted({int(field.parts[-1][0]) for field in fields})
        ends = dict(zip(starts, [*starts[1:], len(self.data) - int(start_offs)], strict=False))
        tensors, self.of_unknown_type = [], {}
        for field in fields:
            *_, dimensions, (type_id,), (start,) = field.parts
            if type_id not in _KNOWN_TYPES:
                if (nbytes := ends[int(start)] - int(start)) < 0:
                    raise ValueError(f"{field.name} starts past the end")
                self.of_unknown_type[field.name] = (type_id, dimensions, nbytes)
                continue
            try:
                super()._build_tensors(start_offs, [field])
            except ValueError as error:
                raise ValueError(f"{field.name} cannot be read ({error})") from None
            tensors += self.tensors
        self.tensors: list[Any] = tensors


def _shape(dimensions: Array) -> tuple[int, ...]:
    return tuple(reversed(dimensions.tolist()))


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
        return in_native_order(data).view(numpy_type("bfloat16"))
    if data.dtype == np.uint8:
        raise entry.error(f"is {entry.format}, an unsupported scheme; expected MXFP4 or dense")
    return in_native_order(data)


def _reorder_mxfp4(data: Array, shape: tuple[int, ...]) -> MXTensor:
    """A GGUF block is its scale, then 16 bytes that pair element j with element j + 16."""
    blocks = data.reshape(-1, 1 + _HALF)
    elements = np.empty((len(blocks), _HALF), np.uint8)
    for start in range(0, len(blocks), _SLAB_BLOCKS):
        pairs = blocks[start : start + _SLAB_BLOCKS, 1:]
        codes = np.concatenate([pairs & 0x0F, pairs >> 4], axis=1)
        elements[start : start + _SLAB_BLOCKS] = codes[:, 0::2] | codes[:, 1::2] << 4
    *rows, k = shape
    scales = blocks[:, 0].reshape(*rows, k // BLOCK).copy()
    return MXTensor(elements.reshape(*rows, k // 2), scales, "mxfp4")
