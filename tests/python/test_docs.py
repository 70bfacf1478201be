"""Runs every Python and C++ snippet of the README and docs/, outside the checkout.

A page's Python blocks share one interpreter. A C++ block with `main` is a program of its own; the
page's other C++ blocks are joined into one. They build against an installed copy of the library.
"""

import re
import subprocess

import pytest

from pages import ROOT, blocks

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need checkpoints, which test_torch_docs.py makes for them.
NEED_FILES = {"checkpoints.md", "pytorch.md"}


def cpp_programs(page):
    snippets = blocks(page, "cpp")
    programs = [code for code in snippets if "int main(" in code]
    if fragments := "".join(code for code in snippets if code not in programs):
        include = re.compile(r"^#include .*\n", re.M)
        body = include.sub("", fragments)
        programs.append("".join(include.findall(fragments)) + f"int main() {{\n{body}}}\n")
    return programs


PYTHON_PAGES = [page for page in PAGES if blocks(page, "python") and page.name not in NEED_FILES]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_python_snippets(run_python, monkeypatch, tmp_path, page):
    monkeypatch.chdir(tmp_path)
    assert run_python("".join(blocks(page, "python")) + "print('done')").endswith("done")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The installed package, moved afterwards so that no absolute path in it can work."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize(
    "program",
    [pytest.param(program, id=page.name) for page in PAGES for program in cpp_programs(page)]
    + [pytest.param((ROOT / "examples/grouped_linear.cpp").read_text(), id="the example")],
)
def test_cpp_snippets_with_find_package(prefix, tmp_path, program):
    (tmp_path / "CMakeLists.txt").write_text(blocks(ROOT / "docs/cpp.md", "cmake")[0])
    (tmp_path / "main.cpp").write_text(program)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/app", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
