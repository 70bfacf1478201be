"""Where and how arrays are stored changes no bit of a result."""

import functools

import numpy as np
import pytest

import cubemm
import layouts
from layouts import lay_out
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    random_mx,
    random_x,
)

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("layout", layouts.READABLE)
@pytest.mark.parametrize("fmt", FORMATS)
def test_inputs_in_any_layout(rng, layout, fmt):
    for m, n, k in [(1, 16, 9), (5, 17, 64), (14, 64, 128), (19, 67, 545)]:
        w, bias = random_mx(rng, (2, n, k), fmt), random_x(rng, (2, n), np.float16)
        ends = np.array([m // 2, m], np.int32)
        placed = lay_out(layout, w)
        for kind, activations in [*((kind, None) for kind in [*FLOATS, fmt]), (bfloat16, "int8")]:
            x = random_x(rng, (m, k), kind)
            expected = cubemm.grouped_linear(x, w, ends, bias=bias, activations=activations)
            for weights in (placed, cubemm.pack(placed)):
                y = cubemm.grouped_linear(
                    lay_out(layout, x),
                    weights,
                    layout(ends),
                    bias=layout(bias),
                    activations=activations,
                )
                assert_same_bits(y, expected)


@pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
@pytest.mark.parametrize("fmt", FORMATS)
def test_conversions_from_any_layout(rng, layout, fmt):
    for kind, shape in zip(FLOATS, [(1, 9), (3, 64), (2, 3, 545)], strict=True):
        x = random_x(rng, shape, kind)
        q, expected = cubemm.quantize(layout(x), fmt), cubemm.quantize(x, fmt)
        assert_same_bits(q.data, expected.data)
        assert_same_bits(q.scales, expected.scales)
        assert_same_bits(lay_out(layout, q).dequantize(), q.dequantize())


@pytest.mark.parametrize("layout", layouts.WRITABLE)
@pytest.mark.parametrize("out_dtype", FLOATS)
def test_out_in_any_layout(rng, layout, out_dtype):
    for *leading, n in [(1, 16), (1, 1), (13, 64), (19, 67), (2, 3, 130)]:
        x, w = random_x(rng, (*leading, 9), bfloat16), random_mx(rng, (n, 9), "mxfp4")
        out = layout(np.full((*leading, n), np.nan, out_dtype))
        assert cubemm.linear(x, w, out=out) is out
        assert_same_bits(out, cubemm.linear(x, w, out_dtype=out_dtype))


@pytest.mark.parametrize("fmt", ["mxfp4", "mxfp8"])
@pytest.mark.parametrize(
    ("name", "axis"),
    [("x", 0), ("x", 1), ("w", 0), ("w", 1), ("w", 2), ("bias", 0), ("out", 0), ("out", 1)],
)
def test_strides_past_2_to_the_31(rng, fmt, name, axis):
    arguments = {
        "x": random_x(rng, (7, 34), bfloat16),
        "w": random_mx(rng, (3, 18, 34), fmt),
        "bias": random_x(rng, (3, 18), np.float32),
        "out": np.full((7, 18), np.nan, np.float32),
    }
    expected = cubemm.grouped_linear(**arguments, offs=[1, 3, 6]).copy()
    arguments["out"][...] = np.nan
    sparse = functools.partial(layouts.with_a_huge_stride, axis=axis)
    arguments[name] = lay_out(sparse, arguments[name])
    assert_same_bits(cubemm.grouped_linear(**arguments, offs=[1, 3, 6]), expected)
    arguments["w"] = cubemm.pack(arguments["w"])
    assert_same_bits(cubemm.grouped_linear(**arguments, offs=[1, 3, 6]), expected)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("axis", [0, -2, -1])
def test_zero_strides(rng, fmt, axis):
    repeated = functools.partial(layouts.repeated_along, axis=axis)
    x, bias = (repeated(random_x(rng, shape, np.float32)) for shape in [(9, 70), (2, 35)])
    w = lay_out(repeated, random_mx(rng, (2, 35, 70), fmt))
    for weights in (w, cubemm.pack(w)):
        y = cubemm.grouped_linear(x, weights, offs=[4, 9], bias=bias)
        assert_within_contract(y[:4], x[:4], w[0], bias[0])
        assert_within_contract(y[4:], x[4:], w[1], bias[1])


def test_leading_axes_that_do_not_fold(rng):
    x, w = random_x(rng, (3, 4, 5, 40), np.float32), random_mx(rng, (21, 40), "mxfp4")
    expected = cubemm.linear(x, w).transpose(2, 0, 1, 3)
    out = np.empty((3, 4, 5, 21), np.float32).transpose(2, 0, 1, 3)
    assert cubemm.linear(x.transpose(2, 0, 1, 3), w, out=out) is out
    assert_same_bits(out, expected)


def test_weights_from_a_read_only_file(rng, tmp_path):
    x, w = random_x(rng, (5, 96), bfloat16), random_mx(rng, (2, 40, 96), "mxfp4")
    np.save(tmp_path / "blocks.npy", w.data.reshape(2, 40, 3, 16))
    np.save(tmp_path / "scales.npy", w.scales)
    blocks, scales = (np.load(tmp_path / f"{part}.npy", "r") for part in ("blocks", "scales"))
    mapped = cubemm.MXTensor(blocks, scales, "mxfp4")
    assert np.shares_memory(mapped.data, blocks)
    assert_same_bits(cubemm.grouped_linear(x, mapped, [2, 5]), cubemm.grouped_linear(x, w, [2, 5]))


class TestOverlappingOut:
    """Large enough for several tiles, so that an early write would spoil a later read."""

    @pytest.mark.parametrize("shift", [0, 1, -1, 150])
    def test_x(self, rng, shift):
        memory, w = random_x(rng, (800, 200), np.float32), random_mx(rng, (2, 200, 200), "mxfp4")
        x, out = memory[1:501], memory[1 + shift : 501 + shift]
        expected = cubemm.grouped_linear(x, w, offs=[30, 450])
        assert_same_bits(cubemm.grouped_linear(x, w, offs=[30, 450], out=out), expected)

    def test_x_transposed(self, rng):
        x, w = random_x(rng, (200, 200), np.float32), random_mx(rng, (200, 200), "mxfp8")
        expected = cubemm.linear(x, w)
        assert_same_bits(cubemm.linear(x, w, out=x.T), expected)

    def test_bias(self, rng):
        x, w = random_x(rng, (500, 64), np.float32), random_mx(rng, (200, 64), "mxfp4")
        out = random_x(rng, (500, 200), np.float32)
        expected = cubemm.linear(x, w, out[0])
        assert_same_bits(cubemm.linear(x, w, out[0], out=out), expected)

    @pytest.mark.parametrize("part", ["data", "scales"])
    def test_weights(self, rng, part):
        x, w = random_x(rng, (4, 512), np.float32), random_mx(rng, (200, 512), "mxint8")
        expected = cubemm.linear(x, w)
        out = getattr(w, part).reshape(-1)[::-1][: expected.nbytes][::-1].view(np.float32)
        assert_same_bits(cubemm.linear(x, w, out=out.reshape(4, 200)[:, ::-1]), expected)

    def test_offs(self, rng):
        x, w = random_x(rng, (9, 64), np.float32), random_mx(rng, (3, 20, 64), "mxfp4")
        out = np.empty((9, 20), np.float32)
        ends = out.view(np.int32)[0, :3]
        ends[:] = 2, 5, 9
        expected = cubemm.grouped_linear(x, w, ends)
        assert_same_bits(cubemm.grouped_linear(x, w, ends, out=out), expected)

    def test_the_x_of_another_group(self, rng):
        a, b = random_x(rng, (2, 70, 200), np.float32)
        w = random_mx(rng, (2, 200, 200), "mxfp4")
        expected = cubemm.grouped_linear([a, b], w)
        cubemm.grouped_linear([a, b], w, out=[b, a])
        assert_same_bits(np.stack([b, a]), np.stack(expected))
