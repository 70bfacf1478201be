"""The formats and the contract from their definitions, on ml_dtypes. Shares no code with cubemm."""

import math

import gguf
import ml_dtypes
import numpy as np

import cubemm

bfloat16 = ml_dtypes.bfloat16
FORMATS = ["mxfp4", "mxfp4_e1m2", "mxfp8", "mxfp8_e5m2", "mxint8"]
FLOATS = [np.float32, np.float16, bfloat16]
DENSE = [*FLOATS, np.int8]
ML_DTYPES = {
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "mxfp8": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
}
LARGEST = {"mxfp4": 6, "mxfp4_e1m2": 1.75, "mxfp8": 448, "mxfp8_e5m2": 57344, "mxint8": 127 / 64}
MANTISSA_BITS = {"mxfp4": 1, "mxfp4_e1m2": 2, "mxfp8": 3, "mxfp8_e5m2": 2, "mxint8": 6}


def code_count(fmt):
    return 16 if "fp4" in fmt else 256


def code_values(fmt):
    codes = np.arange(code_count(fmt), dtype=np.uint8)
    if fmt in ML_DTYPES:
        return codes.view(ML_DTYPES[fmt]).astype(np.float64)
    if fmt == "mxint8":
        return codes.view(np.int8) / 64
    return np.where(codes < 8, 0.25, -0.25) * (codes % 8)


def encode(values, fmt):
    values = np.clip(values, -LARGEST[fmt], LARGEST[fmt])
    if fmt in ML_DTYPES:
        return values.astype(np.float32).astype(ML_DTYPES[fmt]).view(np.uint8)
    if fmt == "mxint8":
        return np.rint(values * 64).astype(np.int8).view(np.uint8)
    return (np.rint(abs(values) * 4) + 8 * np.signbit(values)).astype(np.uint8)


def from_codes(codes, scales, fmt):
    """An MXTensor from one code for each element. A spare nibble is poisoned."""
    codes = np.asarray(codes, np.uint8)
    k = codes.shape[-1]
    if "fp4" in fmt:
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, k % 2)], constant_values=7)
        codes = codes[..., 0::2] | codes[..., 1::2] << 4
    scales = np.broadcast_to(scales, (*codes.shape[:-1], -(-k // 32))).astype(np.uint8, order="C")
    return cubemm.MXTensor(codes, scales, fmt, k)


def codes_of(q):
    data = np.asarray(q.data)
    if "fp4" in q.format:
        data = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], 2 * data.shape[-1])
    return data[..., : q.k]


def gguf_type(fmt):
    return gguf.GGMLQuantizationType[fmt.removeprefix("gguf_").upper()]


def to_gguf(values, fmt):
    return cubemm.GGUFTensor(gguf.quantize(np.float32(values), gguf_type(fmt)), fmt)


def random_gguf(rng, shape, fmt):
    """With a different scale in each block."""
    sizes = 2.0 ** rng.uniform(-6, 3, (*shape[:-1], shape[-1] // 32))
    return to_gguf(rng.standard_normal(shape) * np.repeat(sizes, 32, -1), fmt)


def values_of(x):
    if isinstance(x, cubemm.GGUFTensor):
        with np.errstate(all="ignore"):
            return gguf.dequantize(np.array(x.data, order="C"), gguf_type(x.format)).astype(float)
    if not isinstance(x, cubemm.MXTensor):
        return np.asarray(x).astype(np.float64)
    codes = np.asarray(x.scales)
    scales = np.where(codes == 255, np.nan, 2.0 ** (codes.astype(int) - 127))
    return code_values(x.format)[codes_of(x)] * np.repeat(scales, 32, -1)[..., : x.k]


def block_maxima(x):
    starts = np.arange(0, x.shape[-1], 32)
    return np.maximum.reduceat(abs(x), starts, -1) if len(starts) else x


def floor_log2(x):
    return np.frexp(x)[1] - 1


def quantize(x, fmt, rounding="floor"):
    x = values_of(x)
    maxima = block_maxima(x)
    finite = np.isfinite(maxima)
    a = np.where(finite & (maxima > 0), maxima, 2.0**-200)
    emax = floor_log2(LARGEST[fmt])
    step = 2.0 ** (floor_log2(a) - MANTISSA_BITS[fmt])
    exponent = {
        "floor": floor_log2(a) - emax,
        "ceil": np.ceil(np.log2(a)) - emax,
        "rceil": np.ceil(np.log2(a / LARGEST[fmt])),
        "even": floor_log2(np.rint(a / step) * step) - emax,
    }[rounding].clip(-127, 127)

    def spread(per_block):
        return np.repeat(per_block, 32, -1)[..., : x.shape[-1]]

    codes = encode(np.where(spread(finite), x, 0) / spread(2.0**exponent), fmt)
    return from_codes(codes, np.where(finite, exponent + 127, 255), fmt)


def rounded(x, activations):
    if activations is None or activations == getattr(x, "format", None):
        return values_of(x)
    if activations != "int8":
        return values_of(quantize(x, activations))
    x = values_of(x).astype(np.float32)
    scales = np.repeat(block_maxima(x) / np.float32(127), 32, -1)[..., : x.shape[-1]]
    return np.rint(x / np.where(scales > 0, scales, 1)).clip(-127, 127).astype(np.float64) * scales


def random_mx(rng, shape, fmt, scales=(120, 131)):
    """Every finite code, and a different scale in each block."""
    codes = rng.choice(np.flatnonzero(np.isfinite(code_values(fmt))), shape)
    return from_codes(codes, rng.integers(*scales, (*shape[:-1], -(-shape[-1] // 32))), fmt)


def random_x(rng, shape, kind):
    if kind in cubemm.GGUF_FORMATS:
        return random_gguf(rng, shape, kind)
    if isinstance(kind, str):
        return random_mx(rng, shape, kind)
    if np.issubdtype(kind, np.integer):
        return rng.integers(-128, 128, shape, kind)
    return rng.standard_normal(shape, np.float32).astype(kind)


def wide_type(kind):
    """The type that holds a product's sums as they are."""
    return np.int32 if kind == np.int8 else np.float32


def small_integers(rng, shape, kind):
    """-1, 0 and 1, whose sums are exact."""
    values = rng.integers(-1, 2, shape).astype(np.float32)
    return (
        from_codes(encode(values, kind), 127, kind)
        if isinstance(kind, str)
        else values.astype(kind)
    )


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
}


def assert_rounds_to(y, exact, bound):
    """`y` is within `bound` of `exact`, plus one rounding to its type."""
    assert y.shape == exact.shape
    if y.dtype == np.int32:
        np.testing.assert_array_equal(y, exact)
        return
    info = ml_dtypes.finfo(y.dtype)
    with np.errstate(all="ignore"):
        bound = bound + (abs(exact) + bound) * float(info.eps) / 2
        bound += max(2.0**-126, float(info.smallest_subnormal))
        narrowed = values_of(exact.astype(y.dtype))
    representable = np.isfinite(narrowed)
    got = values_of(y)
    np.testing.assert_array_equal(got[~representable], narrowed[~representable])
    excess = abs(got[representable] - exact[representable]) / bound[representable]
    assert (excess <= 1).all(), f"{excess.max()} x the bound"


def assert_is_product(y, a, b, bias=None):
    """`y` is a @ b + bias within the contract."""
    a, b = values_of(a), values_of(b)
    bias = 0.0 if bias is None else values_of(bias)
    with np.errstate(all="ignore"):
        exact = a @ b + bias
        bound = (a.shape[-1] + 1) * 2.0**-23 * (abs(a) @ abs(b) + abs(bias))
        bound += (a.shape[-1] - 1) * 2.0**-126 * (a.shape[-1] > 0)  # assert_rounds_to adds one more
    assert_rounds_to(y, exact, bound)


def assert_within_contract(y, x, w, bias=None, activations=None):
    assert_is_product(y, rounded(x, activations), values_of(w).T, bias)


def assert_same_bits(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    assert a.tobytes() == b.tobytes()
