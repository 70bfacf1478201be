"""A checkpoint as a mapping from names to tensors."""

import difflib
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cubemm._arrays import Array
from cubemm._core import GGUF_FORMATS
from cubemm.checkpoint import _files
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._hub import locate
from cubemm.checkpoint._schemes import check_scheme, check_scheme_beside
from cubemm.checkpoint._shards import Shards


class Checkpoint(Mapping[str, Any]):
    """The tensors of a safetensors, GGUF, NumPy or PyTorch file, a folder, or a model on the Hub.

    Opening checks every header and reads no weights. An MX tensor's elements and scales come as
    one MXTensor. GGUF and NumPy files give NumPy arrays, and the others PyTorch tensors. Writing
    to a result changes neither the file nor another result.

    A GGUF file's quantised tensors come as mapped GGUFTensors, except that MXFP4 ones are copied
    into MXTensors. With `gguf_blocks=True` those are mapped GGUFTensors too.

    Each safetensors file is mapped once. A tensor's first read is a view of that mapping, and
    later ones are copies. With `mmap=False` all are copies, which leave memory when dropped.
    `hub_options`, such as `revision`, go to huggingface_hub.snapshot_download.
    """

    def __init__(
        self,
        source: str | Path,
        *,
        mmap: bool = True,
        gguf_blocks: bool = False,
        **hub_options: Any,
    ) -> None:
        self.source = source
        self.path = locate(source, **hub_options)
        self.folder = self.path if self.path.is_dir() else self.path.parent
        shards = _files.list_shards(self.path)
        for file in shards:
            _files.check_downloaded(file)
        self.kind = _files.kind_of(next(iter(shards)))
        """The usual suffix of its files, such as ".gguf"."""
        config_file = self.folder / _files.CONFIG
        has_config = self.path.is_dir() and config_file.exists()
        self.config = _files.read_json(config_file) if has_config else {}
        described_by = (_files.index_of(self.path), config_file if has_config else None)
        self.files = [*shards, *filter(None, described_by)]
        """Every file that it is made of."""
        if self.kind not in (".gguf", *_files.NUMPY_SUFFIXES):  # no config.json describes these
            if has_config:
                check_scheme(config_file, self.config)
            else:
                check_scheme_beside(self.files)
        self._shards = _open_shards(self.kind, shards, mmap, gguf_blocks)
        self.entries = dict(sorted(self._shards.entries.items(), key=_natural_order))

    def read(self, names: Sequence[str]) -> list[Any]:
        """Several tensors."""
        return [self[name] for name in names]

    def map_afresh(self, names: Sequence[str]) -> list[Any]:
        """Like `read`, from new mappings that end with the tensors, at a header's parse each."""
        return self._shards.map_afresh([self._known(name) for name in names])

    def scales(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Array]]:
        """The names and scale bytes of the MX tensors among `entries`, without their elements."""
        return ((e.name, self._shards.read_scales(e.name)) for e in entries if e.is_mx)

    def gguf_scales(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Array]]:
        """Like `scales`, for those that come as GGUFTensors: float16 for q8_0, or e8m0 bytes."""
        names = (entry.name for entry in entries if entry.format in GGUF_FORMATS)
        return ((name, self._shards.read_scales(name)) for name in names)

    def get(self, name: str, default: Any = None) -> Any:
        """Mapping's own would search all the names for an error message that it then drops."""
        return self[name] if name in self else default

    def __getitem__(self, name: str) -> Any:
        return self._shards.read(self._known(name))

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def _known(self, name: str) -> str:
        if name not in self.entries:
            close = ", ".join(_closest(name, self.entries))
            raise KeyError(f"{self.path} has no tensor {name}; the closest: {close}")
        return name


def _open_shards(
    kind: str, shards: dict[Path, list[str] | None], mmap: bool, gguf_blocks: bool
) -> Shards:
    # Each reader's package is optional, and slow to import.
    if kind == ".gguf":
        from cubemm.checkpoint._gguf import GgufShards

        return GgufShards(shards, gguf_blocks)
    if kind in _files.NUMPY_SUFFIXES:
        from cubemm.checkpoint._numpy import NumpyShards

        return NumpyShards(shards)
    if kind in _files.PYTORCH_SUFFIXES:
        from cubemm.checkpoint._pytorch import PytorchShards

        return PytorchShards(shards)
    from cubemm.checkpoint._safetensors import SafetensorsShards

    return SafetensorsShards(shards, mmap)


def _closest(name: str, names: Iterable[str]) -> list[str]:
    """difflib takes many seconds over a large model, so it sees only the likelier names."""
    words = set(name.split("."))
    likely = heapq.nlargest(2000, names, lambda other: len(words.intersection(other.split("."))))
    return difflib.get_close_matches(name, likely, 3, cutoff=0)


def _natural_order(item: tuple[str, Entry]) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in item[0].split(".")]
