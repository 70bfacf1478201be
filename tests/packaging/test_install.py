"""Installs the package as users do, and runs the main job outside the checkout.

Each test compiles the library again and needs a package index, so `make test` leaves them out.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAIN_JOB = """
import sys, numpy as np, cubemm
w = cubemm.pack(cubemm.quantize(np.float32([1, 2]).repeat(48 * 64).reshape(2, 48, 64), "mxfp4"))
y = cubemm.grouped_linear(np.ones((3, 64), np.float32), w, offs=[1, 3])
print(cubemm.__file__.startswith(sys.prefix), y[:, 0].tolist())
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # With the checkout's relative paths, ccache can reuse the objects that the checkout built.
    environment |= {
        "TMPDIR": str(tmp_path),
        "CCACHE_BASEDIR": str(tmp_path),
        "SKBUILD_BUILD_DIR": "build",
    }

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def repository(run, tmp_path):
    """The working tree as a fresh repository, so that uncommitted changes are tested too."""
    folder = tmp_path / "repository"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "--message", "The working tree")
    return folder


@pytest.fixture
def install_and_use(run, tmp_path):
    def install_and_use(requirement):
        python = tmp_path / "venv/bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", "venv")
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
        shutil.rmtree(tmp_path / "repository")
        assert run(python, "-c", MAIN_JOB) == "True [64.0, 128.0, 128.0]"
        assert "match float64" in run(python.with_name("cubemm"), "demo", "--tokens", "1")

    return install_and_use


def test_a_wheel_built_from_the_source_distribution(run, repository, install_and_use, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", repository)
    (wheel,) = tmp_path.glob("dist/*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"cubemm/py.typed", "cubemm/_core.pyi"} <= set(names)
    assert [name for name in names if not name.startswith("cubemm")] == []
    install_and_use(wheel)


def test_a_git_url(repository, install_and_use):
    install_and_use(f"git+{repository.as_uri()}")
