"""grouped_linear's gather and scatter, against moving the rows by copy."""

import re

import numpy as np
import pytest

import cubemm
import layouts
from layouts import lay_out
from oracle import assert_same_bits, assert_within_contract, bfloat16, random_x, wide_type

# (x, w, activations): one for each kind of kernel, and for each way that x is prepared.
routes = pytest.mark.parametrize(
    ("x_kind", "w_kind", "activations"),
    [
        (np.float32, np.float32, None),
        (bfloat16, bfloat16, None),
        (np.float16, np.float32, "mxfp8"),
        (np.int8, np.int8, None),
        (np.float32, "mxfp4", None),
        (bfloat16, "mxfp4", "int8"),
        ("mxfp4", "mxfp4", None),
        ("mxfp8", "mxint8", "mxfp4"),
        *((bfloat16, fmt, rounding) for fmt in cubemm.GGUF_FORMATS for rounding in (None, "int8")),
    ],
)


@routes
@pytest.mark.parametrize(
    ("x_rows", "sizes", "spare"), [(1, [0, 1, 0], 0), (4, [3, 0, 9], 2), (300, [1, 150, 20], 5)]
)
def test_the_same_bits_as_by_copy(rng, isa, x_kind, w_kind, activations, x_rows, sizes, spare):
    x, w = random_x(rng, (x_rows, 160), x_kind), random_x(rng, (3, 83, 160), w_kind)
    m, wide = sum(sizes) + spare, wide_type(x_kind)
    gather, scatter = rng.integers(0, x_rows, m), rng.permutation(m + 6)[:m]
    options = {"sizes": sizes, "bias": random_x(rng, (3, 83), wide), "activations": activations}
    options |= {"activation": "relu", "out_dtype": wide}
    rows = cubemm.grouped_linear(x[gather], w, **options)
    expected = np.full((m + 6, 83), 7, wide)
    expected[scatter] = rows
    for threads, weights in enumerate((w, cubemm.pack(w), list(w)), 1):
        cubemm.set_num_threads(threads)
        assert_same_bits(cubemm.grouped_linear(x, weights, gather=gather, **options), rows)
        for source, index in ((x, gather), (x[gather], None)):
            out = np.full_like(expected, 7)
            y = cubemm.grouped_linear(
                source, weights, gather=index, scatter=scatter, out=out, **options
            )
            assert y is out
            assert_same_bits(out, expected)


@pytest.mark.parametrize("w_kind", [np.float32, "mxfp4", "q8_0"])
def test_against_float64_with_a_long_k(rng, isa, w_kind):
    x, w = random_x(rng, (5, 8224), np.float32), random_x(rng, (2, 19, 8224), w_kind)
    gather, scatter = rng.integers(0, 5, 22), rng.permutation(22)
    y = cubemm.grouped_linear(x, w, [1, 20], gather=gather, scatter=scatter)
    assert_within_contract(y[scatter[:1]], x[gather[:1]], w[0])
    assert_within_contract(y[scatter[1:20]], x[gather[1:20]], w[1])
    assert not y[scatter[20:]].any()


@pytest.mark.parametrize("activations", [None, "int8"])
def test_recomputed_outputs_and_nans_follow_their_rows(rng, isa, activations):
    x, w = random_x(rng, (6, 64), np.float32), random_x(rng, (1, 20, 64), "mxfp4")
    x[:4] *= 1e-30
    x[5] = np.nan  # never read
    w.scales[0, 3] = 250
    gather, scatter = [3, 0, 3, 1], [2, 0, 3, 1]
    before = cubemm._core.recomputed_outputs()
    y = cubemm.grouped_linear(x, w, [4], gather=gather, scatter=scatter, activations=activations)
    assert cubemm._core.recomputed_outputs() > before
    assert_within_contract(y[scatter], x[gather], w[0], None, activations)


@pytest.mark.parametrize("layout", [*layouts.READABLE, layouts.huge_first_stride])
@pytest.mark.parametrize(("x_kind", "w_kind"), [(np.float32, np.float32), ("mxfp4", "mxfp8")])
def test_any_layout(rng, isa, layout, x_kind, w_kind):
    x, w = random_x(rng, (7, 67), x_kind), random_x(rng, (2, 35, 67), w_kind)
    gather, scatter = np.int32([6, 0, 0, 3, 6, 1, 2, 5, 4]), np.int64([10, 0, 4, 2, 9, 1, 7, 3, 5])
    for dtype in (np.float32, bfloat16):
        expected = np.full((11, 35), 7, dtype)
        out = (np.copy if layout in layouts.INPUT_ONLY else layout)(expected)
        expected[scatter] = cubemm.grouped_linear(x[gather], w, [1, 8], out_dtype=dtype)
        indices = {"gather": layout(gather), "scatter": layout(scatter)}
        cubemm.grouped_linear(lay_out(layout, x), w, [1, 8], **indices, out=out)
        assert_same_bits(out, expected)


@pytest.mark.parametrize("w_kind", [np.float32, "mxfp4"])
@pytest.mark.parametrize("first_row", [0, 350])
def test_out_may_overlap_x(rng, isa, w_kind, first_row):
    """From row 350, `out` overlaps only rows of x past the first M."""
    memory, w = random_x(rng, (900, 128), np.float32), random_x(rng, (2, 128, 128), w_kind)
    x, out = memory[:500], memory[first_row : first_row + 400]
    gather, scatter = rng.integers(0, 500, 300), rng.permutation(400)[:300]
    expected = memory.copy()
    expected[first_row + scatter] = cubemm.grouped_linear(x[gather], w, [30, 290])
    cubemm.grouped_linear(x, w, [30, 290], gather=gather, scatter=scatter, out=out)
    assert_same_bits(memory, expected)


def test_x_may_lie_in_the_last_rows_of_out(rng, isa):
    out, w = random_x(rng, (600, 128), np.float32), random_x(rng, (2, 128, 128), np.float32)
    scatter, expected = 599 - np.arange(300), out.copy()
    expected[scatter] = cubemm.grouped_linear(out[300:], w, [150, 300])
    assert_same_bits(
        cubemm.grouped_linear(out[300:], w, [150, 300], scatter=scatter, out=out), expected
    )


X = np.arange(4 * 32, dtype=np.float32).reshape(4, 32)
W = np.ones((2, 5, 32), np.float32)


def test_every_spelling_of_an_index():
    torch = pytest.importorskip("torch")
    expected = cubemm.grouped_linear(X[[2, 1, 0]], W, [1, 3])
    arrays = [np.array([2, 1, 0], kind) for kind in ("u1", "i2", "i4", "i8", ">i8")]
    for index in ([2, 1, 0], (2, 1, 0), range(2, -1, -1), torch.tensor([2, 1, 0]), *arrays):
        assert_same_bits(cubemm.grouped_linear(X, W, [1, 3], gather=index), expected)
        assert_same_bits(cubemm.grouped_linear(X[:3], W, [1, 3], scatter=index), expected)


def test_empty_indices_and_an_empty_k():
    assert cubemm.grouped_linear(X, W, [0, 0], gather=[]).shape == (0, 5)
    out = np.full((3, 5), 7, np.float32)
    assert (cubemm.grouped_linear(X, W, [0, 0], gather=[], scatter=[], out=out) == 7).all()
    options = {"gather": [3, 3], "scatter": [2, 0], "bias": W[..., 0], "out": out}
    assert cubemm.grouped_linear(X[:, :0], W[..., :0], [0, 1], **options)[:, 0].tolist() == [
        0,
        7,
        1,
    ]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"gather": [0, 4, 1]}, ValueError, "gather[1] is 4; expected"),
        ({"gather": [0, 1, -1]}, ValueError, "gather[2] is -1; expected"),
        ({"gather": [0, 2**32, 1]}, ValueError, f"gather[1] is {2**32}; expected"),
        ({"gather": [0, 2**70, 1]}, ValueError, "gather[1] is"),
        ({"gather": [0.0, 1, 2]}, TypeError, "gather holds a float; expected integers"),
        ({"gather": np.ones(3, bool)}, TypeError, "gather is bool; expected integers"),
        ({"gather": np.ones((3, 1), int)}, ValueError, "gather has shape [3, 1]; expected 1 axis"),
        ({"x": X[:0]}, ValueError, "gather[0] is 3; expected"),
        ({"scatter": [0, 6, 1]}, ValueError, "scatter[1] is 6; expected"),
        ({"scatter": [0, 1, -1]}, ValueError, "scatter[2] is -1; expected"),
        ({"scatter": [4, 1, 4]}, ValueError, "scatter[2] is 4"),
        ({"scatter": [0, 1]}, ValueError, "scatter has 2 entries; expected 3"),
        ({"scatter": "012"}, TypeError, "scatter is a str; expected"),
        ({"gather": None}, ValueError, "scatter has 3 entries; expected 4"),
        ({"scatter": None}, ValueError, "out has shape [6, 5]; expected [3, 5]"),
        ({"out": None}, ValueError, "scatter[0] is 5; expected"),
        ({"out": np.ones((2, 5), "f4")}, ValueError, "out has shape [2, 5]; expected [3, 5]"),
        ({"out": np.ones((6, 4), "f4")}, ValueError, "out has shape [6, 4]; expected [6, 5]"),
        ({"out": np.ones(30, "f4")}, ValueError, "out has shape [30]; expected 2 axes"),
        ({"offs": [1, 4]}, ValueError, "offs[1] is 4; expected 1 to 3"),
        ({"offs": None, "sizes": [1, 3]}, ValueError, "sizes[1] is 3; expected 0 to 2"),
        ({"x": [X, X], "offs": None}, ValueError, "gather or scatter is given; expected neither"),
    ],
)
def test_bad_input_is_refused_before_writing(changes, error, message):
    out = np.full((6, 5), 7, np.float32)
    call = {"x": X, "w": W, "offs": [1, 2], "gather": [3, 0, 3], "scatter": [5, 0, 2], "out": out}
    with pytest.raises(error, match=re.escape(message)):
        cubemm.grouped_linear(**call | changes)
    assert (out == 7).all()
