"""Files of PyTorch tensors, which keep an MX tensor's elements and scales apart."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch

from cubemm._tensor import BLOCK, MXTensor
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._layouts import SQUARE, Parts, pair_parts
from cubemm.checkpoint._shards import Shards, by_name

ReadPart = Callable[[Entry], torch.Tensor]


class PairedShards(Shards):
    def __init__(self, stored: Iterable[Entry]) -> None:
        self.parts = pair_parts(by_name(stored))
        self.entries = {name: parts.entry for name, parts in self.parts.items()}

    @abstractmethod
    def read_part(self, part: Entry) -> torch.Tensor: ...

    def read(self, name: str) -> Any:
        return assemble(self.parts[name], self.read_part)

    def read_scales(self, name: str) -> torch.Tensor:
        return _scales(self.parts[name], self.read_part)


def assemble(parts: Parts, read_part: ReadPart) -> Any:
    data = read_part(parts.data)
    return MXTensor(data, _scales(parts, read_part), parts.entry.format) if parts.scales else data


def _scales(parts: Parts, read_part: ReadPart) -> torch.Tensor:
    assert parts.scales
    scales = read_part(parts.scales).view(torch.uint8)
    if not parts.square_scales:
        return scales
    n, k = parts.entry.shape
    return scales[torch.arange(n) // SQUARE][:, torch.arange(0, k, BLOCK) // SQUARE]
