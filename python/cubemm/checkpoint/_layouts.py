"""How each kind of safetensors checkpoint names and shapes the two parts of an MX tensor."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cubemm._tensor import BLOCK
from cubemm.checkpoint._entry import Entry

# DeepSeek gives each 128 x 128 square of FP8 weights one e8m0 scale: MXFP8 with repeated scales.
SQUARE = 128

_ELEMENT_FORMATS = {
    "uint8": "mxfp4",
    "int8": "mxfp4",
    "float4_e2m1fn_x2": "mxfp4",
    "float8_e4m3fn": "mxfp8",
    "float8_e5m2": "mxfp8_e5m2",
}
_SCALE_TYPES = ("uint8", "float8_e8m0fnu")
_WEIGHT = re.compile(r"(.*\.|)(weight|weight_packed|qweight)")
_WEIGHT_SCALES = ("weight_scale", "scale", "weight_scale_inv")
# Parts of other schemes, which change what the elements and scales mean.
_FOREIGN_PARTS = ("weight_zero_point", "weight_global_scale", "weight_scale_2", "weight_g_idx")


@dataclass(frozen=True)
class Parts:
    """A tensor and the stored ones that it is made of."""

    entry: Entry
    data: Entry
    scales: Entry | None = None
    square_scales: bool = False


def pair_parts(stored: Mapping[str, Entry]) -> dict[str, Parts]:
    """Joins elements with their scales; every other tensor stands alone."""
    pairs = list(_pairs(stored))
    used = {part.name for pair in pairs for part in (pair.data, pair.scales) if part}
    tensors = {name: Parts(entry, entry) for name, entry in stored.items() if name not in used}
    for parts in tensors.values():
        if parts.entry.format in _SCALE_TYPES and parts.entry.name.endswith(
            ("_scales", *_WEIGHT_SCALES)
        ):
            raise parts.entry.error("holds scales, but their elements are missing")
    for pair in pairs:
        if tensors.setdefault(pair.entry.name, pair) is not pair:
            raise pair.data.error(f"repeats {pair.entry.name}; expected one of them")
    return tensors


def _pairs(stored: Mapping[str, Entry]) -> Iterator[Parts]:
    for name, data in stored.items():
        if name.endswith("_blocks") and data.format == "uint8":
            stem = name.removesuffix("_blocks")
            yield _pair_blocks(stem, data, _scales_of(data, stored, [stem + "_scales"]))
        elif weight := _WEIGHT.fullmatch(name):
            module, leaf = weight.groups()
            scale_names = [module + scale for scale in _WEIGHT_SCALES]
            has_scales = any(scale in stored for scale in scale_names)
            is_plain = data.format not in _ELEMENT_FORMATS or (
                data.format == "int8" and not has_scales
            )
            if leaf == "weight" and is_plain:
                continue
            if data.format not in _ELEMENT_FORMATS:
                raise data.error(f"is {data.format}, an unsupported scheme; expected MX elements")
            scales = _scales_of(data, stored, scale_names)
            for part in _FOREIGN_PARTS:
                if module + part in stored:
                    raise stored[module + part].error("belongs to an unsupported scheme, not MX")
            yield _pair_rows(module + "weight", data, scales)


def _scales_of(data: Entry, stored: Mapping[str, Entry], names: list[str]) -> Entry:
    scales = next((stored[name] for name in names if name in stored), None)
    if scales is None:
        raise data.error(f"has no scales; expected {names[0]}")
    if scales.format not in _SCALE_TYPES:
        raise scales.error(f"is {scales.format}, an unsupported scheme; expected e8m0 scales")
    return scales


def _pair_blocks(name: str, data: Entry, scales: Entry) -> Parts:
    if len(data.shape) < 3 or data.shape[-1] != BLOCK // 2:
        raise data.error(f"has shape {list(data.shape)}; expected [..., N, K/32, 16]")
    *rows, blocks, _ = data.shape
    return _pair(name, data, scales, (*rows, blocks * BLOCK))


def _pair_rows(name: str, data: Entry, scales: Entry) -> Parts:
    if len(data.shape) < 2:
        raise data.error(f"has shape {list(data.shape)}; expected [..., N, K]")
    *rows, k = data.shape
    if data.format in ("uint8", "int8"):  # an F4 header already counts elements
        k *= 2
    return _pair(name, data, scales, (*rows, k))


def _pair(name: str, data: Entry, scales: Entry, shape: tuple[int, ...]) -> Parts:
    format = _ELEMENT_FORMATS[data.format]
    expected = (*shape[:-1], -(-shape[-1] // BLOCK))
    squares = tuple(-(-extent // SQUARE) for extent in shape)
    is_square = format == "mxfp8" and len(shape) == 2 and scales.shape == squares
    is_square &= not scales.name.endswith("weight_scale")
    if scales.shape != expected and not is_square:
        raise scales.error(
            f"has shape {list(scales.shape)}; expected {list(expected)} for {format} {data.name}"
        )
    entry = replace(data, name=name, format=format, shape=shape, nbytes=data.nbytes + scales.nbytes)
    return Parts(entry, data, scales, scales.shape != expected)
