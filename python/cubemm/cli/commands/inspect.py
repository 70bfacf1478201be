"""List a checkpoint's tensors with their formats, shapes, sizes and scale ranges."""

import argparse
import itertools
import math
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from rich.filesize import decimal

from cubemm._arrays import Array
from cubemm.checkpoint import Checkpoint, Entry
from cubemm.cli import report
from cubemm.cli.output import shape_text

_SCALE_BIAS = 127
_NAN_SCALE = 255


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file of tensors, a folder, or a Hub name")
    parser.add_argument("--match", default="*", metavar="GLOB", help="only tensors named like this")


def run(options: argparse.Namespace) -> None:
    checkpoint = Checkpoint(options.checkpoint, mmap=False)
    entries = [e for e in checkpoint.entries.values() if fnmatchcase(e.name, options.match)]
    if not entries:
        raise ValueError(f"{checkpoint.path} has no tensor that matches {options.match}")
    scales = itertools.chain(checkpoint.scales(entries), checkpoint.gguf_scales(entries))
    ranges = {name: _scale_range(np.asarray(values)) for name, values in scales}
    totals = _totals(entries)
    if options.json:
        tensors = [
            {"name": e.name, "file": e.file.name, "format": e.format, "shape": e.shape}
            | {"bytes": e.nbytes, "scales": ranges.get(e.name)}
            for e in entries
        ]
        report.print_json({"tensors": tensors, "formats": totals})
        return
    report.print_table([_row(entry, ranges.get(entry.name)) for entry in entries])
    for format, total in totals.items():
        print(
            f"{format}: {total['elements']:,} elements in {total['tensors']} of {len(entries)} "
            f"tensors, {decimal(total['bytes'])}"
        )


def _scale_range(scales: Array) -> dict[str, int | None]:
    return _e8m0_range(scales) if scales.dtype == np.uint8 else _float_range(scales)


def _e8m0_range(codes: Array) -> dict[str, int | None]:
    finite = codes[codes != _NAN_SCALE]
    return {
        "least_exponent": int(finite.min()) - _SCALE_BIAS if finite.size else None,
        "greatest_exponent": int(finite.max()) - _SCALE_BIAS if finite.size else None,
        "nan": codes.size - finite.size,
    }


def _float_range(scales: Array) -> dict[str, int | None]:
    """The powers of two that enclose the magnitudes. A zero scale only marks a block of zeros."""
    sizes = abs(scales[np.isfinite(scales) & (scales != 0)])
    return {
        "least_exponent": math.floor(math.log2(sizes.min())) if sizes.size else None,
        "greatest_exponent": math.ceil(math.log2(sizes.max())) if sizes.size else None,
        "nan": int(np.isnan(scales).sum()),
        "infinite": int(np.isinf(scales).sum()),
    }


def _totals(entries: list[Entry]) -> dict[str, dict[str, int]]:
    totals: dict[str, dict[str, int]] = {}
    for entry in entries:
        total = totals.setdefault(entry.format, {"tensors": 0, "elements": 0, "bytes": 0})
        total["tensors"] += 1
        total["elements"] += math.prod(entry.shape)
        total["bytes"] += entry.nbytes
    return totals


def _row(entry: Entry, scales: dict[str, Any] | None) -> dict[str, str]:
    notes = []
    if scales and scales["least_exponent"] is not None:
        notes.append(f"2^{scales['least_exponent']} to 2^{scales['greatest_exponent']}")
    if scales and scales["nan"]:
        notes.append(f"{scales['nan']} NaN")
    if scales and scales.get("infinite"):
        notes.append(f"{scales['infinite']} infinite")
    return {
        "tensor": entry.name,
        "format": entry.format,
        "shape": shape_text(entry.shape),
        "size": decimal(entry.nbytes),
        "scales": ", ".join(notes),
    }
