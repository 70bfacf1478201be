"""Other libraries' dense products. Each call allocates its output."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm.bench.call import Call
from cubemm.bench.harness import Runner
from cubemm.bench.tensors import as_tensor

_MOST_K_EXACT_IN_FLOAT32 = 2**24 // 128**2


@dataclass(frozen=True)
class DensePeer:
    package: str
    takes: Callable[[Call], bool]
    runner: Callable[[Array, Array], Runner]
    """Sets up a @ b."""


def _torch() -> Any:
    torch = importlib.import_module("torch")
    torch.set_num_threads(cubemm.get_num_threads())
    return torch


def _matmul(a: Array, b: Array) -> Runner:
    return partial(_torch().matmul, as_tensor(a), as_tensor(b))


def _int_mm(a: Array, b: Array) -> Runner:
    torch, a, b = _torch(), as_tensor(a), as_tensor(b)
    if a.ndim == 2:
        return partial(torch._int_mm, a, b)
    pairs = list(zip(a, b, strict=True))

    def each_of_the_batch() -> Array:
        y = torch.empty((*a.shape[:-1], b.shape[-1]), dtype=torch.int32)
        for pair, out in zip(pairs, y, strict=True):
            torch._int_mm(*pair, out=out)
        return y

    return each_of_the_batch


def _through_float32(a: Array, b: Array) -> Runner:
    torch, a, b = _torch(), as_tensor(a), as_tensor(b)
    return lambda: torch.matmul(a.float(), b.float()).int()


DENSE_PEERS = {
    # NumPy hands only float32 to OpenBLAS.
    "OpenBLAS": DensePeer(
        "numpy", lambda call: call.x == "float32", lambda a, b: partial(np.matmul, a, b)
    ),
    "PyTorch matmul": DensePeer("torch", lambda call: call.x != "int8", _matmul),
    "PyTorch _int_mm": DensePeer("torch", lambda call: call.x == "int8", _int_mm),
    # _int_mm takes no batch, so this is often faster than a loop over it.
    "PyTorch via float32": DensePeer(
        "torch",
        lambda call: call.x == "int8" and call.k <= _MOST_K_EXACT_IN_FLOAT32,
        _through_float32,
    ),
}
DENSE_PACKAGES = sorted({peer.package for peer in DENSE_PEERS.values()})
