"""Quantise a Hugging Face model into a standard MX checkpoint."""

import argparse
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress

from cubemm.checkpoint import Checkpoint
from cubemm.checkpoint._schemes import KEPT_DENSE, WRITABLE_FORMATS
from cubemm.cli import report
from cubemm.cli.output import printable, shape_text, staged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder with config.json and safetensors, or a Hub name")
    parser.add_argument("output", type=Path, help="the folder to create")
    parser.add_argument("--format", choices=WRITABLE_FORMATS, default="mxfp4")
    parser.add_argument(
        "--scale-rounding", choices=("floor", "ceil", "rceil", "even"), default="floor"
    )
    parser.add_argument(
        "--ignore",
        nargs="+",
        default=[],
        metavar="GLOB",
        help="modules to keep dense, besides the output head and the routers",
    )


def run(options: argparse.Namespace) -> None:
    output: Path = options.output
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise ValueError(f"{output} already exists; expected a new or empty folder")
    checkpoint = Checkpoint(options.model)
    from cubemm.torch._quantize import Quantizer

    ignore = [*KEPT_DENSE, *options.ignore]
    quantizer = Quantizer(checkpoint, options.format, options.scale_rounding, ignore)
    if unused := [glob for glob in options.ignore if not quantizer.has_module(glob)]:
        raise ValueError(f"--ignore {unused[0]} matches no linear or expert layer")
    before = sum(entry.nbytes for entry in checkpoint.entries.values())
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with staged(output) as folder, progress:
        folder.mkdir()
        task = progress.add_task("Quantising", total=before)
        results = quantizer.write(folder, lambda size: progress.advance(task, size))
        after = sum(entry.nbytes for entry in Checkpoint(folder).entries.values())
    if options.json:
        summary = {"format": options.format, "bytes_before": before, "bytes_after": after}
        report.print_json(summary | {"tensors": results})
        return
    report.print_table(
        [
            {"tensor": printable(r.name), "shape": shape_text(r.shape), "error": f"{r.error:.2%}"}
            for r in results
        ]
    )
    print(
        f"Wrote {output}: {len(results)} of {len(checkpoint)} tensors in {options.format}, "
        f"{decimal(before)} to {decimal(after)}"
    )
