"""PyTorch tensors give the bits that NumPy arrays give."""

import numpy as np
import pytest
import torch

import cubemm
from layouts import lay_out
from oracle import FLOATS, FORMATS, assert_same_bits, bfloat16, random_mx, random_x


def to_torch(array):
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)


def assert_tensor_holds(tensor, array):
    assert isinstance(tensor, torch.Tensor)
    assert (tensor.dtype, tensor.shape) == (getattr(torch, array.dtype.name), array.shape)
    assert tensor.detach().contiguous().view(torch.uint8).numpy().tobytes() == array.tobytes()


@pytest.fixture
def x(rng):
    return random_x(rng, (6, 64), np.float32)


@pytest.fixture
def w(rng):
    return random_mx(rng, (20, 64), "mxfp4")


@pytest.mark.parametrize("kind", [*FLOATS, "mxfp8"])
def test_every_argument_as_a_tensor(rng, kind):
    x, w = random_x(rng, (9, 70), kind), random_mx(rng, (3, 21, 70), "mxfp4")
    ends, bias = np.array([2, 2, 8], np.int32), random_x(rng, (3, 21), bfloat16)
    y = cubemm.grouped_linear(
        lay_out(to_torch, x), lay_out(to_torch, w), to_torch(ends), bias=to_torch(bias)
    )
    assert_tensor_holds(y, cubemm.grouped_linear(x, w, ends, bias=bias))


def test_the_result_is_of_the_kind_of_x(x, w):
    expected = cubemm.linear(x, w, out_dtype=bfloat16)
    assert_tensor_holds(cubemm.linear(to_torch(x), w, out_dtype=torch.bfloat16), expected)
    assert_same_bits(cubemm.linear(x, lay_out(to_torch, w), out_dtype=torch.bfloat16), expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.T.contiguous().T,
        lambda t: torch.cat([t, t], 1)[1:, 3:67],
        lambda t: t[:1].expand(4, 64),
        lambda t: t.reshape(2, 3, 64).transpose(0, 1),
        lambda t: t[:0],
        lambda t: torch.complex(t, t).conj().imag,  # negated lazily
        lambda t: torch.nn.Parameter(t),
    ],
)
def test_views(x, w, view):
    tensor = view(to_torch(x))
    with torch.no_grad():
        y = cubemm.linear(tensor, w)
    assert_tensor_holds(y, cubemm.linear(tensor.detach().resolve_neg().numpy(), w))


def test_out_is_written_in_place(x, w):
    frame = torch.full((20, 12), torch.nan)
    out = frame.T[::2]
    assert cubemm.linear(x, w, out=out) is out
    assert_tensor_holds(out, cubemm.linear(x, w))
    assert frame.T[1::2].isnan().all()


def test_inference_mode_and_a_default_device(x, w):
    tensor = to_torch(x)
    with torch.inference_mode(), torch.device("meta"):
        y = cubemm.linear(tensor, w)
    assert_tensor_holds(y, cubemm.linear(x, w))


@pytest.mark.parametrize("fmt", FORMATS)
def test_conversions_stay_in_pytorch(x, fmt):
    q, expected = cubemm.quantize(to_torch(x), fmt), cubemm.quantize(x, fmt)
    assert_tensor_holds(q.data, expected.data)
    assert_tensor_holds(q.scales, expected.scales)
    assert_tensor_holds(q.dequantize(), expected.dequantize())


@pytest.mark.parametrize(
    ("fmt", "dtype"),
    [
        ("mxfp4", torch.float4_e2m1fn_x2),
        ("mxfp4", torch.int8),
        ("mxfp8", torch.float8_e4m3fn),
        ("mxfp8_e5m2", torch.float8_e5m2),
    ],
)
def test_typed_bytes_are_wrapped_without_a_copy(x, fmt, dtype):
    q = cubemm.quantize(to_torch(x), fmt)
    typed = cubemm.MXTensor(q.data.view(dtype), q.scales.view(torch.float8_e8m0fnu), fmt)
    assert typed.data.data_ptr() == q.data.data_ptr()
    assert torch.equal(typed.dequantize(), q.dequantize())


def test_weights_whose_storage_moves(x, w):
    moving = lay_out(torch.tensor, w)
    cubemm.linear(x, moving)
    moving.data.share_memory_()
    assert_same_bits(cubemm.linear(x, moving), cubemm.linear(x, w))


@pytest.mark.parametrize(
    "convert", [torch.Tensor.to_sparse, torch.Tensor.double, lambda t: t.to("meta")]
)
def test_tensors_that_cannot_be_read(x, w, convert):
    with pytest.raises(TypeError, match=r"(?s)^x .*; expected"):
        cubemm.linear(convert(to_torch(x)), w)


@pytest.mark.parametrize("name", ["x", "offs"])
@pytest.mark.parametrize("offset", [0, 1])
def test_freed_storage_is_refused(x, w, name, offset):
    """As FSDP leaves a parameter between uses."""
    whole = {"x": torch.ones(7, 64), "offs": torch.tensor([3, 6])}[name]
    freed = whole[offset : len(whole) - 1 + offset]
    whole.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=f"^{name} is a .* with no memory of its own; expected"):
        cubemm.grouped_linear(**{"x": x, "w": [w], "offs": [6]} | {name: freed})


def test_autograd_notices_that_out_changed(x, w):
    factor, out = torch.ones(6, 20, requires_grad=True), torch.ones(6, 20)
    loss = (factor * out).sum()
    cubemm.linear(x, w, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_may_require_grad_only_while_none_is_recorded(x, w):
    out = torch.zeros(6, 20, requires_grad=True)
    with pytest.raises(ValueError, match="out requires grad; expected"):
        cubemm.linear(x, w, out=out)
    assert not out.any()
    with torch.no_grad():
        cubemm.linear(x, w, out=out)
    assert_tensor_holds(out, cubemm.linear(x, w))


def test_out_may_be_an_inference_tensor(x, w):
    with torch.inference_mode():
        out = cubemm.linear(x, w, out=torch.empty(6, 20))
    assert_tensor_holds(out, cubemm.linear(x, w))
