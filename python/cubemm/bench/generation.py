"""Load a random gpt-oss checkpoint and generate, with cubemm and with stock transformers."""

import argparse
import contextlib
import copy
import re
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import GptOssConfig, GptOssForCausalLM, Mxfp4Config

import cubemm.torch
from cubemm._tensor import BLOCK
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.harness import take_turns
from cubemm.bench.process import PeerProcess
from cubemm.checkpoint import Checkpoint
from cubemm.checkpoint._files import SINGLE
from cubemm.checkpoint._schemes import gpt_oss_scheme
from cubemm.cli.options import positive, token_count
from cubemm.cli.report import print_table

_CONTENDERS = ("cubemm", "cubemm-mmap", "transformers")
_EXPERTS = 32  # as in gpt-oss-20b; the configuration's other defaults are already that model's


@dataclass(frozen=True)
class Generation:
    """Seconds for the prompt and for a median later token: in all, and in the expert layers."""

    prompt: float
    prompt_experts: float
    decode: float
    decode_experts: float
    logits: list[float]


def write_checkpoint(folder: Path, layers: int) -> None:
    config = GptOssConfig(num_hidden_layers=layers, num_local_experts=_EXPERTS)
    with torch.device("meta"):
        shapes = {name: w.shape for name, w in GptOssForCausalLM(config).state_dict().items()}
    torch.manual_seed(0)
    tensors = {}
    for name, shape in shapes.items():
        if name.endswith("_proj"):
            blocks = (shape[0], shape[2], shape[1] // BLOCK)
            tensors[name + "_blocks"] = torch.randint(256, (*blocks, BLOCK // 2), dtype=torch.uint8)
            tensors[name + "_scales"] = torch.randint(117, 121, blocks, dtype=torch.uint8)
        elif name.endswith("norm.weight"):
            tensors[name] = torch.ones(shape, dtype=torch.bfloat16)
        else:  # large embeddings make each token choose its own experts
            spread = 4.0 if "embed" in name else 0.02
            tensors[name] = torch.empty(shape, dtype=torch.bfloat16).uniform_(-spread, spread)
    config.dtype = torch.bfloat16
    config.quantization_config = gpt_oss_scheme(["model.layers.*.self_attn", "lm_head"])
    config.save_pretrained(folder)
    save_file(tensors, folder / SINGLE, {"format": "pt"})


def _peak_bytes() -> int:
    """getrusage would count the parent's peak too."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class _Timed:
    """A model with clocks on it, in a process of its own."""

    instance: "_Timed"

    def __init__(self, contender: str, folder: Path) -> None:
        if contender == "transformers":
            widen = Mxfp4Config(dequantize=True)  # all that it can do on a CPU
            self.model = GptOssForCausalLM.from_pretrained(folder, quantization_config=widen)
        else:
            self.model = cubemm.torch.from_pretrained(folder, mmap=contender == "cubemm-mmap")
        self.step_starts: list[float] = []
        self.expert_seconds: list[float] = []
        self.model.register_forward_pre_hook(self._start_step)
        for layer in self.model.model.layers:
            layer.mlp.experts.register_forward_pre_hook(lambda *_: self._add_clock(-1))
            layer.mlp.experts.register_forward_hook(lambda *_: self._add_clock(1))

    def deepen(self, depth: int) -> None:
        """Repeats the layers, to time a model that would not fit in memory once widened."""
        layers, config = self.model.model.layers, self.model.config
        for index in range(len(layers), depth):
            original = layers[index % config.num_hidden_layers]
            shared = {id(part): part for part in (self, config, *original.parameters())}
            layers.append(copy.deepcopy(original, shared))
            layers[index].self_attn.layer_idx = index
        config.layer_types = [layer.self_attn.layer_type for layer in layers]
        config.num_hidden_layers = len(layers)

    def _start_step(self, *_: Any) -> None:
        self.step_starts.append(time.perf_counter())
        self.expert_seconds.append(0)

    def _add_clock(self, sign: int) -> None:
        self.expert_seconds[-1] += sign * time.perf_counter()

    def generate(self, prompt_tokens: int, new_tokens: int, seed: int) -> Generation:
        self.step_starts, self.expert_seconds = [], []
        torch.manual_seed(seed)
        output = self.model.generate(
            torch.randint(self.model.config.vocab_size, (1, prompt_tokens)),
            min_new_tokens=1 + new_tokens,
            max_new_tokens=1 + new_tokens,
            return_dict_in_generate=True,
            output_logits=True,
        )
        ends = [*self.step_starts[1:], time.perf_counter()]
        steps = [end - start for start, end in zip(self.step_starts, ends, strict=True)]
        prompt_experts, *decode_experts = self.expert_seconds
        logits = output.logits[0][0].tolist()
        return Generation(
            steps[0], prompt_experts, median(steps[1:]), median(decode_experts), logits
        )


def _load(contender: str, folder: Path) -> tuple[int, float]:
    """Returns the bytes that the imports took, and the seconds that loading did."""
    torch.set_num_threads(cubemm.get_num_threads())
    bare, start = _peak_bytes(), time.perf_counter()
    _Timed.instance = _Timed(contender, folder)
    return bare, time.perf_counter() - start


def _generate(depth: int, prompt_tokens: int, new_tokens: int, seed: int) -> Generation:
    _Timed.instance.deepen(depth)
    return _Timed.instance.generate(prompt_tokens, new_tokens, seed)


def _bytes_per_token(checkpoint: Checkpoint, depth: int) -> float:
    config = checkpoint.config
    active = config["num_experts_per_tok"] / config["num_local_experts"]
    repeats = depth / config["num_hidden_layers"]
    return sum(
        entry.nbytes
        * (active if ".experts." in name else 1.0)
        * (repeats if ".layers." in name else 1.0)
        for name, entry in checkpoint.entries.items()
        if "embed_tokens" not in name
    )


def compare(folder: Path, options: argparse.Namespace) -> None:
    checkpoint = Checkpoint(folder)
    size = sum(entry.nbytes for entry in checkpoint.entries.values())
    layers = checkpoint.config["num_hidden_layers"]
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(PeerProcess()) for name in options.contenders}
        loads = {name: p.call(_load, name, folder) for name, p in processes.items()}
        _compare_speed(checkpoint, processes, layers, options)
        rows = []
        for name, (bare, seconds) in loads.items():
            peak = processes[name].call(_peak_bytes)
            row = {"contender": name, "load s": f"{seconds:.1f}", "peak GB": f"{peak / 1e9:.2f}"}
            rows.append(row | {"(peak - imports) / checkpoint": f"{(peak - bare) / size:.2f}"})
        print(f"The checkpoint has {size / 1e9:.2f} GB")
        print_table(rows)
        if options.depth > layers:
            _compare_speed(checkpoint, processes, options.depth, options)


def _compare_speed(
    checkpoint: Checkpoint,
    processes: dict[str, PeerProcess],
    depth: int,
    options: argparse.Namespace,
) -> None:
    task = _generate, depth, options.prompt, options.new_tokens
    turns = {name: partial(process.call, *task) for name, process in processes.items()}
    samples: list[Ceilings] = []
    timed = take_turns(turns, range(1 + options.rounds), samples=samples)
    runs = {name: own[1:] for name, own in timed.items()}  # the first round warms up
    bandwidth = Ceilings.median_of(samples).bandwidth
    limit = _bytes_per_token(checkpoint, depth) / bandwidth
    rows = []
    for name, own in runs.items():
        row = {"contender": name}
        for figure in ("prompt", "prompt_experts", "decode", "decode_experts"):
            seconds = median(getattr(run, figure) for run in own)
            row[figure.replace("_", "\n") + " ms"] = f"{seconds * 1e3:.1f}"
        row["decode share\nof bandwidth"] = f"{limit / median(run.decode for run in own):.0%}"
        row["logits against\nthe last row"] = f"{_distance(own, runs[options.contenders[-1]]):.1e}"
        rows.append(row)
    print(f"{depth} layers; memory reads at {bandwidth / 1e9:.1f} GB/s")
    print_table(rows)


def _distance(runs: list[Generation], references: list[Generation]) -> float:
    """The median, since a near tie in a router can send one prompt to other experts."""
    ours, theirs = (torch.tensor([run.logits for run in group]) for group in (runs, references))
    return float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).median())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=positive, default=4)
    parser.add_argument(
        "--depth", type=positive, default=24, help="also time the layers repeated to this many"
    )
    parser.add_argument("--prompt", type=token_count, default=128, help="tokens")
    parser.add_argument("--new-tokens", type=token_count, default=16)
    parser.add_argument("--rounds", type=positive, default=5, help="timings to take a median of")
    parser.add_argument("--contenders", nargs="+", choices=_CONTENDERS, default=_CONTENDERS)
    parser.add_argument("--checkpoint", type=Path, help="a gpt-oss folder to use instead")
    options = parser.parse_args()
    if options.checkpoint:
        compare(options.checkpoint, options)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), options.layers)
        compare(Path(folder), options)


if __name__ == "__main__":
    main()
