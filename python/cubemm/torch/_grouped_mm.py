"""torch.nn.functional.grouped_mm on cubemm's kernels."""

from typing import Any

import torch
from torch import Tensor

import cubemm
from cubemm.torch._ops import refuse_tangents


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """One product for each group, with gradients for both operands. `offs` holds the groups' ends.

    [M, K] x [G, K, N] -> [M, N] splits M.       [G, M, K] x [K, N] -> [M, N] splits N.
    [M, K] x [K, N] -> [G, M, N] splits K.       [G, M, K] x [G, K, N] -> [G, M, N] takes no offs.

    Operands may have any strides, and whatever lies past the last offset gives zeros.
    """
    for name, operand in (("mat_a", mat_a), ("mat_b", mat_b)):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name} is a {type(operand).__name__}; expected a tensor")
        if operand.dim() not in (2, 3):
            raise ValueError(f"{name} has shape {list(operand.shape)}; expected 2 or 3 axes")
    if mat_a.shape[-1] != mat_b.shape[-2]:
        raise ValueError(f"mat_b has K = {mat_b.shape[-2]}; expected mat_a's, {mat_a.shape[-1]}")
    if bias is not None:
        raise ValueError("bias is given; expected None, as in PyTorch (grouped_linear takes one)")
    if mat_a.dim() == mat_b.dim() == 3:
        if offs is not None:
            raise ValueError("offs is given; expected None, since both operands have 3 axes")
        if len(mat_a) != len(mat_b):
            raise ValueError(f"mat_b has {len(mat_b)} groups; expected mat_a's {len(mat_a)}")
    elif offs is None:
        raise ValueError("offs is None; expected the groups' ends, since an operand has 2 axes")
    elif not isinstance(offs, Tensor):
        offs = torch.tensor(offs)
    if offs is not None and offs.dim() != 1:
        raise ValueError(f"offs has shape {list(offs.shape)}; expected 1 axis")
    if not isinstance(out_dtype, torch.dtype | None):
        raise TypeError(f"out_dtype is {out_dtype!r}; expected a torch.dtype")
    refuse_tangents(mat_a, mat_b)
    return _grouped_mm(mat_a, mat_b, offs, out_dtype or mat_a.dtype)


def _new_result(a: Tensor, b: Tensor, offs: Tensor | None, out_dtype: torch.dtype) -> Tensor:
    groups = [] if a.dim() != b.dim() else [a.shape[0] if offs is None else offs.shape[0]]
    return a.new_empty(*groups, a.shape[-2], b.shape[-1], dtype=out_dtype)


@torch.library.custom_op("cubemm::grouped_mm", mutates_args=())
def _grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None, out_dtype: torch.dtype) -> Tensor:
    out = _new_result(a, b, offs, out_dtype)
    if offs is None:
        cubemm.matmul(a, b, out=out)
    elif b.dim() == 3:
        cubemm.grouped_linear(a, b.mT, offs, out=out)
    elif a.dim() == 3:
        cubemm.grouped_linear(b.mT, a, offs, out=out.mT)
    else:
        cubemm.grouped_matmul(a, b, offs, out=out)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Each of the four forms has another of the four as its gradient."""
    a, b, offs = ctx.saved_tensors
    a_grad = _grouped_mm(grad, b.mT, offs, a.dtype) if ctx.needs_input_grad[0] else None
    b_grad = None
    if ctx.needs_input_grad[1] and b.stride(-2) == 1:  # a transposed weight wants its own order
        b_grad = _grouped_mm(grad.mT, a, offs, b.dtype).mT
    elif ctx.needs_input_grad[1]:
        b_grad = _grouped_mm(a.mT, grad, offs, b.dtype)
    return a_grad, b_grad, None, None


_grouped_mm.register_fake(_new_result)
_grouped_mm.register_autograd(_backward, setup_context=_save)
