"""A checkpoint as a mapping from names to tensors."""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from cubemm._arrays import Array
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._files import CONFIG, list_shards, locate, read_json
from cubemm.checkpoint._schemes import check_scheme


class _Shards(Protocol):
    entries: dict[str, Entry]

    def read(self, names: Sequence[str]) -> list[Any]: ...

    def read_scales(self, names: Sequence[str]) -> list[Array]: ...


class Checkpoint(Mapping[str, Any]):
    """The tensors of a safetensors or GGUF file, a model's folder, or a model on the Hub.

    Opening checks every header and reads no weights. An MX tensor's elements and scales come as
    one MXTensor. Safetensors give PyTorch tensors that map the file; GGUF gives NumPy arrays.
    `hub_options`, such as `revision`, go to huggingface_hub.snapshot_download.
    """

    def __init__(self, source: str | Path, **hub_options: Any) -> None:
        self.source = source
        self.path = locate(source, **hub_options)
        self._shards = _open_shards(self.path)
        self.entries = dict(sorted(self._shards.entries.items(), key=_natural_order))
        self.folder = self.path if self.path.is_dir() else self.path.parent
        config_file = self.folder / CONFIG
        self.config = read_json(config_file) if self.path.is_dir() and config_file.exists() else {}
        check_scheme(config_file, self.config)

    def read(self, names: Sequence[str]) -> list[Any]:
        """Several tensors, opening each of their files once."""
        for name in names:
            if name not in self.entries:
                close = difflib.get_close_matches(name, self.entries, 3, cutoff=0)
                raise KeyError(f"{self.path} has no tensor {name}; the closest: {', '.join(close)}")
        return self._shards.read(names)

    def scales(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Array]]:
        """The names and scale bytes of the MX tensors among `entries`, without their elements."""
        mx_entries = [entry for entry in entries if entry.is_mx]
        for _, batch in itertools.groupby(mx_entries, lambda entry: entry.file):
            names = [entry.name for entry in batch]
            yield from zip(names, self._shards.read_scales(names), strict=True)

    def __getitem__(self, name: str) -> Any:
        return self.read([name])[0]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def _open_shards(path: Path) -> _Shards:
    shards = list_shards(path)
    # Each reader's package is optional, and slow to import.
    if next(iter(shards)).suffix.lower() == ".gguf":
        from cubemm.checkpoint._gguf import GgufShards

        return GgufShards(shards)
    from cubemm.checkpoint._safetensors import SafetensorsShards

    return SafetensorsShards(shards)


def _natural_order(item: tuple[str, Entry]) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in item[0].split(".")]
