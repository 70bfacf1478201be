import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cubemm
from oracle import (
    FLOATS,
    FORMATS,
    assert_same_bits,
    assert_within_contract,
    bfloat16,
    quantize,
    random_mx,
    random_x,
)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("sizes", [[0, 3, 0, 0, 17, 0], [0, 0], [], [2, 3], [1, 300, 0, 40]])
@pytest.mark.parametrize("spare_rows", [0, 3])
def test_uneven_and_empty_groups(rng, sizes, spare_rows):
    ends = np.cumsum(sizes, dtype=np.int64)
    x = random_x(rng, (sum(sizes) + spare_rows, 70), bfloat16)
    x[sum(sizes) :] = np.nan
    w, bias = (
        random_mx(rng, (len(sizes), 83, 70), "mxfp4"),
        random_x(rng, (len(sizes), 83), np.float32),
    )
    y = np.full((len(x), 83), np.nan, np.float32)
    assert cubemm.grouped_linear(x, w, offs=ends, bias=bias, out=y) is y
    for group, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        assert_within_contract(y[end - size : end], x[end - size : end], w[group], bias[group])
    assert (y[sum(sizes) :] == 0).all()
    assert_same_bits(
        cubemm.grouped_linear(x, cubemm.pack(w), sizes=sizes, bias=bias, out_dtype="float32"), y
    )


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("prepare", [lambda w: w, cubemm.pack])
def test_k_of_zero_gives_the_bias(rng, prepare):
    x, w = (
        np.zeros((4, 0), np.float32),
        prepare(cubemm.quantize(np.zeros((2, 5, 0), "f4"), "mxfp4")),
    )
    out = np.full((4, 5), np.nan, np.float32)
    assert (cubemm.grouped_linear(x, w, offs=[1, 4], out=out) == 0).all()
    bias = random_x(rng, (2, 5), np.float32)
    np.testing.assert_array_equal(
        cubemm.grouped_linear(x, w, offs=[1, 4], bias=bias), bias[[0, 1, 1, 1]]
    )


@pytest.mark.usefixtures("isa")
def test_neighbouring_nans_stay_out():
    memory = np.full((32, 40), np.nan, bfloat16)
    memory[0, :33] = 1
    y = cubemm.grouped_linear(memory[:, :33], quantize(np.ones((2, 64, 33)), "mxfp8"), offs=[1, 32])
    assert (y[0] == 33).all()
    assert np.isnan(y[1:].astype(np.float32)).all()


GROUPS = st.tuples(
    st.integers(0, 70),
    st.integers(0, 140),
    st.integers(0, 200),
    st.sampled_from(FLOATS + FORMATS),
    st.sampled_from(FORMATS),
    st.booleans(),
    st.booleans(),
)


@settings(max_examples=150)
@given(
    st.lists(GROUPS, max_size=5),
    st.sampled_from([None, "int8", "mxfp4"]),
    st.sampled_from(cubemm.info()["available_isas"]),
)
def test_groups_that_differ_in_everything(groups, activations, isa):
    rng = np.random.default_rng(0)
    xs = [random_x(rng, (m, k), kind) for m, _, k, kind, *_ in groups]
    ws = [random_mx(rng, (n, k), fmt) for _, n, k, _, fmt, *_ in groups]
    biases = [random_x(rng, n, bfloat16) if biased else None for _, n, *_, biased, _ in groups]
    stored = [cubemm.pack(w) if group[-1] else w for w, group in zip(ws, groups, strict=True)]
    cubemm.set_max_isa(isa)
    ys = cubemm.grouped_linear(
        xs, stored, bias=biases, activations=activations, out_dtype="float32"
    )
    for y, x, w, bias in zip(ys, xs, ws, biases, strict=True):
        assert_within_contract(y, x, w, bias, activations)


def test_every_spelling_of_the_groups_agrees(rng):
    x, w = random_x(rng, (9, 64), np.float32), random_mx(rng, (3, 20, 64), "mxfp8")
    bias = random_x(rng, (3, 20), np.float32)
    bias[1] = 0
    expected = cubemm.grouped_linear(x, w, offs=[2, 5, 9], bias=bias)
    for ends in [
        (2, 5, 9),
        [np.int32(2), 5, 9],
        *(np.array([2, 5, 9], kind) for kind in ("i4", "i8", "u1", "i2", "u8", ">i4")),
        np.array([9, 0, 5, 0, 2])[::-2],
    ]:
        assert_same_bits(cubemm.grouped_linear(x, w, ends, bias=bias), expected)
    for weights in (w, list(w), cubemm.pack(w), cubemm.pack(list(w)), list(cubemm.pack(w))):
        for biases in (bias, [bias[0], None, bias[2]]):
            assert_same_bits(
                cubemm.grouped_linear(x, weights, sizes=[2, 3, 4], bias=biases), expected
            )
            parts = cubemm.grouped_linear(np.split(x, [2, 5]), weights, bias=biases)
            assert_same_bits(np.concatenate(parts), expected)


def test_outputs_may_be_columns_of_one_matrix(rng):
    x, w = random_x(rng, (9, 64), np.float32), random_mx(rng, (30, 64), "mxfp4")
    out = np.empty((9, 30), np.float32)
    cubemm.grouped_linear([x, x], [w[:7], w[7:]], out=[out[:, :7], out[:, 7:]])
    assert_same_bits(out, cubemm.linear(x, w))
