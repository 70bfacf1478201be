"""NumPy's files: .npy holds one array, which takes the file's name, and .npz holds several."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from cubemm._arrays import Array
from cubemm.checkpoint._entry import Entry
from cubemm.checkpoint._shards import Shards, by_name, in_native_order


class NumpyShards(Shards):
    def __init__(self, files: Iterable[Path]) -> None:
        self._arrays: dict[Path, Array] = {}
        self._archives: dict[Path, Array] = {}
        self.entries = by_name(entry for file in files for entry in self._open(file))

    def _open(self, file: Path) -> Iterator[Entry]:
        with _naming(file):
            content = np.load(file, mmap_mode="r", allow_pickle=False)
            if isinstance(content, np.ndarray):
                self._arrays[file] = np.asarray(content)
                yield Entry(file.stem, file, content.dtype.name, content.shape, content.nbytes)
                return
            self._archives[file] = content
            for name in content.zip.namelist():
                if name.endswith(".npy"):
                    yield _archived_entry(file, content.zip, name)

    def read(self, name: str) -> Array:
        entry = self.entries[name]
        if entry.format == "object":
            raise entry.error("holds Python objects; expected numbers")
        if entry.file in self._arrays:
            return in_native_order(self._arrays[entry.file])
        with _naming(entry.file), self._archives[entry.file].zip.open(name + ".npy") as stream:
            return in_native_order(npy.read_array(stream, allow_pickle=False))


def _archived_entry(file: Path, archive: zipfile.ZipFile, name: str) -> Entry:
    with archive.open(name) as stream:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    nbytes = math.prod(shape) * dtype.itemsize
    return Entry(name.removesuffix(".npy"), file, dtype.name, shape, nbytes)


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy takes whatever it does not recognise for a pickle.
        cause = "" if "pickle" in str(error) else f": {error}"
        raise ValueError(f"{file} is truncated or not a {file.suffix} of numbers{cause}") from None
