"""The `cubemm` command."""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

import cubemm
from cubemm._core import MAX_THREADS
from cubemm.cli import commands
from cubemm.cli.options import positive
from cubemm.cli.output import printable

_EXTRAS = dict.fromkeys(("torch", "transformers", "safetensors", "huggingface_hub"), "torch") | {
    "gguf": "gguf"
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote a file's name


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="cubemm", description=cubemm.__doc__)
    parser.add_argument("--version", action="version", version=cubemm.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="command")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{name}")
        command = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--json", action="store_true", help="print the figures as JSON")
        command.add_argument("--threads", type=positive, help="default: every available core")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    if options.threads and options.threads > MAX_THREADS:
        parser.error(f"--threads is {options.threads}; expected 1 to {MAX_THREADS}")
    try:
        cubemm.set_num_threads(options.threads)
        options.run(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, MemoryError, OSError) as error:
        print(f"cubemm: {printable(str(error))}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        extra = f"cubemm[{_EXTRAS[error.name]}]"
        print(f"cubemm: this needs {error.name}; pip install '{extra}'", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
