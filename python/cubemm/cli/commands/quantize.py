"""Quantise a Hugging Face model into a standard MX checkpoint."""

import argparse
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress

from cubemm.checkpoint import Checkpoint
from cubemm.checkpoint._files import CONFIG
from cubemm.checkpoint._hub import download_side_files
from cubemm.checkpoint._schemes import KEPT_DENSE, WRITABLE_FORMATS
from cubemm.checkpoint._side_files import SideFiles
from cubemm.cli import report
from cubemm.cli.output import printable, shape_text
from cubemm.cli.staging import staged_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder with config.json and safetensors, or a Hub name")
    parser.add_argument("output", type=Path, help="a new or empty folder")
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
    is_new = not output.exists()
    # Readers take a folder for a model once it has its configuration.
    with staged_folder(output, last=CONFIG) as draft:
        checkpoint = Checkpoint(options.model, mmap=False)
        summary = _write(checkpoint, draft, options)
        if is_new:  # no more open than the model's own folder
            output.chmod(output.stat().st_mode & (checkpoint.folder.stat().st_mode | 0o7700))
    if options.json:
        report.print_json(summary)
        return
    results = summary["tensors"]
    report.print_table(
        [
            {"tensor": r.name, "shape": shape_text(r.shape), "error": f"{r.error:.2%}"}
            for r in results
        ]
    )
    for name, reason in summary["left_out"].items():
        print(f"Left out {printable(name)}: {reason}")
    print(
        f"Wrote {printable(str(output))}: {len(results)} of {len(checkpoint)} tensors in "
        f"{options.format}, {decimal(summary['bytes_before'])} to {decimal(summary['bytes_after'])}"
    )


def _write(checkpoint: Checkpoint, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    from cubemm.torch._quantize import Quantizer

    ignore = [*KEPT_DENSE, *options.ignore]
    quantizer = Quantizer(checkpoint, options.format, options.scale_rounding, ignore)
    if unused := [glob for glob in options.ignore if not quantizer.has_module(glob)]:
        raise ValueError(f"--ignore {unused[0]} matches no linear or expert layer")
    if checkpoint.path != Path(options.model).expanduser():
        download_side_files(options.model, checkpoint.folder)
    side_files = SideFiles(checkpoint.folder, checkpoint.files, options.output)
    side_files.copy_to(folder)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Quantising", total=_nbytes(checkpoint))
        results = quantizer.write(folder, lambda size: progress.advance(task, size))
    return {
        "format": options.format,
        "bytes_before": _nbytes(checkpoint),
        "bytes_after": _nbytes(Checkpoint(folder, mmap=False)),
        "tensors": results,
        "left_out": {str(name): reason for name, reason in side_files.left_out.items()},
    }


def _nbytes(checkpoint: Checkpoint) -> int:
    return sum(entry.nbytes for entry in checkpoint.entries.values())
