"""Times a Call through one of cubemm's interfaces, or through a peer."""

import importlib.util
import itertools
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import cubemm
from cubemm import _core
from cubemm.bench.call import CONVERSIONS, Call
from cubemm.bench.operands import Operands
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.bench.tensors import as_tensor
from cubemm.bench.timing import Runner, Timing, seconds_for

PYTHON_INTERFACES = ("numpy", "pytorch")
INTERFACES = (*PYTHON_INTERFACES, "c++")
"""For "c++", the time inside the C++ call. That allocates no output, so it meets no peer."""

_LEAST_SECONDS = 0.003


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


def _runner(interface: str, operands: Operands, copy: int) -> Any:
    if interface in INTERFACES:
        return _cubemm(operands, copy, as_tensor if interface == "pytorch" else lambda array: array)
    return DENSE_PEERS[interface].runner(operands.x, operands.weights[copy].swapaxes(-1, -2))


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
