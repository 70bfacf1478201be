"""Safetensors shards, read as PyTorch tensors: the package gives NumPy no 8-bit floats."""

import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._paired import PairedShards, assemble

_LARGEST_HEADER = 100_000_000  # the format's limit
# The header's codes, as a type's name and bits.
_TYPES = {
    "BOOL": ("bool", 8),
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    "F4": ("float4_e2m1fn_x2", 4),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
}


class SafetensorsShards(PairedShards):
    def __init__(self, shards: Mapping[Path, list[str] | None], mmap: bool) -> None:
        self._shards = {file: _Shard(file, indexed, mmap) for file, indexed in shards.items()}
        super().__init__(entry for shard in self._shards.values() for entry in shard.entries)

    def read_part(self, part: Entry) -> torch.Tensor:
        return self._shards[part.file].read(part)

    def map_afresh(self, names: Sequence[str]) -> list[Any]:
        mapping_of = functools.cache(_open)
        return [
            assemble(self.parts[name], lambda part: mapping_of(part.file).get_tensor(part.name))
            for name in names
        ]


class _Shard:
    """One file, with its header parsed once and at most one mapping.

    The mapping is copy-on-write, so it keeps what a caller writes to a tensor. Each tensor is
    therefore handed out of it only once, and copied from the file after that.
    """

    def __init__(self, file: Path, indexed: list[str] | None, mmap: bool) -> None:
        self._path, self._arguments = file.absolute(), (file, indexed, mmap)
        self._status = file.stat()
        opened = _open(file, indexed, "mmap" if mmap else "pread")
        stored = {name: _entry(file, name, opened.get_slice(name)) for name in opened.offset_keys()}
        for name in indexed or ():
            if name not in stored:
                raise ValueError(f"{file}: {name} is missing, though the index places it there")
        self.entries = [stored[name] for name in indexed or stored]
        self._unread = dict.fromkeys(stored, opened) if mmap else {}
        # The format allows no gaps: the tensors fill the end of the file.
        self._offsets, end = {}, self._status.st_size
        for entry in reversed(stored.values()):
            self._offsets[entry.name] = end = end - entry.nbytes

    def read(self, entry: Entry) -> torch.Tensor:
        mapping = self._unread.pop(entry.name, None)
        return mapping.get_tensor(entry.name) if mapping else self._copy(entry)

    def _copy(self, entry: Entry) -> torch.Tensor:
        """The package's own pread back end keeps a descriptor for each file and fails on F4."""
        with self._path.open("rb") as stream:
            now, then = os.fstat(stream.fileno()), self._status
            if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                raise entry.error("cannot be read: the file has changed since it was opened")
            data = np.empty(entry.nbytes, np.uint8)
            stream.seek(self._offsets[entry.name])
            stream.readinto(data.data)
        dtype, shape = getattr(torch, entry.format), entry.shape
        if dtype == torch.float4_e2m1fn_x2:  # PyTorch counts pairs
            shape = (*shape[:-1], shape[-1] // 2)
        if not entry.nbytes:
            return torch.empty(shape, dtype=dtype)
        return torch.from_numpy(data).view(dtype).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, self._arguments


def _open(file: Path, indexed: list[str] | None = None, backend: str = "mmap") -> Any:
    try:
        return safe_open(file, "pt", backend=backend)
    except SafetensorError as error:
        if cut := _first_cut_tensor(file):
            raise ValueError(f"{file} is truncated: it ends before {cut} does") from None
        holding = f", which holds {indexed[0]}," if indexed else ""
        raise ValueError(f"{file}{holding} is truncated or not safetensors: {error}") from None


def _first_cut_tensor(file: Path) -> str | None:
    """The package says only that a file is incomplete. None if the header itself is damaged."""
    with file.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
        text = stream.read(min(header_bytes, _LARGEST_HEADER))
    present = file.stat().st_size - 8 - header_bytes
    try:
        header = json.loads(text)
        ends = [
            (t["data_offsets"][1], name) for name, t in header.items() if name != "__metadata__"
        ]
        return str(min(tensor for tensor in ends if tensor[0] > present)[1])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _entry(file: Path, name: str, header: Any) -> Entry:
    code, shape = header.get_dtype(), tuple(header.get_shape())
    if code not in _TYPES:
        raise ValueError(f"{file}: {name} is {code}, an unsupported type")
    type_name, bits = _TYPES[code]
    return Entry(name, file, type_name, shape, math.prod(shape) * bits // 8)
