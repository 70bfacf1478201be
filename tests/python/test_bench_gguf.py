"""The benchmarks take GGUF weights wherever they take an MX format."""

import json
import sys

import gguf
import numpy as np
import pytest

import cubemm
from cubemm.bench.call import Call
from cubemm.bench.calls import INTERFACES, time_call
from cubemm.bench.peers.ggml import _gguf_weights
from cubemm.bench.sweep import OPERATIONS, Sweep
from cubemm.bench.workload import MODELS, Layer, Model

TYPES = gguf.GGMLQuantizationType
TINY = "--models gpt-oss-20b --formats q8_0 gguf_mxfp4 --tokens 32 --rounds 1 --unpacked --json"


@pytest.fixture(autouse=True)
def _tiny_model(monkeypatch):
    monkeypatch.setitem(MODELS, "gpt-oss-20b", Model(64, 96, 4, 2))


@pytest.mark.parametrize(
    ("format", "kind"), [("q8_0", TYPES.Q8_0), ("gguf_mxfp4", TYPES.MXFP4), ("mxfp4", TYPES.MXFP4)]
)
def test_ggml_gets_the_same_weights_and_their_bytes_are_counted(format, kind):
    layer = Layer(3, 8, 64, 2, format)
    blocks = _gguf_weights(layer)
    np.testing.assert_array_equal(gguf.dequantize(blocks, kind), layer.weights().dequantize())
    assert layer.expert_bytes == blocks[0].nbytes


def test_a_projection_runs_packed_unpacked_and_beside_pytorch(cli):
    results = json.loads(cli(f"bench {TINY} --peers torch"))["products"]
    cases = [(result["format"], result["activations"]) for result in results]
    assert cases == [(format, mode) for format in cubemm.GGUF_FORMATS for mode in (None, "int8")]
    for result in results:
        most = 0.02 if result["activations"] else 1e-5
        assert max(result["error"], result["rivals"]["unpacked"]["error"]) < most
        assert result["rivals"]["torch"]["error"] < 0.02


def test_same_rounds_activations_to_the_weights_element_type(cli):
    results = json.loads(cli(f"bench models {TINY} --projections down --routings even"))["products"]
    assert [result["activations"] for result in results] == [None, "int8", None, "mxfp4"]


def test_a_whole_layer_runs_packed_and_unpacked(cli):
    results = json.loads(cli(f"bench moe {TINY}"))["moe"]
    assert len({(r["format"], r["packed"], r["activations"]) for r in results}) == 8


def test_awkward_data_stays_within_the_contract(cli):
    options = "--weights q8_0 gguf_mxfp4 --side 128 --rounds 1 --tokens 9 --inputs bfloat16"
    assert "cases are over their target" in cli(f"bench awkward {options}")


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("format", cubemm.GGUF_FORMATS)
@pytest.mark.parametrize("operation", ["grouped_linear", "moe", "pack"])
def test_each_operation_is_timed_and_checked(operation, format, interface):
    x = format if operation == "pack" else "float32"
    assert time_call(interface, Call(operation, x, format, 3, 32, 64, groups=5)).error < 1e-5


def test_the_sweep_draws_them_as_weights_of_whole_blocks():
    sweep = Sweep(formats=cubemm.GGUF_FORMATS)
    calls = [c for o in OPERATIONS for c in sweep.draw(o) if {c.x, c.w} & {*cubemm.GGUF_FORMATS}]
    assert {call.operation for call in calls} == {"linear", "grouped_linear", "moe", "pack"}
    assert all(call.n % 32 == call.k % 32 == 0 for call in calls)
    assert all(call.operation == "pack" for call in calls if call.x in cubemm.GGUF_FORMATS)


def test_q8_0_without_the_gguf_package_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    Layer.rows.cache_clear()
    assert "pip install 'cubemm[gguf]'" in cli(f"bench moe {TINY}", 1)
