"""How much memory the library takes, and what happens when there is none."""

import ctypes
import gc
import sys

import numpy as np
import pytest

import cubemm
from oracle import FORMATS, bfloat16, quantize

MIB = 2**20

# Fresh processes, since a warm allocator hides growth. `peak` is what a call adds at its highest.
PRELUDE = """
import re, ml_dtypes, numpy as np, cubemm

def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

def peak(call):
    before = status("VmRSS")
    call()
    return status("VmHWM") - before

def weights(*shape):
    data = np.full((*shape[:-1], shape[-1] // 2), 0x22, np.uint8)
    return cubemm.MXTensor(data, np.full((*shape[:-1], shape[-1] // 32), 127, np.uint8), "mxfp4")

def ones(*shape, dtype=ml_dtypes.bfloat16):
    return np.ones(shape, dtype)

cubemm.set_num_threads(2)
"""


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("shape", [(2, 5760, 2880), (2, 2048, 768), (1000, 1000)])
def test_packed_weights_are_no_larger_than_the_checkpoint(fmt, shape):
    w = cubemm.quantize(np.zeros(shape, bfloat16), fmt)
    assert w.nbytes <= cubemm.pack(w).nbytes <= 1.05 * w.nbytes


@pytest.mark.parametrize(("tokens", "experts"), [(400, 4), (4000, 4), (400, 40)])
def test_scratch_does_not_grow_with_tokens_or_experts(run_python, tokens, experts):
    # One expert alone is 32 MiB in bfloat16.
    program = f"""
x, w, out = ones({tokens}, 8192), weights(1, 2048, 8192), ones({tokens}, 2048)
sizes = [{tokens // experts}] * {experts}
print(peak(lambda: cubemm.grouped_linear(x, [w[0]] * {experts}, sizes=sizes, out=out)))
assert out[-1, -1] == 8192
"""
    assert int(run_python(PRELUDE + program)) < 2 * 8 * MIB


@pytest.mark.parametrize("side", [1000, 3200])
def test_dense_scratch_does_not_grow_with_the_operands(run_python, side):
    program = f"""
a, out = ones({side}, 8192), ones({side}, {side})
print(peak(lambda: cubemm.matmul(a, a.T, out=out)))
assert out[-1, -1] == 8192
"""
    assert int(run_python(PRELUDE + program)) < 2 * 8 * MIB


@pytest.mark.parametrize(("tokens", "experts"), [(4000, 4), (40_000, 4), (4000, 40)])
def test_moe_scratch_is_bounded(run_python, tokens, experts):
    # At 40,000 tokens, the experts' outputs alone are 1250 MiB.
    program = f"""
layer = cubemm.MoE(weights({experts}, 64, 2048), weights({experts}, 2048, 32))
x, shares = ones({tokens}, 2048), ones({tokens}, 4)
ids = np.arange(shares.size).reshape(shares.shape) % {experts}
print(peak(lambda: layer(x, ids, shares, out=x)))
assert x[-1, -1] == 4 * 32 * 2048**2
"""
    assert int(run_python(PRELUDE + program)) < 100 * MIB


def test_callers_that_take_turns_share_one_moe_scratch(run_python):
    program = """
import threading
layer = cubemm.MoE(weights(1, 1088, 4096), weights(1, 4096, 544))
x, ids, shares = ones(3500, 4096), np.arange(3500)[:, None] % 64, ones(3500, 1)
turn, all_done = threading.Lock(), threading.Barrier(6)

def call():
    with turn:
        layer(x, ids, shares, out=x)
    all_done.wait()

def call_from_six_threads():
    threads = [threading.Thread(target=call) for _ in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]

print(peak(call_from_six_threads))
"""
    assert int(run_python(PRELUDE + program)) < 100 * MIB


def test_a_narrow_last_strip_takes_only_its_own_scratch(run_python):
    program = """
cubemm.set_num_threads(1)
layer = cubemm.MoE(weights(2, 128, 288), weights(2, 288, 64))
x, shares = ones(55_000, 288), ones(55_000, 4)
ids = np.arange(shares.size).reshape(shares.shape) % 2
print(peak(lambda: layer(x, ids, shares, out=x)))
assert x[-1, -1] == 4 * 64 * 288**2
"""
    assert int(run_python(PRELUDE + program)) < 100 * MIB


def test_a_failed_allocation_leaves_the_library_usable(run_python):
    program = """
import resource

def repeated(array, *shape):
    return np.broadcast_to(array.flat[0], shape)

def repeated_weights(n, k):
    return cubemm.MXTensor(repeated(w.data, n, k // 2), repeated(w.scales, n, k // 32), "mxfp4")

x, w = ones(40, 640, dtype="f4"), weights(1000, 640)
wide_layer = cubemm.MoE([repeated_weights(2**27, 32)], [repeated_weights(32, 2**26)])
cubemm.linear(x, w)
resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + 2**27, resource.RLIM_INFINITY))
for call in [
    lambda: cubemm.linear(repeated(x, 2**20, 640), w),  # the result
    lambda: cubemm.matmul(repeated(x, 2**10, 640, 640), x.T.repeat(4, 1)),
    lambda: wide_layer(x[:1, :32], np.int32([[0]]), x[:1, :1]),  # a row between its products
    lambda: cubemm.quantize(repeated(x, 2**20, 2**12), "mxfp4"),
    lambda: cubemm.pack(repeated_weights(2**20, 2**12)),
    lambda: repeated_weights(2**20, 2**12).dequantize(),
]:
    try:
        call()
    except MemoryError:
        print((cubemm.linear(x, w) == 640).all())
"""
    assert run_python(PRELUDE + program).split() == ["True"] * 6


def test_a_million_calls_leak_nothing():
    class MallocInfo(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    x, bias = np.ones((2, 32), np.float32), np.ones((2, 4), np.float32)
    w = quantize(np.ones((2, 4, 32)), "mxfp4")
    first, packed = w[0], cubemm.pack(w)
    layer, ids = cubemm.MoE(packed, np.ones((2, 32, 2), np.float32)), np.zeros((2, 4), int)

    def refused():
        with pytest.raises(ValueError, match="offs"):
            cubemm.grouped_linear(x, w, [2, 1])

    calls = {
        lambda: cubemm.linear(x, first): 500,
        lambda: cubemm.matmul(x, x.T): 180,
        lambda: cubemm.grouped_matmul(x.T, x, [1, 2]): 10,
        lambda: layer(x, ids, bias): 10,
        lambda: cubemm.grouped_linear(x, packed, [1, 2], bias=bias): 250,
        lambda: cubemm.grouped_linear([x, x], packed): 10,
        lambda: cubemm.pack(w).unpack(): 20,
        lambda: cubemm.quantize(x, "mxfp8").dequantize(): 10,
        refused: 10,
    }

    def in_use_after(rounds):
        for call, count in calls.items():
            for _ in range(rounds * count):
                call()
        gc.collect()
        counts = mallinfo2().counts
        heap_bytes = counts[4] + counts[7]  # hblkhd and uordblks
        references = sum(map(sys.getrefcount, [x, bias, w, w.data, first.scales, packed]))
        return np.array([heap_bytes, sys.getallocatedblocks(), references])

    before = in_use_after(10)
    # The rarest call runs 10,000 times, so the smallest leak in it would pass these bounds.
    assert (in_use_after(1000) - before <= [100_000, 1000, 0]).all()
