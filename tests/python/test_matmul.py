"""matmul and grouped_matmul against NumPy, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import cubemm
import layouts
from oracle import (
    DENSE,
    FLOATS,
    assert_is_product,
    assert_same_bits,
    random_x,
    small_integers,
    values_of,
    wide_type,
)

ISAS = st.sampled_from(cubemm.info()["available_isas"])
TYPE_PAIRS = st.sampled_from(
    [(kind, kind) for kind in DENSE * 2] + [(a, b) for a in FLOATS for b in FLOATS if a != b]
)
# Each reaches another strategy: one tile, K in the lanes, operands swapped, K split among threads,
# K cut into windows, and bands of rows.
SHAPES = [
    (1, 16, 9),
    (1, 1, 5000),
    (1, 1100, 700),
    (3, 131, 257),
    (1300, 1, 300),
    (700, 3, 257),
    (500, 11, 130),
    (300, 40, 333),
    (2, 3, 70001),
    (30, 50, 9001),
    (257, 130, 4097),
    (401, 1030, 65),
]


@st.composite
def stored(draw, array):
    """The same values, with the axes in any order in memory and with any steps."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3])) for _ in order]
    spare = draw(st.sampled_from([0, 0, 3]))
    shape = [array.shape[axis] * abs(step) + spare for axis, step in zip(order, steps, strict=True)]
    memory = np.full(shape, -128 if array.dtype.kind == "i" else np.nan, array.dtype)
    placed = memory[(..., *(slice(None, None, step) for step in steps))].transpose(
        np.argsort(order)
    )
    placed = placed[(..., *map(slice, array.shape))]
    placed[...] = array
    return placed


def transposes(a, b):
    return [(left, right) for left in (a, a.T.copy().T) for right in (b, b.T.copy().T)]


@settings(max_examples=600)
@given(
    st.data(),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4),
    st.tuples(st.integers(0, 40), st.integers(0, 80), st.integers(0, 150)),
    TYPE_PAIRS,
    ISAS,
)
def test_any_shapes_strides_and_broadcasting(data, batches, sizes, kinds, isa):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    a_batch, b_batch = batches.input_shapes
    a_shape = data.draw(st.sampled_from([(*a_batch, m, k)] * 5 + [(k,)]))
    b_shape = data.draw(st.sampled_from([(*b_batch, k, n)] * 5 + [(k,)]))
    a, b = (
        data.draw(stored(random_x(rng, shape, kind)))
        for shape, kind in zip((a_shape, b_shape), kinds, strict=True)
    )
    has_bias = b.ndim > 1 and data.draw(st.booleans())
    bias = random_x(rng, n, wide_type(a.dtype)) if has_bias else None

    cubemm.set_max_isa(isa)
    c = cubemm.matmul(a, b, bias)
    assert c.dtype == (np.int32 if a.dtype == np.int8 else a.dtype)
    assert_is_product(c, a, b, bias)

    out_dtype = data.draw(st.sampled_from([wide_type(a.dtype), *FLOATS]))
    out = data.draw(stored(np.full(c.shape, 7, out_dtype)))
    assert cubemm.matmul(a, b, bias, out=out) is out
    assert_is_product(out, a, b, bias)


@settings(max_examples=200)
@given(
    st.data(),
    st.lists(st.integers(0, 70), max_size=5),
    st.tuples(st.integers(0, 80), st.integers(0, 80), st.integers(0, 3)),
    TYPE_PAIRS,
    ISAS,
)
def test_groups_along_k(data, sizes, extents, kinds, isa):
    rng, (m, n, spare) = np.random.default_rng(0), extents
    ends = np.cumsum(sizes, dtype=np.int64)
    a = data.draw(stored(random_x(rng, (m, sum(sizes) + spare), kinds[0])))
    b = data.draw(stored(random_x(rng, (sum(sizes) + spare, n), kinds[1])))
    if a.dtype != np.int8:
        a[:, sum(sizes) :] = np.nan
    out = data.draw(stored(np.full((len(sizes), m, n), 7, wide_type(a.dtype))))
    cubemm.set_max_isa(isa)
    assert cubemm.grouped_matmul(a, b, ends, out=out) is out
    for c, size, end in zip(out, sizes, ends, strict=True):
        assert_is_product(c, a[:, end - size : end], b[end - size : end])
    assert_same_bits(cubemm.grouped_matmul(a, b, sizes=sizes, out_dtype=out.dtype), out)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("kind", DENSE)
class TestEveryType:
    @pytest.mark.parametrize(("m", "n", "k"), SHAPES)
    def test_every_strategy_and_transpose_is_exact(self, rng, kind, m, n, k):
        a, b = small_integers(rng, (m, k), kind), small_integers(rng, (k, n), kind)
        bias = random_x(rng, n, np.int32).astype(wide_type(kind))
        exact = a.astype(np.float32) @ b.astype(np.float32)
        for left, right in transposes(a, b):
            for added in (None, bias):
                c = cubemm.matmul(left, right, added, out_dtype=bias.dtype)
                np.testing.assert_array_equal(c, exact if added is None else exact + bias)

    def test_the_thread_count_changes_no_bit(self, rng, kind):
        for m, n, k in SHAPES:
            a, b = random_x(rng, (m, k), kind), random_x(rng, (n, k), kind).T
            for right in (b, b.copy()):
                results = set()
                for threads in (1, 2, 7):
                    cubemm.set_num_threads(threads)
                    results.add(cubemm.matmul(a, right, out_dtype=wide_type(kind)).tobytes())
                assert len(results) == 1, (m, n, k)

    def test_the_thread_count_changes_no_bit_of_a_batch_or_group(self, rng, kind):
        a, b = random_x(rng, (5, 1, 3, 300), kind), random_x(rng, (40, 20, 300), kind).mT
        tall, wide = random_x(rng, (900, 150), kind).T, random_x(rng, (900, 200), kind)
        results = set()
        for threads in (1, 2, 3, 7):
            cubemm.set_num_threads(threads)
            batch = cubemm.matmul(a, b, out_dtype=wide_type(kind))
            groups = cubemm.grouped_matmul(tall, wide, [1, 1, 700, 900], out_dtype=batch.dtype)
            results.add(batch.tobytes() + groups.tobytes())
        assert len(results) == 1
        assert_is_product(batch, a, b)
        assert_is_product(groups[2], tall[:, 1:700], wide[1:700])

    def test_every_row_and_column_count(self, rng, kind):
        cubemm.set_num_threads(1)  # more would cut the rows
        a, b = small_integers(rng, (70, 300), kind), small_integers(rng, (300, 135), kind)
        exact = values_of(a) @ values_of(b)
        counts = [(m, n) for m in range(71) for n in (2, 67)] + [(3, n) for n in range(136)]
        for left, right in transposes(a, b):
            for m, n in counts:
                frame = np.full((m + 2, n + 2), 999, wide_type(kind))
                cubemm.matmul(left[:m], right[:, :n], out=frame[1:-1, 1:-1])
                assert (frame[1:-1, 1:-1] == exact[:m, :n]).all(), (m, n)
                assert (frame == 999).sum() == frame.size - m * n, (m, n)

    @pytest.mark.parametrize("layout", layouts.READABLE)
    def test_any_layout(self, rng, kind, layout):
        for m, n, k in [(1, 16, 9), (2, 7, 257), (70, 3, 300), (14, 64, 128), (19, 67, 545)]:
            a, b = small_integers(rng, (m, k), kind), small_integers(rng, (k, n), kind)
            bias = small_integers(rng, n, wide_type(kind))
            exact = values_of(a) @ values_of(b)
            for left in (layout(a), layout(a.T.copy()).T):
                for right in (layout(b), layout(b.T.copy()).T):
                    out = np.full((m, n), 999, bias.dtype)
                    out = layout(out) if layout in layouts.WRITABLE else out
                    assert (cubemm.matmul(left, right, out=out) == exact).all()
                    assert (cubemm.matmul(left, right, layout(bias), out=out) == exact + bias).all()

    @pytest.mark.parametrize("name", ["a", "b", "out"])
    @pytest.mark.parametrize("axis", [0, 1, 2])
    def test_strides_past_2_to_the_31(self, rng, kind, name, axis):
        a, b = random_x(rng, (2, 7, 34), kind), random_x(rng, (2, 34, 16), kind)
        arguments = {"a": a, "b": b, "out": np.zeros((2, 7, 16), wide_type(kind))}
        arguments[name] = layouts.with_a_huge_stride(arguments[name], axis)
        assert_is_product(cubemm.matmul(**arguments), a, b)

    @pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
    def test_groups_along_k_in_any_layout(self, rng, kind, layout):
        for m, n, sizes in [(1, 16, [9]), (19, 67, [3, 0, 33])]:
            a, b = random_x(rng, (m, sum(sizes)), kind), random_x(rng, (sum(sizes), n), kind)
            expected = cubemm.grouped_matmul(a, b, sizes=sizes, out_dtype=wide_type(kind))
            for groups in ({"sizes": layout(np.int32(sizes))}, {"offs": layout(np.cumsum(sizes))}):
                out = np.full_like(expected, 999)
                out = out if layout in layouts.INPUT_ONLY else layout(out)
                cubemm.grouped_matmul(layout(a), layout(b), **groups, out=out)
                assert_same_bits(out, expected)

    @pytest.mark.parametrize("axis", [0, 1, 2])
    def test_zero_strides(self, rng, kind, axis):
        a, b = (
            layouts.repeated_along(random_x(rng, shape, kind), axis)
            for shape in [(3, 9, 270), (3, 270, 32)]
        )
        assert_is_product(cubemm.matmul(a, b, out_dtype=wide_type(kind)), a, b)


@pytest.mark.usefixtures("isa")
def test_out_may_overlap_either_operand(rng):
    def calls(a, b):
        yield lambda **out: cubemm.matmul(a, b, **out), a
        yield lambda **out: cubemm.matmul(a, b, **out), b.mT
        yield lambda **out: cubemm.matmul(a[0], b, **out), a[::-1]
        yield lambda **out: cubemm.matmul(a[0], b[0], a[1, 5], **out), a[1]
        yield lambda **out: cubemm.grouped_matmul(a[0], b[1], [50, 200], **out), a

    for call, out in calls(*random_x(rng, (2, 2, 200, 200), np.float32)):
        expected = call()
        assert_same_bits(call(out=out), expected)


@pytest.mark.parametrize("kind", DENSE)
def test_a_large_product_against_a_random_projection(rng, kind):
    a, b = random_x(rng, (1001, 1500), kind), random_x(rng, (1500, 1203), kind)
    t = rng.standard_normal(1203)
    expected = values_of(a) @ (values_of(b) @ t)
    c = cubemm.matmul(a, b, out_dtype=wide_type(kind))
    np.testing.assert_allclose(c @ t, expected, atol=1e-5 * abs(expected).max())
