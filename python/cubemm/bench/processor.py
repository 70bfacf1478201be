"""Names the machine that the figures come from."""

import platform
import re
from pathlib import Path

import cubemm


def cpu_name() -> str:
    """Linux has no model name for most Arm CPUs."""
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def describe_processor() -> str:
    return f"{cpu_name()}, {cubemm.info()['isa']} on {cubemm.get_num_threads()} threads"
