"""The base class of the suites, and how they declare their options."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cubemm.bench.report import print_json_with_machine, print_machine
from cubemm.cli.options import positive


def option(default: Any, help: str | None = None, **arguments: Any) -> Any:
    """A field that declares its option to argparse. Other suites take it with a plain field."""
    return field(default=default, metadata={"help": help, **arguments})


def some_of(choices: Iterable[str], default: Iterable[str] | None = None) -> Any:
    """An option that lists one or more choices. The default is all of them."""
    choices = tuple(choices)
    return option(choices if default is None else tuple(default), nargs="+", choices=choices)


@dataclass(frozen=True)
class Suite(ABC):
    """A suite's fields are the options that it takes, and its docstring is its line of help."""

    rounds: int = option(5, "timings to take a median of", type=positive)
    json: bool = False

    @abstractmethod
    def main(self) -> None:
        """Times the cases and reports them. A bad option or a wrong result is a ValueError."""

    def report(self, print_tables: Callable[[], None], **sections: Any) -> None:
        """Prints `sections` as JSON, or else the machine and the tables."""
        if self.json:
            print_json_with_machine(**sections)
        else:
            print_machine(sections.get("ceilings"))
            print_tables()


def check_chart(file: Path) -> None:
    """Before the timings, which take minutes."""
    if file.suffix not in (".svg", ".png") or file.is_dir() or not file.parent.is_dir():
        raise ValueError(f"the chart is {file}; expected an .svg or .png in a folder that exists")
    if not find_spec("matplotlib"):
        raise ValueError("the chart needs matplotlib; pip install 'cubemm[charts]'")
