"""The linear calls with dense weights, and the numerics that matmul shares with them."""

import functools

import numpy as np
import pytest

import cubemm
import layouts
from oracle import (
    ACTIVATIONS,
    DENSE,
    FLOATS,
    FORMATS,
    assert_rounds_to,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    random_x,
    small_integers,
    values_of,
    wide_type,
)

pytestmark = pytest.mark.usefixtures("isa")
every_type = pytest.mark.parametrize("kind", DENSE)

# Each computes x @ w.T by another path.
PRODUCTS = {
    "linear": cubemm.linear,
    "packed": lambda x, w, *bias, **options: cubemm.linear(x, cubemm.pack(w), *bias, **options),
    "matmul": lambda x, w, *bias, **options: cubemm.matmul(x, w.T, *bias, **options),
    "across": lambda x, w, *bias, **options: cubemm.matmul(x, w.T.copy(), *bias, **options),
}
every_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@every_type
@pytest.mark.parametrize("sizes", [[0, 3, 0, 0, 17, 0], [0, 0], [], [1, 300, 0, 40]])
@pytest.mark.parametrize("k", [0, 70])
def test_uneven_and_empty_groups(rng, kind, sizes, k):
    x, w = random_x(rng, (sum(sizes) + 3, k), kind), random_x(rng, (len(sizes), 83, k), kind)
    bias = random_x(rng, (len(sizes), 83), wide_type(kind))
    y = np.full((len(x), 83), 999, bias.dtype)
    cubemm.grouped_linear(x, w, sizes=sizes, bias=bias, out=y)
    for group, (size, end) in enumerate(zip(sizes, np.cumsum(sizes), strict=True)):
        assert_within_contract(y[end - size : end], x[end - size : end], w[group], bias[group])
    assert not y[-3:].any()
    packed = cubemm.grouped_linear(x, cubemm.pack(w), sizes=sizes, bias=bias, out_dtype=y.dtype)
    assert_same_bits(packed, y)


@every_type
def test_every_row_and_column_count(rng, kind):
    x, w = small_integers(rng, (70, 70), kind), small_integers(rng, (135, 70), kind)
    exact = values_of(x) @ values_of(w).T
    for m, n in [(m, n) for m in range(71) for n in (9, 40, 67)] + [(5, n) for n in range(136)]:
        frame = np.full((m + 2, n + 2), 999, wide_type(kind))
        cubemm.linear(x[:m], cubemm.pack(w[:n]), out=frame[1:-1, 1:-1])
        assert (frame[1:-1, 1:-1] == exact[:m, :n]).all(), (m, n)
        assert (frame == 999).sum() == frame.size - m * n, (m, n)


@every_type
@every_product
def test_every_k_tail(rng, kind, product):
    for k in [*range(70), 96, 160, 255, 256, 257, 2880, 4097, 17001]:
        x, w = (layouts.padded(random_x(rng, (rows, k), kind)) for rows in (3, 19))
        assert_within_contract(product(x, w, out_dtype=wide_type(kind)), x, w)


@every_type
def test_a_row_has_the_same_bits_anywhere(rng, kind):
    x, w = random_x(rng, (450, 1100), kind), random_x(rng, (200, 1100), kind)
    linear = functools.partial(cubemm.linear, out_dtype=wide_type(kind))
    expected = linear(x, w)
    assert_within_contract(expected, x, w)
    for weights in (w, np.asfortranarray(w), cubemm.pack(w)):
        for threads in (1, 2, 3, 7):
            cubemm.set_num_threads(threads)
            for first, m in [(0, 1), (3, 2), (20, 17), (41, 65), (0, 450)]:
                assert_same_bits(linear(x[first : first + m], weights), expected[first : first + m])
    grouped = cubemm.grouped_linear(x, [w, w, w], [1, 60, 450], out_dtype=expected.dtype)
    assert_same_bits(grouped, expected)


@every_type
@pytest.mark.parametrize("layout", layouts.READABLE)
def test_inputs_in_any_layout(rng, kind, layout):
    for m, n, k in [(1, 16, 9), (5, 17, 64), (14, 64, 128), (19, 67, 545)]:
        x, w = random_x(rng, (m, k), kind), random_x(rng, (2, n, k), kind)
        bias = random_x(rng, (2, n), wide_type(kind))
        expected = cubemm.grouped_linear(x, w, [m // 2, m], bias=bias)
        for weights in (layout(w), cubemm.pack(layout(w))):
            y = cubemm.grouped_linear(layout(x), weights, [m // 2, m], bias=layout(bias))
            assert_same_bits(y, expected)


@every_type
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_weight_strides_past_2_to_the_31(rng, kind, axis):
    x, w = random_x(rng, (7, 34), kind), random_x(rng, (3, 18, 34), kind)
    sparse = layouts.with_a_huge_stride(w, axis)
    expected = cubemm.grouped_linear(x, w, [1, 3, 6])
    for weights in (sparse, cubemm.pack(sparse)):
        assert_same_bits(cubemm.grouped_linear(x, weights, [1, 3, 6]), expected)


@pytest.mark.parametrize("kind", DENSE + FORMATS)
def test_unpack_undoes_pack(rng, kind):
    for shape in [(1, 9), (3, 70, 577), (128, 64), (2, 0, 5), (5, 0)]:
        w = random_x(rng, shape, kind)
        restored = cubemm.pack(w).unpack()
        assert type(restored) is type(w)
        assert_same_bits(values_of(restored), values_of(w))
        for rows in (slice(3, 69), slice(-2, 999), slice(5, 2)):
            assert_same_bits(values_of(cubemm.pack(w).unpack(rows)), values_of(w)[..., rows, :])


@every_product
@pytest.mark.parametrize("kind", FLOATS)
class TestFloats:
    def test_nans_touch_only_their_outputs(self, product, kind):
        for m, k in [(32, 33), (2, 300)]:
            x, w = (layouts.padded(np.ones((rows, k), kind)) for rows in (m, 64))
            x[1:, -1], w[5, 0], w[6, -1] = np.nan, np.nan, np.inf
            assert_within_contract(product(x, w, out_dtype=np.float32), x, w)

    def test_scratch_leaks_nothing(self, rng, product, kind):
        for m, n, k in [(5, 7, 33), (2, 7, 257)]:
            nans = np.full((64, 512), np.nan, kind)
            assert np.isnan(values_of(product(nans[: 2 * m], nans))).all()
            x, w = random_x(rng, (m, k), kind), random_x(rng, (n, k), kind)
            assert_within_contract(product(x, w), x, w)

    def test_sums_are_wider_than_the_output(self, product, kind):
        x = np.zeros((1, 8193), kind)
        x[0, [0, 4000, 8192]] = 4096, 1, -4096
        y = product(x, np.ones_like(x))
        assert (y.dtype, y.item()) == (kind, 1)

    def test_every_normal_value_passes_through_whole(self, rng, product, kind):
        size = np.dtype(kind).itemsize
        bits = np.arange(2**16) if size == 2 else rng.integers(0, 2**32, 2**16)
        values = bits.astype(f"u{size}").view(kind).reshape(-1, 64).copy()
        with np.errstate(invalid="ignore"):
            magnitudes = abs(values.astype(np.float32))
        values[~np.isfinite(magnitudes) | (magnitudes < 2.0**-126)] = 0
        identity = np.eye(64, dtype=kind)
        np.testing.assert_array_equal(values_of(product(values, identity)), values_of(values))
        np.testing.assert_array_equal(values_of(product(identity, values)), values_of(values).T)


@every_product
class TestIntegers:
    @pytest.mark.parametrize(("m", "k"), [(1, 2), (40, 64), (2, 131071)])
    def test_extremes_do_not_saturate(self, product, m, k):
        x = np.int8([-128, 127] * m)[:, None].repeat(k, 1)
        np.testing.assert_array_equal(product(x, x[:2]), values_of(x) @ values_of(x[:2]).T)

    def test_sums_that_could_wrap_are_refused(self, product):
        x = np.full((1, 131072), -128, np.int8)
        with pytest.raises(ValueError, match="K is 131072; expected at most 131071"):
            product(x, x)
        with pytest.raises(ValueError, match="overflow int32"):
            product(x[:, :1], x[:, :1], np.int32([2**31 - 16384]))
        assert product(x[:, :1], x[:, :1], np.int32([2**31 - 16385])).item() == 2**31 - 1

    def test_relu_and_float_outputs(self, rng, product):
        x, w = random_x(rng, (9, 70), np.int8), random_x(rng, (35, 70), np.int8)
        bias = random_x(rng, 35, np.int32)
        exact = np.maximum(values_of(x) @ values_of(w).T + bias, 0)
        assert_same_bits(product(x, w, bias, activation="relu"), exact.astype(np.int32))
        for kind in (np.float32, bfloat16):
            y = product(x, w, bias, activation="relu", out_dtype=kind)
            assert_same_bits(y, exact.astype(kind))


@pytest.mark.parametrize("activation", ACTIVATIONS)
class TestActivations:
    def test_over_the_whole_range(self, activation):
        sizes = np.logspace(-30, 38, 500)
        x = np.concatenate([np.linspace(-110, 20, 4001), sizes, -sizes]).astype(np.float32)[:, None]
        y = cubemm.linear(x, np.ones((1, 1), np.float32), activation=activation)
        exact = ACTIVATIONS[activation](values_of(x))
        # Far down GELU's tail, rounding x squared is worth many last places of the result.
        assert_rounds_to(
            y, exact, abs(exact) * 2.0**-23 * (8 + abs(x).clip(0, 14) ** 2) + 2.0**-118
        )

    def test_special_values(self, activation):
        x = np.float32([[np.nan], [np.inf], [0]])
        np.testing.assert_array_equal(cubemm.linear(x, x[2:] + 1, activation=activation), x)

    @pytest.mark.parametrize("kind", [np.float32, bfloat16, "mxfp4", np.int8])
    def test_they_come_after_the_bias_and_before_rounding(self, rng, activation, kind):
        x, w = small_integers(rng, (37, 70), kind), small_integers(rng, (2, 67, 70), kind)
        bias = small_integers(rng, (2, 67), wide_type(kind))
        exact = ACTIVATIONS[activation](values_of(x) @ values_of(w[1]).T + bias[1])
        options = {"activation": activation, "out_dtype": bfloat16}
        results = [
            cubemm.linear(x, w[1], bias[1], **options),
            cubemm.grouped_linear(x, w, [0, 37], bias=bias, **options),
            cubemm.grouped_linear([x, x], w, bias=bias, **options)[1],
        ]
        if kind != "mxfp4":
            results.append(cubemm.matmul(x, w[1].T, bias[1], **options))
        for y in results:
            assert_rounds_to(y, exact, 1e-4 * abs(exact) + 2.0**-118)
