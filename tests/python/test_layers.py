"""Includes point one way."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = {"core", "tile", "block", "schedule", "kernel"}
MAY_INCLUDE = {
    "core": set(),
    "tile": {"core"},
    "block": {"core", "tile"},
    "schedule": {"core", "tile"},
    "kernel": {"core", "schedule"},
    "cpu": SHARED,
    "ops": SHARED | {"cpu"},
    # Under ascend/:
    "tensor": {"core"},
    "model": {"core", "tile", "cpu", "tensor"},  # the CPU engine does its arithmetic
    "components": SHARED | {"cpu", "ops", "tensor", "model"},
    "plan": SHARED | {"tensor", "model", "components"},
}
LAYER = r"(?:cubemm/)?(?:ascend/)?(\w+)/"


def test_each_layer_includes_only_those_below_it():
    found = set()
    for root in (ROOT / "include/cubemm", ROOT / "src"):
        for path in root.glob("*/**/*.[ch]pp"):
            layer = re.match(LAYER, path.relative_to(root).as_posix())[1]
            included = set(re.findall(f'#include "{LAYER}', path.read_text()))
            assert included - {layer} <= MAY_INCLUDE[layer], path
            found.add(layer)
    assert found == set(MAY_INCLUDE)
