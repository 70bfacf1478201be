"""What is known of a checkpoint's tensor before it is read."""

from dataclasses import dataclass
from pathlib import Path

from cubemm._core import FORMATS


@dataclass(frozen=True)
class Entry:
    """One tensor. An MX one goes by the name that it would have unquantised."""

    name: str
    file: Path
    format: str
    """An MX or GGUF format, or the stored type."""
    shape: tuple[int, ...]
    """In elements, with K last for an MX or GGUF format."""
    nbytes: int

    @property
    def is_mx(self) -> bool:
        return self.format in FORMATS

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.file}: {self.name} {problem}")
