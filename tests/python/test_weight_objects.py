"""Indexing, copying and pickling MXTensor and PackedWeight."""

import copy
import pickle

import numpy as np
import pytest

import cubemm
from oracle import assert_same_bits, random_x, values_of

INDICES = np.s_[
    1,
    -1:,
    [2, 0],
    np.array([True, False, True]),
    None,
    ...,
    (),
    (1, ...),
    (1, 2),
    (None, 1, 2),
    (slice(None), 2),
    (..., slice(2), slice(None)),
    (..., 1, slice(None)),
    (..., slice(32)),
    (..., slice(32, 65)),
    (..., slice(33, 2)),
    (0, slice(1, 3), slice(64, None)),
    ([0, 2], [1, 1], slice(-37, None)),
]


@pytest.mark.parametrize("fmt", ["mxfp4", "mxfp8"])
@pytest.mark.parametrize("index", INDICES, ids=repr)
def test_indexing_means_what_it_does_in_numpy(rng, fmt, index):
    w = random_x(rng, (3, 4, 101), fmt)
    assert_same_bits(w[index].dequantize(), w.dequantize()[index])


def test_a_slice_of_k_is_a_view_that_multiplies(rng, isa):
    w, x = random_x(rng, (20, 101), "mxfp4"), random_x(rng, (3, 33), np.float32)
    part = w[:, 32:65]
    assert np.shares_memory(part.data, w.data)
    assert_same_bits(cubemm.linear(x, part), cubemm.linear(x, cubemm.pack(part).unpack()))


@pytest.mark.parametrize("index", np.s_[(..., 1), (0, 0), (..., None), (0, slice(16, 32))])
def test_an_index_cannot_split_a_block(rng, index):
    with pytest.raises(ValueError, match=r"the index along K is .*; expected a slice"):
        random_x(rng, (4, 64), "mxfp4")[index]


def test_an_mx_tensor_is_no_array(rng):
    with pytest.raises(TypeError, match="dequantize"):
        np.asarray(random_x(rng, (4, 64), "mxfp4"))


@pytest.mark.parametrize("kind", [np.float32, "mxfp4"])
@pytest.mark.parametrize("groups", np.s_[1:3, -1:, :, 4:])
def test_a_range_of_packed_groups(rng, kind, groups):
    w, x = random_x(rng, (4, 20, 70), kind), random_x(rng, (9, 70), np.float32)
    part = cubemm.pack(w)[groups]
    sizes = [2] * len(part)
    assert part.nbytes == cubemm.pack(w[groups]).nbytes
    np.testing.assert_array_equal(values_of(part.unpack()), values_of(w)[groups])
    assert_same_bits(
        cubemm.grouped_linear(x, part, sizes=sizes),
        cubemm.grouped_linear(x, w[groups], sizes=sizes),
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_packed_layer_can_be_copied_and_pickled(rng, clone):
    gate_up, down = random_x(rng, (3, 20, 33), "mxfp4"), random_x(rng, (3, 33, 10), np.float16)
    layer = cubemm.MoE(cubemm.pack(gate_up), list(cubemm.pack(down)))
    call = random_x(rng, (5, 33), np.float32), rng.integers(0, 3, (5, 2)), np.ones((5, 2), "f4")
    assert_same_bits(clone(layer)(*call), layer(*call))


def test_a_copy_of_packed_weights_takes_no_memory(rng):
    packed = cubemm.pack(random_x(rng, (4, 64), "mxfp4"))
    assert copy.copy(packed) is copy.deepcopy(packed) is packed


def test_a_packed_group_outlives_its_stack(rng):
    x, w = random_x(rng, (3, 64), np.float32), random_x(rng, (2, 5000, 64), "mxfp8")
    group = cubemm.pack(w)[1]
    cubemm.pack(random_x(rng, w.shape, "mxfp8"))  # would reuse freed memory
    assert_same_bits(cubemm.linear(x, group), cubemm.linear(x, w[1]))
