"""What the readers of all kinds of file share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from cubemm._arrays import Array
from cubemm.checkpoint._entry import Entry


class Shards(ABC):
    entries: dict[str, Entry]

    @abstractmethod
    def read(self, name: str) -> Any:
        """The result is read-only, or shares its memory with no other."""

    def read_scales(self, name: str) -> Array:
        return self.read(name).scales

    def map_afresh(self, names: Sequence[str]) -> list[Any]:
        return [self.read(name) for name in names]


def by_name(entries: Iterable[Entry]) -> dict[str, Entry]:
    named: dict[str, Entry] = {}
    for entry in entries:
        if (first := named.setdefault(entry.name, entry)) is not entry:
            raise entry.error(f"is also in {first.file}; expected it once, so name one file")
    return named


def in_native_order(array: Array) -> Array:
    """A copy if its bytes need swapping, since PyTorch takes no other order."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)
