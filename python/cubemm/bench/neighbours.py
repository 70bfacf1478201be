"""Time a gpt-oss-20b-shaped MoE layer in turn with PyTorch's operations, or beside kt-kernel's."""

import argparse
import functools
import importlib.util
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

import cubemm
from cubemm._tensor import BLOCK
from cubemm.bench import reference
from cubemm.bench.harness import Runner, median_ratio, seconds_for, take_turns
from cubemm.bench.process import PeerProcess
from cubemm.bench.report import describe_processor
from cubemm.bench.workload import MODELS
from cubemm.cli.options import token_count
from cubemm.cli.report import print_table

_MODEL = MODELS["gpt-oss-20b"]
_ROUNDS = 5
_Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


def _weights() -> list[tuple[Tensor, Tensor]]:
    """The elements and scales of the gate, up and down projections, which are all square."""
    torch.manual_seed(0)
    rows, k = (_MODEL.experts, _MODEL.hidden), _MODEL.intermediate
    draw = functools.partial(torch.randint, dtype=torch.uint8)
    return [(draw(256, (*rows, k // 2)), draw(117, 121, (*rows, k // BLOCK))) for _ in range(3)]


def _batches(tokens: int, seed: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    torch.manual_seed(seed)
    choices = [
        torch.rand(tokens, _MODEL.experts).topk(_MODEL.top_k) for _ in range(1 + 32 // tokens)
    ]
    return [(torch.randn(tokens, _MODEL.hidden).bfloat16(), c.indices, c.values) for c in choices]


@functools.cache
def _cubemm() -> _Layer:
    gate, up, down = _weights()
    gate_up = (torch.cat([gate[0], up[0]], 1), torch.cat([gate[1], up[1]], 1))
    first, second = cubemm.pack([cubemm.MXTensor(*w, "mxfp4") for w in (gate_up, down)])
    return cubemm.MoE(first, second)


@functools.cache
def _kt_kernel(workers: int, most_tokens: int) -> _Layer:
    """Set up as the package's NativeMoEWrapper does, without that class's GPU buffers."""
    from kt_kernel import kt_kernel_ext
    from kt_kernel.utils.amx import _select_mxfp4_backend

    pool = kt_kernel_ext.WorkerPoolConfig()
    pool.subpool_count, pool.subpool_numa_map = 1, [0]
    pool.subpool_thread_count = [workers]
    queue = kt_kernel_ext.CPUInfer(pool)
    config = kt_kernel_ext.moe.MOEConfig(
        _MODEL.experts, _MODEL.top_k, _MODEL.hidden, _MODEL.intermediate, 0
    )
    config.pool, config.max_len, config.layer_idx = queue.backend_, most_tokens, 0
    config.quant_config.bits, config.quant_config.group_size = 4, BLOCK
    # Its scales are bfloat16, whose exponent field is an e8m0 byte.
    weights = [(data, scales.short() << 7) for data, scales in _weights()]
    for name, parts in zip(("gate", "up", "down"), weights, strict=True):
        for suffix, part in zip(("_projs", "_scales"), parts, strict=True):
            setattr(config, name + suffix, [[expert.data_ptr() for expert in part]])
    moe, order = _select_mxfp4_backend()(config), torch.arange(_MODEL.experts)
    queue.submit(moe.load_weights_task(order.data_ptr()))
    queue.sync()
    torch.set_num_threads(1)  # or PyTorch's idle threads would spin beside its own

    def layer(x: Tensor, ids: Tensor, shares: Tensor) -> Tensor:
        count, out = torch.tensor([len(x)], dtype=torch.int32), torch.empty_like(x)
        pointers = (tensor.data_ptr() for tensor in (ids, shares, x, out))
        queue.submit(moe.forward_task(count.data_ptr(), _MODEL.top_k, *pointers, False))
        queue.sync()
        return out

    return layer


def _time_layer(make: Callable[[], _Layer], tokens: int, seed: int) -> tuple[float, Any]:
    """The median time, and the first token's output from the first batch."""
    layer, batches = make(), _batches(tokens, seed)
    layer(*_batches(1, _ROUNDS + seed)[0])  # wakes the threads
    seconds = [seconds_for(functools.partial(layer, *batch)) for batch in batches]
    return median(seconds), layer(*batches[0])[0].double().numpy()


def _first_output(weights: list[tuple[Tensor, Tensor]], tokens: int, seed: int) -> Any:
    """What `_time_layer` should return, in float64."""
    x, ids, shares = (part[0] for part in _batches(tokens, seed)[0])
    y = np.zeros(_MODEL.hidden)
    for expert, share in zip(ids, shares.tolist(), strict=True):
        gate, up, down = (
            reference.exact(cubemm.MXTensor(data[expert].numpy(), scales[expert].numpy(), "mxfp4"))
            for data, scales in weights
        )
        y += share * reference.expert_output(x.double().numpy(), np.concatenate([gate, up]), down)
    return y


def beside_kt_kernel(token_counts: list[int]) -> list[dict[str, object]]:
    """kt-kernel's queue thread spins beside its workers, so both sides leave a core for it."""
    workers, weights = cubemm.get_num_threads() - 1, _weights()
    kt_kernel = functools.partial(_kt_kernel, workers, max(token_counts))
    rows = []
    with PeerProcess() as ours, PeerProcess(spins_long=True) as theirs:
        ours.call(cubemm.set_num_threads, workers)
        sides = {"cubemm": (ours, _cubemm), "kt-kernel": (theirs, kt_kernel)}
        for tokens in token_counts:
            turns = {
                name: functools.partial(process.call, _time_layer, make, tokens)
                for name, (process, make) in sides.items()
            }
            row: dict[str, object] = {"tokens": tokens, "workers each": workers}
            timed, seconds = take_turns(turns, range(_ROUNDS)), {}
            expected = _first_output(weights, tokens, _ROUNDS - 1)
            for name, rounds in timed.items():
                seconds[name], outputs = zip(*rounds, strict=True)
                row[f"{name} ms"] = f"{median(seconds[name]) * 1e3:.2f}"
                row[f"{name} error"] = f"{reference.relative_error(outputs[-1], expected):.0e}"
            ratio = median_ratio(seconds["kt-kernel"], seconds["cubemm"])
            rows.append(row | {"its time over ours": f"{ratio:.2f}x"})
    return rows


def _time_one_of(calls: Sequence[Runner], index: int) -> float:
    return seconds_for(calls[index])


def in_turn_with_pytorch(tokens: int) -> dict[str, object]:
    """PyTorch's weights cycle through more than a cache holds, as the experts' do."""
    layer = _cubemm()
    dense = torch.full((32, _MODEL.hidden, _MODEL.hidden), 0.01, dtype=torch.bfloat16)
    times: dict[str, list[float]] = {}
    for seed in range(_ROUNDS):
        batches = _batches(tokens, seed) + _batches(tokens, _ROUNDS + seed)
        sides = {
            "cubemm": [functools.partial(layer, *batch) for batch in batches],
            "PyTorch": [
                functools.partial(
                    torch.nn.functional.linear, x, dense[(seed * len(batches) + i) % len(dense)]
                )
                for i, (x, _, _) in enumerate(batches)
            ],
        }
        for name, calls in sides.items():
            times.setdefault(f"{name} alone", []).extend(map(seconds_for, calls))
            times.setdefault(f"{name} in turn", [])
        dense.max()  # evicts what the calls above left in the cache
        turns = {name: functools.partial(_time_one_of, calls) for name, calls in sides.items()}
        for name, seconds in take_turns(turns, range(len(batches))).items():
            times[f"{name} in turn"] += seconds
    return {"tokens": tokens} | {
        f"{name} ms": f"{median(s) * 1e3:.3f}" for name, s in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=token_count, nargs="+", default=[1, 8, 128, 512])
    parser.add_argument("--kt-kernel", action="store_true", help="compare with that package")
    options = parser.parse_args()
    print(describe_processor())
    if options.kt_kernel:
        if cubemm.get_num_threads() < 2:
            parser.error("there is 1 thread; expected 2 or more, as kt-kernel's queue takes one")
        if not importlib.util.find_spec("kt_kernel"):
            parser.error("--kt-kernel needs that package; pip install --no-deps kt-kernel")
        print_table(beside_kt_kernel(options.tokens))
    else:
        print_table([in_turn_with_pytorch(tokens) for tokens in options.tokens])


if __name__ == "__main__":
    main()
