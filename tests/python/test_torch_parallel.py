"""Expert parallelism: two ranks under torchrun, which runs this file, against one process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import cubemm.torch
import tiny_models
from cubemm.cli import main
from tiny_models import TOKENS, assert_close

MODELS = {"gpt_oss": {}, "qwen": {}, "qwen mapped": {"mmap": True}}


def observe(root, name, **options):
    folder = root / name.split()[0]
    model = cubemm.torch.from_pretrained(folder, dtype=torch.float32, **MODELS[name], **options)
    model(TOKENS, labels=TOKENS).loss.backward()
    seen = {
        "logits": tiny_models.logits(model),
        "gradient": model.get_input_embeddings().weight.grad,
        "generated": model.generate(TOKENS, max_new_tokens=4, do_sample=False),
        "expert bytes": sum(t.nbytes for n, t in model.state_dict().items() if ".experts." in n),
    }
    return model, seen


def run_rank(root):
    dist.init_process_group("gloo")
    results = {}
    for name in MODELS:
        model, results[name] = observe(root, name, expert_parallel=True)
    with pytest.raises(ValueError, match="different tokens"):
        model(TOKENS + dist.get_rank())
    torch.save(results, root / f"rank{dist.get_rank()}.pt")
    dist.destroy_process_group()


def test_two_ranks_match_one_process_with_half_the_experts_each(tmp_path):
    tiny_models.save_gpt_oss(tmp_path / "gpt_oss")
    dense = tiny_models.save_dense(tmp_path / "dense", "qwen3_moe")
    assert main(["quantize", str(dense), str(tmp_path / "qwen")]) == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *loopback, __file__, tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    ranks = [torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2)]
    for name in MODELS:
        _, alone = observe(tmp_path, name)
        for seen in (rank[name] for rank in ranks):
            assert_close(seen["logits"], alone["logits"])
            assert_close(seen["gradient"], alone["gradient"], 1e-4)
            assert torch.equal(seen["generated"], alone["generated"])
            assert 2 * seen["expert bytes"] == alone["expert bytes"]


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
