"""What all commands share, and the info and demo commands."""

import json
import math
import pkgutil

import pytest

import cubemm
from cubemm.bench.workload import MODELS, Batch, Model
from cubemm.cli import commands, main

COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: cubemm {command}")


def test_start_up_imports_nothing_heavy(run_python):
    program = """
        import sys, cubemm.cli
        cubemm.cli.main(["info"])
        print({"torch", "transformers", "matplotlib"} & set(sys.modules))
    """
    assert run_python(program).endswith("set()")


def test_info(cli):
    assert cubemm.info()["isa"] in cli("info")
    assert json.loads(cli("info --json --threads 3")) == cubemm.info() | {"threads": 3}


def test_demo_checks_its_result(cli):
    assert "the results match float64" in cli("demo --tokens 1")


def test_demo_fails_on_a_nan_in_any_round(cli, monkeypatch):
    errors = iter([math.nan, 0, 0])
    monkeypatch.setitem(MODELS, "gpt-oss-20b", Model(64, 64, 4, 2))
    monkeypatch.setattr(Batch, "relative_error", lambda *_: next(errors))
    assert "the error against float64 is nan" in cli("demo --tokens 1", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("multiply", "invalid choice: 'multiply'"),
        ("demo --tokens 0", "'0' is not a positive integer"),
        ("demo --tokens 99999999999", "is more than"),
        ("info --threads 99999", "--threads is 99999; expected 1 to 1024"),
        ("bench --formats fp4", "invalid choice: 'fp4'"),
    ],
)
def test_bad_usage(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


def test_errors_are_one_line(cli):
    message = "cubemm: the moe suite has no --chart; expected projection or dense or llama\n"
    assert cli("bench moe --chart moe.svg", 1) == message
