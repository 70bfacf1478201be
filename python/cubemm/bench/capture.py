"""Runs a transformers model once, and keeps what each of its expert layers was given."""

from importlib.resources import files
from typing import Any

import torch
import transformers

import cubemm
from cubemm._arrays import Array, to_numpy
from cubemm.bench.experts import Experts, Tokens
from cubemm.checkpoint._hub import locate
from cubemm.torch._experts import _fused_gate, _rows, is_experts


def capture(model_name: str, least_tokens: int) -> list[tuple[Experts, Tokens]]:
    """Each expert layer of the model in bfloat16, with its input on the sample text."""
    transformers.logging.disable_progress_bar()
    folder = locate(model_name)
    text = files("cubemm.bench").joinpath("sample.txt").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    if least_tokens > ids.numel():
        raise ValueError(
            f"--tokens is {least_tokens}; expected at most the sample text's {ids.numel()}"
        )
    torch.set_num_threads(cubemm.get_num_threads())
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    layers = {module: _experts_of(module) for module in model.modules() if is_experts(module)}
    if not layers:
        raise ValueError(f"{model_name} has no expert layers; expected a mixture-of-experts model")
    captured = []

    def keep(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        x, expert_ids, weights = *arguments, *keywords.values()
        tokens = Tokens(_array(x.clone()), _array(expert_ids), _array(weights.float()))
        captured.append((layers[module], tokens))

    for module in layers:
        module.register_forward_pre_hook(keep, with_kwargs=True)
    with torch.no_grad():
        model.base_model(ids)
    return captured


def _array(tensor: Any) -> Array:
    return to_numpy(tensor.detach())


def _experts_of(module: Any) -> Experts:
    gate = _fused_gate(module)
    if gate is None:
        raise ValueError(
            f"{type(module).__name__} has a gate that MoE lacks; expected SwiGLU or gpt-oss's"
        )
    gate_up, down = (_array(_rows(module, w)) for w in (module.gate_up_proj, module.down_proj))
    biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else ()
    return Experts(gate_up, down, *gate, *(_array(bias.float()) for bias in biases))
