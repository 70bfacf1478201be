"""MX-quantised grouped matmul for CPUs."""

from cubemm._core import FORMATS, VERSION, PackedWeight
from cubemm._linear import grouped_linear, linear
from cubemm._machine import get_num_threads, info, kernel_name, set_max_isa, set_num_threads
from cubemm._tensor import MXTensor, pack, quantize

__version__ = VERSION
__all__ = [
    "FORMATS",
    "MXTensor",
    "PackedWeight",
    "get_num_threads",
    "grouped_linear",
    "info",
    "kernel_name",
    "linear",
    "pack",
    "quantize",
    "set_max_isa",
    "set_num_threads",
]
