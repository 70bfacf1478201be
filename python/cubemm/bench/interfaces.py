"""Times a Call through one of cubemm's interfaces, or through a peer."""

import importlib.util
import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import cubemm
from cubemm import _core
from cubemm._arrays import Array
from cubemm.bench.call import CONVERSIONS, Call
from cubemm.bench.operands import Operands
from cubemm.bench.tensors import as_tensor
from cubemm.bench.timing import Runner, Timing, seconds_for

INTERFACES = ("numpy", "pytorch", "c++")
"""For "c++", the time inside the C++ call, which has no output to allocate."""
DENSE_PEERS = {"OpenBLAS": "numpy", "PyTorch": "torch"}
"""And the package that each comes in."""

_LEAST_SECONDS = 0.003
_MOST_PEER_SECONDS = 1


def installed_interfaces() -> list[str]:
    return [name for name in INTERFACES if name != "pytorch" or importlib.util.find_spec("torch")]


def _cubemm(operands: Operands, copy: int, convert: Callable[[Any], Any]) -> partial[Any]:
    call = operands.call
    x, w = convert(operands.x), convert(operands.weights[copy])
    if call.packed:
        w = cubemm.pack(w)
    match call.operation:
        case "quantize":
            return partial(cubemm.quantize, w, call.w)
        case "pack":
            return partial(cubemm.pack, w)
        case "matmul":
            return partial(cubemm.matmul, x, w.swapaxes(-1, -2))
        case "grouped_matmul":
            return partial(cubemm.grouped_matmul, x, w.T, convert(operands.ends))
        case "linear":
            return partial(cubemm.linear, x, w, activations=call.activations)
        case "grouped_linear":
            ends = convert(operands.ends)
            return partial(cubemm.grouped_linear, x, w, ends, activations=call.activations)
    down = convert(operands.down[copy])
    layer = cubemm.MoE(w, cubemm.pack(down) if call.packed else down, activations=call.activations)
    return partial(layer, x, convert(operands.expert_ids), convert(operands.expert_weights))


def _pytorch_peer(a: Array, b: Array) -> Runner:
    torch = importlib.import_module("torch")
    torch.set_num_threads(cubemm.get_num_threads())
    a, b = as_tensor(a), as_tensor(b)
    if a.dtype != torch.int8:
        return partial(torch.matmul, a, b)
    if a.ndim == 2:
        return partial(torch._int_mm, a, b)
    # It has no batched product with int32 sums, and float32 is faster than a loop.
    return lambda: torch.matmul(a.float(), b.float()).int()


def _runner(interface: str, operands: Operands, copy: int) -> Any:
    if interface in INTERFACES:
        return _cubemm(operands, copy, as_tensor if interface == "pytorch" else lambda array: array)
    a, b = operands.x, operands.weights[copy].swapaxes(-1, -2)
    return _pytorch_peer(a, b) if interface == "PyTorch" else partial(np.matmul, a, b)


def takes(peer: str, call: Call) -> bool:
    """NumPy hands only float32 to OpenBLAS."""
    return peer != "OpenBLAS" or call.x == "float32"


def time_call(interface: str, call: Call) -> Timing:
    """The median of a few milliseconds of calls, after one that is checked."""
    operands = Operands(call)
    runners = [_runner(interface, operands, copy) for copy in range(len(operands.weights))]
    result = runners[0]()
    error = operands.relative_error(result, 0)
    clock: Callable[[Runner], float] = seconds_for
    if interface == "c++":
        clock = _core.seconds_in_library
        if call.operation not in CONVERSIONS:
            runners = [partial(runner, out=result) for runner in runners]
    del result
    seconds = []
    deadline = time.perf_counter() + _LEAST_SECONDS
    for runner in itertools.islice(itertools.cycle(runners), 1, None):
        seconds.append(clock(runner))
        if time.perf_counter() > deadline and (len(seconds) >= 3 or sum(seconds) > 0.01):
            break
    return Timing([median(seconds)], error)


def time_each(peer: str, calls: Sequence[Call]) -> dict[Call, Timing]:
    """Skips the calls that the peer's speed on a smaller one says would take too long.

    PyTorch's float16 products can take minutes.
    """
    timings = {}
    speeds: dict[str, float] = {}  # by layout
    for call in sorted(calls, key=lambda call: call.operations):
        if call.operations > _MOST_PEER_SECONDS * speeds.get(call.layout, math.inf):
            continue
        timings[call] = time_call(peer, call)
        if timings[call].seconds[0] > _LEAST_SECONDS:
            speeds[call.layout] = call.operations / timings[call].seconds[0]
    return timings
