"""Kinds of data that could send a kernel down a slow path, each as an edit of ordinary data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cubemm._arrays import Array
from cubemm._tensor import BLOCK

Edit = Callable[[Array], Array]
"""Takes float32 [..., rows, K] and returns an edited copy."""

ROW_STEP = 8
"""One row in this many is edited, so that every register tile and panel meets one."""

# Each gives a mask from the indices of the rows and of K. All take in element [0, 0].
_PARTS: dict[str, Callable[[Array, Array], Array]] = {
    "rows": lambda row, k: row % ROW_STEP == 0,
    "columns": lambda row, k: k % 53 == 0,
    "blocks": lambda row, k: (row + k // BLOCK) % 7 == 0,
    "elements": lambda row, k: (37 * row + k) % 101 == 0,
    "all": lambda row, k: k >= 0,
}
# Blocks of the subnormal size get scale code 0 in every MX format, and keep nonzero elements.
_SMALL = {"1e-30": 1e-30, "1e-38": 1e-38, "subnormal": 2.5e-39, "zero": 0.0}
_LARGE = {"1e4": 1e4, "1e30": 1e30}


@dataclass(frozen=True)
class Kind:
    x: Edit | None = None
    w: Edit | None = None
    non_finite: bool = False
    """The edit puts infinities or NaN in one row of every ROW_STEP."""
    gate: str | None = None
    """If given, the call is a whole layer with this gate, and `w` edits both of its weights."""
    gate_sums: Edit | None = None
    """Of a bias of zeros [experts, I], which the gate's sums then lie close to."""


def _where(part: str, change: Edit) -> Edit:
    def edit(values: Array) -> Array:
        mask = _PARTS[part](*np.ogrid[: values.shape[-2], : values.shape[-1]])
        edited: Array = np.where(mask, change(values), values)
        return edited.astype(np.float32)

    return edit


def _near(size: float, part: str) -> Edit:
    return _where(part, lambda values: values / values.std() * np.float64(size))


def _set_to(value: float, part: str) -> Edit:
    return _where(part, lambda values: value)


def _uniform(like: Array, low: float, high: float) -> Array:
    return np.random.default_rng(0).uniform(low, high, like.shape).astype(np.float32)


def _pruned(values: Array) -> Array:
    return np.where(_uniform(values, 0, 1) < 0.9, 0, values)


def _of_every_size(values: Array) -> Array:
    return values * np.exp2(_uniform(values, -140, 10))


def _blocks_of_every_size(values: Array) -> Array:
    first_of_block = np.arange(values.shape[-1]) // BLOCK * BLOCK
    return values * np.exp2(_uniform(values, -140, 10))[..., first_of_block]


def _dwarfed(exponent: int) -> Edit:
    """One element sets each block's scale, and the others are 2^exponent of it."""

    def edit(values: Array) -> Array:
        return np.where(np.arange(values.shape[-1]) % BLOCK, np.ldexp(values, exponent), values)

    return edit


def _one_operand(sizes: dict[str, float]) -> dict[str, Edit]:
    edits = {
        f"{name}-{part}": _near(size, part)
        for name, size in sizes.items()
        for part in ("rows", "columns", "blocks", "elements")
    }
    return edits | {
        "all-1e-30": _near(1e-30, "all"),
        "pruned": _pruned,
        "every-size-elements": _of_every_size,
        "every-size-blocks": _blocks_of_every_size,
        "e4m3-subnormals": _dwarfed(-16),
        "e5m2-subnormals": _dwarfed(-31),
    }


def _both_operands() -> dict[str, Kind]:
    kinds = {
        f"{x}-meets-{w}-{part}": Kind(_near(float(x), part), _near(float(w), part))
        for x, w in (("1e-20", "1e-20"), ("1e-30", "1e-30"), ("1e4", "1e-38"))
        for part in ("rows", "blocks")
    }
    return kinds | {"1e-20-meets-1e-20-all": Kind(_near(1e-20, "all"), _near(1e-20, "all"))}


def _layers() -> dict[str, Kind]:
    kinds = {}
    # At these sums the gate's output is tiny, about 2^-126, subnormal and zero in float32.
    for gate, levels in (("swiglu", (-48, -83, -95, -120)), ("gpt_oss", (-48, -56))):
        for part in ("elements", "blocks"):
            off = _where(part, lambda bias: _uniform(bias, -120, -48))
            kinds[f"{gate}-off-{part}"] = Kind(gate=gate, gate_sums=off)
        for level in levels:
            kinds[f"{gate}-all-at{level}"] = Kind(gate=gate, gate_sums=_set_to(level, "all"))
    return kinds | {
        "swiglu-w-1e-30-rows": Kind(w=_near(1e-30, "rows"), gate="swiglu"),
        "swiglu-x-1e-20-rows": Kind(x=_near(1e-20, "rows"), gate="swiglu"),
        "swiglu-x-1e4-columns": Kind(x=_near(1e4, "columns"), gate="swiglu"),
    }


def _non_finite() -> dict[str, Kind]:
    edits = {"inf-rows": _set_to(-np.inf, "rows"), "nan-rows": _set_to(np.nan, "rows")}
    kinds = {f"x-{name}": Kind(x=edit, non_finite=True) for name, edit in edits.items()}
    return kinds | {f"w-{name}": Kind(w=edit, non_finite=True) for name, edit in edits.items()}


KINDS: dict[str, Kind] = {
    "ordinary": Kind(np.copy, np.copy),  # shows how far the noise alone moves a ratio
    **{f"w-{name}": Kind(w=edit) for name, edit in _one_operand(_SMALL).items()},
    **{f"x-{name}": Kind(x=edit) for name, edit in _one_operand(_SMALL | _LARGE).items()},
    **_both_operands(),
    **_layers(),
    **_non_finite(),
}
