"""Every pairing of types and every tail, on every instruction set."""

import numpy as np
import pytest

import cubemm
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    quantize,
    random_mx,
    random_x,
    small_integers,
    values_of,
)

pytestmark = pytest.mark.usefixtures("isa")

# One (x, activations) for each way that a kernel can take its activations.
ROUTES = [
    (np.float32, None),
    (np.float16, None),
    (bfloat16, None),
    ("mxfp4", None),
    (bfloat16, "int8"),
]


@pytest.mark.parametrize("w_kind", FORMATS + FLOATS)
@pytest.mark.parametrize(
    ("kind", "activations"),
    [(kind, None) for kind in FLOATS + FORMATS]
    + [(np.float32, rounding) for rounding in [*FORMATS, "int8"]]
    + [(bfloat16, "int8"), (bfloat16, "mxfp4"), (np.float16, "mxfp8")]
    + [("mxfp8", "mxfp4"), ("mxfp8", "mxfp8")],
)
def test_every_pair_of_types(rng, w_kind, kind, activations):
    for m, n, k in [(1, 16, 9), (3, 70, 33), (37, 130, 577)]:
        x, w = random_x(rng, (m, k), kind), random_x(rng, (n, k), w_kind)
        bias = random_x(rng, n, w_kind if w_kind in FLOATS else np.float32)
        options = {"bias": bias, "activations": activations, "out_dtype": np.float32}
        y = cubemm.linear(x, w, **options)
        assert_within_contract(y, x, w, bias, activations)
        assert_same_bits(cubemm.linear(x, cubemm.pack(w), **options), y)


@pytest.mark.parametrize("w_kind", FORMATS + FLOATS)
@pytest.mark.parametrize(("kind", "activations"), ROUTES)
def test_short_wide_products_write_nothing_past_their_output(rng, w_kind, kind, activations):
    for m, n, k in [(4, 100, 64), (1, 150, 32), (40, 330, 20)]:
        x, w = random_x(rng, (m, k), kind), random_x(rng, (n, k), w_kind)
        for weights in (w, cubemm.pack(w)):
            frame = np.full((m + 1, n + 64), np.nan, np.float32)
            y = cubemm.linear(x, weights, activations=activations, out=frame[:m, :n])
            assert_within_contract(y, x, w, activations=activations)
            assert np.isfinite(frame).sum() == m * n


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("kind", [np.float32, bfloat16, "mxfp4"])
def test_every_row_and_column_count(rng, fmt, kind):
    x, w = small_integers(rng, (70, 70), kind), small_integers(rng, (135, 70), fmt)
    exact = values_of(x) @ values_of(w).T
    for m, n in [(m, 67) for m in range(71)] + [(5, n) for n in range(136)]:
        for weights in (w[:n], cubemm.pack(w[:n])):
            frame = np.full((m + 2, n + 2), np.nan, np.float32)
            cubemm.linear(x[:m], weights, out=frame[1:-1, 1:-1])
            np.testing.assert_array_equal(frame, np.pad(exact[:m, :n], 1, constant_values=np.nan))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("k", [1, 2, 31, 32, 33, 70, 96, 127, 160, 511, 513, 2880, 4097, 17001])
def test_k_tails_with_poisoned_spare_scales(rng, fmt, k):
    clean = random_mx(rng, (19, k), fmt)
    spare = np.pad(clean.scales, [(0, 0), (0, 3)], constant_values=255)
    w = cubemm.MXTensor(clean.data, spare[:, :-3], fmt, k)
    for kind, activations in ROUTES:
        x = random_x(rng, (7, k), kind)
        y = cubemm.linear(x, w, activations=activations, out_dtype="float32")
        assert_within_contract(y, x, clean, activations=activations)
        packed = cubemm.linear(x, cubemm.pack(w), activations=activations, out_dtype="float32")
        assert_same_bits(packed, y)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(("kind", "activations"), ROUTES)
def test_a_row_has_the_same_bits_anywhere(rng, fmt, kind, activations):
    # Quantised weights mix the FP8 blocks that decode quickly with those that do not.
    w = quantize(rng.standard_normal((200, 1100)), fmt)
    x = random_x(rng, (450, 1100), kind)
    options = {"activations": activations, "out_dtype": np.float32}
    expected = cubemm.linear(x, w, **options)
    assert_within_contract(expected[:9], x[:9], w, activations=activations)
    packed = cubemm.pack(w)
    for threads in (1, 2, 3, 7):
        cubemm.set_num_threads(threads)
        for first, m in [(0, 1), (3, 2), (20, 17), (41, 65), (0, 450)]:
            rows = slice(first, first + m)
            assert_same_bits(cubemm.linear(x[rows], packed, **options), expected[rows])


@pytest.mark.parametrize("out_dtype", FLOATS)
@pytest.mark.parametrize("bias_dtype", FLOATS)
def test_output_is_the_float32_result_rounded_once(rng, out_dtype, bias_dtype):
    x = random_x(rng, (40, 96), np.float32) * np.logspace(-11, 5, 40, dtype=np.float32)[:, None]
    x[3, 0], x[4, 0] = np.nan, np.inf
    w, bias = (
        random_mx(rng, (200, 96), "mxfp4"),
        (random_x(rng, 200, np.float32) / 1e6).astype(bias_dtype),
    )
    wide = cubemm.linear(x, w, bias)
    assert_within_contract(wide, x, w, bias)
    y = cubemm.linear(x, w, bias, out_dtype=out_dtype)
    assert y.dtype == out_dtype
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(values_of(y), values_of(wide.astype(out_dtype)))


def test_large_product_against_a_random_projection(rng):
    x, w = random_x(rng, (700, 2880), bfloat16), random_mx(rng, (1500, 2880), "mxfp4")
    t = rng.standard_normal(1500)
    y = cubemm.linear(x, cubemm.pack(w), out_dtype=np.float32)
    expected = values_of(x) @ (values_of(w).T @ t)
    np.testing.assert_allclose(y @ t, expected, atol=1e-5 * abs(expected).max())


# The kernels for float32, for bfloat16, for int8 blocks with scales, and for dense int8.
KERNELS = {
    "portable": "portable_fp32 portable_fp32 portable_fp32 portable_int16",
    "avx2": "avx2_fp32 avx2_fp32 avx2_int8 avx2_int16",
    "avx_vnni": "avx2_fp32 avx2_fp32 avx_vnni_int8 avx_vnni_dense_int8",
    "avx512": "avx512_fp32 avx512_fp32 avx512_int8 avx512_int16",
    "avx512_vnni": "avx512_fp32 avx512_fp32 avx512_vnni_int8 avx512_vnni_dense_int8",
    "avx512_vbmi": "avx512_fp32 avx512_fp32 avx512_vbmi_int8 avx512_vnni_dense_int8",
    "avx512_bf16": "avx512_fp32 avx512_bf16 avx512_vbmi_int8 avx512_vnni_dense_int8",
    "neon": "neon_fp32 neon_fp32 neon_fp32 neon_int16",
    "neon_dot": "neon_fp32 neon_fp32 neon_dot_int8 neon_dot_dense_int8",
    "neon_bf16": "neon_fp32 neon_bf16 neon_dot_int8 neon_dot_dense_int8",
}


def test_the_fastest_exact_kernel_is_chosen(isa):
    fp32, bf16, int8, dense_int8 = KERNELS[isa].split()
    scaled_bf16 = bf16.replace("bf16", "scaled_bf16")
    # Without VNNI, two full int8 products would saturate 16 bits.
    full_int8 = f"{isa}_scaled_int16" if isa in ("avx2", "avx512") else int8
    for x, w, activations, kernel in [
        (np.float32, "mxfp4", None, fp32),
        (np.float32, bfloat16, None, fp32),
        (np.float16, np.float16, None, fp32),
        (bfloat16, bfloat16, None, bf16),
        (bfloat16, "mxfp8", None, bf16),
        (np.float32, "mxfp8", "mxfp8", bf16),
        (bfloat16, "mxfp4", "int8", int8),
        ("mxfp4", "mxfp4", None, int8),
        # Rounding never moves a product to slower instructions.
        (bfloat16, "mxint8", "int8", full_int8),
        (bfloat16, "mxfp8", "int8", scaled_bf16),
        (np.float32, "mxfp8_e5m2", "int8", scaled_bf16),
        (bfloat16, bfloat16, "int8", scaled_bf16),
        (np.int8, np.int8, None, dense_int8),
    ]:
        assert cubemm.kernel_name(x, w, activations) == kernel
    assert set(cubemm.info()["kernels"]) == {fp32, bf16, scaled_bf16, int8, full_int8, dense_int8}
