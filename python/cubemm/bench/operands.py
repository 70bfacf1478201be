"""Random operands for a Call, and the error of its result against float64."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array, numpy_type
from cubemm.bench.call import TOP_K, Call
from cubemm.bench.reference import exact, expert_output, relative_error
from cubemm.bench.tensors import WEIGHT_FORMATS, aligned_empty, as_array, stored_as

_BEYOND_THE_CACHES = 192 << 20
_PERIOD = 32 * 8191  # of the random values: whole MX blocks, and no multiple of a row's length
_pools: dict[str, tuple[str, Array]] = {}


@functools.cache
def _period(kind: str, seed: int) -> tuple[Array, ...]:
    values = np.random.default_rng(seed).standard_normal(_PERIOD, np.float32)
    if kind in cubemm.FORMATS:
        quantized = cubemm.quantize(values / 16, kind)
        return quantized.data, quantized.scales
    if kind in cubemm.GGUF_FORMATS:
        return (stored_as(values / 16, kind).data,)
    return (
        (values * 32).clip(-127, 127).astype(kind)
        if kind == "int8"
        else (values / 16).astype(numpy_type(kind)),
    )


def _filled(role: str, kind: str, period: Array, shape: tuple[int, ...]) -> Array:
    """Reuses the role's memory, because filling it takes longer than the timing itself."""
    count = math.prod(shape)
    if role not in _pools or _pools[role][0] != kind or _pools[role][1].size < count:
        _pools.pop(role, None)
        pool = aligned_empty((-(-count // len(period)) * len(period),), period.dtype)
        pool.reshape(-1, len(period))[:] = period
        _pools[role] = kind, pool
    return _pools[role][1][:count].reshape(shape)


def _random(role: str, kind: str, *shape: int) -> Any:
    periods = _period(kind, seed=ord(role[0]))
    if kind not in WEIGHT_FORMATS:
        return _filled(role, kind, periods[0], shape)
    *leading, k = shape
    data = _filled(role, kind, periods[0], (*leading, -(-k * len(periods[0]) // _PERIOD)))
    if kind in cubemm.GGUF_FORMATS:
        return cubemm.GGUFTensor(data, kind)
    scales = _filled(f"{role} scales", kind, periods[1], (*leading, -(-k // 32)))
    return cubemm.MXTensor(data, scales, kind, k)


def _choices(call: Call) -> Array:
    return np.argsort(np.random.default_rng(1).random((call.m, call.groups)))[:, :TOP_K].copy()


def _uneven(groups: int, mean: int) -> Array:
    return np.random.default_rng(1).multinomial(groups * mean, [1 / groups] * groups)


def active_groups(call: Call) -> int:
    """The groups that get any rows."""
    if call.operation == "moe":
        return len(np.unique(_choices(call)))
    if call.operation == "grouped_linear":
        return int(np.count_nonzero(_uneven(call.groups, call.m)))
    return call.groups


class Operands:
    """x is [groups, m, k] and each of `weights` [groups, n, k], laid out as the call says.

    Successive calls take successive `weights`, so that large ones come from memory.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        groups, m, n, k = call.groups, call.m, call.n, call.k
        streams = call.weight_bytes >= 4 << 20 and m <= 128
        copies = math.ceil(_BEYOND_THE_CACHES / call.weight_bytes) if streams else 1

        def matrices(role: str, kind: str, across: bool, *shape: int) -> Any:
            if not across:
                return _random(role, kind, *shape)
            return _random(role, kind, *shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)

        if call.operation == "moe":
            self.x = _random("x", call.x, m, k)
            self.weights = _random("w", call.w, copies, groups, 2 * n, k)
            self.down = _random("down", call.w, copies, groups, k, n)
            self.expert_ids = _choices(call)
            self.expert_weights = np.random.default_rng(3).random((m, TOP_K), np.float32)
        elif call.operation == "grouped_matmul":
            self.x = matrices("x", call.x, True, m, groups * k)
            self.weights = matrices("w", call.w, True, copies, n, groups * k)
            self.ends = np.cumsum(_uneven(groups, k))
        elif call.operation == "grouped_linear":
            self.x = _random("x", call.x, groups * m, k)
            self.weights = _random("w", call.w, copies, groups, n, k)
            self.ends = np.cumsum(_uneven(groups, m))
        else:
            stack = (groups,) if groups > 1 else ()
            kind = call.x if call.operation == "quantize" else call.w
            self.x = matrices("x", call.x, call.layout[0] == "T", *stack, m, k)
            self.weights = matrices("w", kind, call.layout[1] == "N", copies, *stack, n, k)

    def runner(self, copy: int, convert: Callable[[Any], Any]) -> partial[Any]:
        """cubemm's call on one of the weights, with each operand passed through `convert`."""
        call = self.call
        x, w = convert(self.x), convert(self.weights[copy])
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
                return partial(cubemm.grouped_matmul, x, w.T, convert(self.ends))
            case "linear":
                return partial(cubemm.linear, x, w, activations=call.activations)
            case "grouped_linear":
                ends = convert(self.ends)
                return partial(cubemm.grouped_linear, x, w, ends, activations=call.activations)
        down = convert(self.down[copy])
        layer = cubemm.MoE(
            w, cubemm.pack(down) if call.packed else down, activations=call.activations
        )
        return partial(layer, x, convert(self.expert_ids), convert(self.expert_weights))

    def relative_error(self, result: Any, copy: int) -> float:
        """Against float64, on sampled rows."""
        rng = np.random.default_rng(2)
        sample: Callable[..., tuple[Array, Array]] = {
            "moe": self._sample_moe,
            "quantize": self._sample_conversion,
            "pack": self._sample_conversion,
        }.get(self.call.operation, self._sample_product)
        samples = 1 if self.call.operation == "moe" else 4
        return relative_error(
            *np.hstack([sample(as_array(result), copy, rng) for _ in range(samples)])
        )

    def _sample_product(self, result: Array, copy: int, rng: Any) -> tuple[Array, Array]:
        call, w = self.call, self.weights[copy]
        group, row = rng.integers(call.groups), rng.integers(call.m)
        columns = rng.integers(call.n, size=8)
        if call.operation == "grouped_matmul":
            depth = slice(self.ends[group - 1] if group else 0, self.ends[group])
            x, w, y = self.x[row, depth], w[columns, depth], result[group, row]
        elif call.operation == "grouped_linear":
            row += group * call.m
            x, w, y = self.x[row], w[np.searchsorted(self.ends, row, "right"), columns], result[row]
        else:
            stack = (group,) if call.groups > 1 else ()
            x, w, y = self.x[(*stack, row)], w[(*stack, columns)], result[(*stack, row)]
        return exact(y[columns]), (exact(w) * exact(x)).sum(axis=1)

    def _sample_moe(self, result: Array, copy: int, rng: Any) -> tuple[Array, Array]:
        token, columns = rng.integers(self.call.m), rng.integers(self.call.k, size=32)
        expected = np.zeros(len(columns))
        for expert, weight in zip(self.expert_ids[token], self.expert_weights[token], strict=True):
            operands = self.x[token], self.weights[copy, expert], self.down[copy, expert, columns]
            expected += weight * expert_output(*map(exact, operands))
        return exact(result[token, columns]), expected

    def _sample_conversion(self, result: Any, copy: int, rng: Any) -> tuple[Array, Array]:
        source = self.weights[copy]
        if self.call.groups > 1:
            group = int(rng.integers(self.call.groups))
            result, source = result[group], source[group]
        row = rng.integers(self.call.n)
        converted = as_array(result.unpack()) if self.call.operation == "pack" else result
        return exact(converted[row]), exact(source[row])
