"""Planning and simulating with cubemm.cube."""

import json
import pickle
import xml.etree.ElementTree as ET
from collections import Counter, defaultdict

import ml_dtypes
import numpy as np
import pytest

from cubemm import cube
from cubemm.cube import Problem

SVG = "{http://www.w3.org/2000/svg}"
TILING = {"baseM": 128, "baseN": 128, "baseK": 64, "kL1": 128, "l1BufferNum": 2, "l0cDB": 2}
WHOLE_TILES = {"mTailCnt": 1, "nTailCnt": 1}


def seconds(m=1536, n=2048, k=2048, **params):
    """Without the launch. The default shape is eight full rounds of tiles."""
    plan = cube.plan(Problem(m, n, k), **TILING | WHOLE_TILES | params)
    return max(plan.estimate.core_seconds)


@pytest.mark.parametrize(
    ("dtype", "n", "published"),
    [
        *zip(["float16"] * 3, (2048, 4096, 8192), (251, 315, 305), strict=True),
        *zip(["float32"] * 3, (2048, 4096, 8192), (77, 85, 80), strict=True),
    ],
)
def test_the_estimate_is_near_the_published_figures(dtype, n, published):
    assert cube.plan(Problem(n, n, n, dtype)).estimate.tflops == pytest.approx(published, rel=0.2)


def test_single_buffering_is_slower():
    assert seconds(l1BufferNum=1) > 1.4 * seconds()
    assert seconds(l0cDB=1) > 1.01 * seconds()


def test_small_tiles_are_slower():
    assert seconds(baseM=32, baseN=32) > 2 * seconds()


def test_a_ragged_last_round_is_slower_until_it_is_split():
    even, ragged = seconds(m=128, n=128 * 24, k=8192), seconds(m=128, n=128 * 25, k=8192)
    assert ragged > 1.2 * even
    assert seconds(m=128, n=128 * 25, k=8192, mTailCnt=4, nTailCnt=4) < 0.95 * ragged


def test_the_search_beats_the_documents_advice():
    problem = Problem(1000, 3000, 2000)
    advice = {"mL1": 256, "nL1": 256, "kL1": 128, "baseM": 128, "baseN": 128, "baseK": 64}
    given = cube.plan(problem, **advice)
    assert given.params.items() >= advice.items()
    assert cube.plan(problem).estimate.seconds < given.estimate.seconds


def test_a_plans_params_give_the_same_plan_and_time():
    problem = Problem(700, 500, 900, ml_dtypes.bfloat16, bias_dtype=np.float32, activation="gelu")
    plan = cube.plan(problem)
    result = cube.simulate(problem, **plan.params)
    assert result.ok
    assert result.plan.buffers == plan.buffers
    assert result.estimate.seconds == pytest.approx(plan.estimate.seconds)


@pytest.mark.parametrize(
    "problem", [Problem(300, 200, 100), Problem(90, 70, 200, "mxfp4", sizes=[60, 0, 30])], ids=str
)
def test_plans_and_simulations_can_be_pickled(problem):
    result = cube.simulate(problem, cube.chip("950", cores=3), seed=5, baseM=32)
    plan, twin = result.plan, pickle.loads(pickle.dumps(result))
    assert (twin.ok, twin.estimate, twin.trace()) == (True, result.estimate, result.trace())
    for other in (twin.plan, pickle.loads(pickle.dumps(plan))):
        assert (repr(other), other.estimate) == (repr(plan), plan.estimate)
        assert other.tiles() == plan.tiles()


def test_figures_can_be_replaced():
    problem = Problem(2048, 2048, 2048)
    small = cube.plan(problem, cube.chip("910b2", l0c_bytes=16384, cores=4))
    assert small.buffers["L0C"].used <= small.buffers["L0C"].capacity == 16384
    assert len(small.estimate.core_seconds) == 4
    assert cube.plan(Problem(1, 8192, 8192)).estimate.bottleneck == "MTE2"


def test_a_huge_problem_is_estimated_from_a_sample_and_not_run():
    plan = cube.plan(Problem(65536, 65536, 65536))
    assert plan.is_sampled
    assert 100 < plan.estimate.tflops < 354
    for too_much in (plan.simulate, plan.svg):
        with pytest.raises(ValueError, match="expected at most"):
            too_much()
    with pytest.raises(ValueError, match="the operands need"):
        cube.simulate(Problem(65536, 32768, 16))


@pytest.mark.parametrize(
    "problem",
    [
        Problem(300, 200, 333, "mxfp4", b_dtype="mxfp4_e1m2", sizes=[100, 0, 199], b_layout="nz"),
        Problem(60, 70, 500, "mxfp8", a_layout="dn", offs=np.array([33, 500]), group_axis="k"),
        Problem(90, 70, 50, "int8", batch=3, bias_dtype="int32", activation="relu"),
        Problem(0, 5, 5),
        Problem(5, 5, 0, bias_dtype="float16"),
        Problem(5, 5, 5, sizes=[]),
    ],
    ids=str,
)
def test_simulations_pass(problem):
    result = cube.simulate(problem, seed=3)
    assert (result.findings, result.mismatches) == ([], 0)
    ET.fromstring(result.plan.svg())


def test_a_tile_off_its_fractals_is_a_finding():
    result = cube.simulate(Problem(32, 64, 32, b_layout="nz"), nL1=24, baseN=24)
    assert not result.ok
    assert [finding[:2] for finding in result.findings] == [("misaligned access", "B")]


def test_tiles_cover_each_group_and_are_all_drawn():
    plan = cube.plan(Problem(400, 500, 64, sizes=[150, 0, 250]), cube.chip("950", name="<&>"))
    area = Counter()
    for tile in plan.tiles():
        area[tile.group] += tile.rows * tile.cols
    assert area == {0: 150 * 500, 2: 250 * 500}
    picture = ET.fromstring(plan.svg())
    texts = [text.text for text in picture.iter(f"{SVG}text")]
    assert "on <&>" in texts[0]
    assert sum("round" in tip.text for tip in picture.iter(f"{SVG}title")) == plan.tile_count


def test_the_trace_has_a_track_for_each_pipe():
    result = cube.simulate(Problem(256, 256, 512), cube.chip("910b2", cores=2), **TILING)
    events = json.loads(result.trace())["traceEvents"]
    pipes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert list(pipes.values()) == ["MTE2", "MTE1", "M", "FIX"] * 2
    ends = defaultdict(float)
    for event in (event for event in events if event["ph"] == "X"):
        assert event["ts"] >= ends[event["tid"]] - 1e-6
        ends[event["tid"]] = event["ts"] + event["dur"]
    assert max(ends.values()) == pytest.approx(max(result.estimate.core_seconds) * 1e6, abs=1e-3)
    assert sum(event["name"] == "mmad" for event in events) == 4 * 8


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"m": -1}, ValueError, "A has shape"),
        ({"m": 2**70}, ValueError, "A has shape"),
        ({"k": 1.5}, TypeError, "k is a float"),
        ({"dtype": "float64"}, TypeError, "dtype is float64"),
        ({"b_dtype": "float32"}, TypeError, "A and B are float16 and float32"),
        ({"dtype": "int8", "activation": "gelu"}, TypeError, "expected float types"),
        ({"dtype": "mxfp8", "batch": 2}, ValueError, "batch is 2"),
        ({"a_layout": "zz"}, ValueError, "a_layout is 'zz'"),
        ({"offs": [9, 3]}, ValueError, r"offs\[1\] is 3"),
        ({"sizes": [60, 5]}, ValueError, r"sizes\[1\] is 5"),
    ],
)
def test_bad_problems(fields, error, message):
    with pytest.raises(error, match=message):
        cube.plan(Problem(**{"m": 64, "n": 64, "k": 64} | fields))
