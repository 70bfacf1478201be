"""Products with GGUF blocks as weights, against the gguf package's values in float64."""

import functools

import numpy as np
import pytest

import cubemm
import layouts
from cubemm import _core
from layouts import lay_out
from moe_oracle import assert_is_moe, experts, packed, routing
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    from_codes,
    random_gguf,
    random_x,
    values_of,
)

pytestmark = pytest.mark.usefixtures("isa")
every_format = pytest.mark.parametrize("fmt", cubemm.GGUF_FORMATS)
# One (x, activations) for each way that a kernel can take its activations.
ROUTES = [(np.float32, None), (bfloat16, None), (np.float32, "int8"), (np.float32, "mxfp4")]
routes = pytest.mark.parametrize(("kind", "activations"), [*ROUTES, (np.float32, "mxfp8")])


def checked_linear(x, w, bias=None, activations=None):
    """Within the contract, and with the same bits when packed."""
    y, twin = (
        cubemm.linear(x, weights, bias, activations=activations, out_dtype=np.float32)
        for weights in (w, cubemm.pack(w))
    )
    assert_within_contract(y, x, w, bias, activations)
    assert_same_numbers(twin, y)
    return y


def assert_same_numbers(a, b):
    """The same bits, apart from a NaN's sign and payload."""
    assert_same_bits(*(np.where(np.isnan(y), np.float32("nan"), y) for y in (a, b)))


def q8_0(elements, scales):
    blocks = np.int8(elements).reshape(len(elements), -1, 32)
    scales = np.broadcast_to(np.float16(scales), blocks.shape[:2]).copy()[..., None].view(np.int8)
    return cubemm.GGUFTensor(np.concatenate([scales, blocks], -1).reshape(len(blocks), -1), "q8_0")


@every_format
@pytest.mark.parametrize("activations", [None, "int8", *FORMATS])
def test_every_type_of_x_and_rounding(rng, fmt, activations):
    for m, n, k in [(1, 37, 96), (23, 70, 160)]:
        w, bias = random_gguf(rng, (n, k), fmt), random_x(rng, n, np.float16)
        for kind in FLOATS + FORMATS:
            checked_linear(random_x(rng, (m, k), kind), w, bias, activations)


@every_format
@routes
def test_ragged_shapes_and_a_long_k(rng, fmt, kind, activations):
    shapes = [(m, n, 64) for m in (1, 2, 5, 13) for n in (1, 7, 8, 15, 16, 17, 33, 65)]
    for m, n, k in [*shapes, (1, 19, 32), (130, 130, 288), (1, 19, 16416), (20, 19, 8224)]:
        checked_linear(
            random_x(rng, (m, k), kind), random_gguf(rng, (n, k), fmt), None, activations
        )


@every_format
@pytest.mark.parametrize("prepare", [lambda w: w, cubemm.pack])
def test_empty_shapes(rng, fmt, prepare):
    w, bias = random_gguf(rng, (5, 64), fmt), random_x(rng, 5, np.float32)
    x = random_x(rng, (3, 64), np.float32)
    assert cubemm.linear(x[:0], prepare(w)).shape == (0, 5)
    assert cubemm.linear(x, prepare(w[:0])).shape == (3, 0)
    assert (cubemm.linear(x[:, :0], prepare(w[:, :0]), bias) == bias).all()


@every_format
@routes
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(rng, fmt, kind, activations):
    x, w = random_x(rng, (100, 1056), kind), random_gguf(rng, (150, 1056), fmt)
    linear = functools.partial(cubemm.linear, activations=activations, out_dtype=np.float32)
    expected = linear(x, w)
    for weights in (w, cubemm.pack(w)):
        for threads in (1, 2, 3):
            cubemm.set_num_threads(threads)
            for rows in np.s_[:1, 3:5, 7:11, 9:17, 20:37, :]:
                assert_same_bits(linear(x[rows], weights), expected[rows])


@every_format
@pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
def test_any_layout(rng, fmt, layout):
    for m, n, k in [(1, 16, 32), (2, 3, 96), (5, 17, 64), (19, 67, 544)]:
        w = random_gguf(rng, (2, n, k), fmt)
        placed = lay_out(layout, w)
        assert_same_bits(placed.dequantize(), w.dequantize())
        for kind, activations in ROUTES:
            x, options = (
                random_x(rng, (2 * m, k), kind),
                {"sizes": [m, m], "activations": activations},
            )
            expected = cubemm.grouped_linear(x, w, **options)
            for weights in (placed, cubemm.pack(placed)):
                assert_same_bits(cubemm.grouped_linear(x, weights, **options), expected)


@every_format
def test_rows_behind_a_stride_of_zero(rng, fmt):
    w = lay_out(functools.partial(layouts.repeated_along, axis=0), random_gguf(rng, (35, 64), fmt))
    checked_linear(random_x(rng, (9, 64), np.float32), w)


@every_format
def test_groups_as_a_stack_and_as_lists_of_mixed_formats(rng, fmt):
    x, w = random_x(rng, (30, 96), np.float32), random_gguf(rng, (3, 21, 96), fmt)
    bias = random_x(rng, (3, 21), np.float32)
    y = cubemm.grouped_linear(x, w, [1, 1, 28], bias=bias, activation="relu")
    assert_same_bits(y[:1], np.maximum(checked_linear(x[:1], w[0], bias[0]), 0))
    assert_same_bits(y[1:28], np.maximum(checked_linear(x[1:28], w[2], bias[2]), 0))
    assert not y[28:].any()
    mixed = [w[0], random_x(rng, (21, 96), "mxfp8"), cubemm.pack(w)[2]]
    for weights in (w, mixed):
        expected = [cubemm.linear(*pair) for pair in zip(np.split(x, 3), weights, strict=True)]
        assert_same_bits(cubemm.grouped_linear(x, weights, [10, 20, 30]), np.concatenate(expected))
        assert_same_bits(
            np.stack(cubemm.grouped_linear(np.split(x, 3), weights)), np.stack(expected)
        )


@every_format
def test_out_may_overlap_the_last_blocks_or_x(rng, fmt):
    x, w = random_x(rng, (2, 512), np.float32), random_gguf(rng, (512, 512), fmt)
    expected = cubemm.linear(x, w)
    twin = x.copy()
    assert_same_bits(cubemm.linear(twin, w, out=twin), expected)
    # These bytes lie past where the rows would end without their scales.
    out = w.data.reshape(-1)[-expected.nbytes :].view(np.float32).reshape(2, 512)
    assert_same_bits(cubemm.linear(x, w, out=out), expected)


@every_format
def test_moe_refuses_an_out_in_a_rows_last_bytes(rng, fmt):
    parts = experts(rng, 1, 32, 32, fmt)
    memory = np.zeros(parts["down"].nbytes + 127, np.uint8)
    memory[:-127] = parts["down"].data.reshape(-1)
    parts["down"] = cubemm.GGUFTensor(memory[:-127].reshape(1, 32, -1), fmt)
    call = np.ones((1, 32), np.float32), np.int32([[0]]), np.float32([[1]])
    with pytest.raises(ValueError, match="out overlaps an input"):
        cubemm.MoE(**parts)(*call, out=memory[-128:].view(np.float32)[None])


@every_format
@pytest.mark.parametrize("activations", [None, "int8"])
def test_moe(rng, fmt, activations):
    # With rounding, few values, so that none lies within a last place of a rounding boundary.
    for tokens in (1, 4) if activations else (1, 40):
        parts, x = experts(rng, 3, 64, 96, fmt), random_x(rng, (tokens, 64), np.float32)
        choices = routing(rng, tokens, 3, 2)
        y = cubemm.MoE(**parts, activations=activations)(x, *choices)
        assert_is_moe(y, x, *choices, parts, activations=activations)
        assert_same_bits(cubemm.MoE(**packed(parts), activations=activations)(x, *choices), y)


@every_format
@routes
def test_ordinary_data_is_never_recomputed(rng, fmt, kind, activations):
    w, x = random_gguf(rng, (40, 256), fmt), random_x(rng, (20, 256), kind)
    w.data[3] = w.data[5, : w[5, :64].nbytes] = 0  # pruned rows and blocks
    x[2] = x[4, :64] = 0
    x[6, 9], x[7] = 3e4, x[7] * 1e-30
    before = _core.recomputed_outputs()
    for rows in np.s_[:1, 2:3, 7:8, :]:
        checked_linear(x[rows], w, None, activations)
    assert _core.recomputed_outputs() == before


@every_format
@routes
@pytest.mark.parametrize("size", [1e-38, 1e-30, 1e18, 1e30, 1e35])
def test_huge_and_tiny_activations(rng, fmt, kind, activations, size):
    if kind == bfloat16 and size < 1e-37:
        size = 1e-34  # subnormal bfloat16 inputs may count as zero
    w, x = random_gguf(rng, (19, 96), fmt), rng.standard_normal((9, 96)) * size
    x[1, :32] /= size
    if activations == "int8" and size < 1e-37:
        x[abs(x) < 1e-30] *= 1e3  # keeps the blocks' float32 scales normal
    for rows in np.s_[:1, 1:2, :]:
        checked_linear(x[rows].astype(kind), w, None, activations)


@every_format
@pytest.mark.parametrize("kind", FLOATS)
def test_infinite_and_nan_activations_stay_in_their_rows(rng, fmt, kind):
    w, x = random_gguf(rng, (19, 64), fmt), random_x(rng, (9, 64), kind)
    x[0, 3], x[2, 40], x[5, 63] = np.inf, np.nan, -np.inf
    for rows in np.s_[:1, :]:
        checked_linear(x[rows], w)


@pytest.mark.parametrize("activations", [None, "int8", "mxint8", "mxfp4"])
@pytest.mark.parametrize("m", [1, 9])
def test_q8_0_elements_at_their_limits_do_not_saturate(activations, m):
    w = q8_0(np.repeat([[-128], [127], [-127]], 4096, 1), 1)
    for sign in (1, -1):
        checked_linear(np.full((m, 4096), sign * 127, np.float32), w, None, activations)
    least = from_codes(np.full((m, 4096), 0x80), 133, "mxint8")  # -128 times -128
    assert (checked_linear(least, w)[:, 0] == 4096 * 128**2).all()


SCALES = [0, -0.0, -1.5, 2**-24, -(2**-15), 2**-14, 65504, -65504, np.inf, -np.inf, np.nan]


@routes
@pytest.mark.parametrize("size", [1, 1e-30, 1e25])
def test_every_kind_of_q8_0_scale(rng, kind, activations, size):
    """Each in all of a row's blocks, and in one among ordinary ones, with and without zeros."""
    alone = np.repeat(np.float16(SCALES)[:, None], 3, 1)
    among = np.where([False, True, False], alone, np.float16(0.01))
    scales = np.concatenate([alone, among, among])
    elements = rng.integers(-128, 128, (len(scales), 96))
    elements[: len(SCALES), 5] = 0
    elements[-len(SCALES) :] = rng.integers(1, 128, (len(SCALES), 96))
    x = rng.standard_normal((9, 96)) * size
    x[0], x[1, 32:64] = abs(x[0]) + size, 0
    for rows in np.s_[:1, :]:
        checked_linear(x[rows].astype(kind), q8_0(elements, scales), None, activations)


@routes
def test_finite_q8_0_scales_are_never_recomputed(rng, kind, activations):
    scales = np.float16(SCALES[:-3])
    w = q8_0(rng.integers(-128, 128, (40, 96)), rng.choice(scales, (40, 3)))
    before = _core.recomputed_outputs()
    for m in (1, 9):
        checked_linear(random_x(rng, (m, 96), kind), w, None, activations)
    assert _core.recomputed_outputs() == before


@pytest.mark.parametrize("activations", [None, "int8", *FORMATS])
@pytest.mark.parametrize("scale_codes", [(120, 131), (0, 256)])
def test_gguf_mxfp4_has_the_bits_of_mxfp4(rng, activations, scale_codes):
    codes = rng.integers(0, 16, (70, 5, 32), np.uint8)
    scales = rng.integers(*scale_codes, (70, 5), np.uint8)
    scales[:2, 0] = scale_codes[0], scale_codes[1] - 1
    blocks = np.concatenate([scales[..., None], codes[..., :16] | codes[..., 16:] << 4], -1)
    w = cubemm.GGUFTensor(blocks.reshape(70, -1), "gguf_mxfp4")
    twin = from_codes(codes.reshape(70, -1), scales, "mxfp4")
    assert_same_numbers(w.dequantize(), twin.dequantize() + np.float32(0))  # GGUF has no -0
    linear = functools.partial(cubemm.linear, activations=activations, out_dtype=np.float32)
    for m in (1, 3, 30):
        for kind in (*FLOATS, "mxfp8"):
            x = random_x(rng, (m, 160), kind)
            for weights in (w, cubemm.pack(w)):
                assert_same_numbers(linear(x, weights), linear(x, twin))


def test_every_q8_0_scale_dequantizes_exactly(rng):
    scales = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    w = q8_0(rng.integers(-128, 128, (256, 256 * 32), np.int8), scales)
    assert_same_numbers(w.dequantize(), np.float32(values_of(w)))


@every_format
@pytest.mark.parametrize("dtype", FLOATS)
def test_dequantize_rounds_once(rng, fmt, dtype):
    for shape in [(32,), (3, 96), (2, 3, 5, 64)]:
        w = random_gguf(rng, shape, fmt)
        assert w.dequantize(dtype).dtype == dtype
        np.testing.assert_array_equal(w.dequantize(dtype), np.float32(values_of(w)).astype(dtype))


@every_format
@pytest.mark.parametrize("activations", [None, "int8", *FORMATS])
def test_kernel_name(fmt, activations):
    assert cubemm.kernel_name("bfloat16", fmt, activations) in cubemm.info()["kernels"]
