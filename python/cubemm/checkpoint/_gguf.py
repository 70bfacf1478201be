"""GGUF files, read as NumPy arrays."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import gguf
import numpy as np

from cubemm._arrays import Array, numpy_type
from cubemm._core import GGUF_FORMATS, gguf_block
from cubemm._tensor import BLOCK, GGUFTensor, MXTensor
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._shards import Shards, by_name, in_native_order

_HALF = BLOCK // 2
_SLAB_BLOCKS = 2**16
_KNOWN_TYPES = frozenset(gguf.GGMLQuantizationType)
_ByteOrder: TypeAlias = Literal["I", "S"]  # native or swapped, as NumPy spells them


class GgufShards(Shards):
    def __init__(self, files: Iterable[Path], gguf_blocks: bool) -> None:
        self._data: dict[str, Array] = {}
        self._byte_orders: dict[Path, _ByteOrder] = {}
        self.entries = by_name(entry for file in files for entry in self._list(file, gguf_blocks))

    def _list(self, file: Path, gguf_blocks: bool) -> Iterator[Entry]:
        reader = _open(file)
        self._byte_orders[file] = reader.byte_order
        for tensor in reader.tensors:
            data = np.asarray(tensor.data)
            if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:  # the package gives bytes
                data = data.view(np.dtype(np.uint16).newbyteorder(reader.byte_order))
            self._data[tensor.name] = data
            format = _format_of(tensor, gguf_blocks)
            yield Entry(tensor.name, file, format, _shape(tensor.shape), data.nbytes)
        for name, (type_id, dimensions, nbytes) in reader.of_unknown_type.items():
            yield Entry(name, file, f"GGUF type {type_id}", _shape(dimensions), nbytes)

    def read(self, name: str) -> Any:
        entry = self.entries[name]
        if name not in self._data:
            raise entry.error(f"is {entry.format}, unknown to gguf; {_expected()}")
        return _decode(entry, self._data[name], self._byte_orders[entry.file])

    def read_scales(self, name: str) -> Array:
        entry = self.entries[name]
        format = "gguf_mxfp4" if entry.is_mx else entry.format
        return _scales_in(self._data[name], format, self._byte_orders[entry.file])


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


def _block_format(kind: Any) -> str | None:
    """A format is named after its GGUF type, with a prefix where another layout has that name."""
    name = kind.name.lower()
    return next((format for format in (name, "gguf_" + name) if format in GGUF_FORMATS), None)


def _expected() -> str:
    names = [kind.name for kind in gguf.GGMLQuantizationType if _block_format(kind)]
    return f"expected {', '.join(names)} or dense"


def _format_of(tensor: Any, gguf_blocks: bool) -> str:
    name = str(tensor.tensor_type.name)
    if tensor.data.dtype != np.uint8:
        return str(tensor.data.dtype.name)
    if name == "MXFP4" and not gguf_blocks:
        return "mxfp4"
    return "bfloat16" if name == "BF16" else _block_format(tensor.tensor_type) or name


def _decode(entry: Entry, data: Array, byte_order: _ByteOrder) -> Any:
    if entry.format == "mxfp4":
        return _reorder_mxfp4(data, entry.shape)
    if entry.format in GGUF_FORMATS:
        return GGUFTensor(_little_endian(data, entry.format, byte_order), entry.format)
    if entry.format == "bfloat16":
        return in_native_order(data).view(numpy_type("bfloat16"))
    if data.dtype == np.uint8:
        raise entry.error(f"is {entry.format}, an unsupported scheme; {_expected()}")
    return in_native_order(data)


def _scales_in(blocks: Array, format: str, byte_order: _ByteOrder) -> Array:
    """A view of the scale that each block starts with. e8m0 ones come as bytes."""
    _, block_bytes, scale_type = gguf_block(format)
    dtype = np.dtype(np.uint8 if scale_type == "e8m0" else scale_type).newbyteorder(byte_order)
    return blocks.view(dtype)[..., :: block_bytes // dtype.itemsize]


def _little_endian(blocks: Array, format: str, byte_order: _ByteOrder) -> Array:
    """A copy if the scales need swapping."""
    if _scales_in(blocks, format, byte_order).dtype.isnative:
        return blocks
    blocks = blocks.copy()
    _scales_in(blocks, format, byte_order).byteswap(inplace=True)
    return blocks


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
