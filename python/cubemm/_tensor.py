"""MX tensors: wrapping checkpoint bytes, quantising and packing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, overload

from cubemm import _core
from cubemm._arrays import Array, as_integer, dtype_name, library_of
from cubemm._core import PackedWeight

BLOCK = 32

# Besides plain bytes, the types that checkpoints store each part in.
_TYPED_BYTES = {
    "mxfp4": "float4_e2m1fn_x2",
    "mxfp8": "float8_e4m3fn",
    "mxfp8_e5m2": "float8_e5m2",
    "scales": "float8_e8m0fnu",
}


def _as_bytes(name: str, array: Array, typed: str | None) -> Array:
    library = library_of(name, array)
    if array.ndim == 0:
        raise ValueError(f"{name} has shape []; expected at least 1 axis")
    if array.dtype == library.uint8:
        return array
    accepted = ["uint8", "int8"] + ([typed] if typed else [])
    if dtype_name(array.dtype) not in accepted:
        raise TypeError(f"{name} is {array.dtype}; expected one of {', '.join(accepted)}")
    return array.view(library.uint8)


def _split_index(index: Any, rank: int) -> tuple[tuple[Any, ...], Any]:
    """The items for the leading axes, and the one for K."""
    items = index if isinstance(index, tuple) else (index,)
    if all(item is not ... for item in items) and sum(item is not None for item in items) < rank:
        items = (*items, ...)
    return (items, slice(None)) if items[-1] is ... else (items[:-1], items[-1])


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class MXTensor:
    """MX elements and their e8m0 scales, in blocks of 32 along the last axis, K.

    Wraps `data` [..., K/2 or K] and `scales` [..., ceil(K/32)] without copying. Two 4-bit elements
    share a byte, the even one in the low nibble; pass `k` when K is odd. `data` may also be split
    by block, as gpt-oss stores it: [..., K/32, 16].
    """

    data: Array
    scales: Array
    format: str
    k: int

    def __init__(self, data: Array, scales: Array, format: str, k: int | None = None) -> None:
        per_byte = 8 // _core.element_bits(format)
        data = _as_bytes("data", data, _TYPED_BYTES.get(format))
        scales = _as_bytes("scales", scales, _TYPED_BYTES["scales"])
        if tuple(data.shape) == (*scales.shape, BLOCK // per_byte):
            data = data.reshape(*data.shape[:-2], data.shape[-2] * data.shape[-1])
        stored = data.shape[-1] * per_byte
        k = stored if k is None else as_integer("k", k)
        if k < 0 or not 0 <= stored - k < per_byte:
            raise ValueError(f"k is {k}; expected what {data.shape[-1]} bytes of {format} hold")
        expected = [*data.shape[:-1], -(-k // BLOCK)]
        if list(scales.shape) != expected:
            raise ValueError(f"scales has shape {list(scales.shape)}; expected {expected}")
        for field, value in (("data", data), ("scales", scales), ("format", format), ("k", k)):
            object.__setattr__(self, field, value)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.data.shape[:-1], self.k)

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.scales.nbytes)

    def dequantize(self, dtype: Any = "float32") -> Array:
        """The values, rounded to `dtype` if need be, in the same kind of array as `data`."""
        return _core.dequantize(self, dtype_name(dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "MXTensor":
        """Indexes as NumPy does, except that K takes only a slice that starts with a block."""
        leading, along_k = _split_index(index, self.data.ndim)
        kept = range(self.k)[along_k] if isinstance(along_k, slice) else None
        if kept is None or kept.step != 1 or (kept and kept.start % BLOCK):
            raise ValueError(
                f"the index along K is {along_k!r}; "
                f"expected a slice with step 1 that starts at a multiple of {BLOCK}"
            )

        def part(array: Array, unit: int) -> Array:
            first = kept.start // unit
            return array[(*leading, slice(first, first + -(-len(kept) // unit)))]

        data = part(self.data, 8 // _core.element_bits(self.format))
        return MXTensor(data, part(self.scales, BLOCK), self.format, len(kept))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("an MXTensor is not an array; dequantize() gives its values")

    def __repr__(self) -> str:
        return f"MXTensor(format={self.format!r}, shape={self.shape})"


_core.register_mx_tensor(MXTensor)

Weight: TypeAlias = Array | MXTensor | PackedWeight


def quantize(x: Array, format: str, scale_rounding: str = "floor") -> MXTensor:
    """Quantises float32, float16 or bfloat16 `x` in blocks of 32 along its last axis.

    `format` is one of `cubemm.FORMATS`. `scale_rounding` is "floor" (the OCP rule), "ceil",
    "rceil" or "even". Elements round to nearest, ties to even, and saturate.
    """
    data, scales, k = _core.quantize(x, format, scale_rounding)
    return MXTensor(data, scales, format, k)


@overload
def pack(w: list[Any] | tuple[Any, ...]) -> list[PackedWeight]: ...
@overload
def pack(w: Weight) -> PackedWeight: ...
def pack(w: Weight | Sequence[Weight]) -> PackedWeight | list[PackedWeight]:
    """Copies dense or MX weights, [N, K] or [G, N, K], into the order that kernels read fastest.

    Products give the same bits with packed and unpacked weights.
    """
    if isinstance(w, list | tuple):
        return [_pack_one(group) for group in w]
    return _pack_one(w)


def _pack_one(w: Weight) -> PackedWeight:
    return w if isinstance(w, PackedWeight) else _core.pack(w)
