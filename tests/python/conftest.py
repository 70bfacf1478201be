import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import cubemm
from cubemm.cli import main

settings.register_profile("seeded", deadline=None, derandomize=True, database=None)
settings.load_profile("seeded")
# The oracle's BLAS threads would spin on the cores that ours need.
threadpool_limits(1, "blas")


@pytest.fixture(params=cubemm.info()["available_isas"])
def isa(request):
    """Runs the test on every instruction set that this machine has."""
    cubemm.set_max_isa(request.param)
    assert cubemm.info()["isa"] == request.param
    return request.param


@pytest.fixture(autouse=True)
def _default_machine():
    yield
    cubemm.set_max_isa(None)
    cubemm.set_num_threads(None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(capsys):
    """Runs a `cubemm` command and returns its output, followed by its one line of error if any."""

    def run(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        printed = capsys.readouterr()
        assert status != 1 or len(printed.err.splitlines()) == 1
        return printed.out + printed.err if status else printed.out

    return run


@pytest.fixture
def run_python():
    """Runs a program in a fresh interpreter and returns what it printed."""

    def run(program, launcher=(), **environment):
        done = subprocess.run(
            [*launcher, sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
