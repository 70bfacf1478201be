"""The quantize, inspect and matmul commands."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from safetensors.torch import load_file, save_file

import cubemm
import tiny_models
from cubemm.checkpoint import Checkpoint
from cubemm.cli import main
from cubemm.torch import _quantize


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dense(tmp_path):
    return tiny_models.save_dense(tmp_path / "dense", "qwen3_moe")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8"])
def test_compressed_tensors_reads_what_quantize_writes(cli, dense, tmp_path, format):
    (dense / "tokenizer.json").write_text("{}")
    options = f"--format {format} --scale-rounding even --ignore layers.0.*.o_proj --json"
    errors = {
        t["name"]: t["error"] for t in json.loads(cli(f"quantize dense mx {options}"))["tensors"]
    }
    before, after = Checkpoint(dense), Checkpoint("mx")
    assert len(errors) == 2 * (4 + 3 * 4) - 1
    assert len({entry.file for entry in after.entries.values()}) > 1
    assert (tmp_path / "mx/tokenizer.json").read_text() == "{}"

    config = QuantizationConfig.model_validate(after.config["quantization_config"])
    [scheme] = config.config_groups.values()
    preset = preset_name_to_scheme(format.upper() + "A16", ["Linear"])
    assert scheme.weights.model_dump() == preset.weights.model_dump()
    compressor = BaseCompressor.get_value_from_registry(config.format)
    stored = {
        k: v for f in (tmp_path / "mx").glob("*.safetensors") for k, v in load_file(f).items()
    }
    for name, weight in before.items():
        layer = name.removesuffix(".weight")
        if name not in errors:
            assert torch.equal(stored[name], weight)
            assert weight.dim() == 1 or layer in config.ignore
            continue
        parts = {
            part: stored[f"{layer}.{part}"] for part in compressor.compression_param_names(scheme)
        }
        theirs = compressor.decompress(parts, scheme)["weight"].float()
        assert torch.equal(theirs, cubemm.quantize(weight, format, "even").dequantize())
        assert errors[name] == pytest.approx(
            float((theirs - weight).norm() / weight.float().norm()), 1e-4
        )


def test_quantize_splits_stacked_experts(cli, dense, tmp_path):
    tiny_models.save_dense(tmp_path / "stacked", "qwen3_moe", {"save_original_format": False})
    assert "model.layers.0.mlp.experts.gate_up_proj" in cli("quantize stacked a")
    cli("quantize dense b")
    a, b = Checkpoint("a"), Checkpoint("b")
    assert list(a) == list(b)
    for name in (name for name, entry in a.entries.items() if entry.is_mx):
        assert torch.equal(a[name].dequantize(), b[name].dequantize())


def test_quantize_keeps_widths_that_blocks_do_not_divide(cli, tmp_path):
    tiny_models.save_dense(tmp_path / "dense", "llama", intermediate_size=80)
    cli("quantize dense mx")
    checkpoint = Checkpoint("mx")
    assert checkpoint.entries["model.layers.0.mlp.down_proj.weight"].format == "bfloat16"
    ignored = checkpoint.config["quantization_config"]["ignore"]
    assert {"model.layers.0.mlp.down_proj", "lm_head"} <= set(ignored)


def test_quantize_refuses_and_changes_nothing(cli, dense, tmp_path):
    cli("quantize dense mx")
    (tmp_path / "link").symlink_to(dense)
    tiny_models.save_dense(tmp_path / "gpt2", "gpt2")
    tiny_models.save_dense(tmp_path / "oss", "gpt_oss")
    tiny_models.save_dense(tmp_path / "llama4", "llama4_text")
    before = contents(tmp_path)
    for output in ("dense", "link", "mx", ".", "dense/config.json"):
        assert "already exists" in cli(f"quantize dense {output}", 1)
    assert "is already mxfp4" in cli("quantize mx again", 1)
    assert "matches no linear" in cli("quantize dense new --ignore typo", 1)
    assert "nothing to quantise" in cli("quantize gpt2 new", 1)
    assert "experts of an unsupported kind" in cli("quantize llama4 new", 1)
    assert "expected mxfp4" in cli("quantize oss new --format mxfp8", 1)
    assert contents(tmp_path) == before


def test_quantize_that_fails_late_leaves_nothing(cli, dense, tmp_path):
    entry = Checkpoint(dense).entries["model.layers.1.self_attn.v_proj.weight"]
    tiny_models.edit_tensors(entry.file, lambda tensors: tensors[entry.name][3].fill_(torch.inf))
    before = contents(tmp_path)
    assert f"{entry.file.name}: {entry.name} holds NaN or infinity" in cli("quantize dense mx", 1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_quantize_leaves_nothing(cli, dense, tmp_path, monkeypatch, stop):
    def save_then_stop(*arguments):
        save_file(*arguments)
        os.kill(os.getpid(), stop)

    monkeypatch.setattr(_quantize, "save_file", save_then_stop)
    before = contents(tmp_path)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    cli("quantize dense mx", 130)
    signal.signal(signal.SIGINT, previous)
    assert contents(tmp_path) == before


def test_inspect(cli):
    scales = torch.tensor([[120, 255], [131, 127]], dtype=torch.uint8)
    tensors = {"q.weight_packed": torch.zeros(2, 32, dtype=torch.uint8), "q.weight_scale": scales}
    save_file(tensors | {"[red]\x1b[2J": torch.ones(3)}, "model.safetensors")
    table = " ".join(cli("inspect .").split())
    assert "q.weight mxfp4 2x64 68 bytes 2^-7 to 2^4, 1 NaN" in table
    assert r"[red]\x1b[2J float32 3 12 bytes" in table
    report = json.loads(cli("inspect model.safetensors --match q.* --json"))
    assert report["formats"] == {"mxfp4": {"tensors": 1, "elements": 128, "bytes": 68}}
    assert report["tensors"][0]["scales"] == {
        "least_exponent": -7,
        "greatest_exponent": 4,
        "nan": 1,
    }
    assert "no tensor that matches" in cli("inspect . --match k.*", 1)


def test_a_missing_package_names_its_extra(run_python, tmp_path):
    save_file({"w": torch.ones(1)}, tmp_path / "model.safetensors")
    program = f"""
        import sys, cubemm.cli
        sys.modules["torch"], sys.stderr = None, sys.stdout
        print(cubemm.cli.main(["inspect", {str(tmp_path)!r}]))
    """
    assert run_python(program) == "cubemm: this needs torch; pip install 'cubemm[torch]'\n1"


@pytest.fixture
def operands(rng):
    """Small integers, so that every product is exact."""
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((5, 64), (2, 3, 64)))
    np.save("x.npy", np.asfortranarray(x).astype(">f4"))
    np.save("b.npy", w[0].T)
    np.save("bias.npy", w[0, :, 0])
    mx = cubemm.quantize(torch.from_numpy(w), "mxfp4")
    tensors = {"stack.weight": mx.data, "stack.weight_scale": mx.scales}
    tensors |= {"q.weight": mx.data[0].clone(), "q.weight_scale": mx.scales[0].clone()}
    save_file(tensors | {"dense": torch.from_numpy(w[0]).bfloat16()}, "w.safetensors")
    return x, w


@pytest.mark.parametrize(
    "b",
    [
        "b.npy",
        "w.safetensors:q.weight --activations mxfp8",
        "w.safetensors:q.weight",
        "w.safetensors:dense --linear",
    ],
)
def test_matmul(cli, operands, b):
    x, w = operands
    report = json.loads(cli(f"matmul x.npy {b} --bias bias.npy -o y.npy --json"))
    assert (report["shape"], report["dtype"]) == ([5, 3], "float32")
    np.testing.assert_array_equal(np.load("y.npy"), x @ w[0].T + w[0, :, 0])


@pytest.mark.parametrize("groups", ["--offs 2 5", "--sizes 2 3"])
def test_matmul_in_groups(cli, operands, groups):
    x, w = operands
    cli(f"matmul x.npy w.safetensors:stack.weight {groups} --out-dtype bfloat16 -o y.safetensors")
    expected = torch.from_numpy(np.concatenate([x[:2] @ w[0].T, x[2:] @ w[1].T])).bfloat16()
    assert torch.equal(load_file("y.safetensors")["result"], expected)


def test_matmul_prints_without_an_output(cli, operands):
    x, w = operands
    assert str(w[0] @ w[0].T) in cli("matmul w.safetensors:dense b.npy")
    np.save("i.npy", x[:, :5].astype(np.int8))
    assert "5x5 int32" in cli("matmul i.npy i.npy")


def test_an_unset_shell_variable_is_not_an_operand(operands, capsys):
    assert main(["matmul", "x.npy", "", "--bias", "b.npy"]) == 1
    assert "an operand is empty" in capsys.readouterr().err


def test_matmul_refuses_and_changes_nothing(cli, operands, tmp_path):
    np.save("double.npy", np.ones((64, 2)))
    np.save("objects.npy", np.array([None]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "b.npy").read_bytes()[:-1])
    (tmp_path / "empty.npy").touch()
    before = contents(tmp_path)
    for arguments, expected in {
        "x.npy -o y.npy": "x.npy times x.npy: ",
        "double.npy": "float64",
        "objects.npy": "objects.npy is truncated or not",
        "short.npy": "short.npy is truncated",
        "empty.npy": "empty.npy is truncated",
        "absent.npy": "absent.npy",
        "w.safetensors": "has 3 tensors; name one",
        "w.safetensors:q.wieght": "the closest: q.weight",
        "b.npy -o ./b.npy": "is an input",
        "w.safetensors:q.weight -o w.safetensors": "is an input",
        "b.npy -o y.txt": "expected a .npy or .safetensors",
        "b.npy -o y.npy --out-dtype bfloat16": "cannot hold bfloat16",
    }.items():
        assert expected in cli(f"matmul x.npy {arguments}", 1)
    assert contents(tmp_path) == before
