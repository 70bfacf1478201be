"""Which outputs the kernels give, and which are recomputed in float64."""

import numpy as np
import pytest

import cubemm
from cubemm import _core
from oracle import (
    FORMATS,
    assert_is_product,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    random_mx,
    values_of,
)

pytestmark = pytest.mark.usefixtures("isa")

# One (x, activations) for each way that a kernel can take its activations.
routes = pytest.mark.parametrize(
    ("kind", "activations"),
    [
        (np.float32, None),
        (bfloat16, None),
        (np.float32, "int8"),
        (np.float32, "mxfp4"),
        (np.float32, "mxfp8_e5m2"),
        (np.float32, "mxint8"),
    ],
)


def recomputed_by(call):
    before = _core.recomputed_outputs()
    result = call()
    return result, _core.recomputed_outputs() - before


def product(x, w, activations=None, out_dtype=np.float32):
    """The result and its recomputed outputs, which packing and the other rows must not change."""
    options = {"activations": activations, "out_dtype": out_dtype}
    y, count = recomputed_by(lambda: cubemm.linear(x, w, **options))
    packed = cubemm.pack(w)
    rows, count_by_rows = recomputed_by(lambda: [cubemm.linear(r, packed, **options) for r in x])
    np.testing.assert_array_equal(values_of(rows), values_of(y))
    finite = np.isfinite(values_of(y))
    assert_same_bits(np.array(rows)[finite], y[finite])
    assert count == count_by_rows
    return y, count


def patchy(rng, shape, exponents):
    """Normal values, of which rows, columns, blocks and single ones are scaled by these powers."""
    rows, k = shape
    powers = np.zeros(shape)
    for block_rows, length in [(rows, 1), (rows, 32), (1, 1), (1, 32), (1, k)]:
        grid = (rows // block_rows, -(-k // length))
        chosen = np.where(rng.random(grid) < 0.25, rng.choice(exponents, grid), np.nan)
        chosen = chosen.repeat(block_rows, 0).repeat(length, 1)[:, :k]
        powers = np.where(np.isnan(chosen), powers, chosen)
    return (rng.standard_normal(shape) * 2.0**powers).astype(np.float32)


DEAD = [-np.inf, -148, -135, -128, -124, -100, -60]


@routes
@pytest.mark.parametrize("w_kind", [*FORMATS, np.float32, bfloat16])
def test_dead_weights_and_tiny_or_massive_activations_stay_in_the_kernels(
    rng, w_kind, kind, activations
):
    def dense(values, dtype):
        # Subnormal bfloat16 inputs may count as zero.
        return np.where((dtype == bfloat16) & (abs(values) < 2.0**-126), 0, values).astype(dtype)

    x = dense(patchy(rng, (140, 200), [*DEAD, 14, 30]), kind)
    w = patchy(rng, (80, 200), [*DEAD, 10])
    w = cubemm.quantize(w, w_kind) if w_kind in FORMATS else dense(w, w_kind)
    y, recomputed = product(x, w, activations)
    assert_within_contract(y, x, w, activations=activations)
    assert recomputed == 0


@routes
@pytest.mark.parametrize("fmt", FORMATS)
def test_the_lowest_scales_keep_their_products_with_large_activations(rng, fmt, kind, activations):
    x = (rng.standard_normal((3, 64)) * 2.0**40).astype(kind)
    w = random_mx(rng, (70, 64), fmt, (0, 3))
    y, recomputed = product(x, w, activations)
    assert_within_contract(y, x, w, activations=activations)
    assert abs(y).max() > 2.0**-100
    assert recomputed == 0


@pytest.mark.parametrize("activations", [None, "int8", "mxfp8"])
@pytest.mark.parametrize("kind", [np.float32, bfloat16])
@pytest.mark.parametrize("gate", ["swiglu", "gpt_oss"])
def test_switched_off_gates_stay_in_the_kernels(rng, gate, kind, activations):
    gate_up, down = (random_mx(rng, s, "mxfp4", (119, 122)) for s in [(2, 192, 64), (2, 64, 96)])
    bias = np.tile(np.linspace(-120, -40, 192, dtype=np.float32), (2, 1))
    layer = cubemm.MoE(gate_up, down, gate, gate_up_bias=bias, activations=activations)
    x = rng.standard_normal((9, 64)).astype(kind)
    ids, shares = np.tile([0, 1], (9, 1)), np.ones((9, 2), np.float32)
    y, recomputed = recomputed_by(lambda: values_of(layer(x, ids, shares)))
    assert 0 < abs(y).max() < 1e-10
    assert recomputed == 0


@routes
@pytest.mark.parametrize("fmt", ["mxfp4", "mxfp8", "mxint8"])
@pytest.mark.parametrize("out_dtype", [np.float32, bfloat16])
def test_rows_of_infinities_and_nan_stay_in_the_kernels(rng, fmt, kind, activations, out_dtype):
    x, w = rng.standard_normal((8, 70)).astype(kind), rng.standard_normal((150, 70), np.float32)
    x[1], x[3], x[5, 69], w[7], w[140, 3] = -np.inf, np.nan, np.inf, np.inf, np.nan
    w = cubemm.quantize(w, fmt)
    y, recomputed = product(x, w, activations, out_dtype)
    with np.errstate(invalid="ignore"):
        assert_within_contract(y, x, w, activations=activations)
    assert np.isfinite(values_of(y)).sum() == 5 * 148
    assert recomputed == 0


@routes
@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("out_dtype", [np.float32, bfloat16])
def test_a_huge_scale_recomputes_only_its_own_column(rng, fmt, kind, activations, out_dtype):
    x = (rng.standard_normal((5, 96)) * 2.0**-100).astype(kind)
    w = random_mx(rng, (150, 96), fmt)
    w.scales[[70, 149], 1] = 254
    y, recomputed = product(x, w, activations, out_dtype)
    assert_within_contract(y, x, w, activations=activations)
    assert recomputed == 5 * 2


@routes
@pytest.mark.parametrize("w_kind", ["mxfp4", "mxfp8", "mxint8", bfloat16])
def test_a_huge_activation_recomputes_at_most_its_own_row(rng, w_kind, kind, activations):
    x, w = rng.standard_normal((5, 96)).astype(kind), rng.uniform(1, 2, (150, 96)) * 2.0**-20
    x[2, 40] = 3e38
    w = cubemm.quantize(w.astype(np.float32), w_kind) if w_kind in FORMATS else w.astype(w_kind)
    y, recomputed = product(x, w, activations)
    assert_within_contract(y, x, w, activations=activations)
    assert recomputed in (0, 150)


@routes
@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("out_dtype", [np.float32, bfloat16])
def test_huge_rows_are_lowered_into_the_kernels_range(rng, fmt, kind, activations, out_dtype):
    x = rng.uniform(1, 2, (9, 100))
    x[1] *= 1e30
    x[4, 99], x[6, 32:64], x[7, :50], x[7, 50:] = 1e25, 1e20, 1e-30, 1e30
    x, w = x.astype(kind), cubemm.quantize(rng.uniform(1, 2, (70, 100)).astype(np.float32), fmt)
    y, recomputed = product(x, w, activations, out_dtype)
    assert_within_contract(y, x, w, activations=activations)
    assert recomputed == 0


@routes
@pytest.mark.parametrize("fmt", FORMATS)
def test_lowering_loses_no_tiny_product_where_the_huge_one_is_zero(rng, fmt, kind, activations):
    x, w = rng.uniform(1, 2, (2, 64)) * 1e-30, rng.uniform(1, 2, (70, 64)).astype(np.float32)
    x[1, 40], w[66, 32:] = 1e30, 0
    x, w = x.astype(kind), cubemm.quantize(w, fmt)
    y, recomputed = product(x, w, activations)
    assert_within_contract(y, x, w, activations=activations)
    assert recomputed == 1


@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_huge_value_late_in_a_long_row(rng, activations):
    """Many long rows are taken in several windows of K, and a single one whole."""
    x = rng.standard_normal((100, 9000), np.float32)
    x[3, 8999], x[50, 4500], x[60, 0], x[70, [10, 8000]] = 1e30, -1e28, 1e30, [1e30, np.nan]
    w = cubemm.quantize(rng.uniform(1, 2, (20, 9000)).astype(np.float32), "mxfp4")
    options = {"activations": activations}
    y, recomputed = recomputed_by(lambda: cubemm.linear(x, w, **options))
    with np.errstate(invalid="ignore"):
        assert_within_contract(y, x, w, **options)
    np.testing.assert_array_equal([cubemm.linear(row, w, **options) for row in x], y)
    assert recomputed <= 20  # the row with both a huge value and NaN


def test_a_lowered_sum_at_the_threshold_is_judged_alike_in_any_layout():
    w = np.ones((65, 32), np.float32)
    w[:, 31] = 0
    w, x = cubemm.quantize(w, "mxfp4"), np.zeros((12, 32), bfloat16)
    x[:, [0, 8, 16, 26, 31]] = 1, 2.0**-27, -1, 2.0**-40, 2.0**60
    x[:, 24] = 2.0 ** np.arange(-36, -24)
    y = cubemm.linear(x, w)
    assert (y == y[:, :1]).all()
    assert (cubemm.linear(x, w, out=np.empty((65, 12), bfloat16).T) == y).all()


def test_products_that_flush_are_within_the_absolute_term():
    x = np.full((1, 4096), 2.0**-64, bfloat16)
    assert_is_product(cubemm.linear(x, x, out_dtype=np.float32), x, x.T)


def test_the_callers_subnormals_survive_a_call():
    tiny = np.float32(2.0**-140)
    assert cubemm.linear(np.float32([tiny]), np.float32([[2.0**100]])).item() == 2.0**-40
    assert tiny * np.float32(2) == 2.0**-139
