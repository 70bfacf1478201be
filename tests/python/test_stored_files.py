"""What users stored with an earlier release still opens, and gives the same results.

Each folder of stored/ was written by the release of that format version. Never regenerate one.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import cubemm
import cubemm.torch

V1 = Path(__file__).parent / "stored/v1"
EXPECTED = dict(np.load(V1 / "expected.npz"))


def assert_as_stored(name, actual):
    np.testing.assert_allclose(actual, EXPECTED[name], rtol=1e-4, atol=1e-4, err_msg=name)


@torch.no_grad()
def logits(model):
    return model(torch.from_numpy(EXPECTED["tokens"])).logits


@pytest.fixture
def model():
    return cubemm.torch.from_pretrained(V1 / "checkpoint", dtype=torch.float32)


def test_pickled_weights(isa):
    weights = pickle.loads((V1 / "weights.pkl").read_bytes())
    assert set(weights) == set(EXPECTED) - {"x", "tokens", "linear", "logits"}
    for name, weight in weights.items():
        assert_as_stored(name, cubemm.grouped_linear(EXPECTED["x"], weight, sizes=[2, 3]))


def test_a_pickled_plan_and_its_simulation():
    plan, simulation = pickle.loads((V1 / "plan.pkl").read_bytes())
    assert plan.params
    assert simulation.ok


@torch.no_grad()
def test_a_saved_layer():
    layer = torch.load(V1 / "linear.pt", weights_only=False)
    assert_as_stored("linear", layer(torch.from_numpy(EXPECTED["x"])))


def test_a_saved_model():
    assert_as_stored("logits", logits(torch.load(V1 / "model.pt", weights_only=False)))


def test_a_quantised_checkpoint(model):
    assert_as_stored("logits", logits(model))


def test_a_state_dict(model):
    model.load_state_dict({name: torch.zeros_like(t) for name, t in model.state_dict().items()})
    assert not logits(model).any()
    model.load_state_dict(torch.load(V1 / "state_dict.pt"))
    assert_as_stored("logits", logits(model))
