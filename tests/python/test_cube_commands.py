"""The plan and simulate commands."""

import json
import os
import xml.etree.ElementTree as ET

import pytest


def test_plan_command(cli, tmp_path):
    text = cli(
        f"plan 512 512 512 --param baseM=64,baseN=32 --figure cores=7 --svg {tmp_path}/t.svg"
    )
    for part in ("baseM=64", "7 of 7 cores", "L0C", "not a measurement", "bottleneck"):
        assert part in text
    assert ET.parse(tmp_path / "t.svg").getroot().tag == "{http://www.w3.org/2000/svg}svg"
    figures = json.loads(cli("plan 100 512 512 --dtype mxfp4 --sizes 70,0,30 --json"))
    assert figures["chip"]["name"] == "950"
    assert figures["params"]["scaleKL1"] % 64 == 0


def test_a_pipe_is_written_and_not_replaced(cli, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        cli(f"plan 16 16 16 --svg {pipe}")
        assert reader.read().startswith(b"<svg")
    assert pipe.is_fifo()


def test_simulate_command(cli, tmp_path):
    assert "Checked" in cli(
        f"simulate 99 99 99 --dtype mxfp8 --offs 9,99 --trace {tmp_path}/t.json"
    )
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert json.loads(cli("simulate 99 99 99 --json"))["ok"]
    assert "misaligned access on B" in cli("simulate 32 64 32 --b-layout nz --param baseN=24", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "--bias-dtype float32 --param mL1=256,nL1=256,kL1=128,l1BufferNum=4",
            "overflows L1: it needs 528384 bytes; expected at most 524288",
        ),
        ("--param baseM=256,baseN=256", "overflows L0C"),
        ("--param baseK=24", "expected a multiple of 16"),
        ("--param baseM=0", "baseM is 0; expected a positive size"),
        ("--dtype mxfp4 --param baseN=0", "baseN is 0; expected a positive size"),
        ("--param mL1=16,baseM=32", "mL1 is 16; expected at least baseM (32)"),
        ("--param baseM=1.5", "baseM is a float"),
        ("--param l1BufferNum=3", "l1BufferNum is 3; expected 1, 2 or 4"),
        ("--param l0cDB=0", "l0cDB is 0; expected 1 or 2"),
        ("--param kAL1=64", "no parameter 'kAL1'"),
        ("--param innerBatch=2", "innerBatch is 2"),
        ("--dtype mxfp4 --param kAL1=96", "kAL1 is 96"),
        ("--dtype mxfp4 --chip 910b2", "no scale buffers"),
        ("--dtype int8 --out-dtype float16", "expected int32"),
        ("--figure cores=0", "cores is 0"),
        ("--figure clock_hz=nan", "clock_hz is nan"),
        ("--figure l3_bytes=1", "no figure 'l3_bytes'"),
    ],
)
def test_bad_options(cli, options, message):
    assert message in cli(f"plan 512 512 512 {options}", 1)
