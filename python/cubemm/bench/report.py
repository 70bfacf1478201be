"""Prints results under a description of the machine that they come from."""

import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cubemm
from cubemm.bench.ceilings import Ceilings
from cubemm.cli.report import collect, print_json

T = TypeVar("T")


def cpu_name() -> str:
    """Virtual machines often leave the generation out of the name, and Arm CPUs have none."""
    info = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    numbers = [f"{key} {info[key]}" for key in ("cpu family", "model", "CPU part") if key in info]
    name = info.get("model name", platform.machine())
    return f"{name} ({', '.join(numbers).removeprefix('cpu ')})"


def describe_processor() -> str:
    return f"{cpu_name()}, {cubemm.info()['isa']} on {cubemm.get_num_threads()} threads"


def collect_groups(groups: Sequence[Iterator[T]]) -> list[T]:
    """Runs each group of timings to its end, and shows progress between groups."""
    return [result for group in collect(map(list, groups), len(groups)) for result in group]


def print_json_with_machine(**sections: Any) -> None:
    print_json(cubemm.info() | {"cpu": cpu_name()} | sections)


def print_machine(ceilings: Ceilings | None = None) -> None:
    print(describe_processor())
    if ceilings:
        peaks = ", ".join(f"{name} {peak / 1e9:.0f}" for name, peak in ceilings.peaks.items())
        print(f"Ceilings: {peaks} GOP/s; memory {ceilings.bandwidth / 1e9:.1f} GB/s")
