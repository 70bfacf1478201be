import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import cubemm
import oracle
from oracle import FLOATS, FORMATS, bfloat16, code_count, codes_of, from_codes, values_of

pytestmark = pytest.mark.usefixtures("isa")

MODES = ["floor", "ceil", "rceil", "even"]


def hard_blocks(rng, lowest=-149):
    """Blocks at every exponent, whose values and maxima sit on and beside rounding boundaries."""
    exponents = np.repeat(np.arange(lowest, 128), 16)[:, None]
    ties = (
        rng.integers(0, 256, (len(exponents), 32))
        / 128
        * 2.0 ** -rng.integers(0, 20, (len(exponents), 32))
    )
    ties[:, 5] = np.resize([1, 1.25, 1.5, 1.75, 1.875, 1.9375, 127 / 64, 255 / 128], len(exponents))
    x = (ties * rng.choice([-1, 1], ties.shape) * 2.0**exponents).astype(np.float32)
    noise = (rng.uniform(-1.99, 1.99, ties.shape) * 2.0**exponents).astype(np.float32)
    return np.concatenate(
        [x, np.nextafter(x, np.float32(0)), np.nextafter(x, np.float32(np.inf)), noise]
    )


def assert_same_codes(q, expected):
    np.testing.assert_array_equal(q.scales, expected.scales)
    np.testing.assert_array_equal(codes_of(q), codes_of(expected))


def test_the_oracle_defines_every_format():
    assert list(cubemm.FORMATS) == FORMATS


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_the_definition_on_ml_dtypes(rng, fmt, mode):
    x = hard_blocks(rng).reshape(-1, 32 * 277)
    assert_same_codes(cubemm.quantize(x, fmt, mode), oracle.quantize(x, fmt, mode))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("kind", [np.float16, bfloat16])
def test_every_16_bit_value(rng, fmt, kind):
    ordered = np.arange(2**16, dtype=np.uint16)
    x = np.stack([ordered, rng.permutation(ordered)]).view(kind)
    with np.errstate(invalid="ignore"):
        assert_same_codes(cubemm.quantize(x, fmt), oracle.quantize(x, fmt))


@pytest.mark.parametrize(
    ("fmt", "element"),
    [
        ("mxfp4", torch.float4_e2m1fn_x2),
        ("mxfp8", torch.float8_e4m3fn),
        ("mxfp8_e5m2", torch.float8_e5m2),
    ],
)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_agrees_with_torchao(rng, fmt, element, mode, kind):
    x = torch.from_numpy(hard_blocks(rng)).to(kind)
    x = x[x.isfinite().all(1)]
    q = cubemm.quantize(x, fmt, mode)
    scales, data = to_mx(x, element, 32, ScaleCalculationMode(mode))
    same = (q.scales == scales.view(torch.uint8))[:, 0] & (q.data == data.view(torch.uint8)).all(1)

    # docs/formats.md explains both of torchao's departures from the definition.
    excused = q.scales[:, 0] == 0
    if mode == "rceil":
        mantissas = torch.frexp(x.double().abs().amax(1) / oracle.LARGEST[fmt]).mantissa
        excused |= (mantissas > 0.5) & (mantissas < 0.5 + 2**-18)
    assert (same | excused).all()
    assert excused.float().mean() < 0.2


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("kind", FLOATS)
def test_tails_and_layouts(rng, fmt, kind):
    for shape in [(1,), (33,), (0, 5), (3, 0), (2, 3, 511), (2, 1, 3, 1025)]:
        x = rng.standard_normal(shape).astype(kind)
        for layout in (x, np.asfortranarray(x), np.flip(np.flip(x).copy())):
            q = cubemm.quantize(layout, fmt)
            assert (q.shape, q.format) == (shape, fmt)
            assert_same_codes(q, oracle.quantize(x, fmt))
            np.testing.assert_array_equal(q.dequantize(), values_of(q))


def test_known_roundings():
    def round_trip(values, fmt):
        return cubemm.quantize(np.array(values, np.float32), fmt).dequantize().tolist()

    ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 0.25000006]
    assert round_trip(ties, "mxfp4") == [0, 1, 1, 2, 2, 4, 4, 0.5]
    assert round_trip([957], "mxfp8") == [896]
    assert round_trip([-1.999], "mxint8") == [-127 / 64]
    assert cubemm.quantize(np.float32([1023.99994]), "mxfp4").scales.item() == 127 + 9 - 2


@pytest.mark.parametrize("fmt", FORMATS)
def test_zero_and_non_finite_blocks(fmt):
    x = np.zeros((3, 64), np.float32)
    x[1:, 40] = np.nan, -np.inf
    q = cubemm.quantize(x, fmt)
    assert q.scales.tolist() == [[0, 0], [0, 255], [0, 255]]
    assert not q.data.any()


@pytest.mark.parametrize("fmt", FORMATS)
def test_dequantize_every_code_at_every_scale(fmt):
    q = from_codes(np.tile(np.arange(code_count(fmt)), (256, 2)), np.arange(256)[:, None], fmt)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(q.dequantize(), values_of(q).astype(np.float32))
