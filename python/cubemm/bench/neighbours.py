"""Time a gpt-oss-20b-shaped MoE layer in turn with PyTorch's operations, or beside kt-kernel's."""

import argparse
import functools
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch import Tensor

import cubemm
from cubemm._tensor import BLOCK
from cubemm.bench.process import PeerProcess
from cubemm.bench.timing import seconds_for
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
def _kt_kernel(most_tokens: int) -> _Layer:
    """Set up as the package's NativeMoEWrapper does, without that class's GPU buffers."""
    from kt_kernel import kt_kernel_ext
    from kt_kernel.utils.amx import _select_mxfp4_backend

    pool = kt_kernel_ext.WorkerPoolConfig()
    pool.subpool_count, pool.subpool_numa_map = 1, [0]
    pool.subpool_thread_count = [cubemm.get_num_threads()]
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
    layer, results = make(), []
    seconds = [seconds_for(lambda b=b: results.append(layer(*b))) for b in _batches(tokens, seed)]  # type: ignore[misc]
    return median(seconds), results[0].float().numpy()


def beside_kt_kernel(token_counts: list[int]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    kt_kernel = functools.partial(_kt_kernel, max(token_counts))
    with PeerProcess() as ours, PeerProcess(spins_long=True) as theirs:
        for tokens in token_counts:
            rounds = [
                [
                    process.call(_time_layer, make, tokens, seed)
                    for process, make in ((ours, _cubemm), (theirs, kt_kernel))
                ]
                for seed in range(_ROUNDS)
            ]
            a, b = (median(pair[side][0] for pair in rounds) * 1e3 for side in (0, 1))
            y, peer_y = (torch.from_numpy(result) for _, result in rounds[-1])
            row = {"tokens": tokens, "cubemm ms": f"{a:.2f}", "kt-kernel ms": f"{b:.2f}"}
            rows.append(row | {"difference": f"{(y - peer_y).norm() / y.norm():.1e}"})
    return rows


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
        for pair in zip(*sides.values(), strict=True):
            for name, call in zip(sides, pair, strict=True):
                times[f"{name} in turn"].append(seconds_for(call))
    return {"tokens": tokens} | {
        f"{name} ms": f"{median(s) * 1e3:.3f}" for name, s in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=token_count, nargs="+", default=[1, 8, 128, 512])
    parser.add_argument("--kt-kernel", action="store_true", help="compare with that package")
    options = parser.parse_args()
    if options.kt_kernel:
        print_table(beside_kt_kernel(options.tokens))
    else:
        print_table([in_turn_with_pytorch(tokens) for tokens in options.tokens])


if __name__ == "__main__":
    main()
