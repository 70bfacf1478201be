"""The PyTorch operators and the linear module: values, gradients and compilation."""

import copy
import gc
import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

import cubemm
import cubemm.torch
from cubemm.torch import FrozenWeight, Linear, _frozen, grouped_mm
from tiny_models import assert_close

ENDS = [8, 8, 24]
FORMS = {
    "split M": ((24, 16), (3, 16, 8)),
    "split N": ((3, 8, 16), (16, 24)),
    "split K": ((8, 24), (24, 16)),
    "batched": ((3, 8, 16), (3, 16, 24)),
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def operands(form, dtype=torch.float32):
    a, b = (torch.randint(-3, 4, shape).to(dtype).requires_grad_() for shape in FORMS[form])
    return a, b, None if form == "batched" else torch.tensor(ENDS, dtype=torch.int32)


def with_gradients(function, *inputs):
    y = function(*inputs)
    weights = torch.arange(y.numel()).view(y.shape) % 5 - 2
    return y, *torch.autograd.grad(y, inputs, weights.to(y.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_grouped_mm_equals_pytorch(form, transposed, dtype):
    a, b, offs = operands(form, dtype)
    b = b.mT.contiguous().mT if transposed else b
    ours = with_gradients(lambda a, b: grouped_mm(a, b, offs=offs), a, b)
    theirs = with_gradients(lambda a, b: F.grouped_mm(a, b, offs=offs), a, b)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_grouped_mm_gives_zeros_past_the_last_offset():
    a, b = torch.randn(7, 5, requires_grad=True), torch.randn(2, 5, 3, requires_grad=True)
    ours = with_gradients(lambda a, b: grouped_mm(a, b, offs=[2, 5]), a, b)
    loop = with_gradients(
        lambda a, b: torch.cat([a[:2] @ b[0], a[2:5] @ b[1], 0 * a[5:, :3]]), a, b
    )
    torch.testing.assert_close(ours, loop)


@pytest.mark.parametrize("form", FORMS)
def test_grouped_mm_is_a_well_formed_operator(form):
    outcomes = torch.library.opcheck(torch.ops.cubemm.grouped_mm, (*operands(form), torch.float32))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        ((4,), (2, 4, 3), {"offs": [1, 2]}, "mat_a has shape"),
        ((4, 5), (2, 4, 3), {"offs": [1, 2]}, "mat_b has K = 4"),
        ((4, 4), (2, 4, 3), {}, "offs is None"),
        ((4, 4), (2, 4, 3), {"offs": [3, 2]}, "offs"),
        ((2, 4, 4), (2, 4, 3), {"offs": [1, 2]}, "offs is given"),
        ((1, 4, 4), (2, 4, 3), {}, "mat_b has 2 groups"),
        ((2, 4, 4), (2, 4, 3), {"bias": torch.ones(3)}, "bias is given"),
    ],
)
def test_grouped_mm_refuses(a, b, options, expected):
    with pytest.raises(ValueError, match=expected):
        grouped_mm(torch.ones(a), torch.ones(b), **options)


def frozen_and_dense(format, *shape):
    dense = torch.randn(shape)
    if format == "dense":
        return dense, dense
    weight = cubemm.quantize(dense, format)
    return weight, weight.dequantize()


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("format", ["dense", *cubemm.FORMATS])
def test_linear_and_its_gradients(monkeypatch, format, pack):
    monkeypatch.setattr(_frozen, "_SLAB_ELEMENTS", 1000)
    weight, dense = frozen_and_dense(format, 50, 71)
    layer = Linear(weight, torch.nn.Parameter(torch.randn(50)), pack=pack)
    x = torch.randn(2, 3, 71, requires_grad=True)
    ours = with_gradients(lambda x, _: layer(x), x, layer.bias)
    theirs = with_gradients(lambda x, bias: F.linear(x, dense, bias), x, layer.bias)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)
    with torch.no_grad():
        assert torch.equal(layer(x), ours[0])
    assert layer(x[:0]).shape == (0, 3, 50)


def test_gradients_pass_straight_through_rounded_activations():
    weight, dense = frozen_and_dense("mxfp4", 40, 64)
    x = torch.randn(5, 64, dtype=torch.bfloat16, requires_grad=True)
    y, x_grad = with_gradients(Linear(weight, activations="mxfp8"), x)
    assert torch.equal(y, cubemm.linear(x, weight, activations="mxfp8"))
    assert_close(x_grad, with_gradients(lambda x: x.float() @ dense.T, x)[1], 2**-8)


@pytest.mark.parametrize("as_list", [False, True])
def test_grouped_linear_and_its_gradient(as_list):
    weight, dense = frozen_and_dense("mxfp4", 3, 20, 64)
    frozen = FrozenWeight([weight[group] for group in range(3)] if as_list else weight)
    x, offs = torch.randn(30, 64, requires_grad=True), torch.tensor(ENDS)
    ours = with_gradients(lambda x: cubemm.torch.grouped_linear(x, frozen, offs), x)
    theirs = with_gradients(lambda x: grouped_mm(x, dense.mT, offs), x)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


def test_one_compiled_graph_serves_every_weight_and_row_count():
    layers = [Linear(frozen_and_dense("mxfp4", 16, 64)[0], torch.randn(16)) for _ in range(2)]
    stack = torch.randn(2, 16, 8)

    def function(layer, x, offs):
        return grouped_mm(layer(x), stack, offs)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for layer, rows, stance in zip(layers, (5, 9), ("default", "fail_on_recompile"), strict=True):
        x, offs = torch.randn(rows, 64, requires_grad=True), torch.tensor([2, rows])
        with torch.compiler.set_stance(stance):
            ours = with_gradients(lambda x: compiled(layer, x, offs), x)  # noqa: B023
        eager = with_gradients(lambda x: function(layer, x, offs), x)  # noqa: B023
        torch.testing.assert_close(ours, eager, rtol=0, atol=0)


@torch.no_grad()
def test_tracing_with_real_tensors_records_the_product():
    layer = Linear(frozen_and_dense("mxfp4", 16, 64)[0])
    example, x = torch.randn(2, 3, 64)
    assert torch.equal(make_fx(layer)(example)(x), layer(x))
    assert torch.equal(torch.export.export(layer, (example,)).module()(x), layer(x))


def test_a_weight_lives_as_long_as_its_layer_or_a_pending_backward_pass():
    x = torch.randn(2, 32, requires_grad=True)
    layer = Linear(cubemm.quantize(torch.ones(4, 32), "mxfp4"))
    key, y = int(layer.frozen.handle), layer(x)
    del layer
    gc.collect()
    y.sum().backward()
    assert x.grad.unique().tolist() == [4]
    assert key not in _frozen._WEIGHTS
    with pytest.raises(ValueError, match="another process"):
        torch.ops.cubemm.linear(x, torch.tensor(key), 4, None, None)


@pytest.mark.parametrize("format", ["dense", "mxfp4"])
def test_copies_and_state(format):
    layer, other = (Linear(frozen_and_dense(format, 8, 33)[0], torch.randn(8)) for _ in range(2))
    x = torch.randn(3, 33)
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    other.load_state_dict(layer.state_dict())
    for twin in (copy.deepcopy(layer), torch.load(file, weights_only=False), other):
        assert torch.equal(twin(x), layer(x))
    with pytest.raises(RuntimeError, match=r"frozen.data: the shape is \[9, 33\]"):
        layer.load_state_dict(Linear(frozen_and_dense(format, 9, 33)[0]).state_dict(), strict=False)
    with pytest.raises(RuntimeError, match=r"Missing key.*frozen.data"):
        layer.load_state_dict({"bias": layer.bias})


def test_numpy_weights(rng):
    weight = cubemm.quantize(rng.standard_normal((8, 64), np.float32), "mxfp8")
    layer = Linear(weight, pack=False)
    assert torch.equal(layer(torch.eye(64)).T, torch.from_numpy(weight.dequantize()))
    assert layer.state_dict()["frozen.scales"].tolist() == weight.scales.tolist()


def test_the_weight_can_be_read_but_not_written():
    weight, dense = frozen_and_dense("mxfp4", 8, 64)
    layer = Linear(weight).bfloat16()
    assert (layer.weight.shape, layer.weight.dtype) == ((8, 64), torch.bfloat16)
    assert torch.equal(layer.weight.detach().float(), dense)
    with pytest.raises(TypeError, match="is frozen"):
        layer.weight.data += 1
    with pytest.raises(TypeError, match="is frozen"):
        layer.weight.data = dense
    with pytest.raises(TypeError, match="no memory of its own"):
        cubemm.quantize(layer.weight, "mxfp4")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_dequantising_to_a_narrow_type_rounds_once(dtype):
    weight = cubemm.quantize(torch.randn(5, 70) * 1e-5, "mxint8")
    assert torch.equal(weight.dequantize(dtype), weight.dequantize().to(dtype))
    with pytest.raises(TypeError, match="int8"):
        weight.dequantize(torch.int8)


def test_autocast():
    with torch.autocast("cpu"):
        assert Linear(frozen_and_dense("mxfp4", 8, 64)[0])(torch.ones(64)).dtype == torch.bfloat16


def test_linear_refuses():
    weight = frozen_and_dense("mxfp4", 2, 8, 64)[0]
    with pytest.raises(ValueError, match=r"expected \[N, K\]"):
        Linear(weight)
    with pytest.raises(ValueError, match="bias has shape"):
        Linear(weight[0], torch.ones(7))
    with pytest.raises(ValueError, match="activations is 'fp4'"):
        Linear(weight[0], activations="fp4")
    with pytest.raises(ValueError, match="expected one format and shape"):
        FrozenWeight([weight[0], weight[1, :4]])


def test_pytorch_is_imported_on_first_use_and_needs_no_transformers(run_python):
    program = """
        import sys, cubemm
        print("torch" in sys.modules)
        sys.modules["transformers"] = None
        print(cubemm.torch.Linear.__name__)
    """
    assert run_python(program).split() == ["False", "Linear"]


def test_convert_keeps_hooks():
    layer = torch.nn.Linear(32, 8)
    handle = layer.register_forward_hook(lambda module, inputs, output: output * 0)
    model = cubemm.torch.convert(torch.nn.Sequential(layer))
    assert not model(torch.ones(1, 32)).any()
    handle.remove()
    assert model(torch.ones(1, 32)).all()


def test_convert_freezes_a_pruned_weight():
    layer = prune.l1_unstructured(torch.nn.Linear(32, 8), "weight", 0.5)
    x = torch.randn(2, 32)
    expected = layer(x)
    torch.testing.assert_close(cubemm.torch.convert(layer, None)(x), expected)


def test_tangents_are_refused():
    x, w = torch.ones(2, 32), torch.ones(1, 8, 32)
    with forward_ad.dual_level():
        assert Linear(w[0])(x).tolist() == [[32] * 8] * 2
        dual = forward_ad.make_dual(x, x)
        with pytest.raises(NotImplementedError, match="forward-mode"):
            Linear(w[0])(dual)
        with pytest.raises(NotImplementedError, match="forward-mode"):
            grouped_mm(dual, w.mT, torch.tensor([2]))


def test_wrong_arguments_are_named():
    x = torch.ones(2, 2)
    for message, call in {
        "w is a MXTensor": lambda: cubemm.torch.linear(x, cubemm.quantize(x, "mxfp4")),
        "bias is a ndarray": lambda: Linear(x, np.ones(2)),
        "model is a int": lambda: cubemm.torch.convert(3),
        "out_dtype is 'float32'": lambda: grouped_mm(x, x, [2], out_dtype="float32"),
        "offs has shape": lambda: grouped_mm(x, x, torch.tensor(2)),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
