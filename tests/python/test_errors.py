"""Each error names the argument, what it was and what was expected, and leaves `out` alone."""

import re

import numpy as np
import pytest

import cubemm
from oracle import bfloat16, quantize

X = np.ones((8, 64), np.float32)
W = quantize(np.ones((2, 5, 64)), "mxfp4")


def raises(error, message):
    """`...` in the message stands for any text."""
    return pytest.raises(error, match=".*".join(map(re.escape, message.split("..."))))


def zeros(*shape, dtype=np.float32):
    """Any size, in no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"offs": [5, 2]}, ValueError, "offs[1] is 2; expected 5 to 8"),
        ({"offs": [-1, 8]}, ValueError, "offs[0] is -1; expected 0 to 8"),
        ({"offs": [2, 9]}, ValueError, "offs[1] is 9; expected 2 to 8"),
        ({"offs": [2, 2**70]}, ValueError, "offs[1] is ...; expected 2 to 8"),
        ({"offs": np.array([2, 2**64 - 1], "u8")}, TypeError, "offs is uint64; expected integers"),
        ({"offs": [0, 2, 8]}, ValueError, "offs has 3 entries; expected 2"),
        ({"offs": [2.0, 8]}, TypeError, "offs holds a float; expected integers"),
        ({"offs": np.array([2.0, 8])}, TypeError, "offs is float64; expected integers"),
        ({"offs": np.array([True, True])}, TypeError, "offs is bool; expected integers"),
        ({"offs": np.array([[2, 8]])}, ValueError, "offs has shape [1, 2]; expected 1 axis"),
        ({"offs": [True, True]}, TypeError, "offs holds a bool; expected integers"),
        ({"offs": "28"}, TypeError, "offs is a str; expected"),
        ({"offs": None}, ValueError, "neither offs nor sizes is given"),
        ({"sizes": [2, 6]}, ValueError, "both offs and sizes are given"),
        ({"offs": None, "sizes": [-1, 6]}, ValueError, "sizes[0] is -1; expected 0 to 8"),
        ({"offs": None, "sizes": [3, 6]}, ValueError, "sizes[1] is 6; expected 0 to 5"),
        ({"offs": None, "sizes": [1, 2**63 - 1]}, ValueError, "sizes[1] is ...; expected 0 to 7"),
        ({"offs": None, "sizes": [8]}, ValueError, "sizes has 1 entries; expected 2"),
        ({"x": X[:, :32]}, ValueError, "x has shape [8, 32]; expected K = 64"),
        ({"x": X[None]}, ValueError, "x has shape [1, 8, 64]; expected [M, K]"),
        ({"x": X[0, 0, ...]}, ValueError, "x has shape []; expected"),
        ({"x": X.astype("f8")}, TypeError, "x is float64; expected float32"),
        ({"x": X.astype("i1")}, TypeError, "x is int8 and w is mxfp4; expected"),
        ({"x": None}, TypeError, "x is a NoneType; expected a NumPy array"),
        ({"x": cubemm.pack(W[0])}, TypeError, "x is ...PackedWeight; expected"),
        ({"w": W[0]}, ValueError, "w has shape [5, 64]; expected [G, N, K]"),
        ({"w": "mxfp4"}, TypeError, "w is a str; expected"),
        ({"w": [W[0], None]}, TypeError, "group 1: w is a NoneType; expected"),
        ({"w": []}, ValueError, "w is an empty list; expected"),
        ({"w": [W[0], W[1, :4]]}, ValueError, "w[1] has shape [4, 64]; expected [5, 64]"),
        ({"bias": zeros(5)}, ValueError, "bias has shape [5]; expected [2, 5]"),
        ({"bias": zeros(2, 5, dtype="f8")}, TypeError, "bias is float64; expected float32"),
        ({"bias": [zeros(5), zeros(4)]}, ValueError, "bias holds ...; expected [N] for each"),
        ({"activations": "fp4"}, ValueError, "activations is 'fp4'; expected one of ...mxfp4"),
        ({"activations": 8}, TypeError, "activations is a...int; expected"),
        ({"out_dtype": np.float64}, TypeError, "out_dtype is float64; expected float32"),
        ({"out_dtype": bfloat16}, TypeError, "out is float32; expected out_dtype, bfloat16"),
    ],
)
def test_grouped_linear(changes, error, message):
    out = np.full((8, 5), 7, np.float32)
    with raises(error, message):
        cubemm.grouped_linear(**{"x": X, "w": W, "offs": [2, 8]} | changes, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((5, 8), "f4"), ValueError, "out has shape [5, 8]; expected [8, 5]"),
        (np.zeros(40, "f4"), ValueError, "out has shape [40]; expected [8, 5]"),
        (np.zeros((8, 5)), TypeError, "out is float64; expected float32"),
        (np.zeros((8, 5), "i4"), TypeError, "out is int32; expected float32"),
        (np.zeros((8, 5), ">f4"), ValueError, "out is ...byte-swapped...; expected a writable"),
        (np.frombuffer(bytes(160), "f4").reshape(8, 5), ValueError, "out is read-only"),
        (np.ndarray((8, 5), "f4", bytearray(20), 0, (0, 4)), ValueError, "out has strides of 0"),
        (np.ndarray((8, 5), "f4", bytearray(99), 0, (8, 4)), ValueError, "out has strides of 8"),
        (bytearray(160), TypeError, "out is a bytearray; expected a NumPy array"),
    ],
)
def test_out_is_never_silently_copied(out, error, message):
    with raises(error, message):
        cubemm.linear(X, W[0], out=out)
    assert not np.any(out)


@pytest.mark.parametrize(("product", "b"), [(cubemm.linear, X[:5]), (cubemm.matmul, X[:5].T)])
def test_out_that_repeats_along_a_leading_axis(product, b):
    out = np.ndarray((2, 4, 5), "f4", bytearray(80), 0, (0, 20, 4))
    with raises(ValueError, "out has strides of 0, 20, 4 bytes; expected"):
        product(X.reshape(2, 4, 64), b, out=out)
    assert not out.any()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": [X, X[:, :9]]}, ValueError, "group 1: x has shape [8, 9]; expected K = 64"),
        ({"x": [X, None]}, TypeError, "group 1: x is a NoneType"),
        ({"w": [W[0]]}, ValueError, "w has 1 groups; expected 2"),
        ({"w": W[:, 0]}, ValueError, "w has shape [2, 64]; expected a list, or 3 axes"),
        ({"w": None}, TypeError, "w is a NoneType"),
        ({"bias": [None, zeros(4)]}, ValueError, "group 1: bias has shape [4]; expected [5]"),
        ({"offs": [8, 16]}, ValueError, "offs or sizes is given; expected neither"),
    ],
)
def test_a_bad_group_stops_them_all(changes, error, message):
    out = np.full((2, 8, 5), 7, np.float32)
    with raises(error, message):
        cubemm.grouped_linear(**{"x": [X, X], "w": W} | changes, out=list(out))
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((W.data, W.scales, "nvfp4"), ValueError, "format is 'nvfp4'; expected one of mxfp4"),
        ((W.data, W.scales, "mxfp8"), ValueError, "scales has shape [2, 5, 2]; expected [2, 5, 1]"),
        ((W.data, W.scales[0], "mxfp4"), ValueError, "scales has shape [5, 2]; expected [2, 5, 2]"),
        ((W.data, W.scales, "mxfp4", 62), ValueError, "k is 62; expected what 32 bytes"),
        ((W.data, W.scales, "mxfp4", 65), ValueError, "k is 65; expected what 32 bytes"),
        ((X, W.scales, "mxfp4"), TypeError, "data is float32; expected one of uint8"),
        ((W.data, X, "mxfp4"), TypeError, "scales is float32; expected one of uint8"),
        ((b"ab", W.scales, "mxfp4"), TypeError, "data is a bytes; expected a NumPy array"),
    ],
)
def test_mx_tensor(arguments, error, message):
    with raises(error, message):
        cubemm.MXTensor(*arguments)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cubemm.quantize(X, "int4"), ValueError, "format is 'int4'; expected one of"),
        (lambda: cubemm.quantize(X, "mxfp4", "up"), ValueError, "scale_rounding is 'up'; expected"),
        (lambda: cubemm.quantize(X.astype("f8"), "mxfp4"), TypeError, "x is float64; expected"),
        (lambda: cubemm.quantize([1.0], "mxfp4"), TypeError, "x is a list; expected"),
        (lambda: cubemm.linear(X, W), ValueError, "w has shape [2, 5, 64]; expected [N, K]"),
        (lambda: cubemm.pack(W[0, 0]), ValueError, "w has shape [64]; expected [N, K] or"),
        (lambda: cubemm.pack(W)[2], IndexError, "the index is 2; expected one of 2 groups"),
        (lambda: cubemm.pack(W)[1.0], TypeError, "the index is 1.0; expected a group or a slice"),
        (lambda: cubemm.pack(W)[::2], ValueError, "the index has step 2; expected 1"),
        (lambda: cubemm.pack(W).unpack(1), TypeError, "rows is a...int; expected a slice"),
        (lambda: W.dequantize("int8"), TypeError, "dtype is int8; expected float32"),
        (lambda: cubemm.set_num_threads(2.0), TypeError, "count is a float; expected an integer"),
        (lambda: cubemm.set_max_isa(2), TypeError, "name is 2; expected an instruction set"),
        (lambda: cubemm.set_num_threads(0), ValueError, "count is 0; expected 1 to 1024"),
        (lambda: cubemm.set_num_threads(10**6), ValueError, "count is 1000000; expected 1 to"),
        (lambda: cubemm.set_max_isa("sse9"), ValueError, "is 'sse9'; expected one of portable"),
    ],
)
def test_other_calls(call, error, message):
    with raises(error, message):
        call()


INTEGERS = X.astype("i1")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": X[:5].T[1:]}, ValueError, "a has shape [8, 64] and b [63, 5]; expected the same K"),
        ({"a": zeros(2, 8, 64), "b": zeros(3, 64, 5)}, ValueError, "expected batch axes that"),
        ({"a": zeros()}, ValueError, "a has shape []; expected"),
        ({"a": zeros(1, 8, 64)}, ValueError, "out has shape [8, 5]; expected [1, 8, 5]"),
        ({"a": X.astype("f8")}, TypeError, "a is float64; expected"),
        ({"a": X.astype("i4")}, TypeError, "a is int32; expected"),
        ({"a": INTEGERS}, TypeError, "a is int8 and b is float32; expected int8 for both"),
        ({"b": W[0]}, TypeError, "b is a ...MXTensor; expected"),
        ({"bias": zeros(8)}, ValueError, "bias has shape [8]; expected [5]"),
        ({"bias": zeros(5, dtype="i4")}, TypeError, "bias is int32; expected float32"),
        ({"a": INTEGERS, "b": INTEGERS[:5].T, "bias": zeros(5)}, TypeError, "bias is float32"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'; expected relu"),
    ],
)
def test_matmul(changes, error, message):
    out = np.full((8, 5), 7, np.float32)
    with raises(error, message):
        cubemm.matmul(**{"a": X, "b": X[:5].T} | changes, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offs": [5, 2]}, "offs[1] is 2; expected 5 to 8"),
        ({"offs": [-1, 8]}, "offs[0] is -1; expected 0 to 8"),
        ({"offs": [2, 9]}, "offs[1] is 9; expected 2 to 8"),
        ({"offs": [8]}, "out has shape [2, 64, 64]; expected [1, 64, 64]"),
        ({"b": X[1:]}, "b has 7 rows; expected K = 8"),
        ({"b": X[None]}, "b has shape [1, 8, 64]; expected 2 axes"),
    ],
)
def test_grouped_matmul(changes, message):
    out = np.full((2, 64, 64), 7, np.float32)
    with raises(ValueError, message):
        cubemm.grouped_matmul(**{"a": X.T, "b": X, "offs": [2, 8]} | changes, out=out)
    assert (out == 7).all()


LAYER = {"gate_up": zeros(2, 6, 64), "down": zeros(2, 64, 3)}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"gate_up": W}, ValueError, "gate_up has 5 rows; expected an even number"),
        ({"gate_up": []}, ValueError, "gate_up is an empty list"),
        ({"down": zeros(3, 64, 3)}, ValueError, "down has 3 experts; expected 2"),
        ({"down": zeros(2, 3, 64)}, ValueError, "down has shape [2, 3, 64]; expected [2, 64, 3]"),
        ({"down": zeros(2, 64, 3, dtype="i1")}, TypeError, "down is int8; expected"),
        ({"gate_up_bias": zeros(2, 3)}, ValueError, "gate_up_bias has shape [2, 3]; expected"),
        ({"down_bias": zeros(64)}, ValueError, "down_bias has shape [64]; expected [2, 64]"),
        ({"activation": "gelu"}, ValueError, "is 'gelu'; expected swiglu, gpt_oss, geglu or relu2"),
        ({"down_bias": [zeros(64), zeros(9)]}, ValueError, "down_bias holds ...; expected [N]"),
        ({"limit": "7"}, TypeError, "limit is '7'; expected a positive number"),
        ({"limit": 0}, ValueError, "limit is 0; expected a positive number"),
        ({"limit": np.nan}, ValueError, "limit is nan; expected a positive number"),
    ],
)
def test_making_a_moe(changes, error, message):
    with raises(error, message):
        cubemm.MoE(**LAYER | changes)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": INTEGERS}, TypeError, "x is int8; expected"),
        ({"x": X[:, :9]}, ValueError, "x has shape [8, 9]; expected [8, 64]"),
        ({"expert_ids": zeros(7, 2, dtype="i8")}, ValueError, "expert_ids has shape [7, 2]"),
        ({"expert_ids": zeros(8, dtype="i8")}, ValueError, "has shape [8]; expected 2 axes"),
        ({"expert_ids": zeros(8, 2)}, TypeError, "expert_ids is float32; expected integers"),
        ({"expert_weights": zeros(8, 3)}, ValueError, "expert_weights has shape [8, 3]; expected"),
        ({"expert_weights": zeros(8, 2, dtype="f8")}, TypeError, "expert_weights is float64"),
    ],
)
def test_calling_a_moe(changes, error, message):
    out = np.full((8, 64), 7, np.float32)
    choices = {"expert_ids": zeros(8, 2, dtype="i8"), "expert_weights": zeros(8, 2)}
    with raises(error, message):
        cubemm.MoE(**LAYER)(**{"x": X, "out": out} | choices | changes)
    assert (out == 7).all()


def huge_weights(n, k):
    return cubemm.MXTensor(zeros(n, k, dtype="u1"), zeros(n, -(-k // 32), dtype="u1"), "mxfp8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: cubemm.linear(zeros(1, 2**26 + 1), huge_weights(1, 2**26 + 1)),
            f"has K = {2**26 + 1}; expected at most {2**26}",
        ),
        (
            lambda: cubemm.linear(zeros(2**30, 1), huge_weights(2**30, 1)),
            f"the result has shape [{2**30}, {2**30}]; expected 0 to {2**44} elements",
        ),
        (lambda: cubemm.matmul(zeros(2**26 + 1), zeros(2**26 + 1)), f"expected at most {2**26}"),
        (
            lambda: cubemm.matmul(zeros(2**30, 1, 1, 1), zeros(2**30, 1, 1)),
            f"expected 0 to {2**44} elements",
        ),
        (lambda: cubemm.quantize(zeros(2**25, 2**20), "mxfp4"), f"expected 0 to {2**44} elements"),
        (lambda: cubemm.pack(huge_weights(2**25, 2**20)), f"expected 0 to {2**44} elements"),
        (lambda: cubemm.linear(zeros(*[1] * 16, 64), W[0]), "x has 17 axes; expected at most 16"),
    ],
)
def test_sizes_past_the_limits(call, message):
    with raises(ValueError, message):
        call()


def test_parts_reshaped_after_wrapping_are_caught():
    w = quantize(np.ones((4, 64)), "mxfp4")
    w.scales.resize(8, 1)
    with raises(ValueError, "w has scales of shape [8, 1]; expected [4, 2]"):
        cubemm.linear(X, w)
