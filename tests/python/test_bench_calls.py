"""The benchmark's random calls: their operands, checks and accounting."""

from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import cubemm
from cubemm.bench.call import LAYOUTS, Call
from cubemm.bench.calls import INTERFACES, time_call
from cubemm.bench.operands import Operands
from cubemm.bench.process import PeerProcess
from cubemm.bench.sweep import OPERATIONS, Sweep

SMALL = [
    Call("linear", "float32", "mxfp4", 3, 40, 70, packed=True),
    Call("grouped_linear", "mxfp8", "float16", 2, 17, 64, groups=5),
    Call("moe", "float32", "mxfp8", 3, 32, 64, groups=6),
    Call("matmul", "int8", "int8", 5, 7, 9, groups=3, layout="TN"),
    Call("grouped_matmul", "float32", "bfloat16", 5, 7, 9, groups=3),
    Call("pack", "mxint8", "mxint8", 1, 20, 96, groups=2),
]


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("call", SMALL, ids=str)
def test_each_operation_is_timed_and_checked(call, interface):
    timing = time_call(interface, call)
    assert timing.error < 1e-5
    assert timing.seconds[0] > 0


@pytest.mark.parametrize("peer", ["OpenBLAS", "PyTorch matmul"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_peers_get_the_same_product(peer, layout):
    assert (
        time_call(peer, Call("matmul", "float32", "float32", 5, 7, 9, layout=layout)).error < 1e-5
    )


def _openblas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]


def test_a_peers_process_has_the_same_threads():
    cubemm.set_num_threads(1)
    with PeerProcess() as process:
        assert process.call(cubemm.get_num_threads) == 1
        assert process.call(_openblas_threads) == [1]


def test_a_wrong_result_shows_as_an_error():
    operands = Operands(SMALL[0])
    y = cubemm.linear(operands.x, operands.weights[0])
    assert operands.relative_error(y * np.float32(1.01), 0) == pytest.approx(0.01, rel=1e-2)


def test_operations_and_bytes_are_counted_once():
    call = Call("grouped_linear", "bfloat16", "mxfp4", m=2, n=64, k=32, groups=4)
    assert call.operations == 2 * 8 * 64 * 32
    assert call.bytes_moved(active_groups=3) == 3 * 64 * 17 + 8 * (32 + 64) * 2
    assert replace(call, operation="pack").bytes_moved(4) == 2 * 4 * 64 * 17


def test_a_seed_fixes_the_draw():
    def draw(seed):
        return [Sweep(seed=seed, count=4).draw(operation) for operation in OPERATIONS]

    assert draw(1) == draw(1) != draw(2)
