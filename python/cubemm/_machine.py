"""Threads and instruction sets."""

from typing import Any, TypedDict

from cubemm import _core
from cubemm._arrays import as_integer, dtype_name


class Info(TypedDict):
    version: str
    isa: str
    available_isas: list[str]
    kernels: list[str]
    threads: int


def info() -> Info:
    """The instruction set in use, its kernels, and the thread count."""
    return {
        "version": _core.VERSION,
        "isa": _core.current_isa(),
        "available_isas": _core.available_isas(),
        "kernels": _core.kernel_names(),
        "threads": _core.num_threads(),
    }


def set_num_threads(count: int | None) -> None:
    """Sets the thread count. None restores the default: OpenMP's, within the cgroup's quota."""
    if count is not None and not 1 <= as_integer("count", count) <= _core.MAX_THREADS:
        raise ValueError(f"count is {count}; expected 1 to {_core.MAX_THREADS}, or None")
    _core.set_num_threads(count or 0)


def get_num_threads() -> int:
    return _core.num_threads()


def set_max_isa(name: str | None) -> None:
    """Caps the instruction set for later calls, as CUBEMM_MAX_ISA does. None lifts the cap."""
    if not isinstance(name, str | None):
        raise TypeError(f"name is {name!r}; expected an instruction set's name, or None")
    _core.set_max_isa(name or "")


def kernel_name(x: Any, w: Any, activations: str | None = None) -> str:
    """The kernel that multiplies `x` by weights `w`, each a dense type or a format's name."""
    return _core.kernel_name(dtype_name(x), dtype_name(w), activations)
