"""Operands that the command line names as FILE or CHECKPOINT:TENSOR."""

import os
from typing import Any

import numpy as np

from cubemm._arrays import to_numpy
from cubemm.checkpoint import Checkpoint
from cubemm.checkpoint._files import SUFFIXES

# What NumPy and PyTorch make of plain numbers, and the kernels do not take.
_WIDE_TYPES = ("float64", "int64", "int32", "int16")


class Operand:
    def __init__(self, source: str) -> None:
        self.source, self.was_rounded = source, False
        path, name = _split(source)
        self.checkpoint = Checkpoint(path)
        if not self.checkpoint:
            raise ValueError(f"{path} holds no tensors")
        self._name = name or next(iter(self.checkpoint))
        if not name and len(self.checkpoint) > 1:
            raise ValueError(
                f"{path} has {len(self.checkpoint)} tensors; name one, as in {path}:{self._name}"
            )

    def read(self, as_integers: bool = False) -> Any:
        """Wide types become float32, or with `as_integers` wide integers become int32."""
        try:
            value = self.checkpoint[self._name]
        except KeyError as error:
            raise ValueError(error.args[0]) from None
        if self.checkpoint.entries[self._name].format not in _WIDE_TYPES:
            return value
        wide = to_numpy(value)
        as_integers &= wide.dtype.kind == "i"
        with np.errstate(over="ignore"):
            narrow = wide.astype(np.int32 if as_integers else np.float32)
        if np.any(narrow != wide if as_integers else np.isinf(narrow) & np.isfinite(wide)):
            raise ValueError(f"{self.source} holds values beyond the range of {narrow.dtype}")
        self.was_rounded = not np.array_equal(narrow, wide, equal_nan=True)
        return narrow


def _split(source: str) -> tuple[str, str]:
    """A path and a tensor's name may both hold colons, so the longest path that exists wins."""
    ends = [index for index, letter in enumerate(source + ":") if letter == ":"]
    splits = [(source[:end], source[end + 1 :]) for end in ends]
    existing = [split for split in splits if os.path.lexists(os.path.expanduser(split[0]))]
    like_files = [split for split in splits if split[0].lower().endswith(SUFFIXES)]
    return existing[-1] if existing else (like_files or splits)[0]
