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
from checkpoint_files import contents
from cubemm.checkpoint import Checkpoint
from cubemm.cli import main
from cubemm.torch import _quantize


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dense(tmp_path):
    return tiny_models.save_dense(tmp_path / "dense", "qwen3_moe")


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


def test_names_are_printed_as_they_are(cli, capsys):
    names = ["x:100:y", "[bold]z[/bold]", "long" * 200]
    save_file({name: torch.ones(1) for name in names}, "model.safetensors")
    assert set(names) <= set(cli("inspect .").split())
    with pytest.raises(SystemExit):
        main(["inspect", ".", "\x1b[2J"])
    assert r"unrecognized arguments: \x1b[2J" in capsys.readouterr().err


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
    np.save("huge.npy", np.full((64, 2), 1e39))
    np.save("objects.npy", np.array([None]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "b.npy").read_bytes()[:-1])
    (tmp_path / "empty.npy").touch()
    before = contents(tmp_path)
    for arguments, expected in {
        "x.npy -o y.npy": "x.npy times x.npy: ",
        "huge.npy": "huge.npy holds values beyond the range of float32",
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


@pytest.mark.parametrize(
    "source", ["m", "~/m", "m/model.safetensors.index.json", "m/model-00001-of-00002.safetensors"]
)
def test_matmul_overwrites_no_file_that_an_input_stands_for(cli, tmp_path, monkeypatch, source):
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkdir("m")
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for name, file in shards.items():
        save_file({name: torch.ones(4, 4)}, f"m/{file}")
    (tmp_path / "m/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    other = f"m/{shards['b']}"
    os.symlink(other, "soft.npy")
    os.link(other, "hard.safetensors")
    before = contents(tmp_path)
    for output in (other, "soft.npy", "hard.safetensors"):
        assert "is an input" in cli(f"matmul {source}:a {source}:a -o {output}", 1)
    assert "in place of the weights" in cli("matmul m:a m:a -o m/model.safetensors", 1)
    assert contents(tmp_path) == before


def test_matmul_keeps_the_mode_and_the_link_of_its_output(cli, operands, tmp_path):
    (tmp_path / "private").touch(0o600)
    os.symlink("private", "y.npy")
    cli("matmul x.npy b.npy -o y.npy")
    assert np.load("private").shape == (5, 3)
    assert os.stat("private").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "b", ["wide.npy", "whole.npy", "z.npz:b", "t.pt", "a:b.safetensors:dense/kernel:0"]
)
def test_matmul_takes_ordinary_files(cli, operands, b):
    x, w = operands
    np.save("wide.npy", w[0].T.astype(">f8"))
    np.save("whole.npy", w[0].T.astype(np.int64))
    np.savez("z.npz", a=x, b=w[0].T)
    torch.save(torch.nn.Parameter(torch.from_numpy(w[0].T).double()), "t.pt")
    save_file({"dense/kernel:0": torch.from_numpy(w[0].T.copy())}, "a:b.safetensors")
    cli(f"matmul x.npy {b} -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x @ w[0].T)


def test_matmul_says_when_it_rounds(capsys):
    np.save("exact.npy", [[0.5]])
    np.save("tenth.npy", [[0.1]])
    assert main(["matmul", "exact.npy", "tenth.npy", "-o", "y.npy"]) == 0
    assert capsys.readouterr().err == "cubemm: tenth.npy was rounded to float32\n"
    assert np.load("y.npy") == np.float32(0.05)


def test_matmul_keeps_an_integer_bias_exact(cli):
    np.savez("z.npz", one=np.int8([[1]]), bias=[2**30 + 1], huge=[2**31])
    cli("matmul z.npz:one z.npz:one --bias z.npz:bias -o y.npy")
    assert np.load("y.npy").tolist() == [[2**30 + 2]]
    assert "range of int32" in cli("matmul z.npz:one z.npz:one --bias z.npz:huge", 1)
