"""Small random transformers models and their checkpoints."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENS = torch.tensor([[5, 17, 3, 99, 42, 8, 64, 1, 23], [7, 7, 120, 31, 2, 90, 11, 56, 4]])

_SHARED = {
    "vocab_size": 128,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
}
_EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}
_SETTINGS = {
    # Square, as the real one's down projection is, so that a missed transpose changes no shape.
    "gpt_oss": _EXPERTS | {"intermediate_size": 64, "sliding_window": 4, "swiglu_limit": 1.5},
    "qwen3_moe": {"num_experts_per_tok": 2, "num_experts": 4, "moe_intermediate_size": 96},
    "mixtral": _EXPERTS | {"intermediate_size": 96},
    "deepseek_v4": {"num_experts_per_tok": 2, "n_routed_experts": 4, "swiglu_limit": 1.5}
    | {"num_key_value_heads": 1, "o_groups": 2, "index_n_heads": 2}
    | dict.fromkeys(("hidden_size", "moe_intermediate_size", "head_dim", "index_head_dim"), 128)
    | dict.fromkeys(("q_lora_rank", "o_lora_rank"), 128),
    "granitemoe": _EXPERTS | {"intermediate_size": 96},
    "llama4_text": _EXPERTS | {"intermediate_size": 96, "intermediate_size_mlp": 96},
    "llama": {"intermediate_size": 96, "tie_word_embeddings": True, "attention_bias": True},
}


def build(model_type, **settings):
    """In float32, holding only values that bfloat16 has, with no bias left at zero."""
    torch.manual_seed(0)
    settings = _SHARED | _SETTINGS.get(model_type, {}) | settings
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
        parameter.data.copy_(parameter.bfloat16())
    return model


def save_dense(folder, model_type, save_options=None, **settings):
    model = build(model_type, **settings).bfloat16()
    model.save_pretrained(folder, **{"max_shard_size": "150KB"} | (save_options or {}))
    return folder


def save_gpt_oss(folder):
    """Random bytes in the released layout, made without cubemm."""
    build("gpt_oss").bfloat16().save_pretrained(folder)

    def to_blocks(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, k, n = tensors.pop(name).shape
            blocks = (experts, n, k // 32)
            tensors[name + "_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            tensors[name + "_scales"] = torch.randint(120, 124, blocks, dtype=torch.uint8)

    edit_tensors(folder / "model.safetensors", to_blocks)
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    edit_config(
        folder, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": kept}
    )
    return folder


def save_deepseek_v4(folder):
    """FP4 experts, and FP8 attention with a scale for each 128 x 128 square."""
    build("deepseek_v4").bfloat16().save_pretrained(folder)

    def quantize(tensors):
        for name, weight in list(tensors.items()):
            if ".experts." in name:
                tensors[name] = torch.randint(-128, 128, (128, 64), dtype=torch.int8)
                shape = (128, 4)
            elif name.endswith(("wq_a.weight", "wq_b.weight", "wo_a.weight", "wo_b.weight")):
                tensors[name] = (weight * 64).to(torch.float8_e4m3fn)
                shape = [extent // 128 for extent in weight.shape]
            else:
                continue
            scales = torch.randint(120, 123, shape, dtype=torch.uint8)
            tensors[name.removesuffix("weight") + "scale"] = scales.view(torch.float8_e8m0fnu)

    edit_tensors(folder / "model.safetensors", quantize)
    scheme = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    edit_config(folder, expert_dtype="fp4", quantization_config=scheme)
    return folder


def edit_tensors(file, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    change(tensors)
    save_file(tensors, file, {"format": "pt"})


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def dequantized(folder):
    """transformers' own run of a checkpoint, in float32."""
    method = json.loads((folder / "config.json").read_text()).get("quantization_config", {})
    configs = {
        "mxfp4": transformers.Mxfp4Config,
        "compressed-tensors": transformers.CompressedTensorsConfig,
        "fp8": transformers.FineGrainedFP8Config,
    }
    options = {}
    if method:
        options["quantization_config"] = configs[method["quant_method"]](dequantize=True)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not report["missing_keys"]
    return model.float()


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


def assert_close(actual, expected, tolerance=1e-5):
    """Element by element, relative to the largest."""
    atol = tolerance * float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=atol)
