"""`cubemm bench real`, on tiny models with random weights."""

import json
import re

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import cubemm
import tiny_models
from cubemm.bench import real
from cubemm.bench.capture import capture
from cubemm.bench.layer_check import check_layer

QUICK = "--formats mxfp4 --tokens 1 40 --rounds 1"


def save_with_tokenizer(folder, model_type):
    letters = {letter: index for index, letter in enumerate("?etaoinshr")}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(letters, [], unk_token="?", fuse_unk=True)
    )
    tokenizer.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex("(?<=.{5}).+"), "")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return str(tiny_models.save_dense(folder, model_type))


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    return save_with_tokenizer(tmp_path_factory.mktemp("granite"), "granitemoe")


@pytest.fixture(autouse=True)
def evictions(monkeypatch):
    calls = []
    monkeypatch.setattr(real, "evict_caches", lambda: calls.append(None))
    return calls


@pytest.mark.parametrize("model_type", ["granitemoe", "gpt_oss"])
def test_a_captured_layer_gives_what_the_models_own_does(tmp_path, model_type):
    experts, tokens = capture(save_with_tokenizer(tmp_path, model_type), 1)[1]
    model = tiny_models.build(model_type)
    module = [m for name, m in model.named_modules() if name.endswith("experts")][1]
    tokens = tokens.stored_as("float32")
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, vars(tokens).values()))
    y = tokens.through(experts.layer(None), np.empty_like(tokens.x))()
    tiny_models.assert_close(torch.from_numpy(y), expected)
    assert check_layer(experts.stored_as("mxfp8"), tokens, None, [slice(None)]).layer < 1e-5


def test_the_random_twin_shares_only_shapes_and_routing(granite):
    experts, tokens = capture(granite, 1)[0]
    twin, twin_tokens = real.random_twin(experts, tokens)
    np.testing.assert_array_equal(twin_tokens.expert_ids, tokens.expert_ids)
    for own, other in (
        (experts.gate_up, twin.gate_up),
        (experts.down, twin.down),
        (tokens.x, twin_tokens.x),
    ):
        assert own.shape == other.shape
        assert abs(np.corrcoef(own.astype(float).ravel(), other.ravel())[0, 1]) < 0.1


def test_each_layer_is_timed_from_memory_on_several_batches(cli, granite, evictions):
    report = json.loads(cli(f"bench real --model {granite} {QUICK} --json"))
    cases = [(r["layer"], r["setting"]["activations"], r["tokens"]) for r in report["layers"]]
    assert cases == [(i, mode, n) for i in (0, 1) for mode in (None, "int8") for n in (1, 40)]
    batches = [len(result["batch_ratios"]) for result in report["layers"]]
    assert min(batches) > 1
    pairs = [4 if tokens == 1 else 2 for *_, tokens in cases]
    assert len(evictions) == 2 * np.dot(pairs, batches)
    assert [check["errors"]["matches"] for check in report["checks"]] == [True] * 4


def test_the_table_has_the_chosen_layers_and_the_worst(cli, granite):
    text = cli(f"bench real --model {granite} {QUICK} --layers 1 --inputs float32")
    assert re.findall(r"(\w+)(?: +[\d.]+x){4}", text) == ["1", "median", "worst", "batch"]
    assert "mxfp4, float32 x, int8" in text


def test_layers_in_gguf_formats_match_float64(cli, granite):
    options = "--formats q8_0 gguf_mxfp4 --layers 0 --tokens 40 --rounds 1 --json"
    checks = json.loads(cli(f"bench real --model {granite} {options}"))["checks"]
    assert [check["errors"]["matches"] for check in checks] == [True] * 4


@pytest.mark.parametrize(("owner", "name"), [(cubemm, "grouped_linear"), (cubemm.MoE, "__call__")])
def test_a_wrong_product_or_layer_fails_the_run(cli, granite, monkeypatch, owner, name):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: right(*a, **k) * np.float32(1.02))
    assert "layer 0 does not match float64" in cli(f"bench real --model {granite} {QUICK}", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layers 2 --tokens 1", "--layers has 2; expected 0 to 1"),
        ("--tokens 9999", "--tokens is 9999; expected at most the sample text's"),
        ("--model ./absent", "does not exist"),
    ],
)
def test_bad_options_are_refused_before_any_timing(cli, granite, evictions, options, message):
    assert message in cli(f"bench real --model {granite} {options}", 1)
    assert not evictions


def test_a_model_without_experts_is_refused(cli, tmp_path):
    folder = save_with_tokenizer(tmp_path, "llama")
    assert "has no expert layers" in cli(f"bench real --model {folder} --tokens 1", 1)
