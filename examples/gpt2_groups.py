"""GPT-2's twelve MLP up-projections as twelve uneven groups, in MXFP4 and MXFP8.

Needs PyTorch and transformers, and downloads the model (550 MB) on its first run.
"""

import torch
from transformers import AutoModel, AutoTokenizer

import cubemm

MODEL = "openai-community/gpt2"
TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. However little known the feelings or views of such a man may be "
    "on his first entering a neighbourhood, this truth is so well fixed in the minds of the "
    "surrounding families, that he is considered the rightful property of some one or other of "
    "their daughters."
)  # Jane Austen, Pride and Prejudice
SIZES = [70, 1, 33, 0, 17, 64, 5, 48, 2, 29, 11, 56]  # the tokens that each layer's group takes


def capture() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The projections' inputs [M, K], weights [12, N, K] and biases [12, N]."""
    model = AutoModel.from_pretrained(MODEL)
    projections = [block.mlp.c_fc for block in model.h]
    inputs = []
    for projection in projections:
        projection.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0][0]))
    model(**AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt"))
    return (
        torch.cat([rows[:size] for rows, size in zip(inputs, SIZES, strict=True)]),
        torch.stack([projection.weight.T for projection in projections]),  # GPT-2 stores [K, N]
        torch.stack([projection.bias for projection in projections]),
    )


def in_float64(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    groups = zip(x.split(SIZES), w, bias, strict=True)
    return torch.cat([rows.double() @ weight.double().T + b for rows, weight, b in groups])


def main() -> None:
    x, w, bias = capture()
    original = in_float64(x, w, bias)
    print("weights  activations  error / contract's bound  distance from the unquantised model")
    for weight_format in ("mxfp4", "mxfp8"):
        quantized = cubemm.quantize(w, weight_format)
        packed, b = cubemm.pack(quantized), quantized.dequantize()
        for activations in (None, weight_format):
            y = cubemm.grouped_linear(x, packed, sizes=SIZES, bias=bias, activations=activations)

            a = x if activations is None else cubemm.quantize(x, activations).dequantize()
            bound = (x.shape[1] + 1) * 2**-23 * in_float64(a.abs(), b.abs(), bias.abs())
            share = ((y - in_float64(a, b, bias)).abs() / bound).max()
            distance = (y - original).norm() / original.norm()
            print(f"{weight_format:9}{activations or 'exact':13}{share:<26.4f}{distance:.1%}")
            if not share <= 1:
                raise SystemExit("The result is outside the contract's bound.")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
