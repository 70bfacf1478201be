"""The benchmark's peers are what their names say, and meet cubemm on equal terms."""

import os
import subprocess
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import cubemm
from cubemm.bench import calls, neighbours, products
from cubemm.bench.call import Call
from cubemm.bench.calls import time_call
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.harness import Timing
from cubemm.bench.peers import Peer
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.bench.peers.ggml_library import find_library
from cubemm.bench.process import PeerProcess
from cubemm.bench.workload import MODELS, Model

# Stands in for a ggml library: it has the functions, and every product is zeros.
STAND_IN = """
#include <stdlib.h>
#include <string.h>
#define IDLE(name) void* ggml_##name() { return 0; }
IDLE(backend_cpu_init) IDLE(backend_cpu_set_n_threads) IDLE(backend_cpu_buffer_type) IDLE(init)
IDLE(backend_alloc_ctx_tensors_from_buft) IDLE(backend_alloc_ctx_tensors) IDLE(mul_mat_id)
IDLE(backend_tensor_set) IDLE(new_graph) IDLE(build_forward_expand) IDLE(backend_buffer_clear)
IDLE(backend_graph_compute) IDLE(backend_cpu_reg) IDLE(backend_reg_dev_get)
const char* ggml_type_name() { return "mxfp4"; }
int ggml_cpu_has_avx2() { return 1; }
void ggml_backend_tensor_get(void* t, void* to, size_t at, size_t size) { memset(to, 0, size); }
int* ggml_new_tensor_3d(void* context, int type) { int* t = malloc(4); *t = type; return t; }
"""
MAINLINE = """
const char* ggml_commit() { return "abc123"; }
const char* ggml_backend_buft_name() { return "CPU_REPACK"; }
static void* types[] = {types, 0};
static void** extra_types() { return types; }
void* ggml_backend_reg_get_proc_address() { return extra_types; }
"""
BUILDS = {
    "ik_llama.cpp built for avx2; repacks MXFP4": "void iqk_repack_tensor(int* t) { *t = 353; }",
    "ik_llama.cpp built for avx2; cannot repack MXFP4": "void iqk_repack_tensor() {}",
    "llama.cpp abc123 built for avx2; repacks MXFP4": MAINLINE
    + "_Bool ggml_backend_dev_supports_op() { return 1; }",
    "llama.cpp abc123 built for avx2; cannot repack MXFP4": MAINLINE
    + "_Bool ggml_backend_dev_supports_op() { return 0; }",
}
SMALL_BENCH = "bench --models qwen3-30b-a3b --projections down --max-mib 1 --tokens 8 --peers"


def build(folder, source):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libggml.so"]
    subprocess.run(command, input=STAND_IN + source, text=True, check=True)
    return folder


@pytest.mark.parametrize("description", BUILDS)
def test_a_ggml_build_says_what_it_is_and_whether_it_repacks(tmp_path, description):
    peer = Peer.ggml("any", build(tmp_path, BUILDS[description]))
    assert peer.describe(["mxfp4"]) == description


def test_a_ggml_build_is_asked_about_each_format_by_its_own_type(tmp_path):
    peer = Peer.ggml("any", build(tmp_path, "void iqk_repack_tensor(int* t) { *t += *t == 8; }"))
    assert peer.describe(peer.formats).endswith("avx2; cannot repack MXFP4; repacks Q8_0")


def test_ggml_needs_a_format_that_it_has(cli, tmp_path):
    line = f"{SMALL_BENCH} --formats mxfp8 --ggml mine={build(tmp_path, '')}"
    assert "expected mxfp4 or gguf_mxfp4 or q8_0" in cli(line, 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("void iqk_repack_tensor() {}", "mine (as stored) is 1e+00 from float64"),
        ("void iqk_repack_tensor() { _Exit(4); }", "mine crashed"),
    ],
)
def test_a_wrong_or_crashing_build_ends_the_run(cli, tmp_path, source, message):
    assert message in cli(f"{SMALL_BENCH} --ggml mine={build(tmp_path, source)}", 1)


def test_another_library_is_refused(cli):
    assert "has no ggml CPU code" in cli(f"{SMALL_BENCH} --ggml x={cubemm._core.__file__}", 1)


def test_a_build_folder_gives_its_one_cpu_library(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("libggml.so", "libggml-base.so", "libggml-cpu.so"):
        (tmp_path / "bin" / name).touch()
    assert find_library(tmp_path).name == "libggml-cpu.so"
    (tmp_path / "bin/libggml-cpu-zen4.so").touch()
    with pytest.raises(ValueError, match=r"several ggml libraries; expected one of .*zen4"):
        find_library(tmp_path)


@pytest.mark.parametrize(("allocates", "ratio"), [(False, 6), (True, 3)])
def test_a_peer_gets_its_best_form_and_meets_the_same_kind_of_output(monkeypatch, allocates, ratio):
    def ours(forms, case, seeds):
        return {"packed": Timing([2 if forms["packed"]._allocates else 1], 0)}

    def theirs(case, seeds):
        return {"as stored": Timing([9], 0), "repacked": Timing([6], 0)}

    monkeypatch.setitem(MODELS, "gpt-oss-20b", Model(64, 64, 4, 2))
    monkeypatch.setattr(products, "time_forms", ours)
    monkeypatch.setattr(products, "peer_process", lambda *_: nullcontext(theirs))
    peer = Peer("peer", "", ["mxfp4"], allocates)
    [result] = products.Grid(tokens=[8], rounds=1).run([], [peer])
    assert (result.rivals["peer"].weights, result.rivals["peer"].ratio) == ("repacked", ratio)


@pytest.mark.parametrize("groups", [1, 3])
def test_each_int8_peer_calls_what_it_is_named_for(monkeypatch, groups):
    used = set()
    for name in ("_int_mm", "matmul"):

        def spy(*arguments, name=name, function=getattr(torch, name), **keywords):  # noqa: B008
            used.add(name)
            return function(*arguments, **keywords)

        monkeypatch.setattr(torch, name, spy)
    call, functions = Call("matmul", "int8", "int8", 5, 7, 9, groups), {}
    for name in (name for name, peer in DENSE_PEERS.items() if peer.takes(call)):
        assert time_call(name, call).error == 0
        functions[name] = used.pop()
    assert functions == {"PyTorch _int_mm": "_int_mm", "PyTorch via float32": "matmul"}


def test_float32_stands_in_for_int8_only_while_its_sums_are_exact():
    takes = DENSE_PEERS["PyTorch via float32"].takes
    assert [takes(Call("matmul", "int8", "int8", 1, 1, k)) for k in (1024, 1025)] == [True, False]


def in_this_process(**_):
    return nullcontext(SimpleNamespace(call=lambda function, *arguments: function(*arguments)))


def test_a_slow_peer_is_timed_in_every_round_and_a_hopeless_one_is_reported(monkeypatch):
    small, large = (Call("matmul", "float32", "float32", n, n, n) for n in (300, 4096))
    timed = Counter()

    def clock(contender, call):
        timed[contender, call] += 1
        return Timing([call.operations / (1e9 if contender == "OpenBLAS" else 1e11)], 0)

    monkeypatch.setattr(calls, "PeerProcess", in_this_process)
    monkeypatch.setattr(calls, "time_call", clock)
    results, _ = calls.time_labelled({"": [small, large]}, ["numpy", "c++"], ["OpenBLAS"], 3)
    assert (timed["OpenBLAS", small], timed["OpenBLAS", large]) == (3, 0)
    assert [result.ratio for result in results] == [pytest.approx(100), None, None, None]
    assert [list(result.hopeless_peers) for result in results] == [[], [], ["OpenBLAS"], []]


def test_a_slow_start_does_not_make_a_peer_hopeless(monkeypatch):
    seconds = iter([60, 1e-5])
    monkeypatch.setattr(calls, "time_call", lambda *_: Timing([next(seconds)], 0))
    call = Call("matmul", "float32", "float32", 4096, 4096, 4096)
    assert calls.worth_timing("OpenBLAS", {call: 0.01}) == [call]


def test_openblas_is_left_to_detect_the_cpu(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    with PeerProcess() as process:
        assert process.call(os.getenv, "OPENBLAS_CORETYPE") is None
    assert os.environ["OPENBLAS_CORETYPE"] == "Haswell"


def test_kt_kernel_leaves_a_core_for_its_queue_and_so_does_cubemm(monkeypatch):
    threads = set()

    def stand_in(workers, most_tokens):
        threads.add((workers, cubemm.get_num_threads()))
        return lambda *batch: 2 * neighbours._cubemm()(*batch)

    monkeypatch.setattr(neighbours, "_MODEL", Model(64, 64, 4, 2))
    monkeypatch.setattr(neighbours, "_cubemm", neighbours._cubemm.__wrapped__)
    monkeypatch.setattr(neighbours, "_kt_kernel", stand_in)
    monkeypatch.setattr(neighbours, "PeerProcess", in_this_process)
    cubemm.set_num_threads(2)
    [row] = neighbours.beside_kt_kernel([32])
    assert threads == {(1, 1)}
    assert float(row["cubemm error"]) < 0.02 < float(row["kt-kernel error"])


WITH_VNNI = {"a_fp32": 1, "a_bf16": 2, "a_scaled_bf16": 2, "a_int8": 4, "a_dense_int8": 4}
WITHOUT = {"a_fp32": 1, "a_int16": 2, "a_scaled_int16": 2, "a_int8": 3}


@pytest.mark.parametrize(
    ("x", "w", "activations", "peaks"),
    [
        ("float32", "mxfp4", None, (1, 1)),
        ("bfloat16", "float16", None, (1, 1)),
        ("bfloat16", "mxfp4", None, (2, 1)),
        ("float32", "mxfp8", "int8", (2, 1)),
        ("float32", "bfloat16", "int8", (2, 1)),
        ("float32", "float32", "int8", (1, 1)),
        ("float32", "mxint8", "int8", (4, 2)),
        ("float32", "q8_0", "int8", (4, 2)),
        ("bfloat16", "q8_0", None, (2, 1)),
        ("bfloat16", "gguf_mxfp4", "int8", (4, 3)),
        ("float32", "mxint8", "mxfp4", (4, 3)),
        ("bfloat16", "mxfp4", "int8", (4, 3)),
        ("mxfp8", "mxfp4", None, (2, 1)),
        ("int8", "int8", None, (4, 2)),
    ],
)
def test_the_roofline_has_the_fastest_exact_instruction(x, w, activations, peaks):
    assert tuple(Ceilings(p, 0).peak_for(x, w, activations) for p in (WITH_VNNI, WITHOUT)) == peaks


def test_the_roofline_knows_every_kernel(isa):
    for kernel in cubemm.info()["kernels"]:
        assert Ceilings({kernel: 1}, 0).peak_for("mxfp4", "mxfp4", None) == 1
