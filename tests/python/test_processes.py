"""Threads, forks and the environment."""

import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import cubemm
from oracle import assert_same_bits, bfloat16, random_mx, random_x

# `solves` is large enough to start the threads. Its sums are exact, and need no BLAS to check.
PRODUCT = """
import numpy as np, cubemm

def solves():
    x = np.arange(40, dtype=np.float32)[:, None].repeat(600, 1)
    y = cubemm.linear(x, cubemm.quantize(np.ones((1000, 600), np.float32), "mxfp4"))
    return bool((y == 600 * x[:, :1]).all())
"""
FORK = """
import os, signal
if (child := os.fork()) == 0:
    signal.alarm(200)
    os._exit(0 if solves() else 1)
print(os.waitpid(child, 0)[1], solves())
"""
RUNTIMES = """
import re
print(solves(), len(set(re.findall(r"\\S+/lib[gi]?omp\\S+", open("/proc/self/maps").read()))))
"""
TORCH_POOL = "import torch; torch.ones(2**22).exp()\n"


def test_fork_after_a_threaded_call(run_python):
    assert run_python(PRODUCT + "solves()" + FORK, OMP_NUM_THREADS="4") == "0 True"


def test_fork_after_only_pytorch_started_the_pool(run_python):
    assert run_python(TORCH_POOL + PRODUCT + FORK, OMP_NUM_THREADS="4") == "0 True"


@pytest.mark.parametrize(
    "program",
    [TORCH_POOL + PRODUCT, PRODUCT + "solves()\n" + TORCH_POOL],
    ids=["torch first", "cubemm first"],
)
def test_one_openmp_runtime(run_python, program):
    assert run_python(program + RUNTIMES) == "True 1"


def test_importing_cubemm_leaves_pytorch_alone(run_python):
    assert (
        run_python(PRODUCT + "import sys; print(solves(), 'torch' in sys.modules)") == "True False"
    )


@pytest.mark.parametrize("variable", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}])
def test_fewer_threads_than_asked_for(run_python, variable):
    program = PRODUCT + "cubemm.set_num_threads(7); print(solves())"
    assert run_python(program, OMP_NUM_THREADS="7", **variable) == "True"


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"])
def test_the_default_thread_count_is_that_of_openmp(run_python, variable):
    assert run_python("import cubemm; print(cubemm.get_num_threads())", **{variable: "1"}) == "1"


@pytest.mark.parametrize(("theirs", "ours"), [(8, 2), (2, 8), (4, 4), (3, 5)])
def test_taking_turns_with_pytorch_restarts_no_threads(run_python, theirs, ours):
    program = f"""
import os, torch
torch.set_num_threads({theirs})
cubemm.set_num_threads({ours})
turns = []
for step in [lambda: torch.ones(2**20).exp(), solves] * 6:
    step()
    turns.append(frozenset(os.listdir("/proc/self/task")))
print(len(set(turns[1:])), len(turns[1] - turns[0]), solves())
"""
    changes, started, solved = run_python(PRODUCT + program).split()
    assert (changes, solved) == ("1", "True")
    assert int(started) == (0 if ours == theirs else ours - 1)


def test_fork_with_threads_of_our_own(run_python):
    program = PRODUCT + "cubemm.set_num_threads(3); solves()" + FORK
    assert run_python(program, OMP_NUM_THREADS="4") == "0 True"


def test_our_own_threads_do_not_inherit_a_pinned_callers_core(run_python):
    program = """
import os
allowed = os.sched_getaffinity(0)
"""
    program += f"""{PRODUCT}
import time
before = set(os.listdir("/proc/self/task"))
cubemm.set_num_threads(2)
solves()
(helper,) = map(int, set(os.listdir("/proc/self/task")) - before)
while os.sched_getaffinity(helper) != allowed:  # it may not have run yet
    time.sleep(0.01)
print(len(os.sched_getaffinity(0)))
"""
    assert run_python(program, OMP_NUM_THREADS="5", OMP_PLACES="threads") == "1"


@pytest.mark.usefixtures("isa")
def test_eight_callers_at_once(rng):
    def product(x, w):
        return cubemm.linear(x, cubemm.pack(cubemm.quantize(w.dequantize(), w.format)))

    xs = [random_x(rng, (9 + i, 500 + i), bfloat16) for i in range(8)]
    ws = [random_mx(rng, (300, 500 + i), cubemm.FORMATS[i % 5]) for i in range(8)]
    expected = list(map(product, xs, ws))
    with ThreadPoolExecutor(8) as pool:
        for y, wanted in zip(pool.map(product, xs * 5, ws * 5), expected * 5, strict=True):
            assert_same_bits(y, wanted)


def test_a_call_while_another_thread_first_looks_at_pytorch(run_python):
    program = """
import threading, torch, cubemm
x, empty, others = torch.ones(2, 2), torch.empty, []

def interrupted(*arguments, **options):
    torch.empty = empty
    other = threading.Thread(target=lambda: others.append(cubemm.matmul(x, x)))
    other.start()
    other.join()
    return empty(*arguments, **options)

torch.empty = interrupted
print(cubemm.matmul(x, x).sum().item(), others[0].sum().item())
"""
    assert run_python(program) == "8.0 8.0"


def test_flush_to_zero_during_the_import_spares_the_lowest_scale(run_python):
    program = """
import torch
torch.set_flush_denormal(True)
import cubemm
ones = torch.full((1, 32), 0x38, dtype=torch.uint8)
x, w = (cubemm.MXTensor(ones, torch.tensor([[code]]).byte(), "mxfp8") for code in (0, 254))
print(cubemm.linear(x, w).item())
"""
    assert run_python(program) == "32.0"


def test_the_environment_caps_the_instruction_set(run_python, isa):
    program = PRODUCT + "print(cubemm.info()['isa'], solves())"
    assert run_python(program, CUBEMM_MAX_ISA=isa) == f"{isa} True"


def test_an_unknown_cap_is_an_error(run_python):
    program = PRODUCT + "try: solves()\nexcept ValueError as error: print(error)"
    message = run_python(program, CUBEMM_MAX_ISA="avx3")
    assert message.startswith("CUBEMM_MAX_ISA is 'avx3'; expected one of portable")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates x86 CPUs")
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("Nehalem", "portable"),
        ("Haswell", "avx2"),
        ("Haswell,-xsave", "portable"),  # the system would not preserve the registers
        ("Haswell,vendor=HygonGenuine", "avx2"),
    ],
)
def test_each_cpu_gets_its_best_kernels_below_a_higher_cap(run_python, cpu, expected):
    program = PRODUCT + "print(cubemm.info()['isa'], solves())"
    # An inherited OPENBLAS_CORETYPE would crash NumPy itself.
    environment = {"CUBEMM_MAX_ISA": "avx512_bf16", "OPENBLAS_CORETYPE": "Nehalem"}
    assert run_python(program, ["qemu-x86_64", "-cpu", cpu], **environment) == f"{expected} True"
