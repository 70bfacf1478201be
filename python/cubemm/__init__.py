"""MX-quantised grouped matmul for CPUs."""

import importlib
from typing import Any

from cubemm._core import FORMATS, GGUF_FORMATS, VERSION, PackedWeight
from cubemm._linear import grouped_linear, linear
from cubemm._machine import get_num_threads, info, kernel_name, set_max_isa, set_num_threads
from cubemm._matmul import grouped_matmul, matmul
from cubemm._moe import MoE
from cubemm._tensor import GGUFTensor, MXTensor, pack, quantize

__version__ = VERSION
__all__ = [
    "FORMATS",
    "GGUF_FORMATS",
    "GGUFTensor",
    "MXTensor",
    "MoE",
    "PackedWeight",
    "get_num_threads",
    "grouped_linear",
    "grouped_matmul",
    "info",
    "kernel_name",
    "linear",
    "matmul",
    "pack",
    "quantize",
    "set_max_isa",
    "set_num_threads",
]


def __getattr__(name: str) -> Any:
    """Imports these on first use, since some need PyTorch."""
    if name in ("checkpoint", "cube", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
