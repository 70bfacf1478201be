"""Includes point one way."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
BELOW_CPU = {"core", "tile", "block", "schedule", "kernel"}
MAY_INCLUDE = {
    "core": set(),
    "tile": {"core"},
    "block": {"core", "tile"},
    "schedule": {"core", "tile"},
    "kernel": {"core", "tile", "block", "schedule"},
    "cpu": BELOW_CPU,
    "device": BELOW_CPU | {"cpu"},
    "tensor": {"core"},
    "cube": {"core", "tile", "tensor", "cpu"},  # the CPU engine does its arithmetic
    "launch": BELOW_CPU | {"cpu", "device", "tensor", "cube"},
    "plan": BELOW_CPU | {"tensor", "cube", "launch"},
}


def test_each_layer_includes_only_those_below_it():
    folders = [*ROOT.glob("include/cubemm/*/"), *ROOT.glob("src/*/")]
    folders = [folder for folder in folders if folder.is_dir()]
    assert {folder.name for folder in folders} == set(MAY_INCLUDE)
    for folder in folders:
        for path in folder.rglob("*.[ch]pp"):
            included = set(re.findall(r'#include "(?:cubemm/)?(\w+)/', path.read_text()))
            assert included - {folder.name} <= MAY_INCLUDE[folder.name], path
