"""Products with dense, MX or GGUF weights."""

from collections.abc import Sequence
from typing import Any

from cubemm import _core
from cubemm._arrays import Array, dtype_name, library_of
from cubemm._core import PackedWeight
from cubemm._tensor import BlockTensor, MXTensor, Weight

_LISTS = (list, tuple)


def linear(
    x: Array | MXTensor,
    w: Weight,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    activations: str | None = None,
    out_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """x [..., K] @ w [N, K].T + bias [N], with no operand rounded.

    `activation` is "relu", "gelu" or "silu", and comes last. `activations` rounds `x` first: to an
    MX format, or with "int8" to int8 with one float32 scale for every 32 elements. The result has
    the type of `out`, else `out_dtype`, else that of `x` (float32 for an MXTensor, int32 for int8).
    """
    type_name = None if out_dtype is None else dtype_name(out_dtype)
    return _core.linear(x, w, bias, activation, activations, type_name, out)


def grouped_linear(
    x: Array | MXTensor | Sequence[Array | MXTensor],
    w: Weight | Sequence[Weight],
    offs: Array | Sequence[int] | None = None,
    *,
    sizes: Array | Sequence[int] | None = None,
    gather: Array | Sequence[int] | None = None,
    scatter: Array | Sequence[int] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    activation: str | None = None,
    activations: str | None = None,
    out_dtype: Any = None,
    out: Array | Sequence[Array] | None = None,
) -> Any:
    """Sends consecutive rows of x [M, K] through each group of w [G, N, K], giving [M, N].

    `offs` holds the row at which each group ends; `sizes` holds row counts instead. Rows past the
    last group are zero. `bias` is [G, N], and `w` and `bias` may be lists of their groups.

    With `gather` [M], row i of the product reads x[gather[i]], and x may have any number of rows.
    With `scatter` [M], it is written to out[scatter[i]]. Those entries must differ, and `out` may
    have other rows, which are left as they are. `offs` and `sizes` count the product's rows.

    With a list as `x`, each group has its own M, N and K, and `out` and the result are lists.
    The other arguments are as in `linear`.
    """
    type_name = None if out_dtype is None else dtype_name(out_dtype)
    if isinstance(x, _LISTS):
        if offs is not None or sizes is not None:
            raise ValueError("offs or sizes is given; expected neither, since x is a list")
        if gather is not None or scatter is not None:
            raise ValueError("gather or scatter is given; expected neither, since x is a list")
        named = (("w", w), ("bias", bias), ("out", out))
        groups = zip(x, *(_split(name, value, len(x)) for name, value in named), strict=True)
        return _core.separate_linears(list(groups), activation, activations, type_name)
    if isinstance(bias, _LISTS):
        bias = stack_biases("bias", bias)
    return _core.grouped_linear(
        x, w, offs, sizes, gather, scatter, bias, activation, activations, type_name, out
    )


def _split(name: str, value: Any, count: int) -> Sequence[Any]:
    """An argument as one item for each group."""
    if value is None and name != "w":
        return [None] * count
    if not isinstance(value, (*_LISTS, BlockTensor, PackedWeight)):
        library_of(name, value)
    rank = 3 if name == "w" else 2
    if not isinstance(value, _LISTS) and len(value.shape) < rank:
        raise ValueError(f"{name} has shape {list(value.shape)}; expected a list, or {rank} axes")
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} groups; expected {count}, as x has")
    return [value[group] for group in range(count)]


def stack_biases(name: str, biases: Sequence[Array | None]) -> Array | None:
    given = [bias for bias in biases if bias is not None]
    if not given:
        return None
    library = library_of(name, given[0])
    for bias in given:
        if library_of(name, bias) is not library or bias.shape != given[0].shape:
            raise ValueError(
                f"{name} holds arrays of different kinds or shapes; expected [N] for each"
            )
    return library.stack([library.zeros_like(given[0]) if b is None else b for b in biases])
