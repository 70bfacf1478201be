"""Safetensors shards, read as PyTorch tensors: the package gives NumPy no 8-bit floats."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from cubemm._tensor import BLOCK, MXTensor
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._layouts import SQUARE, Parts, pair_parts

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


class SafetensorsShards:
    def __init__(self, shards: Mapping[Path, list[str] | None]) -> None:
        stored: dict[str, Entry] = {}
        for file, indexed in shards.items():
            for entry in _list_tensors(file, indexed):
                if stored.setdefault(entry.name, entry) is not entry:
                    raise entry.error(f"is also in {stored[entry.name].file}; expected it once")
        self._parts = pair_parts(stored)
        self.entries = {name: parts.entry for name, parts in self._parts.items()}

    def read(self, names: Sequence[str]) -> list[Any]:
        wanted = [self._parts[name] for name in names]
        files = {part.file for parts in wanted for part in (parts.data, parts.scales) if part}
        # Mapped afresh, so that the pages leave this process when the caller drops the tensors.
        opened = {file: _open(file) for file in files}
        return [_assemble(parts, opened) for parts in wanted]

    def read_scales(self, names: Sequence[str]) -> list[torch.Tensor]:
        return [tensor.scales for tensor in self.read(names)]


def _open(file: Path, indexed: list[str] | None = None) -> Any:
    try:
        return safe_open(file, "pt")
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


def _list_tensors(file: Path, indexed: list[str] | None) -> list[Entry]:
    opened = _open(file, indexed)
    present = dict.fromkeys(opened.keys())
    entries = []
    for name in indexed or present:
        if name not in present:
            raise ValueError(f"{file}: {name} is missing, though the index places it there")
        header = opened.get_slice(name)
        code, shape = header.get_dtype(), tuple(header.get_shape())
        if code not in _TYPES:
            raise ValueError(f"{file}: {name} is {code}, an unsupported type")
        type_name, bits = _TYPES[code]
        entries.append(Entry(name, file, type_name, shape, math.prod(shape) * bits // 8))
    return entries


def _assemble(parts: Parts, opened: Mapping[Path, Any]) -> Any:
    data = opened[parts.data.file].get_tensor(parts.data.name)
    if parts.scales is None:
        return data
    scales = opened[parts.scales.file].get_tensor(parts.scales.name).view(torch.uint8)
    if parts.square_scales:
        n, k = parts.entry.shape
        scales = scales[torch.arange(n) // SQUARE][:, torch.arange(0, k, BLOCK) // SQUARE]
    return MXTensor(data, scales, parts.entry.format)
