"""Operators on frozen weights, with gradients for their inputs."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import cubemm
from cubemm.torch._frozen import FrozenWeight, row_slabs, weight_of, widened


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def refuse_tangents(*tensors: Tensor | None) -> None:
    """Custom operators would drop them without a word."""
    if forward_ad._current_level >= 0 and any(
        t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors
    ):
        raise NotImplementedError("an input has a forward-mode tangent; cubemm has only backward")


def _check_frozen(w: FrozenWeight) -> None:
    if not isinstance(w, FrozenWeight):
        raise TypeError(f"w is a {type(w).__name__}; expected a FrozenWeight")


def is_traced(x: Tensor) -> bool:
    """If not, a call skips the dispatcher, which takes longer than a small product."""
    return bool(
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def linear(
    x: Tensor, w: FrozenWeight, bias: Tensor | None = None, activations: str | None = None
) -> Tensor:
    """cubemm.linear with gradients for `x` and `bias`; they pass straight through any rounding."""
    _check_frozen(w)
    refuse_tangents(x, bias)
    if is_traced(x) or needs_gradient(x, bias):
        return _linear(x, w.handle, w.shape[-2], bias, activations)
    return cubemm.linear(x, w.value, bias, activations=activations)


def grouped_linear(
    x: Tensor, w: FrozenWeight, offs: Tensor, activations: str | None = None
) -> Tensor:
    """cubemm.grouped_linear with a gradient for `x`; it passes straight through any rounding."""
    _check_frozen(w)
    refuse_tangents(x)
    return _grouped_linear(x, w.handle, w.shape[-2], torch.as_tensor(offs), activations)


@torch.library.custom_op("cubemm::linear", mutates_args=())
def _linear(x: Tensor, w: Tensor, n: int, bias: Tensor | None, activations: str | None) -> Tensor:
    return cubemm.linear(x, weight_of(w), bias, activations=activations)


@torch.library.custom_op("cubemm::grouped_linear", mutates_args=())
def _grouped_linear(x: Tensor, w: Tensor, n: int, offs: Tensor, activations: str | None) -> Tensor:
    return cubemm.grouped_linear(x, weight_of(w), offs, activations=activations)


@torch.library.custom_op("cubemm::input_gradient", mutates_args=())
def _input_gradient(grad: Tensor, w: Tensor, k: int, offs: Tensor | None) -> Tensor:
    weight, rows = weight_of(w), grad.reshape(grad.shape[:-1].numel(), grad.shape[-1])
    sums = rows.new_zeros(len(rows), k, dtype=torch.float32)
    if offs is None:
        _add_product(sums, rows, weight)
    else:
        ends = offs.tolist()
        for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if start < end:
                _add_product(sums[start:end], rows[start:end], weight[group])
    return sums.to(grad.dtype).view(*grad.shape[:-1], k)


def _add_product(sums: Tensor, grad: Tensor, weight: Any) -> None:
    """This product sums over N, across the MX blocks, so it has to widen the weights."""
    # bfloat16 holds MX values exactly, and its kernels are the faster ones; float16 would overflow.
    dtype = torch.bfloat16 if grad.dtype == torch.bfloat16 else torch.float32
    for rows in row_slabs(weight):
        sums += cubemm.matmul(grad[:, rows], widened(weight, dtype, rows), out_dtype=torch.float32)


def _with_last_axis(x: Tensor, w: Tensor, extent: int, *_: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], extent)


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, _, bias_or_offs, _ = inputs
    ctx.k = x.shape[-1]
    ctx.save_for_backward(w, bias_or_offs)


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    w, bias = ctx.saved_tensors
    x_grad = _input_gradient(grad, w, ctx.k, None) if ctx.needs_input_grad[0] else None
    bias_grad = grad.sum_to_size(bias.shape) if ctx.needs_input_grad[3] else None
    return x_grad, None, None, bias_grad, None


def _grouped_linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    w, offs = ctx.saved_tensors
    return _input_gradient(grad, w, ctx.k, offs), None, None, None, None


for _op in (_linear, _grouped_linear, _input_gradient):
    _op.register_fake(_with_last_axis)
_linear.register_autograd(_linear_backward, setup_context=_save_linear)
_grouped_linear.register_autograd(_grouped_linear_backward, setup_context=_save_linear)
