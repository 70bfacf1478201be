"""MoE with GEGLU, with squared ReLU, and with gate and up apart."""

import copy
import gc
import pickle
import re
import weakref

import numpy as np
import pytest
import torch
from transformers.activations import ACT2FN

import cubemm
import layouts
from layouts import lay_out
from moe_oracle import assert_is_moe, experts, packed, routing
from oracle import assert_same_bits, bfloat16, random_x

new_activations = pytest.mark.parametrize("activation", ["geglu", "relu2"])
every_gate = pytest.mark.parametrize("activation", ["swiglu", "geglu", "gpt_oss"])
every_kind = pytest.mark.parametrize(
    "kind", [np.float32, bfloat16, "mxfp4", "mxfp8", *cubemm.GGUF_FORMATS]
)


def apart(parts, activation="swiglu"):
    """from_separate's arguments for the same layer, with gate and up in memory of their own."""
    half = parts["gate_up"].shape[1] // 2
    rows = np.s_[0::2, 1::2] if activation == "gpt_oss" else np.s_[:half, half:]
    return {name: part for name, part in parts.items() if name.startswith("down")} | {
        name + suffix: lay_out(np.copy, parts["gate_up" + suffix][:, own])
        for name, own in zip(("gate", "up"), rows, strict=True)
        for suffix in ("", "_bias")
        if "gate_up" + suffix in parts
    }


def each_weight(change, parts):
    return parts | {name: change(parts[name]) for name in ("gate", "up", "down")}


def arguments(rng, tokens, hidden, count, kind=np.float32):
    return random_x(rng, (tokens, hidden), kind), *routing(rng, tokens, count, 2)


@new_activations
@every_kind
def test_against_float64(rng, isa, activation, kind):
    parts = experts(rng, 3, 64, 96, kind, has_gate=activation != "relu2")
    for tokens, x_kind in [(1, np.float32), (40, np.float32), (9, bfloat16)]:
        call = arguments(rng, tokens, 64, 3, x_kind)
        y = cubemm.MoE(**parts, activation=activation)(*call)
        assert_is_moe(y, *call, parts, activation)
        assert_same_bits(cubemm.MoE(**packed(parts), activation=activation)(*call), y)


@new_activations
@pytest.mark.parametrize("biased", [False, True])
def test_any_intermediate_size(rng, isa, activation, biased):
    call = arguments(rng, 5, 33, 2)
    for inner in (0, 1, 7, 8, 15, 17, 33, 64, 65, 129):
        parts = experts(rng, 2, 33, inner, biased=biased, has_gate=activation != "relu2")
        for stored in (parts, packed(parts)):
            assert_is_moe(
                cubemm.MoE(**stored, activation=activation)(*call), *call, parts, activation
            )


@new_activations
@pytest.mark.parametrize("activations", ["int8", "mxfp4", "mxfp8"])
def test_rounding_applies_to_both_products(rng, isa, activation, activations):
    # Few values, so that none lies within a last place of a rounding boundary.
    parts, call = experts(rng, 2, 64, 40, has_gate=activation != "relu2"), arguments(rng, 4, 64, 2)
    y = cubemm.MoE(**parts, activation=activation, activations=activations)(*call)
    assert_is_moe(y, *call, parts, activation, activations=activations)


def test_geglu_with_a_limit(rng, isa):
    parts, call = experts(rng, 2, 64, 48), arguments(rng, 9, 64, 2)
    y = cubemm.MoE(**parts, activation="geglu", limit=1.5)(*call)
    assert_is_moe(y, *call, parts, "geglu", 1.5)


@pytest.mark.parametrize(
    ("activation", "name"), [("geglu", "gelu_pytorch_tanh"), ("relu2", "relu2")]
)
def test_the_function_is_transformers_own(isa, activation, name):
    tails = [30, 100, 1e4, 1e13, 1e18]
    v = np.float32([*np.linspace(-12, 12, 961), *tails, *np.negative(tails), 1e-12, np.nan])
    first = np.float32([[[1, 0], [0, 1]] if activation == "geglu" else [[1, 0]]])  # up is 1
    layer = cubemm.MoE(first, np.ones((1, 2, 1), np.float32), activation)
    ones = np.ones((len(v), 1), np.float32)
    y = layer(np.hstack([v[:, None], ones]), np.zeros_like(ones, int), ones)[:, 0]
    expected = ACT2FN[name](torch.from_numpy(v).double()).numpy()
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=1e-14)
    np.testing.assert_allclose(y[v > -1], expected[v > -1], rtol=1e-6)


@new_activations
def test_a_token_has_the_same_bits_anywhere(rng, isa, activation):
    parts = packed(experts(rng, 4, 260, 200, has_gate=activation != "relu2"))
    layer, call = cubemm.MoE(**parts, activation=activation), arguments(rng, 200, 260, 4)
    expected = layer(*call)
    for threads in (1, 2, 3):
        cubemm.set_num_threads(threads)
        for rows in np.s_[:1, 3:5, 20:37, :]:
            assert_same_bits(layer(*(array[rows] for array in call)), expected[rows])


@every_gate
@every_kind
def test_apart_gives_the_bits_of_merged(rng, isa, activation, kind):
    inner = 96 if kind in cubemm.GGUF_FORMATS else 83
    parts = experts(rng, 3, 64, inner, kind)
    separate = apart(parts, activation)
    stored = [separate, each_weight(cubemm.pack, separate), each_weight(list, separate)]
    for x_kind, activations in [(np.float32, None), (bfloat16, None), (np.float32, "int8")]:
        options = {"activation": activation, "limit": 5, "activations": activations}
        for tokens in (1, 40):
            call = arguments(rng, tokens, 64, 3, x_kind)
            expected = cubemm.MoE(**parts, **options)(*call)
            for weights in stored:
                assert_same_bits(cubemm.MoE.from_separate(**weights, **options)(*call), expected)


@every_gate
@pytest.mark.parametrize(("hidden", "inner"), [(33, 0), (33, 1), (33, 17), (260, 300), (4200, 40)])
def test_apart_at_any_size_on_any_threads(rng, isa, activation, hidden, inner):
    parts, call = experts(rng, 2, hidden, inner), arguments(rng, 30, hidden, 2)
    expected = cubemm.MoE(**parts, activation=activation)(*call)
    separate = apart(parts, activation)
    for threads, weights in enumerate((separate, each_weight(cubemm.pack, separate), separate), 1):
        cubemm.set_num_threads(threads)
        assert_same_bits(
            cubemm.MoE.from_separate(**weights, activation=activation)(*call), expected
        )


@every_gate
@pytest.mark.parametrize("absent", [["gate_bias"], ["up_bias"], ["gate_bias", "up_bias"]], ids=str)
def test_each_bias_is_optional(rng, isa, activation, absent):
    separate, call = apart(experts(rng, 2, 40, 24)), arguments(rng, 9, 40, 2)
    separate["up_bias"] = separate["up_bias"].astype(np.float32)  # the two need not share a type
    without, zeros = (
        cubemm.MoE.from_separate(**separate | dict.fromkeys(absent, bias), activation=activation)
        for bias in (None, [np.zeros(24, np.float16)] * 2)
    )
    np.testing.assert_array_equal(without(*call), zeros(*call))


@pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
@pytest.mark.parametrize("kind", [np.float32, "mxfp4", "q8_0"])
def test_gate_and_up_in_different_layouts(rng, isa, layout, kind):
    parts = experts(rng, 2, 64, 32 if kind == "q8_0" else 35, kind)
    separate = apart(parts)
    for tokens in (1, 19):
        call = arguments(rng, tokens, 64, 2)
        for names in (("gate", "up_bias"), ("up", "gate_bias")):
            placed = separate | {name: lay_out(layout, separate[name]) for name in names}
            assert_same_bits(cubemm.MoE.from_separate(**placed)(*call), cubemm.MoE(**parts)(*call))


@pytest.mark.parametrize("half", [0, 1])
def test_extreme_scales_in_one_of_the_two(rng, isa, half):
    parts, (x, *choices) = experts(rng, 2, 64, 40), arguments(rng, 9, 64, 2)
    parts["gate_up"].scales[:, 40 * half : 40 * half + 40] += 115
    x *= np.float32(2.0**-115)
    y = cubemm.MoE.from_separate(**apart(parts))(x, *choices)
    assert_is_moe(y, x, *choices, parts)
    assert_same_bits(y, cubemm.MoE(**parts)(x, *choices))


def test_experts_in_lists_may_differ_in_format(rng, isa):
    kinds = [experts(rng, 1, 64, 32, kind, biased=False) for kind in ("mxfp4", "q8_0", bfloat16)]
    halves = [apart(parts) for parts in kinds]
    halves[1] = each_weight(cubemm.pack, halves[1])
    merged, separate = (
        {name: [parts[name][0] for parts in each] for name in each[0]} for each in (kinds, halves)
    )
    call = arguments(rng, 9, 64, 3)
    assert_same_bits(cubemm.MoE.from_separate(**separate)(*call), cubemm.MoE(**merged)(*call))


ONES = np.ones((2, 32, 32), np.float32)
CALL = ONES[0, :1], np.int64([[1]]), np.float32([[1]])


def test_up_and_its_bias_may_move_and_change():
    up, bias = torch.ones(2, 32, 32), torch.zeros(2, 32)
    layer = cubemm.MoE.from_separate(ONES, up, ONES, up_bias=bias)
    assert layer(*CALL)[0, 0] == 32**3
    up.share_memory_().mul_(2)
    assert layer(*CALL)[0, 0] == 2 * 32**3
    bias.data = torch.full((2, 32), 32.0)
    assert layer(*CALL)[0, 0] == 3 * 32**3


@pytest.mark.parametrize("name", ["gate", "up", "gate_bias", "up_bias"])
def test_out_may_not_overlap_either(name):
    parts = {"gate": ONES, "up": ONES, "down": ONES, "gate_bias": ONES[:, 0], "up_bias": ONES[:, 0]}
    parts[name] = parts[name].copy()
    with pytest.raises(ValueError, match="out overlaps an input"):
        cubemm.MoE.from_separate(**parts)(*CALL, out=parts[name].reshape(-1, 32)[-1:])


def test_a_cycle_through_up_is_freed():
    class Weights(np.ndarray):
        pass

    up = ONES.view(Weights)
    up.layer = cubemm.MoE.from_separate(ONES, up, ONES)
    reference = weakref.ref(up)
    del up
    gc.collect()
    assert reference() is None


def test_copies_and_pickles(rng):
    parts, call = apart(experts(rng, 2, 32, 32, "q8_0")), arguments(rng, 5, 32, 2)
    layer = cubemm.MoE.from_separate(**each_weight(cubemm.pack, parts), activation="geglu", limit=2)
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert_same_bits(twin(*call), layer(*call))


def test_a_merged_layer_is_stored_as_in_the_first_release():
    gate_up, bias = np.ones((2, 64, 32), np.float32), ONES[:, 0]
    state = {"_layer": (gate_up, ONES, None, bias, "swiglu", 40.0, None)}
    assert cubemm.MoE(gate_up, ONES, down_bias=bias, limit=40).__getstate__() == state
    layer = cubemm.MoE.__new__(cubemm.MoE)
    layer.__setstate__(state)
    assert layer(*CALL)[0, 0] == 32**3 + 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"up": ONES[:, :9]}, ValueError, "up has shape [2, 9, 32]; expected [2, 32, 32]"),
        ({"up": ONES[:1]}, ValueError, "up has 1 experts; expected 2"),
        ({"up": None}, TypeError, "up is a NoneType; expected"),
        ({"up": []}, ValueError, "up is an empty list; expected"),
        ({"gate": ONES[0]}, ValueError, "gate has shape [32, 32]; expected [G, N, K]"),
        ({"down": ONES[..., :16]}, ValueError, "down has shape [2, 32, 16]; expected [2, 32, 32]"),
        ({"up": ONES.astype(bfloat16)}, TypeError, "bfloat16"),
        ({"up": cubemm.pack(ONES)}, TypeError, "packed"),
        ({"up": [ONES[0], cubemm.quantize(ONES[1], "mxfp4")]}, TypeError, "mxfp4"),
        ({"gate_bias": ONES[0, 0]}, ValueError, "gate_bias has shape [32]; expected [2, 32]"),
        ({"up_bias": np.int32(ONES[:, 0])}, TypeError, "up_bias is int32; expected"),
        ({"up_bias": [ONES[0, 0], ONES[0, 0, :9]]}, ValueError, "up_bias holds arrays of"),
        ({"limit": "7"}, TypeError, "limit is '7'; expected a positive number"),
        ({"activation": "relu2"}, ValueError, "expected"),
    ],
)
def test_bad_separate_weights(changes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        cubemm.MoE.from_separate(**dict.fromkeys(("gate", "up", "down"), ONES) | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"limit": 7}, "limit is 7; expected"),
        ({"down": ONES[..., :16]}, "down has shape [2, 32, 16]; expected [2, 32, 32]"),
        ({"gate_up_bias": np.ones((2, 64), "f4")}, "has shape [2, 64]; expected [2, 32]"),
    ],
)
def test_bad_squared_relu(changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        cubemm.MoE(**{"gate_up": ONES, "down": ONES, "activation": "relu2"} | changes)
