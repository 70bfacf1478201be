"""Dense products."""

from collections.abc import Sequence
from typing import Any

from cubemm import _core
from cubemm._arrays import Array, dtype_name


def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """a @ b + bias [N], with numpy.matmul's shapes and broadcasting.

    The operands are float32, float16 or bfloat16 in any mix, or both int8. The other arguments are
    as in `linear`, which also takes packed, MX and GGUF weights.
    """
    type_name = None if out_dtype is None else dtype_name(out_dtype)
    return _core.matmul(a, b, bias, activation, type_name, out)


def grouped_matmul(
    a: Array,
    b: Array,
    offs: Array | Sequence[int] | None = None,
    *,
    sizes: Array | Sequence[int] | None = None,
    out_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Splits the K of a [M, K] @ b [K, N] into groups, giving [G, M, N].

    `offs` and `sizes` are as in `grouped_linear`, whose weight gradient this is:
    `grouped_matmul(grad.T, x, offs)`. An empty group gives zeros.
    """
    type_name = None if out_dtype is None else dtype_name(out_dtype)
    return _core.grouped_matmul(a, b, offs, sizes, type_name, out)
