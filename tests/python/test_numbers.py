"""Extreme scales, special values and single codes."""

import numpy as np
import pytest

import cubemm
from layouts import before_a_guard_page
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    code_values,
    encode,
    from_codes,
    random_mx,
    random_x,
    small_integers,
    values_of,
)

pytestmark = pytest.mark.usefixtures("isa")


def filled(value, shape, scales, fmt):
    return from_codes(encode(np.full(shape, float(value)), fmt), scales, fmt)


def both_layouts(x, w, **options):
    y = cubemm.linear(x, w, out_dtype=np.float32, **options)
    assert_same_bits(cubemm.linear(x, cubemm.pack(w), out_dtype=np.float32, **options), y)
    return y


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_scales_far_apart_in_one_row(rng, fmt, dtype):
    """Few rows carry their sums from one block's scale to the next; many scale the weights."""
    x = np.ldexp(random_x(rng, (140, 96), np.float32), np.arange(140)[:, None] * 3 // 2 - 110)
    x = x.astype(dtype)
    for spread in range(10, 250, 17):
        w = random_mx(rng, (16, 96), fmt)
        w.scales[:] = rng.permuted([[117 - spread // 3, 110, 110 + spread // 2]] * 16, axis=1)
        y = both_layouts(x, w)
        assert_within_contract(y, x, w)
        assert_same_bits(np.vstack([cubemm.linear(row, w, out_dtype=np.float32) for row in x]), y)


@pytest.mark.parametrize("w_kind", ["mxfp4", "mxfp8", "mxint8", bfloat16])
@pytest.mark.parametrize("out_dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("scale", [0, 127, 215, 255])
def test_one_extreme_scale_in_a_wide_product(rng, w_kind, out_dtype, scale):
    """Kernels write whole panels of contiguous rows themselves, before they know of that scale."""
    for name, row in [("x", 3), ("w", 600), ("w", 1099)]:
        operands = {"x": random_mx(rng, (5, 33), "mxfp4"), "w": random_x(rng, (1100, 33), w_kind)}
        if isinstance(operands[name], cubemm.MXTensor):
            operands[name].scales[row] = scale
        x, w = operands.values()
        apart = cubemm.linear(x, w, out=np.empty((1100, 5), out_dtype).T)
        assert_within_contract(apart, x, w)
        for weights in (w, cubemm.pack(w)):
            y = cubemm.linear(x, weights, out=before_a_guard_page(np.ones((5, 1100), out_dtype)))
            np.testing.assert_array_equal(values_of(y), values_of(apart))


@pytest.mark.parametrize("w_format", FORMATS)
@pytest.mark.parametrize("x_format", FORMATS)
class TestScales:
    def test_tiny_meets_huge(self, x_format, w_format):
        def product(value, x_scale, w_scale):
            x, w = (
                filled(value, (1, 32), x_scale, x_format),
                filled(value, (1, 32), w_scale, w_format),
            )
            return both_layouts(x, w).item()

        assert product(1, 0x00, 0xFE) == product(1, 0xFE, 0x00) == 32
        assert product(0, 0xFE, 0xFE) == product(0, 0, 0) == 0
        assert np.isnan([product(v, *s) for v in (0, 1) for s in [(0xFF, 127), (127, 0xFF)]]).all()

    def test_every_pair_of_codes(self, rng, x_format, w_format):
        # Each weight scale gets a group of its own, so that no neighbour's scale is looked at.
        x = random_mx(rng, (256, 32), x_format)
        x.scales[:, 0] = np.arange(256)
        w = random_mx(rng, (256, 2, 32), w_format)
        w.scales[...] = np.arange(256)[:, None, None]
        y = np.concatenate(cubemm.grouped_linear([x] * 256, w), axis=1)
        flat = cubemm.MXTensor(w.data.reshape(512, -1), w.scales.reshape(512, 1), w_format)
        assert_within_contract(y, x, flat)

    def test_zero_blocks_with_any_scale(self, rng, x_format, w_format):
        x, w = random_mx(rng, (9, 128), x_format), random_mx(rng, (70, 128), w_format)
        for tensor, block, scale in [(x, 0, 0), (x, 1, 254), (w, 1, 254), (w, 2, 0), (w, 0, 90)]:
            width = tensor.data.shape[1] // 4
            tensor.data[::2, block * width : (block + 1) * width] = 0
            tensor.scales[::2, block] = scale
        assert_within_contract(both_layouts(x, w), x, w)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("kind", [np.float32, bfloat16])
@pytest.mark.parametrize("activations", [None, "int8", "mxfp4"])
def test_floats_of_every_magnitude(rng, fmt, kind, activations):
    exponents = np.arange(-125, 126)[:, None]
    x = (rng.uniform(1, 2, (251, 40)) * rng.choice([-1, 1], (251, 40)) * 2.0**exponents).astype(
        kind
    )
    for scale in (3, 60, 100, 127, 160, 240):
        w = random_mx(rng, (5, 40), fmt, (scale, scale + 3))
        y = both_layouts(x, w, activations=activations)
        assert_within_contract(y, x, w, activations=activations)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("other", FLOATS + FORMATS)
def test_every_finite_code_against_an_identity(fmt, other):
    finite = np.flatnonzero(np.isfinite(code_values(fmt)))
    # Each code fills a strip of its own, then meets the others in every position of a block.
    alone = np.repeat(finite, 16)[:, None].repeat(32, 1)
    mixed = finite[(np.arange(len(finite))[:, None] + np.arange(32)) % len(finite)]
    codes = from_codes(np.concatenate([alone, mixed]), 127, fmt)
    eye = np.eye(32)
    identity = from_codes(encode(eye, other), 127, other) if other in FORMATS else eye.astype(other)
    for rows in (1, 32):
        np.testing.assert_array_equal(
            both_layouts(identity[:rows], codes), values_of(codes).T[:rows]
        )
    if other in FORMATS:
        np.testing.assert_array_equal(both_layouts(codes, identity), values_of(codes))


@pytest.mark.parametrize("fmt", ["mxfp8", "mxfp8_e5m2"])
@pytest.mark.parametrize("other", FORMATS)
def test_special_codes_touch_only_their_outputs(rng, fmt, other):
    for code in np.flatnonzero(~np.isfinite(code_values(fmt))):
        special, plain = small_integers(rng, (70, 40), fmt), small_integers(rng, (9, 40), other)
        special.data[5, 37] = code
        for x, w in [(special, plain), (plain, special), (values_of(plain).astype("f4"), special)]:
            y = both_layouts(x, w)
            assert (~np.isfinite(y)).sum() == 9
            assert_within_contract(y, x, w)


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("activations", [None, "int8", "mxfp8"])
def test_special_activations_touch_only_their_rows(rng, kind, activations):
    x, w = random_x(rng, (40, 70), kind), random_mx(rng, (20, 70), "mxfp4")
    expected = both_layouts(x, w, activations=activations)
    x[2, 69], x[35, 0] = np.nan, -np.inf
    y = both_layouts(x, w, activations=activations)
    assert_same_bits(np.delete(y, [2, 35], 0), np.delete(expected, [2, 35], 0))
    if activations:
        assert np.isnan(y[[2, 35]]).all()
    else:
        assert_within_contract(y, x, w)


@pytest.mark.parametrize("fmt", FORMATS)
def test_float32_passes_through_whole(rng, fmt):
    x = (rng.standard_normal((50, 64)) * 2.0 ** rng.integers(-120, 120, (50, 1))).astype(np.float32)
    np.testing.assert_array_equal(both_layouts(x, from_codes(encode(np.eye(64), fmt), 127, fmt)), x)


def test_every_float16_passes_through_whole():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    np.testing.assert_array_equal(cubemm.linear(x, filled(1, (1, 1), 127, "mxfp4")), x)


def test_scratch_leaks_nothing(rng):
    for kind, activations in [(np.float32, None), (bfloat16, None), (bfloat16, "int8")]:
        nans = np.full((64, 256), np.nan, kind)
        poisoned = cubemm.linear(nans, filled(1, (128, 256), 255, "mxfp4"), activations=activations)
        assert np.isnan(values_of(poisoned)).all()
        x, w = random_x(rng, (5, 33), kind), random_mx(rng, (7, 33), "mxfp4")
        y = both_layouts(x, w, activations=activations)
        assert_within_contract(y, x, w, activations=activations)


def test_the_sign_of_an_underflow_is_the_same_in_any_layout():
    x, w = np.full((1, 33), -1e-30, np.float32), np.full((1024, 33), 1e-30, bfloat16)
    assert_same_bits(both_layouts(x, np.asfortranarray(w)), both_layouts(x, w))


def test_nibble_order():
    w = cubemm.MXTensor(np.array([[0x21, 0x43]], np.uint8), np.array([[127]], np.uint8), "mxfp4")
    assert w.dequantize().tolist() == [[0.5, 1, 1.5, 2]]
    assert both_layouts(np.eye(4, dtype=np.float32), w).T.tolist() == [[0.5, 1, 1.5, 2]]


@pytest.mark.parametrize("a", [0x80, 0x7F])
@pytest.mark.parametrize(
    ("fmt", "b"), [("mxint8", 0x80), ("mxint8", 0x7F), ("mxfp4", 7), ("mxfp4", 15)]
)
def test_extreme_integers_do_not_saturate(a, fmt, b):
    x, w = (
        from_codes(np.full((40, 64), a), 127, "mxint8"),
        from_codes(np.full((3, 64), b), 127, fmt),
    )
    np.testing.assert_array_equal(both_layouts(x, w), values_of(x) @ values_of(w).T)


def test_sums_are_wider_than_the_output():
    x = np.zeros((1, 8193), bfloat16)
    x[0, [0, 4000, 8192]] = 256, 1, -256
    y = cubemm.linear(x, filled(1, (1, 8193), 127, "mxfp4"))
    assert (y.dtype, y.item()) == (bfloat16, 1)
