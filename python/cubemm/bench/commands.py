"""Times whole commands, from the start of their process."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

import cubemm

_SIDES = (8, 2048)


@dataclass(frozen=True)
class CommandResult:
    command: str
    milliseconds: float
    product_milliseconds: float | None
    """The part that `cubemm matmul` reports for its one call, on files that it has just mapped."""


def _run(command: str, folder: str) -> tuple[float, float | None]:
    arguments = [sys.executable, "-m", "cubemm", *command.split(), "--json"]
    arguments += ["--threads", str(cubemm.get_num_threads())]
    start = time.perf_counter()
    output = subprocess.run(arguments, cwd=folder, check=True, capture_output=True).stdout
    milliseconds = (time.perf_counter() - start) * 1e3
    return milliseconds, json.loads(output)["milliseconds"] if "matmul" in command else None


def time_commands(rounds: int) -> Iterator[CommandResult]:
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        for side in _SIDES:
            np.save(Path(folder, f"{side}.npy"), rng.standard_normal((side, side), np.float32))
        products = [f"matmul {side}.npy {side}.npy" for side in _SIDES]
        for command in ("info", "plan 256 256 256", "simulate 256 256 256", *products):
            whole, parts = zip(*(_run(command, folder) for _ in range(rounds)), strict=True)
            yield CommandResult(command, median(whole), parts[0] and median(parts))
