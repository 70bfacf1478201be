"""The PyTorch and checkpoint pages, the perplexity example and the benchmarks that they quote."""

import re
import runpy
import shlex
import sys

import numpy as np
import pytest
import tokenizers
import transformers

import tiny_models
from cubemm.bench import generation, neighbours
from cubemm.bench.workload import Model
from cubemm.cli import main
from pages import ROOT, blocks


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Tiny models in folders named like the Hub's, which take precedence over it."""
    monkeypatch.chdir(tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "of": 1, "the": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for folder in (
        tiny_models.save_gpt_oss(tmp_path / "openai/gpt-oss-20b"),
        tiny_models.save_dense(tmp_path / "Qwen/Qwen3-30B-A3B", "qwen3_moe"),
    ):
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


@pytest.mark.parametrize("page", ["pytorch.md", "checkpoints.md"])
def test_python_snippets(stand_ins, monkeypatch, page):
    one_rank = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in (one_rank | {"GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, str(value))
    names = {}
    exec("".join(blocks(ROOT / "docs" / page, "python")), names)
    if page == "pytorch.md":
        assert names["x"].grad.isfinite().all()
    else:
        assert names["y"].shape == (64,)


def test_commands(stand_ins):
    for name, shape in {"a": (2, 3), "b": (3, 4), "x": (5, 64)}.items():
        np.save(name, np.ones(shape, np.float32))
    for line in "".join(blocks(ROOT / "docs/checkpoints.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert np.load("y.npy").shape == (5, 64)


def test_perplexity_example_agrees_with_torchao(stand_ins, monkeypatch, capsys):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained("one-layer")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=1)
    model.save_pretrained("one-layer")
    monkeypatch.setattr(sys, "argv", ["perplexity.py", "--model", "one-layer", "--tokens", "128"])
    runpy.run_path(str(ROOT / "examples/perplexity.py"), run_name="__main__")
    differences = dict(re.findall(r"(\w+) .* (\S+)%", capsys.readouterr().out))
    assert list(differences) == ["bf16", "W8A8", "W4A16", "W4A8", "W4A4"]
    assert all(abs(float(percent)) < 1 for percent in differences.values())


def test_generation_benchmark_compares_logits(stand_ins, monkeypatch, capsys):
    options = "--checkpoint openai/gpt-oss-20b --rounds 1 --depth 5"
    options += " --contenders cubemm transformers"
    monkeypatch.setattr(sys, "argv", ["generation.py", *options.split()])
    generation.main()
    ours, theirs = (line.split() for line in capsys.readouterr().out.strip().splitlines()[-2:])
    assert (ours[0], theirs[0]) == ("cubemm", "transformers")
    assert float(theirs[-1]) == 0 < float(ours[-1]) < 0.1


def test_neighbours_benchmark_times_both_sides(monkeypatch, capsys):
    monkeypatch.setattr(neighbours, "_MODEL", Model(64, 64, 4, 2))
    monkeypatch.setattr(sys, "argv", ["neighbours.py", "--tokens", "3"])
    neighbours.main()
    tokens, *milliseconds = capsys.readouterr().out.strip().splitlines()[-1].split()
    assert (tokens, len(milliseconds)) == ("3", 4)
    assert all(float(figure) > 0 for figure in milliseconds)
