"""The Python versions that the package and its docs state are the ones needed."""

import ast
import re
from importlib.metadata import metadata

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pages import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_source_parses_on_the_oldest_python():
    oldest = tuple(map(int, PROJECT["project"]["requires-python"].removeprefix(">=").split(".")))
    files = list(ROOT.glob("python/cubemm/**/*.py"))
    assert files
    assert all(ast.parse(file.read_text(), file, feature_version=oldest) for file in files)


@pytest.mark.parametrize("page", ["pytorch.md", "checkpoints.md"])
def test_the_stated_python_installs_the_torch_extra_and_the_test_tools(page):
    [stated] = re.findall(r"Python (3\.\d+) or later", (ROOT / "docs" / page).read_text())
    # Only pinned packages: pip takes an older release of the others where it must.
    pins = [Requirement(line) for line in PROJECT["dependency-groups"]["test"] if "==" in line]
    needs = {pin.name: SpecifierSet(metadata(pin.name).get("Requires-Python", "")) for pin in pins}
    assert {"torch", "transformers"} <= set(needs)
    assert [name for name, versions in needs.items() if stated not in versions] == []
