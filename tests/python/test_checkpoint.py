"""Each checkpoint layout against the package that defines it, and damaged checkpoints."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from checkpoint_files import write_gguf
from cubemm.checkpoint import Checkpoint
from cubemm.cli import main


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def random_scales(*shape):
    return random_bytes(*shape, low=110, high=140)


def random_fp8(*shape):
    return torch.randn(shape).mul(50).to(torch.float8_e4m3fn)


@pytest.fixture
def save(tmp_path):
    torch.manual_seed(0)

    def save(tensors, name="model.safetensors"):
        save_file(tensors, tmp_path / name)
        return tmp_path / name

    return save


def test_gpt_oss(save):
    blocks, scales = random_bytes(2, 6, 3, 16), random_scales(2, 6, 3)
    checkpoint = Checkpoint(save({"down_proj_blocks": blocks, "down_proj_scales": scales}))
    assert list(checkpoint) == ["down_proj"]
    assert checkpoint.entries["down_proj"].shape == (2, 6, 96)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    assert torch.equal(checkpoint["down_proj"].dequantize(), expected)


@pytest.mark.parametrize(
    ("preset", "format"), [("MXFP4A16", "mxfp4-pack-quantized"), ("MXFP8A16", "mxfp8-quantized")]
)
def test_compressed_tensors(save, preset, format):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    compressor = BaseCompressor.get_value_from_registry(format)
    dense = {"weight": torch.randn(6, 96), "weight_scale": 2.0 ** torch.randint(-3, 1, (6, 3))}
    stored = compressor.compress(dense, scheme)
    weight = Checkpoint(save({f"q.{name}": part for name, part in stored.items()}))["q.weight"]
    assert weight.format == format[:5]
    assert torch.equal(weight.dequantize(), compressor.decompress(stored, scheme)["weight"].float())


@pytest.mark.parametrize("kind", ["expert", "square scales"])
def test_deepseek(save, kind):
    if kind == "expert":
        data, scales = random_bytes(6, 48).view(torch.int8), random_scales(6, 3)
    else:
        data, scales = random_fp8(256, 384), random_scales(2, 3)
    scales = scales.view(torch.float8_e8m0fnu)
    weight = Checkpoint(save({"w1.weight": data, "w1.scale": scales}))["w1.weight"]
    expected = Fp8Dequantize(None)._dequantize_one(data, scales, torch.float32)
    assert torch.equal(weight.dequantize(), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float4_e2m1fn_x2], ids=["quark", "F4"])
@pytest.mark.parametrize("mmap", [False, True])
def test_literal_bytes(save, dtype, mmap):
    data = torch.tensor([[0x21, 0xC3] * 8], dtype=torch.uint8).view(dtype)
    scales = torch.tensor([[128]], dtype=torch.uint8)
    checkpoint = Checkpoint(save({"weight": data, "weight_scale": scales}), mmap=mmap)
    assert (checkpoint.entries["weight"].shape, checkpoint.entries["weight"].nbytes) == (
        (1, 32),
        17,
    )
    assert checkpoint["weight"].dequantize().tolist() == [[1, 2, 3, -4] * 8]


@pytest.mark.parametrize("order", gguf.GGUFEndian, ids=lambda order: order.name)
def test_gguf(tmp_path, rng, order):
    kinds = gguf.GGMLQuantizationType
    values = rng.standard_normal((3, 5, 96), np.float32) * 2.0 ** rng.integers(-9, 9, (3, 5, 1))
    values = values.astype(np.float32)
    tensors = {
        kind.name: (values, kind)
        for kind in (kinds.MXFP4, kinds.BF16, kinds.F16, kinds.F32, kinds.Q4_1)
    }
    checkpoint = Checkpoint(write_gguf(tmp_path / "model.gguf", tensors, order))
    expected = gguf.dequantize(gguf.quantize(values, kinds.MXFP4), kinds.MXFP4)
    np.testing.assert_array_equal(checkpoint["MXFP4"].dequantize(), expected)
    np.testing.assert_array_equal(checkpoint["BF16"], values.astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(checkpoint["F16"], values.astype(np.float16))
    assert torch.equal(torch.tensor(checkpoint["F32"]), torch.tensor(values))
    [(_, scales)] = checkpoint.scales(checkpoint.entries.values())
    np.testing.assert_array_equal(scales, checkpoint["MXFP4"].scales)
    assert checkpoint.entries["Q4_1"].shape == (3, 5, 96)
    with pytest.raises(ValueError, match="Q4_1 is Q4_1, an unsupported scheme; expected Q8_0"):
        checkpoint["Q4_1"]


def test_ordinary_parameters_with_telling_names_stay_dense(save):
    tensors = {"norm.weight": torch.ones(4), "norm.scale": torch.ones(4), "x_scales": torch.ones(2)}
    tensors["q.weight"] = torch.ones(2, 16, dtype=torch.int8)
    checkpoint = Checkpoint(save(tensors))
    assert all(torch.equal(checkpoint[name], tensor) for name, tensor in tensors.items())


@pytest.fixture
def shards(save, tmp_path):
    """A tensor whose scales are in the next shard."""
    tensors = {"q.weight_packed": random_bytes(4, 32), "q.weight_scale": random_scales(4, 2)}
    files = [
        save({name: tensor}, f"model-0000{number}-of-00002.safetensors")
        for number, (name, tensor) in enumerate(tensors.items(), 1)
    ]
    index = {"weight_map": {name: file.name for name, file in zip(tensors, files, strict=True)}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index), "utf-8-sig")
    return files


def test_shards_open_from_the_folder_the_index_or_any_one(shards, tmp_path):
    for source in (tmp_path, tmp_path / "model.safetensors.index.json", *shards):
        assert Checkpoint(source)["q.weight"].shape == (4, 64)


@pytest.fixture
def complaint(capsys):
    def complaint(source):
        assert main(["inspect", str(source)]) == 1
        printed = capsys.readouterr()
        assert printed.out == ""
        [line] = printed.err.splitlines()
        return line

    return complaint


def test_missing_shard(shards, tmp_path, complaint):
    shards[1].unlink()
    assert f"{shards[1]} is missing" in complaint(tmp_path)
    assert "q.weight_scale" in complaint(tmp_path)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert f"{shards[1]} is missing" in complaint(tmp_path)


@pytest.mark.parametrize("kept", [0, 5, 20])
def test_truncated_header(shards, tmp_path, complaint, kept):
    shards[0].write_bytes(shards[0].read_bytes()[:kept])
    assert f"{shards[0]}, which holds q.weight_packed, is truncated" in complaint(tmp_path)


@pytest.mark.parametrize(("lost", "tensor"), [(1, "c"), (16, "c"), (17, "b"), (48, "a")])
def test_truncated_tensor(save, complaint, lost, tensor):
    file = save({name: torch.ones(4) for name in "abc"})
    file.write_bytes(file.read_bytes()[:-lost])
    assert complaint(file) == f"cubemm: {file} is truncated: it ends before {tensor} does"


@pytest.mark.parametrize("kept", [0, 3, 30, -40])
def test_truncated_gguf(tmp_path, complaint, kept):
    tensors = {"w": (np.ones((8, 64), np.float32), gguf.GGMLQuantizationType.MXFP4)}
    file = write_gguf(tmp_path / "model.gguf", tensors)
    file.write_bytes(file.read_bytes()[:kept])
    assert f"{file} is truncated" in complaint(file)
    assert kept >= 0 or "w cannot be read" in complaint(file)


@pytest.mark.parametrize(
    ("weight_map", "expected"),
    [
        ({"q.weight_packed": "../model.safetensors"}, "expected a bare name"),
        ({"k.weight": "model-00001-of-00002.safetensors"}, "k.weight is missing"),
        ([], "has no weight_map"),
    ],
)
def test_wrong_index(shards, tmp_path, complaint, weight_map, expected):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert expected in complaint(tmp_path)


PACKED, SCALES = random_bytes(4, 32), random_scales(4, 2)


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        ({"q.weight_packed": PACKED}, "q.weight_packed has no scales; expected q.weight_scale"),
        ({"q.weight": random_fp8(4, 64)}, "q.weight has no scales"),
        ({"up_blocks": random_bytes(4, 2, 16)}, "up_blocks has no scales; expected up_scales"),
        ({"up_scales": SCALES}, "up_scales holds scales, but their elements are missing"),
        ({"up_blocks": PACKED, "up_scales": SCALES}, "up_blocks has shape [4, 32]; expected"),
        (
            {"q.weight_packed": PACKED, "q.weight_scale": random_scales(4, 3)},
            "q.weight_scale has shape [4, 3]; expected [4, 2]",
        ),
        (
            {"q.weight_packed": PACKED, "q.weight_scale": random_fp8(4, 4)},
            "q.weight_scale is float8_e4m3fn, an unsupported scheme",
        ),
        ({"q.qweight": PACKED.int()}, "q.qweight is int32, an unsupported scheme"),
        (
            {"q.weight": PACKED, "q.weight_scale": SCALES, "q.weight_zero_point": SCALES + 0},
            "q.weight_zero_point belongs to an unsupported scheme",
        ),
        (
            {"q.weight": torch.ones(4, 64), "q.weight_packed": PACKED, "q.weight_scale": SCALES},
            "q.weight_packed repeats q.weight",
        ),
    ],
)
def test_wrong_tensors(save, complaint, tensors, expected):
    file = save(tensors)
    assert complaint(file).startswith(f"cubemm: {file}: {expected}")


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ({"quant_method": "gptq"}, "unsupported quant_method 'gptq'"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "rotates"),
        ({"quant_method": "quark", "algo_config": [{"name": "rotation"}]}, "rotates"),
        ({"quant_method": "fp8", "sparsity_config": {"format": "sparse-bitmask"}}, "sparse"),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"g": {"format": "nvfp4"}}},
            "gives g the unsupported format 'nvfp4'",
        ),
        ("mxfp4", "is malformed"),
    ],
)
def test_unsupported_config(shards, tmp_path, complaint, scheme, expected):
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": scheme}))
    line = complaint(tmp_path)
    assert "config.json: quantization_config" in line
    assert expected in line


ROTATED = {"quant_method": "compressed-tensors", "transform_config": {"a": 1}}


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"quantization_config": ROTATED}, "quantization_config"),
        ({"compression_config": ROTATED}, "compression_config"),
        ({"text_config": {"quantization_config": ROTATED}}, "text_config.quantization_config"),
        ({"a": {"b": {"quantization_config": ROTATED}}}, "a.b.quantization_config"),
    ],
)
def test_the_scheme_is_checked_by_every_name(shards, tmp_path, complaint, config, place):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "links").mkdir()
    for shard in shards:
        (tmp_path / "links" / shard.name).symlink_to(f"../{shard.name}")
    torch.save({"w": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    names = [".", "model.safetensors.index.json", "pytorch_model.bin", *shards]
    for name in (*names, "links", f"links/{shards[0].name}"):
        assert f"config.json: {place} rotates" in complaint(tmp_path / name)


def test_the_scheme_is_checked_along_links_into_the_hubs_cache(save, tmp_path, complaint):
    snapshot = tmp_path / "snapshots/main"
    for folder in (snapshot, tmp_path / "blobs"):
        folder.mkdir(parents=True)
    save({"w": torch.ones(1)}, "blobs/1f")
    (tmp_path / "blobs/2e").write_text(json.dumps({"quantization_config": ROTATED}))
    (snapshot / "model.safetensors").symlink_to("../../blobs/1f")
    (snapshot / "config.json").symlink_to("../../blobs/2e")
    (tmp_path / "mine.safetensors").symlink_to(snapshot / "model.safetensors")
    for source in (snapshot, snapshot / "model.safetensors", tmp_path / "mine.safetensors"):
        assert "rotates" in complaint(source)


def test_a_config_that_does_not_describe_a_file_does_not_stop_it(save, tmp_path):
    (tmp_path / "config.json").write_text("// another program's")
    assert list(Checkpoint(save({"w": torch.ones(1)}))) == ["w"]
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": ROTATED}))
    np.save(tmp_path / "x.npy", np.ones(1))
    assert list(Checkpoint(tmp_path / "x.npy")) == ["x"]


def test_nothing_there(tmp_path, complaint):
    assert "has no weights" in complaint(tmp_path)
    assert "does not exist" in complaint(tmp_path / "absent")
    assert "does not exist" in complaint("folder/absent.safetensors")
