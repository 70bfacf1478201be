"""Files that torch.save wrote, opened without running any code from them."""

import pickle
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from cubemm._arrays import dtype_name
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._paired import PairedShards


class PytorchShards(PairedShards):
    def __init__(self, files: Iterable[Path]) -> None:
        found = [
            (_entry(name or file.stem, file, tensor), tensor)
            for file in files
            for name, tensor in _tensors_in(_load(file))
        ]
        super().__init__(entry for entry, _ in found)
        self._tensors = {entry.name: tensor for entry, tensor in found}

    def read_part(self, part: Entry) -> torch.Tensor:
        tensor = self._tensors[part.name]
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
            raise part.error("is sparse, quantised by PyTorch or empty; expected a plain tensor")
        return tensor.detach().clone()  # tensors in a file may share their memory


def _load(file: Path) -> Any:
    if not zipfile.is_zipfile(file):  # PyTorch has no safe way to load its older format
        raise ValueError(f"{file} is truncated or not in the zip format of PyTorch 1.6 and later")
    try:
        return torch.load(file, "cpu", weights_only=True, mmap=True)
    except Exception as error:  # unpickling damaged bytes can raise anything
        # PyTorch's own message for these is a page on how to turn the check off.
        if isinstance(error, pickle.UnpicklingError) or "TorchScript" in str(error):
            raise ValueError(
                f"{file} holds objects that would run code to load; expected only tensors, "
                "such as a state_dict"
            ) from None
        raise ValueError(f"{file} is damaged or not from torch.save: {error}") from None


def _tensors_in(value: Any, *keys: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Named by the keys and list positions that lead to them."""
    if isinstance(value, torch.Tensor):
        yield ".".join(map(str, keys)), value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, *keys, key)


def _entry(name: str, file: Path, tensor: torch.Tensor) -> Entry:
    shape = tuple(tensor.shape)
    if tensor.dtype == torch.float4_e2m1fn_x2 and shape:  # PyTorch counts pairs
        shape = (*shape[:-1], 2 * shape[-1])
    return Entry(name, file, dtype_name(tensor.dtype), shape, tensor.numel() * tensor.itemsize)
