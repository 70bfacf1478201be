"""MX and GGUF tensors: wrapping checkpoint bytes, quantising and packing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, TypeVar, overload

from cubemm import _core
from cubemm._arrays import Array, as_integer, dtype_name, library_of
from cubemm._core import PackedWeight

BLOCK = 32

_Self = TypeVar("_Self", bound="BlockTensor")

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


def _kept_along_k(index: Any, k: int, block: int, *, may_end_inside: bool) -> range:
    if isinstance(index, slice) and (kept := range(k)[index]).step == 1:
        splits_a_block = kept.start % block or (kept.stop % block and not may_end_inside)
        if not (kept and splits_a_block):
            return kept
    raise ValueError(
        f"the index along K is {index!r}; expected a slice with step 1 that "
        f"{'starts' if may_end_inside else 'starts and ends'} at a multiple of {block}"
    )


def _part(array: Array, leading: tuple[Any, ...], kept: range, unit: int, nbytes: int = 1) -> Array:
    """The bytes of the `kept` elements, where each `unit` of them takes `nbytes`."""
    first, count = kept.start // unit, -(-len(kept) // unit)
    return array[(*leading, slice(first * nbytes, (first + count) * nbytes))]


class BlockTensor(ABC):
    """What MXTensor and GGUFTensor share: bytes that hold values in scaled blocks along K."""

    __slots__ = ()
    data: Array
    format: str
    k: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.data.shape[:-1], self.k)

    def dequantize(self, dtype: Any = "float32") -> Array:
        """The values, rounded to `dtype` if need be, in the same kind of array as `data`."""
        return _core.dequantize(self, dtype_name(dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self: _Self, index: Any) -> _Self:
        """Indexes as NumPy does, except that K takes only a slice that starts with a block. In a
        GGUFTensor it must end with one too."""
        return self._select(*_split_index(index, self.data.ndim))

    @abstractmethod
    def _select(self: _Self, leading: tuple[Any, ...], along_k: Any) -> _Self: ...

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"{self!r} is not an array; dequantize() gives its values")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(format={self.format!r}, shape={self.shape})"


# A pickle holds the fields of these two classes by position, so their order must stay.
@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class MXTensor(BlockTensor):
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
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.scales.nbytes)

    def _select(self, leading: tuple[Any, ...], along_k: Any) -> "MXTensor":
        kept = _kept_along_k(along_k, self.k, BLOCK, may_end_inside=True)
        data = _part(self.data, leading, kept, 8 // _core.element_bits(self.format))
        return MXTensor(data, _part(self.scales, leading, kept, BLOCK), self.format, len(kept))


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class GGUFTensor(BlockTensor):
    """Weights in one of `cubemm.GGUF_FORMATS`, whose blocks hold their own scales.

    Wraps `data` [..., bytes] without copying, as the gguf package's reader gives it: each row is
    a whole number of little-endian blocks along the last axis, K.
    """

    data: Array
    format: str
    k: int

    def __init__(self, data: Array, format: str) -> None:
        block, block_bytes, _ = _core.gguf_block(format)
        data = _as_bytes("data", data, None)
        blocks, spare = divmod(data.shape[-1], block_bytes)
        if spare:
            raise ValueError(
                f"data has shape {list(data.shape)}; "
                f"expected rows of whole {format} blocks, {block_bytes} bytes each"
            )
        for field, value in (("data", data), ("format", format), ("k", blocks * block)):
            object.__setattr__(self, field, value)

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes)

    def _select(self, leading: tuple[Any, ...], along_k: Any) -> "GGUFTensor":
        block, block_bytes, _ = _core.gguf_block(self.format)
        kept = _kept_along_k(along_k, self.k, block, may_end_inside=False)
        return GGUFTensor(_part(self.data, leading, kept, block, block_bytes), self.format)


_core.register_tensors(MXTensor, GGUFTensor)

Weight: TypeAlias = Array | MXTensor | GGUFTensor | PackedWeight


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
    """Copies weights, [N, K] or [G, N, K], into the order that the kernels read fastest.

    Products give the same bits with packed and unpacked weights.
    """
    if isinstance(w, list | tuple):
        return [_pack_one(group) for group in w]
    return _pack_one(w)


def _pack_one(w: Weight) -> PackedWeight:
    return w if isinstance(w, PackedWeight) else _core.pack(w)
