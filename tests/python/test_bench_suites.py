"""`cubemm bench`. Its figures are checked for sense, never for speed."""

import argparse
import json
import sys
import xml.etree.ElementTree as ET
from dataclasses import fields, replace

import pytest

from cubemm.bench.call import LAYOUTS
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.charts import draw_products
from cubemm.bench.conversions import time_commands
from cubemm.bench.harness import take_turns
from cubemm.bench.products import Grid
from cubemm.bench.report import describe_processor
from cubemm.cli.commands import bench

SMALL_BENCH = "bench --models qwen3-30b-a3b --max-mib 16 --tokens 2 --rounds 1"
SMALL_DENSE = "bench dense --classes square --types float32 --count 1 --rounds 1 --interfaces numpy"


def texts_of(svg):
    return {text.text for text in ET.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_bench_reports_time_share_and_error(cli):
    report = json.loads(cli(f"{SMALL_BENCH} --peers torch --unpacked --json"))
    assert report["ceilings"]["bandwidth"] > 0
    exact, rounded = report["products"]
    assert exact["error"] < 1e-5 < rounded["error"] < 0.1
    assert min(exact["milliseconds"], exact["roofline_share"]) > 0
    assert all(rival["ratio"] > 0 and rival["error"] < 0.1 for rival in exact["rivals"].values())
    assert {name: rival["allocates"] for name, rival in exact["rivals"].items()} == {
        "torch": True,
        "unpacked": False,
    }
    assert report["peers"]["torch"].startswith("PyTorch ")


def test_bench_prints_a_table(cli):
    assert "Roofline share: geometric mean" in cli(f"{SMALL_BENCH} --activations exact --peers")


def test_the_projection_chart_names_the_machine_shape_modes_and_contenders(cli, tmp_path):
    cli(f"{SMALL_BENCH} --peers --unpacked --chart {tmp_path}/chart.svg")
    titles = {f"qwen3-30b-a3b gate_up, mxfp4, {mode} activations" for mode in ("exact", "int8")}
    shape = "10 experts, top 8, N 1536, K 2048, even routing"
    expected = {*titles, shape, describe_processor(), "cubemm", "unpacked"}
    assert expected <= texts_of(tmp_path / "chart.svg")


def test_a_peers_name_and_build_stay_text_in_the_chart(tmp_path):
    name = r"_$\alpha$ <b>"
    grid = Grid(models=["qwen3-30b-a3b"], tokens=[8], unpacked=True, rounds=1, max_mib=1)
    [result] = grid.run([])
    result = replace(result, rivals={name: result.rivals["unpacked"]})
    draw_products([result], {name: "$x^$"}, tmp_path / "chart.svg")
    assert {name, f"{name}: $x^$"} <= texts_of(tmp_path / "chart.svg")


def test_the_dense_suite_reports_and_draws_a_ratio_for_each_layout(cli, tmp_path):
    report = cli(f"{SMALL_DENSE} --peers numpy --json --chart {tmp_path}/chart.svg")
    calls = json.loads(report)["calls"]
    assert [result["call"]["layout"] for result in calls] == list(LAYOUTS)
    assert all(result["ratio"] > 0 and result["best_peer"] == "OpenBLAS" for result in calls)
    assert {"float32", "square"} <= texts_of(tmp_path / "chart.svg")


def test_the_dense_suite_prints_tables_and_draws_a_png(cli, tmp_path):
    text = cli(f"{SMALL_DENSE} --peers numpy --chart {tmp_path}/chart.png")
    assert "matmul 8x8x8 TN, float32 by float32" in text.partition("The worst calls")[2]
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_sweep_times_each_call_through_each_interface(cli):
    options = "--operations matmul --count 2 --interfaces numpy c++ --rounds 1 --json"
    calls = json.loads(cli(f"bench sweep {options}"))["calls"]
    assert [result["interface"] for result in calls] == ["numpy", "c++"] * 2
    assert all(result["roofline_share"] > 0 and result["error"] < 0.01 for result in calls)


def test_the_moe_suite_has_a_row_for_each_mode(cli):
    text = cli("bench moe --models qwen3-30b-a3b --max-mib 16 --tokens 32 --rounds 1")
    rows = [line.split() for line in text.splitlines() if "qwen3" in line]
    assert [row[1:4] for row in rows] == [["mxfp4", "exact", "32"], ["mxfp4", "int8", "32"]]
    assert all(float(figure.removesuffix("x")) > 0 for row in rows for figure in row[4:])


def test_whole_commands_are_timed_with_their_products():
    *others, small, large = time_commands(rounds=1)
    assert [result.product_milliseconds for result in others] == [None] * 3
    assert all(0 < r.product_milliseconds < r.milliseconds for r in (small, large))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "moe --routings even",
            "the moe suite has no --routings; expected projection or models",
        ),
        ("dense --max-mib 9", "the dense suite has no --max-mib"),
        ("dense --peers llama.cpp", "llama.cpp is not an installed peer of this suite"),
        ("--peers numpy", "numpy is not an installed peer of this suite"),
        ("--ggml build", "--ggml is 'build'; expected NAME=PATH"),
        ("--ggml mine=absent", "absent has no ggml library"),
        ("--ggml unpacked=build", "expected one that no contender has"),
        ("dense --ggml mine=build", "the dense suite has no --ggml"),
        ("dense --interfaces c++ --chart chart.svg", "no peer takes these types and interfaces"),
        ("--chart chart.pdf", "expected an .svg or .png"),
        ("--chart absent/chart.svg", "in a folder that exists"),
        ("dense --peers numpy --types int8 --chart chart.svg", "no peer takes these types"),
    ],
)
def test_bad_options_are_refused_before_any_timing(cli, options, message):
    [line] = cli(f"bench {options}", 1).splitlines()
    assert message in line


def test_a_chart_without_matplotlib_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install 'cubemm[charts]'" in cli("bench --chart chart.svg", 1)


def test_every_field_of_a_suite_is_an_option():
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    taken = {field.name for suite in bench._SUITES.values() for field in fields(suite)}
    assert taken - {"json"} == set(vars(parser.parse_args([]))) - {"suite"}


def test_each_round_samples_the_ceilings_and_gives_every_contender_a_turn(monkeypatch):
    order, samples = [], []
    monkeypatch.setattr(Ceilings, "sample", lambda: order.append("C"))
    turns = {name: lambda seed, name=name: order.append(name) or seed for name in "ab"}
    results = take_turns(turns, [5, 6], before=lambda: order.append("-"), samples=samples)
    assert ("".join(order), len(samples)) == ("C-a-bC-a-b", 2)
    assert results == {"a": [5, 6], "b": [5, 6]}
