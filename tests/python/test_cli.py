"""The info, demo and bench commands. Their figures are checked for sense, never for speed."""

import json
import pkgutil

import pytest

import cubemm
from cubemm.cli import commands, main

COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
SMALL_BENCH = "bench --models qwen3-30b-a3b --max-mib 16 --tokens 2 --rounds 1"


@pytest.fixture
def run(capsys):
    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    return run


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


def test_info(run):
    assert cubemm.info()["isa"] in run("info")
    assert json.loads(run("info --json --threads 3")) == cubemm.info() | {"threads": 3}


def test_demo_checks_its_result(run):
    assert "the results match float64" in run("demo --tokens 1")


def test_bench_reports_time_share_and_error(run):
    report = json.loads(run(f"{SMALL_BENCH} --peers torch --unpacked --json"))
    assert report["ceilings"]["bandwidth"] > 0
    exact, rounded = report["products"]
    assert exact["error"] < 1e-5 < rounded["error"] < 0.1
    assert min(exact["milliseconds"], exact["roofline_share"]) > 0
    assert all(rival["ratio"] > 0 and rival["error"] < 0.1 for rival in exact["rivals"].values())
    assert len(exact["rivals"]) == 2


def test_bench_prints_a_table(run):
    assert "Roofline share: geometric mean" in run(f"{SMALL_BENCH} --activations exact --peers")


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


def test_errors_are_one_line(capsys):
    assert main(["bench", "moe", "--chart", "moe.svg"]) == 1
    message = "cubemm: the moe suite has no chart; expected projection or dense\n"
    assert capsys.readouterr().err == message
