"""Show the instruction set, kernels and threads in use."""

import argparse

import cubemm
from cubemm.cli import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the shared ones."""


def run(options: argparse.Namespace) -> None:
    if options.json:
        report.print_json(cubemm.info())
        return
    for name, value in cubemm.info().items():
        print(f"{name:15} {', '.join(value) if isinstance(value, list) else value}")
