"""What is to be multiplied, and on which chip."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from cubemm import _core
from cubemm._arrays import Array, dtype_name

CHIPS = ("910b2", "910b3", "910b4", "950")


def chip(name: str, /, **figures: float) -> dict[str, Any]:
    """A chip's figures, such as `cores` and `l1_bytes`, with any of them replaced."""
    known = _core.cube_chip(str(name))
    for figure in figures.keys() - known.keys():
        raise ValueError(f"a chip has no figure {figure!r}; expected one of {' '.join(known)}")
    return known | figures


@dataclass(frozen=True)
class Problem:
    """C = activation(A B + bias), with A [m, k] and B [k, n].

    `dtype` is float16, bfloat16, float32, int8 or an MXFP4 or MXFP8 format, and B's too unless
    `b_dtype` says otherwise. `out_dtype` defaults as in `cubemm.linear`. There is a bias if it has
    a `bias_dtype`. A layout is "nd", "dn" (transposed), "nz" or "zn". `offs` (cumulative ends) or
    `sizes` cuts `group_axis`, "m" or "k", into groups.
    """

    m: int
    n: int
    k: int
    dtype: Any = "float16"
    _: KW_ONLY
    batch: int = 1
    b_dtype: Any = None
    out_dtype: Any = None
    bias_dtype: Any = None
    a_layout: str = "nd"
    b_layout: str = "nd"
    activation: str | None = None
    offs: Sequence[int] | Array | None = None
    sizes: Sequence[int] | Array | None = None
    group_axis: str = "m"

    @property
    def default_chip(self) -> str:
        return "950" if dtype_name(self.dtype) in _core.FORMATS else "910b2"


class Tile(NamedTuple):
    """A block of C within its batch entry or group. It is the `order`th that `core` computes."""

    core: int
    order: int
    group: int
    row: int
    col: int
    rows: int
    cols: int
