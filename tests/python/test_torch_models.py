"""Loading and converting transformers models, against transformers' own dequantised runs."""

import copy
import re
import shutil

import peft
import pytest
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts

import cubemm
import cubemm.torch
import tiny_models
from cubemm.checkpoint import Checkpoint
from cubemm.cli import main
from cubemm.torch import FrozenWeight, Linear, convert, from_pretrained
from tiny_models import TOKENS, assert_close, dequantized, logits


def quantized(folder, model_type, format="mxfp4", **settings):
    dense = tiny_models.save_dense(folder / "dense", model_type, **settings)
    assert main(["quantize", str(dense), str(folder / "mx"), "--format", format]) == 0
    return folder / "mx"


@pytest.fixture(scope="module")
def gpt_oss(tmp_path_factory):
    return tiny_models.save_gpt_oss(tmp_path_factory.mktemp("gpt_oss"))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return quantized(tmp_path_factory.mktemp("qwen"), "qwen3_moe")


@pytest.fixture(params=["gpt_oss", "qwen"])
def folder(request):
    return request.getfixturevalue(request.param)


def frozen_weights(model):
    return {name: w for name, w in model.named_modules() if isinstance(w, FrozenWeight)}


@pytest.mark.parametrize("mmap", [False, True])
def test_logits_and_generation_match_transformers(folder, mmap):
    model, reference = from_pretrained(folder, dtype="float32", mmap=mmap), dequantized(folder)
    assert type(model) is type(reference)
    assert_close(logits(model), logits(reference))
    ours, theirs = (
        m.generate(TOKENS, max_new_tokens=6, do_sample=False) for m in (model, reference)
    )
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("mmap", [False, True])
def test_weights_keep_their_size_and_all_run_on_cubemm(folder, mmap):
    model = from_pretrained(folder, mmap=mmap)
    assert model.dtype == logits(model).dtype == torch.bfloat16
    assert not any(type(module) is torch.nn.Linear for module in model.modules())
    weights = frozen_weights(model).values()
    assert {w.packed for w in weights} == {not mmap}
    held = sum(w.nbytes for w in weights) + sum(p.nbytes for p in model.parameters())
    stored = sum(entry.nbytes for entry in Checkpoint(folder).entries.values())
    assert stored <= held <= 1.1 * stored
    difference = (logits(model) - logits(dequantized(folder))).abs()
    assert difference.median() < 0.02 * logits(model).std()


@pytest.mark.parametrize(
    ("model_type", "format"),
    [("llama", "mxfp8"), ("mixtral", "mxfp4"), ("llama", "mxfp4"), ("gpt_oss", "mxfp4")],
)
def test_quantised_checkpoints_match_transformers(tmp_path, model_type, format):
    folder = quantized(tmp_path, model_type, format)
    model = from_pretrained(folder, dtype=torch.float32)
    assert format in {w.format for w in frozen_weights(model).values()}
    assert_close(logits(model), logits(dequantized(folder)))
    original = logits(dequantized(tmp_path / "dense"))
    assert (logits(model) - original).norm() < 0.7 * original.norm()


def test_mxfp8_experts_match_compressed_tensors(tmp_path):
    """transformers takes the scales of FP8 experts for floats, so it cannot be the reference."""
    folder = quantized(tmp_path, "qwen3_moe", "mxfp8")
    compressor = BaseCompressor.get_value_from_registry("mxfp8-quantized")
    scheme = preset_name_to_scheme("MXFP8A16", ["Linear"])

    def decompress(tensors):
        for name in [name for name in tensors if name.endswith("weight_scale")]:
            weight = name.removesuffix("_scale")
            parts = {"weight": tensors[weight], "weight_scale": tensors.pop(name)}
            tensors[weight] = compressor.decompress(parts, scheme)["weight"]

    for file in folder.glob("*.safetensors"):
        tiny_models.edit_tensors(shutil.copy(file, tmp_path / "dense"), decompress)
    model = from_pretrained(folder, dtype=torch.float32)
    assert model.model.layers[0].mlp.experts.gate_up_proj.format == "mxfp8"
    assert_close(logits(model), logits(dequantized(tmp_path / "dense")))


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "gpt_oss", "qwen3_moe"])
def test_dense_checkpoints_match_transformers(tmp_path, model_type):
    folder = tiny_models.save_dense(tmp_path, model_type)
    model = from_pretrained(folder, dtype=torch.float32)
    assert isinstance(model.lm_head, Linear)
    assert {w.format for w in frozen_weights(model).values()} == {"bfloat16"}
    assert_close(logits(model), logits(dequantized(folder)))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_fused_attention_with_padding_a_cache_and_a_window(gpt_oss, cache):
    model, reference = from_pretrained(gpt_oss, dtype="float32"), dequantized(gpt_oss)
    mask = torch.arange(9) >= torch.tensor([[0], [6]])
    options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    ours, theirs = (
        m.generate(TOKENS, attention_mask=mask, cache_implementation=cache, **options).logits
        for m in (model, reference)
    )
    assert model.config._attn_implementation != reference.config._attn_implementation
    assert_close(torch.stack(ours), torch.stack(theirs))


@torch.no_grad()
def test_attention_weights_are_there_on_request(gpt_oss):
    expected = dequantized(gpt_oss)(TOKENS, output_attentions=True).attentions[1]
    asked = from_pretrained(gpt_oss, dtype="float32")(TOKENS, output_attentions=True)
    configured = from_pretrained(gpt_oss, dtype="float32", output_attentions=True)(TOKENS)
    for output in (asked, configured):
        assert_close(output.attentions[1], expected)


def test_a_packed_model_no_longer_reads_its_files(gpt_oss, tmp_path):
    model = from_pretrained(shutil.copytree(gpt_oss, tmp_path / "copy"))
    before = logits(model)
    with (tmp_path / "copy/model.safetensors").open("r+b") as file:
        file.write(bytes((gpt_oss / "model.safetensors").stat().st_size))
    assert torch.equal(logits(model), before)


def test_a_loaded_model_under_autocast(gpt_oss):
    model = from_pretrained(gpt_oss, dtype="float32")
    with torch.autocast("cpu"):
        narrow = logits(model)
    assert narrow.dtype == torch.bfloat16
    assert (narrow - logits(model)).abs().median() < 0.02 * narrow.std()


def test_deepseek_v4_matches_transformers(tmp_path):
    folder = tiny_models.save_deepseek_v4(tmp_path)
    with pytest.warns(UserWarning, match="wo_a.weight is widened"):
        model = from_pretrained(folder, dtype=torch.float32)
    assert {w.format for w in frozen_weights(model).values()} == {"mxfp4", "mxfp8", "bfloat16"}
    assert_close(logits(model), logits(dequantized(folder)), 1e-4)


def test_quark_names(qwen, tmp_path):
    def rename(tensors):
        for name in list(tensors):
            tensors[name.removesuffix("_packed")] = tensors.pop(name)

    for file in shutil.copytree(qwen, tmp_path, dirs_exist_ok=True).glob("*.safetensors"):
        tiny_models.edit_tensors(file, rename)
    (tmp_path / "model.safetensors.index.json").unlink()
    tiny_models.edit_config(tmp_path, quantization_config={"quant_method": "quark"})
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(from_pretrained(qwen)))


def test_options(qwen, tmp_path):
    shutil.copytree(qwen, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": 3}')
    model = from_pretrained(tmp_path, activations="int8", attn_implementation="eager")
    assert model.generate(TOKENS).shape == (2, 12)
    assert model.config._attn_implementation == "eager"
    assert (model.model.layers[0].mlp.experts.activations, model.lm_head.activations) == (
        "int8",
        None,
    )
    with pytest.raises(TypeError, match="cubemm quantize"):
        model.save_pretrained(tmp_path / "again")
    with pytest.raises(TypeError, match="device is unknown"):
        from_pretrained(qwen, device="cuda")
    with pytest.raises(ValueError, match="device_map is 'cuda'"):
        from_pretrained(qwen, device_map="cuda")
    with pytest.raises(ValueError, match=r"dtype is torch\.int8"):
        from_pretrained(qwen, dtype=torch.int8)
    with pytest.raises(ValueError, match="no process group"):
        from_pretrained(qwen, expert_parallel=True)


def test_a_hub_name_with_the_options_of_a_model_card(qwen, tmp_path):
    cached = tmp_path / "models--owner--model"
    shutil.copytree(qwen, cached / "snapshots" / ("a" * 40))
    options = {"revision": "a" * 40, "cache_dir": tmp_path, "local_files_only": True}
    model = from_pretrained("owner/model", torch_dtype="auto", device_map="auto", **options)
    assert torch.equal(logits(model), logits(from_pretrained(qwen)))


def test_tying_again_leaves_a_frozen_head_alone(tmp_path):
    loaded = from_pretrained(tiny_models.save_dense(tmp_path, "llama"))
    for model in (loaded, convert(tiny_models.build("llama"), ignore=[])):
        before = logits(model)
        model.tie_weights()  # as evaluation harnesses do
        assert torch.equal(logits(model), before)
    dense_head = convert(tiny_models.build("llama"))
    assert dense_head.all_tied_weights_keys == {"lm_head.weight": "model.embed_tokens.weight"}


def without(*prefixes):
    return lambda tensors: [
        tensors.pop(name) for name in list(tensors) if name.startswith(prefixes)
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (without("model.layers.1.mlp.experts.2.up"), r"safetensors: .* up_proj for expert 2"),
        (
            without("model.layers.1.mlp.experts"),
            "model.layers.1.mlp.experts.gate_up_proj is missing",
        ),
        (without("model.norm"), "model.norm.weight is missing"),
        ({"moe_intermediate_size": 64}, r"safetensors: .*_proj.weight has shape .* implies"),
        ({"num_local_experts": 3}, r"safetensors: .*mlp.gate.weight has shape \[4, 64\]"),
        ({"model_type": "novel"}, "config.json: model_type is 'novel'"),
        ({"hidden_act": "SILU"}, "config.json does not .* 'SILU' is unknown"),
        ({"hidden_size": "wide"}, "config.json does not describe a qwen3_moe model"),
    ],
)
def test_checkpoints_that_do_not_fit_their_model(qwen, tmp_path, change, expected):
    shutil.copytree(qwen, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors.index.json").unlink()
    if isinstance(change, dict):
        tiny_models.edit_config(tmp_path, **change)
    else:
        for file in tmp_path.glob("*.safetensors"):
            tiny_models.edit_tensors(file, change)
    with pytest.raises(ValueError, match=expected):
        from_pretrained(tmp_path)


def test_lora_gradients_match_transformers(folder):
    gradients = []
    for model in (from_pretrained(folder, dtype=torch.float32), dequantized(folder)):
        torch.manual_seed(0)
        adapters = peft.LoraConfig(
            r=4, target_modules=["q_proj", "o_proj"], init_lora_weights=False
        )
        model = peft.get_peft_model(model, adapters)
        model(TOKENS, labels=TOKENS).loss.backward()
        gradients.append({name: p.grad for name, p in model.named_parameters() if p.requires_grad})
    ours, theirs = gradients
    assert len(ours) == len(theirs) == 8
    for name, expected in theirs.items():
        assert_close(ours[name], expected, 1e-4)


def test_routers_run_on_cubemm_and_stay_trainable(folder, monkeypatch):
    model, reference = from_pretrained(folder, dtype=torch.float32), dequantized(folder)
    [name] = (n for n, _ in model.named_parameters() if re.search(r"1.mlp.\w+.weight", n))
    for trained in (model, reference):
        trained(TOKENS, labels=TOKENS).loss.backward()
    assert_close(model.get_parameter(name).grad, reference.get_parameter(name).grad, 1e-4)
    assert type(model.state_dict()[name]) is torch.Tensor
    weights, linear = [], cubemm.linear
    monkeypatch.setattr(cubemm, "linear", lambda *a, **k: weights.append(a[1]) or linear(*a, **k))
    assert torch.equal(logits(model), logits(copy.deepcopy(model)))
    assert any(weight is model.get_parameter(name) for weight in weights)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_loaded_model_compiles_whole(gpt_oss, gradients):
    model = from_pretrained(gpt_oss, dtype=torch.float32)
    with torch.set_grad_enabled(gradients):
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_close(compiled(TOKENS, use_cache=False).logits, logits(model))


def rounded_copy(model, format):
    """What `convert` should compute, by rounding the weights of a dense model."""
    model = copy.deepcopy(model)
    for name, parameter in model.named_parameters():
        is_layer = "proj" in name or ".c_" in name
        if is_layer and not name.endswith("bias"):
            transposed = model.config.model_type == "gpt2" or (
                model.config.model_type == "gpt_oss" and parameter.dim() == 3
            )
            rows = parameter.data.mT if transposed else parameter.data
            rows.copy_(cubemm.quantize(rows, format).dequantize())
    return model


def test_experts_stored_as_one_named_weight(tmp_path):
    model = from_pretrained(quantized(tmp_path, "granitemoe"), dtype=torch.float32)
    assert_close(logits(model), logits(rounded_copy(tiny_models.build("granitemoe"), "mxfp4")))


@pytest.mark.parametrize("format", ["mxfp4", "mxint8", None])
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_oss", "qwen3_moe"])
def test_convert(model_type, format):
    model = tiny_models.build(model_type)
    expected = logits(rounded_copy(model, format) if format else model)
    assert convert(model, format) is model
    assert type(model.lm_head) is torch.nn.Linear
    assert_close(logits(model), expected)
    assert torch.equal(logits(copy.deepcopy(model)), logits(model))


@pytest.mark.parametrize("model_type", ["gpt_oss", "qwen3_moe"])
def test_convert_rounds_the_experts_inputs_with_and_without_gradients(model_type):
    x, ids, weights = torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    exact, rounded = (
        convert(tiny_models.build(model_type), "mxfp4", activations).model.layers[0].mlp.experts
        for activations in (None, "mxfp4")
    )
    with torch.no_grad():
        fused = rounded(x, ids, weights)
        assert 0.05 < (fused - exact(x, ids, weights)).norm() / fused.norm() < 0.5
    assert_close(rounded(x.requires_grad_(), ids, weights), fused)


def test_convert_plain_modules():
    shared = torch.nn.Linear(32, 32)
    model = convert(torch.nn.Sequential(shared, torch.nn.Linear(32, 32), shared), ignore="1")
    assert [type(layer) for layer in model] == [Linear, torch.nn.Linear, Linear]
    assert isinstance(convert(shared), Linear)


def test_convert_refuses_before_changing_anything():
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32).double())
    with pytest.raises(TypeError, match=r"1.weight is torch.float64"):
        convert(model)
    with pytest.raises(ValueError, match="'fp4'; expected one of"):
        convert(model, "fp4")
    with pytest.raises(ValueError, match="no linear or expert layer"):
        convert(model, ignore=["*"])
    assert {type(layer) for layer in model} == {torch.nn.Linear}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("gpt_oss", {}), ("qwen3_moe", {}), ("qwen3_moe", {"hidden_act": "gelu"})],
)
def test_the_experts_back_end_trains_like_transformers(tmp_path, model_type, settings):
    tiny_models.build(model_type, **settings).save_pretrained(tmp_path)
    ours, theirs = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation=name)
        for name in ("cubemm", "eager")
    )
    assert_close(logits(ours), logits(theirs))
    for model in (ours, theirs):
        model(TOKENS, labels=TOKENS).loss.backward()
    for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(actual.grad, expected.grad, 1e-4)


@pytest.fixture
def fused_only(monkeypatch):
    monkeypatch.setattr("cubemm.torch._experts._sum_in_steps", None)


@pytest.mark.usefixtures("fused_only")
@pytest.mark.parametrize(
    "function", ["gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_accurate", "relu2"]
)
@torch.no_grad()
def test_geglu_and_squared_relu_experts_are_fused(function):
    if function == "relu2":
        config = transformers.NemotronHConfig(hidden_size=64, moe_intermediate_size=40)
        experts = NemotronHExperts(config)
        for parameter in experts.parameters():
            parameter.normal_(std=0.1)
    else:
        experts = tiny_models.build("qwen3_moe", hidden_act=function).model.layers[0].mlp.experts
    call = 3 * torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    expected = experts(*call)
    assert_close(convert(experts, None)(*call), expected)


@pytest.mark.usefixtures("fused_only")
@torch.no_grad()
def test_mapped_experts_with_gate_and_up_apart_are_fused(qwen):
    mapped, merged = (
        from_pretrained(qwen, mmap=mmap).model.layers[0].mlp.experts for mmap in (True, False)
    )
    assert isinstance(mapped.gate_up_proj, torch.nn.ModuleList)
    call = torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    for experts in (mapped, torch.compile(mapped, fullgraph=True, backend="aot_eager")):
        assert torch.equal(experts(*call), merged(*call))


@pytest.mark.parametrize("gradients", [False, True])
def test_skipped_repeated_and_negative_ids(gradients):
    model = tiny_models.build("gpt_oss")
    reference = copy.deepcopy(model).model.layers[0].mlp.experts
    experts = convert(model, None).model.layers[0].mlp.experts
    x, weights = torch.randn(3, 64), torch.rand(3, 2)
    ids = torch.tensor([[1, 1], [4, 0], [9, 4]])
    expected = reference(x, ids.clamp(max=3), weights * (ids < 4))
    with torch.set_grad_enabled(gradients):
        assert_close(experts(x, ids, weights), expected)
        with pytest.raises((ValueError, RuntimeError), match="expected"):
            experts(x, -ids, weights)
