"""MoE against its definition in float64, on every instruction set."""

import copy
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest

import cubemm
import layouts
from layouts import lay_out
from moe_oracle import assert_is_moe, experts, packed, routing
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    bfloat16,
    quantize,
    random_x,
    values_of,
)

pytestmark = pytest.mark.usefixtures("isa")
both_gates = pytest.mark.parametrize("activation", ["swiglu", "gpt_oss"])


@both_gates
@pytest.mark.parametrize("kind", FORMATS + FLOATS)
@pytest.mark.parametrize("x_kind", [*FLOATS, "mxfp4"])
def test_every_pair_of_types(rng, activation, kind, x_kind):
    for tokens, hidden, inner in [(1, 9, 5), (40, 70, 100)]:
        parts, x = experts(rng, 3, hidden, inner, kind), random_x(rng, (tokens, hidden), np.float32)
        x = quantize(x, x_kind) if isinstance(x_kind, str) else x.astype(x_kind)
        choices = routing(rng, tokens, 3, 3)
        y = cubemm.MoE(**parts, activation=activation)(x, *choices)
        assert y.dtype == getattr(x, "dtype", np.float32)
        assert_is_moe(y, x, *choices, parts, activation)
        assert_same_bits(cubemm.MoE(**packed(parts), activation=activation)(x, *choices), y)


@both_gates
@pytest.mark.parametrize("kind", ["mxfp4", np.float32])
def test_every_intermediate_size(rng, activation, kind):
    x, choices = random_x(rng, (5, 33), np.float32), routing(rng, 5, 2, 2)
    for inner in [*range(36), 63, 64, 65, 96, 127, 128, 129, 300]:
        parts = experts(rng, 2, 33, inner, kind)
        for stored in (parts, packed(parts)):
            y = cubemm.MoE(**stored, activation=activation)(x, *choices)
            assert_is_moe(y, x, *choices, parts, activation)


@both_gates
@pytest.mark.parametrize("limit", [None, 0.5, 10, np.inf])
@pytest.mark.parametrize("biased", [False, True])
def test_limits_and_biases(rng, activation, limit, biased):
    parts, x = experts(rng, 4, 64, 48, biased=biased), random_x(rng, (30, 64), np.float32)
    choices = routing(rng, 30, 4, 2)
    y = cubemm.MoE(**parts, activation=activation, limit=limit)(x, *choices)
    assert_is_moe(y, x, *choices, parts, activation, limit)


@both_gates
@pytest.mark.parametrize("activations", ["int8", "mxfp4", "mxfp8"])
def test_rounding_applies_to_both_products(rng, activation, activations):
    # Few values, so that none lies within a last place of a rounding boundary.
    parts, x = experts(rng, 2, 64, 40), random_x(rng, (4, 64), bfloat16)
    choices = routing(rng, 4, 2, 2)
    layer = cubemm.MoE(**parts, activation=activation, activations=activations)
    y = layer(x, *choices, out_dtype=np.float32)
    assert_is_moe(y, x, *choices, parts, activation, activations=activations)


@both_gates
@pytest.mark.parametrize("gate", [-100, -1e30])
def test_a_very_negative_gate_gives_zero(activation, gate):
    layer = cubemm.MoE(np.float32([[[gate], [2]]]), np.float32([[[1]]]), activation)
    assert abs(layer(np.float32([[1]]), np.int32([[0]]), np.float32([[1]])).item()) < 1e-30


class TestRouting:
    @pytest.fixture(autouse=True)
    def _layer(self, rng):
        self.parts, self.x = experts(rng, 3, 40, 24), random_x(rng, (4, 40), np.float32)
        self.layer = cubemm.MoE(**self.parts)

    def test_skipped_slots_count_for_nothing(self):
        ids = np.int64([[3, 3], [2**62, 1], [0, 4], [3, 3]])
        weights = np.where(ids < 3, 0.5, np.nan).astype(np.float32)
        self.x[0] = np.nan
        y = self.layer(self.x, ids, weights, out=np.full_like(self.x, np.nan))
        assert not y[[0, 3]].any()
        assert_is_moe(y, self.x, ids, weights, self.parts)
        assert not self.layer(self.x, ids + 3, weights).any()

    def test_a_repeated_id_counts_each_time(self):
        once = self.layer(self.x, np.full((4, 1), 2), np.ones((4, 1), np.float32))
        twice = self.layer(self.x, np.full((4, 2), 2), np.float32([[0.5, 1.5]] * 4))
        assert_same_bits(twice, 2 * once)

    def test_the_order_of_the_slots_changes_no_bit(self, rng):
        ids, weights = np.int32([[0, 1, 2]] * 4), rng.random((4, 3), np.float32)
        reordered = self.layer(self.x, ids[:, ::-1], weights[:, ::-1])
        assert_same_bits(reordered, self.layer(self.x, ids, weights))

    def test_a_negative_id_is_refused_before_writing(self):
        out = np.full_like(self.x, 7)
        with pytest.raises(ValueError, match=r"expert_ids\[3, 1\] is -1; expected 0 or more"):
            self.layer(self.x, np.int8([[0, 1]] * 3 + [[0, -1]]), np.ones((4, 2), "f4"), out=out)
        assert (out == 7).all()

    @pytest.mark.parametrize(("tokens", "top_k"), [(0, 2), (4, 0), (0, 0), (2, 600)])
    def test_any_number_of_tokens_and_slots(self, rng, tokens, top_k):
        x, choices = self.x[:tokens], routing(rng, tokens, 3, top_k)
        assert_is_moe(self.layer(x, *choices), x, *choices, self.parts)

    def test_leading_axes_and_every_type_of_id_and_weight(self, rng):
        ids, weights = routing(rng, 4, 3, 2)[0], np.full((4, 2), 0.75, np.float32)
        expected = self.layer(self.x, ids, weights)
        for id_kind, kind in zip(["u1", "i2", "i4"], FLOATS, strict=True):
            arguments = (self.x, ids.astype(id_kind), weights.astype(kind))
            y = self.layer(*(array.reshape(2, 2, -1) for array in arguments))
            assert_same_bits(y, expected.reshape(2, 2, -1))
        assert_same_bits(self.layer(self.x[1], ids[1], weights[1]), expected[1])

    def test_a_nan_stays_in_its_token(self, rng):
        ids, weights = np.int32([[0, 1]] * 4), rng.random((4, 2), np.float32)
        expected = self.layer(self.x, ids, weights)
        self.x[1, 7] = weights[2, 0] = np.nan
        y = self.layer(self.x, ids, weights)
        assert np.isnan(y[1:3]).all()
        assert_same_bits(y[::3], expected[::3])

    def test_out_may_be_x_but_not_part_of_it(self, rng):
        ids, weights = routing(rng, 4, 3, 2)
        with pytest.raises(ValueError, match="out overlaps an input"):
            self.layer(self.x[:3], ids[:3], weights[:3], out=self.x[1:])
        expected = self.layer(self.x, ids, weights)
        assert_same_bits(self.layer(self.x, ids, weights, out=self.x), expected)


@both_gates
def test_experts_in_a_list_may_differ_in_type(rng, activation):
    kinds = [experts(rng, 1, 70, 40, kind) for kind in ("mxfp4", "mxfp8", bfloat16)]
    lists = {name: [parts[name][0] for parts in kinds] for name in kinds[0]}
    stacks = {name: np.stack(list(map(values_of, items))) for name, items in lists.items()}
    lists["down"][1] = cubemm.pack(lists["down"][1])
    x, choices = random_x(rng, (9, 70), np.float32), routing(rng, 9, 3, 2)
    y = cubemm.MoE(**lists, activation=activation)(x, *choices)
    assert_is_moe(y, x, *choices, stacks, activation)


@both_gates
def test_extreme_scales(rng, activation):
    parts, x = experts(rng, 2, 64, 70), quantize(random_x(rng, (9, 64), np.float32), "mxfp8")
    x.scales[...] -= 115
    parts["gate_up"].scales[...] += 115
    choices = routing(rng, 9, 2, 2)
    for stored in (parts, packed(parts)):
        y = cubemm.MoE(**stored, activation=activation)(x, *choices)
        assert_is_moe(y, x, *choices, parts, activation)


@both_gates
@pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
@pytest.mark.parametrize("kind", ["mxfp4", np.float32])
def test_any_layout(rng, activation, layout, kind):
    for tokens, hidden, inner in [(1, 9, 8), (19, 67, 80)]:
        parts = experts(rng, 2, hidden, inner, kind)
        arguments = (random_x(rng, (tokens, hidden), bfloat16), *routing(rng, tokens, 2, 2))
        expected = cubemm.MoE(**parts, activation=activation)(*arguments)
        placed = {name: lay_out(layout, part) for name, part in parts.items()}
        out = None if layout in layouts.INPUT_ONLY else layout(np.zeros_like(expected))
        y = cubemm.MoE(**placed, activation=activation)(*map(layout, arguments), out=out)
        assert_same_bits(y, expected)


@both_gates
@pytest.mark.parametrize(
    ("kind", "activations"), [(np.float32, None), (bfloat16, None), (bfloat16, "int8")]
)
@pytest.mark.parametrize(("hidden", "inner"), [(260, 200), (1100, 40)])
def test_a_token_has_the_same_bits_anywhere(rng, activation, kind, activations, hidden, inner):
    """Threads share the tiles, the tokens or the columns, depending on these sizes."""
    parts = packed(experts(rng, 4, hidden, inner))
    layer = cubemm.MoE(**parts, activation=activation, activations=activations)
    arguments = (random_x(rng, (300, hidden), kind), *routing(rng, 300, 4, 3))
    expected = layer(*arguments, out_dtype=np.float32)
    for threads in (1, 2, 3, 7):
        cubemm.set_num_threads(threads)
        for first, count in [(0, 1), (3, 2), (20, 17), (41, 65), (0, 300)]:
            rows = slice(first, first + count)
            y = layer(*(array[rows] for array in arguments), out_dtype=np.float32)
            assert_same_bits(y, expected[rows])


@pytest.mark.parametrize("activations", [None, "mxfp8"])
@pytest.mark.parametrize(("tokens", "hidden", "inner"), [(9, 1100, 40), (400, 130, 40)])
def test_out_may_be_x_among_strips_and_separate_batches(rng, activations, tokens, hidden, inner):
    layer = cubemm.MoE(**experts(rng, 3, hidden, inner), activations=activations)
    x, choices = random_x(rng, (tokens, hidden), bfloat16), routing(rng, tokens, 3, 3)
    expected = layer(x, *choices)
    for threads in (1, 2, 3):
        cubemm.set_num_threads(threads)
        both = layouts.odd_strides(x)
        assert_same_bits(layer(both, *choices, out=both), expected)


def test_strips_keep_their_sums_between_passes(rng):
    parts = packed(experts(rng, 4, 260, 250))
    x, (ids, weights) = random_x(rng, (600, 260), np.float32), routing(rng, 600, 4, 40)
    cubemm.set_num_threads(1)
    y = cubemm.MoE(**parts)(x, ids, weights)
    assert_same_bits(y[::50], cubemm.MoE(**parts)(x[::50], ids[::50], weights[::50]))


@pytest.mark.parametrize("axis", [0, -1])
def test_zero_strides(rng, axis):
    repeated = functools.partial(layouts.repeated_along, axis=axis)
    parts = {name: lay_out(repeated, part) for name, part in experts(rng, 3, 70, 40).items()}
    arguments = [*map(repeated, (random_x(rng, (9, 70), np.float32), *routing(rng, 9, 2, 2)))]
    assert_is_moe(cubemm.MoE(**parts)(*arguments), *arguments, parts)


@pytest.mark.parametrize(
    ("kind", "activations"), [(np.float32, None), (bfloat16, None), (bfloat16, "int8")]
)
def test_scratch_leaks_nothing(rng, kind, activations):
    small, large = (
        cubemm.MoE(**experts(rng, 2, *sizes), activations=activations)
        for sizes in [(33, 7), (256, 128)]
    )
    arguments = (random_x(rng, (5, 33), kind), *routing(rng, 5, 2, 2))
    expected = small(*arguments)
    poisoned = large(np.full((64, 256), np.nan, kind), *routing(rng, 64, 1, 2))
    assert np.isnan(values_of(poisoned)).all()
    assert np.isfinite(values_of(expected)).all()
    assert_same_bits(small(*arguments), expected)


def test_more_tokens_than_the_scratch_holds(rng):
    # 72 MiB of sums take two chunks, and a chunk's slots several passes that cut experts in two.
    layer = cubemm.MoE(**packed(experts(rng, 2, 2048, 1)))
    arguments = (random_x(rng, (9, 2048), bfloat16), *routing(rng, 9, 2, 2))
    x, ids, weights = (np.tile(array, (1024, 1)) for array in arguments)
    layer(x, ids, weights, out=x)
    assert (x.view(np.uint16).reshape(-1, 9, 2048) == layer(*arguments).view(np.uint16)).all()


class TestSetUp:
    """A layer imports its weights once, and yet follows tensors whose memory moves."""

    def call(self, layer, expert):
        return layer(np.ones((1, 32), np.float32), np.int64([[expert]]), np.float32([[1]]))

    def test_a_call_looks_only_at_the_experts_that_it_uses(self):
        looked_at = []

        class Watched(cubemm.MXTensor):
            def __getattribute__(self, name):
                if name == "data":
                    looked_at.append(id(self))
                return super().__getattribute__(name)

        def watched(n):
            w = cubemm.quantize(np.ones((n, 32), np.float32), "mxfp4")
            return [Watched(w.data, w.scales, w.format) for _ in range(100)]

        gate_up, down = watched(64), watched(32)
        layer = cubemm.MoE(gate_up, down)
        looked_at.clear()
        assert self.call(layer, 7)[0, 0] == 32**3
        assert looked_at == [id(gate_up[7]), id(down[7])]

    @pytest.mark.parametrize("arrange", [lambda w: w, lambda w: [e.clone() for e in w]])
    def test_tensors_may_move_and_change(self, arrange):
        torch = pytest.importorskip("torch")
        gate_up, down = arrange(torch.ones(3, 64, 32)), arrange(torch.ones(3, 32, 32))
        bias = torch.zeros(3, 32)
        layer = cubemm.MoE(gate_up, down, down_bias=bias)
        assert self.call(layer, 1)[0, 0] == 32**3
        (down[1] if isinstance(down, list) else down).share_memory_().mul_(2)
        assert self.call(layer, 1)[0, 0] == 2 * 32**3
        bias.data = torch.ones(3, 32)
        assert self.call(layer, 1)[0, 0] == 2 * 32**3 + 1

    def test_a_cycle_through_a_layer_is_freed(self):
        class Weights(np.ndarray):
            pass

        gate_up = np.ones((1, 64, 32), np.float32).view(Weights)
        gate_up.layer = cubemm.MoE(gate_up, np.ones((1, 32, 32), np.float32))
        reference = weakref.ref(gate_up)
        del gate_up
        gc.collect()
        assert reference() is None

    def test_a_layer_can_be_pickled_and_copied(self):
        down = cubemm.pack(np.ones((2, 32, 32), np.float32))
        layer = cubemm.MoE([np.ones((64, 32), np.float32)] * 2, down, limit=2)
        for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
            assert_same_bits(self.call(twin, 1), self.call(layer, 1))
