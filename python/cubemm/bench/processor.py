"""Names the machine that the figures come from."""

import platform
import re
from pathlib import Path

import cubemm


def cpu_name() -> str:
    """Virtual machines often leave the generation out of the name, and Arm CPUs have none."""
    info = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    numbers = [f"{key} {info[key]}" for key in ("cpu family", "model", "CPU part") if key in info]
    name = info.get("model name", platform.machine())
    return f"{name} ({', '.join(numbers).removeprefix('cpu ')})"


def describe_processor() -> str:
    return f"{cpu_name()}, {cubemm.info()['isa']} on {cubemm.get_num_threads()} threads"
