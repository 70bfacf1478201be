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
    assert run_python(PRODUCT + "cubemm.set_num_threads(7); print(solves())", **variable) == "True"


def test_the_default_thread_count_is_that_of_openmp(run_python):
    assert run_python("import cubemm; print(cubemm.get_num_threads())", OMP_NUM_THREADS="1") == "1"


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
@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_older_cpus_ignore_a_higher_cap(run_python, cpu, expected):
    program = PRODUCT + "print(cubemm.info()['isa'], solves())"
    # An inherited OPENBLAS_CORETYPE would crash NumPy itself.
    environment = {"CUBEMM_MAX_ISA": "avx512_bf16", "OPENBLAS_CORETYPE": cpu}
    assert run_python(program, ["qemu-x86_64", "-cpu", cpu], **environment) == f"{expected} True"
