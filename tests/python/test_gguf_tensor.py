"""GGUFTensor as an object: wrapping, indexing, packing, pickling, PyTorch and bad input."""

import copy
import pickle
import tracemalloc

import gguf
import numpy as np
import pytest
import torch

import cubemm
import cubemm.torch
from cubemm.cube import Problem, plan
from oracle import assert_same_bits, gguf_type, random_gguf, random_x, values_of
from tiny_models import assert_close

X = np.ones((2, 64), np.float32)


@pytest.fixture(params=cubemm.GGUF_FORMATS)
def fmt(request):
    return request.param


@pytest.fixture
def w(rng, fmt):
    return random_gguf(rng, (3, 4, 96), fmt)


def assert_same_blocks(a, b):
    assert (type(a), a.format, a.shape) == (cubemm.GGUFTensor, b.format, b.shape)
    assert_same_bits(np.asarray(a.data), np.asarray(b.data))


def test_the_two_families_of_formats_are_apart():
    assert {"q8_0", "gguf_mxfp4"} <= set(cubemm.GGUF_FORMATS)
    assert cubemm.FORMATS == ("mxfp4", "mxfp4_e1m2", "mxfp8", "mxfp8_e5m2", "mxint8")


def test_attributes(w, fmt):
    block, block_bytes = gguf.GGML_QUANT_SIZES[gguf_type(fmt)]
    assert (w.format, w.shape, len(w)) == (fmt, (3, 4, 96), 3)
    assert w.nbytes == 3 * 4 * 96 // block * block_bytes
    assert repr(w) == f"GGUFTensor(format='{fmt}', shape=(3, 4, 96))"
    with pytest.raises(AttributeError):
        w.format = "q8_0"
    with pytest.raises(TypeError, match="dequantize"):
        np.asarray(w)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_callers_bytes_are_used_in_place(w, fmt, wrap, dtype):
    data = w.data.copy()
    wrapped = cubemm.GGUFTensor(wrap(data.view(dtype)), fmt)
    assert type(wrapped.dequantize()) is type(cubemm.pack(wrapped).unpack().data) is type(wrap(X))
    np.testing.assert_array_equal(wrapped.dequantize(), values_of(w))
    x = np.ones(96, np.float32)
    assert cubemm.linear(x, wrapped[1]).any()
    data[1] = 0
    assert not cubemm.linear(x, wrapped[1]).any()


def test_a_call_copies_no_array(rng, fmt):
    w, x = random_gguf(rng, (256, 1024), fmt)[::2, 32:], np.ones(992, np.float32)
    tracemalloc.start()
    cubemm.linear(x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 10


@pytest.mark.parametrize(
    "index",
    np.s_[
        1,
        -1:,
        [2, 0],
        None,
        ...,
        (1, 2),
        (..., slice(32)),
        (..., slice(33, 2)),
        (0, slice(1, 3), slice(-64, None)),
    ],
    ids=repr,
)
def test_indexing_means_what_it_does_in_numpy(w, index):
    assert_same_bits(w[index].dequantize(), w.dequantize()[index])


def test_a_slice_of_k_is_a_view(w):
    assert np.shares_memory(w[..., 32:64].data, w.data)


@pytest.mark.parametrize("along_k", np.s_[1, 16:32, :33, ::2, None], ids=repr)
def test_an_index_cannot_split_a_block(w, along_k):
    with pytest.raises(ValueError, match=r"along K is .* starts and ends at a multiple of 32"):
        w[..., along_k]


@pytest.mark.parametrize("shape", [(1, 32), (3, 67, 160)])
def test_unpack_gives_any_bytes_back(rng, isa, fmt, shape):
    w = random_gguf(rng, shape, fmt)
    w.data[...] = rng.integers(0, 256, w.data.shape)
    packed = cubemm.pack(w)
    assert (packed.format, packed.shape) == (fmt, shape)
    assert_same_blocks(packed.unpack(), w)
    assert_same_blocks(packed.unpack(slice(17, 40)), w[..., 17:40, :])
    if len(shape) == 3:
        assert_same_blocks(packed[1].unpack(), w[1])
        assert_same_blocks(packed[1:].unpack(), w[1:])


def test_packing_keeps_the_size(rng, fmt):
    w = random_gguf(rng, (256, 2048), fmt)
    assert w.nbytes <= cubemm.pack(w).nbytes <= 1.05 * w.nbytes


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_copies_and_pickles(w, clone):
    assert_same_blocks(clone(w), w)
    assert_same_blocks(clone(cubemm.pack(w)).unpack(), w)


def test_an_mx_tensor_is_stored_as_its_four_fields(rng):
    w = random_x(rng, (2, 33), "mxfp4")
    assert w.__getstate__() == [w.data, w.scales, "mxfp4", 33]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: cubemm.GGUFTensor(w.data, "mxfp4"), ValueError, "'mxfp4'; expected one of q8_0"),
        (lambda w: cubemm.GGUFTensor(w.data, 8), TypeError, "format is a.*int; expected"),
        (lambda w: cubemm.GGUFTensor(X, w.format), TypeError, "data is float32; expected one of"),
        (lambda w: cubemm.GGUFTensor(b"ab", w.format), TypeError, "data is a bytes; expected"),
        (lambda w: cubemm.GGUFTensor(w.data[0, 0, ...], w.format), ValueError, r"shape \[\]"),
        (lambda w: cubemm.GGUFTensor(w.data[:, 1:], w.format), ValueError, "rows of whole"),
        (lambda w: cubemm.MXTensor(w.data, w.data, w.format), ValueError, "expected one of mxfp4"),
        (lambda w: cubemm.quantize(X, w.format), ValueError, "format is .*; expected one of mxfp4"),
        (lambda w: cubemm.linear(X, w, activations=w.format), ValueError, "activations is"),
        (lambda w: cubemm.linear(X, w, out_dtype=w.format), TypeError, "out_dtype is"),
        (lambda w: cubemm.linear(X[:, :32], w), ValueError, "expected K = 64"),
        (lambda w: cubemm.linear(np.int8(X), w), TypeError, "x is int8 and w is"),
        (lambda w: cubemm.linear(w, X), TypeError, "x is .*; expected"),
        (lambda w: cubemm.linear(w, w, activations="int8"), TypeError, "x is .*; expected"),
        (lambda w: cubemm.grouped_linear(w, w[None], [2]), TypeError, "x is .*; expected"),
        (lambda w: cubemm.grouped_linear([w], [w]), TypeError, "group 0: x is .*; expected"),
        (lambda w: cubemm.matmul(X, w), TypeError, "b is a .*GGUFTensor; expected"),
        (lambda w: cubemm.kernel_name(w.format, "float32"), TypeError, "x is .*; expected"),
        (lambda w: cubemm.kernel_name("float32", "q9_9"), TypeError, "w is q9_9; .* GGUF format"),
        (lambda w: plan(Problem(8, 8, 64, dtype=w.format)), TypeError, "dtype is .*; expected"),
        (lambda w: cubemm.torch.grouped_mm(torch.ones(2, 2), w), TypeError, "is a GGUFTensor"),
        (lambda w: cubemm.torch.convert(torch.nn.Linear(32, 1), w.format), ValueError, "mxfp4"),
    ],
)
def test_bad_input(rng, fmt, call, error, message):
    with pytest.raises(error, match=message):
        call(random_gguf(rng, (2, 64), fmt))


def test_moe_takes_no_blocks_as_x(w):
    layer = cubemm.MoE(w, np.ones((3, 96, 2), np.float32))
    with pytest.raises(TypeError, match=r"x is .*; expected"):
        layer(w[0], np.zeros((4, 1), int), np.ones((4, 1), np.float32))


def test_bytes_reshaped_after_wrapping_are_caught(rng, fmt):
    w = cubemm.GGUFTensor(random_gguf(rng, (2, 64), fmt).data.copy(), fmt)
    w.data.resize(w.nbytes // 4, 4)
    with pytest.raises(ValueError, match="w has rows of 4 bytes; expected a multiple of"):
        cubemm.linear(X, w)


@pytest.mark.parametrize("pack", [False, True])
class TestInPyTorch:
    def test_a_linear_layer_and_its_state(self, w, pack):
        layer, x = cubemm.torch.Linear(w[0], pack=pack), torch.randn(5, 96)
        dense = torch.from_numpy(values_of(w[0])).float()
        assert_close(layer(x), x @ dense.T)
        assert torch.equal(layer.weight + 0, dense)
        other = cubemm.torch.Linear(w[1], pack=pack)
        other.load_state_dict(layer.state_dict())
        for twin in (other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert (twin.frozen.format, twin.frozen.packed) == (w.format, pack)
            assert torch.equal(twin(x), layer(x))

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_gradients_use_unrounded_weights(self, w, pack, dtype):
        frozen = cubemm.torch.FrozenWeight(list(w), pack)
        x, grad = torch.zeros(3, 96, dtype=dtype, requires_grad=True), torch.ones(3, 4, dtype=dtype)
        cubemm.torch.grouped_linear(x, frozen, torch.tensor([1, 2, 3])).backward(grad)
        assert_close(x.grad, torch.from_numpy(values_of(w).sum(1)).to(dtype), 1e-6)
        assert_same_bits(frozen.state_dict()["data"].numpy(), w.data)
