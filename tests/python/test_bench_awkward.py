"""`cubemm bench awkward`: its data is what its names say, and its report finds the worst."""

import json

import numpy as np
import pytest

import cubemm
from cubemm.bench import awkward, harness
from cubemm.bench.awkward_data import KINDS
from cubemm.bench.call import Call
from cubemm.bench.experts import random_weights

QUICK = "bench awkward --side 128 --rounds 1 --tokens 9 --inputs bfloat16"


@pytest.fixture
def weights(rng):
    return random_weights(rng, 64, 256)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_changes_its_data_and_is_finite_unless_it_says_not(weights, name):
    kind = KINDS[name]
    edited = np.stack([edit(weights) for edit in (kind.x, kind.w, kind.gate_sums) if edit])
    assert edited.dtype == np.float32
    assert (edited == weights).all() == (name == "ordinary")
    assert np.isfinite(edited).all() != kind.non_finite


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8", "mxint8"])
def test_subnormal_blocks_have_scale_code_zero_and_are_not_zero(weights, format):
    w = cubemm.quantize(KINDS["w-subnormal-blocks"].w(weights), format)
    assert w.dequantize().reshape(*w.scales.shape, -1)[w.scales == 0].any()


def test_dwarfed_elements_are_subnormal_in_fp8(weights):
    magnitudes = cubemm.quantize(KINDS["w-e4m3-subnormals"].w(weights), "mxfp8").data & 0x7F
    assert ((magnitudes > 0) & (magnitudes < 8)).mean() > 0.5


@pytest.mark.parametrize(
    ("name", "most"), [("swiglu-all-at-48", 1e-15), ("gpt_oss-all-at-48", 1e-30)]
)
def test_switched_off_gates_silence_the_layer(weights, name, most):
    call = Call("moe", "float32", "float32", 64, 64, 256)
    y = awkward._Layer(KINDS[name], "float32", 256).runner(call, weights, weights.copy())()
    assert 0 < abs(y).max() < most


def test_a_non_finite_row_may_cost_three_times_its_share():
    def target(name, rows):
        return awkward.target_for(KINDS[name], Call("linear", "float32", "mxfp4", rows, 64, 64))

    assert (target("x-inf-rows", 1), target("x-inf-rows", 8)) == (3, (7 + 3) / 8)
    assert (target("w-nan-rows", 1), target("w-zero-rows", 1)) == ((56 + 3 * 8) / 64, 1.3)


def test_a_comparison_swaps_the_order_and_takes_the_median_ratio(monkeypatch):
    order, seconds = [], iter([2, 1, 1, 90, 6, 2])
    monkeypatch.setattr(harness, "seconds_for", lambda call: order.append(call) or next(seconds))
    comparison = harness.compare([("a", "b")] * 3, before=lambda: order.append("-"))
    assert "".join(order) == "-a-b-b-a-a-b"
    assert comparison == harness.Comparison(6000, 1000, 3)


def test_every_kind_runs_within_the_contract(cli):
    report = json.loads(cli(f"{QUICK} --weights mxfp4 --json"))
    assert [result["kind"] for result in report["awkward"][::4]] == list(KINDS)
    linear = [r for r in report["awkward"] if r["call"]["operation"] == "linear"]
    assert all(result["share_of_bound"] <= 1 for result in linear)
    assert {result["call"]["activations"] for result in report["roundings"]} == {
        "int8",
        *cubemm.FORMATS,
    }


def test_the_table_names_each_kinds_worst_call_once_it_is_confirmed(cli, monkeypatch):
    ratios = iter([1.0, 9.0, 1.1, 6.0, 7.0, 1.2])
    monkeypatch.setattr(awkward, "compare", lambda _: harness.Comparison(1, 1, next(ratios)))
    text = " ".join(cli(f"{QUICK} --weights mxfp8 --kinds w-zero-r*").split())
    assert "w-zero-rows 1.15x 1 7.00x 1.30x linear 9x128x128, bfloat16 by mxfp8" in text
    assert "1 of 4 cases are over" in text


@pytest.mark.parametrize("spoil", [lambda y: y * np.float32(1.01), lambda y: y * np.nan])
def test_a_wrong_result_fails_the_run(cli, monkeypatch, spoil):
    linear = cubemm.linear
    monkeypatch.setattr(cubemm, "linear", lambda *a, **k: spoil(linear(*a, **k)))
    assert "outside the contract's bound on ordinary" in cli(f"{QUICK} --kinds ordinary", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kinds dead", "--kinds has dead; expected a match in ordinary, "),
        ("--side 3", "--side is 3; expected 128 to 8192"),
        ("--activations same", "expected only MX or GGUF ones in --weights"),
        ("--weights q8_0 --side 160", "expected a multiple of 128 for GGUF"),
        ("--model granite", "the awkward suite has no --model; expected real"),
    ],
)
def test_bad_options_are_refused(cli, options, message):
    assert message in cli(f"bench awkward {options}", 1)
