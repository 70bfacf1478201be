"""Perplexity and speed of a language model under MX recipes, beside torchao's emulation of each.

Needs cubemm[torch] and torchao, and downloads the model (270 MB) on its first run.
"""

import argparse
import copy
import math
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import cubemm.torch
from cubemm.cli.options import positive
from cubemm.cli.report import collect, print_table

RECIPES = {  # the formats of the weights and of the activations
    "bf16": (None, None),
    "W8A8": ("mxfp8", "mxfp8"),
    "W4A16": ("mxfp4", None),
    "W4A8": ("mxfp4", "mxfp8"),
    "W4A4": ("mxfp4", "mxfp4"),
}
ELEMENTS = {"mxfp8": torch.float8_e4m3fn, "mxfp4": torch.float4_e2m1fn_x2}
WINDOW = 512
PROMPT = 32


class Emulated(torch.nn.Module):
    """What torchao does on a CPU: it widens both operands on every call."""

    def __init__(self, layer: Any, weights: str, activations: str | None) -> None:
        super().__init__()
        rows = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T  # GPT-2
        self.weight = MXTensor.to_mx(rows.detach().contiguous(), ELEMENTS[weights])
        self.bias, self.activations = layer.bias, activations

    def forward(self, x: Tensor) -> Tensor:
        if self.activations:
            x = MXTensor.to_mx(x.contiguous(), ELEMENTS[self.activations]).dequantize(x.dtype)
        return torch.nn.functional.linear(x, self.weight.dequantize(x.dtype), self.bias)


def perplexity(model: Any, tokens: Tensor) -> float:
    windows = [window[None] for window in tokens.split(WINDOW) if len(window) > 1]
    counts = [window.numel() - 1 for window in windows]
    losses = [float(model(window, labels=window, use_cache=False).loss) for window in windows]
    return math.exp(sum(n * loss for n, loss in zip(counts, losses, strict=True)) / sum(counts))


def layer_milliseconds(models: list[Any], widths: dict[str, int], rows: int) -> list[float]:
    """For each model, the median time of one pass through just the converted layers."""
    inputs = [torch.randn(rows, width, dtype=torch.bfloat16) for width in widths.values()]
    times: list[list[float]] = [[] for _ in models]
    for _ in range(5):
        for model, samples in zip(models, times, strict=True):
            calls = list(zip(map(model.get_submodule, widths), inputs, strict=True))
            start = time.perf_counter()
            for layer, x in calls:
                layer(x)
            samples.append((time.perf_counter() - start) * 1e3)
    return [median(samples) for samples in times]


def compare(original: Any, recipe: str, tokens: Tensor) -> dict[str, object]:
    weights, activations = RECIPES[recipe]
    ours = cubemm.torch.convert(copy.deepcopy(original), weights, activations)
    widths = {
        name: layer.in_features
        for name, layer in ours.named_modules()
        if isinstance(layer, cubemm.torch.Linear)
    }
    theirs = copy.deepcopy(original)
    if weights:
        for name in widths:
            theirs.set_submodule(name, Emulated(theirs.get_submodule(name), weights, activations))
    ours_score, theirs_score = perplexity(ours, tokens), perplexity(theirs, tokens)
    row: dict[str, object] = {
        "recipe": recipe,
        "perplexity": f"{ours_score:.3f}",
        "reference": f"{theirs_score:.3f}",
        "difference": f"{ours_score / theirs_score - 1:+.2%}",
    }
    for label, rows in (("decode", 1), ("prompt", PROMPT)):
        ours_ms, theirs_ms = layer_milliseconds([ours, theirs], widths, rows)
        row[f"{label} ms"] = f"{ours_ms:.1f}"
        row[f"{label} speed-up"] = f"{theirs_ms / ours_ms:.1f}x"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="default: Python's language reference")
    parser.add_argument("--tokens", type=positive, default=8192, help="how many to score")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    options = parser.parse_args()
    text = options.text.read_text("utf-8-sig") if options.text else "\n".join(topics.values())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, truncation=True, max_length=options.tokens).input_ids)
    if len(tokens) < 2:
        parser.error(f"the text has {len(tokens)} tokens; expected at least 2")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    print(f"{options.model}: {len(tokens)} tokens in windows of {WINDOW}")
    print("The reference is torchao's emulation, or PyTorch itself for bf16.")
    print(f"Times are of the converted layers alone, for 1 token and for {PROMPT}.")
    rows = (compare(model, recipe, tokens) for recipe in options.recipes)
    print_table(collect(rows, len(options.recipes)))


if __name__ == "__main__":
    with torch.no_grad():
        main()
