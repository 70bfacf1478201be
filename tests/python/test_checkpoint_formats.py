"""NumPy's and PyTorch's files, unusual GGUF files, and files that are not what they are named."""

import os

import gguf
import numpy as np
import pytest
import torch

from checkpoint_files import write_gguf
from cubemm.checkpoint import Checkpoint

VALUES = np.arange(64, dtype=np.float32).reshape(2, 32)
F32 = gguf.GGMLQuantizationType.F32


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2", ">i4"])
def test_numpy_files_in_any_order(dtype, order):
    stored = VALUES.astype(dtype, order)
    np.save("w.npy", stored)
    np.savez_compressed("w.npz", w=stored)
    for checkpoint in map(Checkpoint, ("w.npy", "w.npz")):
        entry = checkpoint.entries["w"]
        assert (entry.format, entry.shape) == (stored.dtype.name, (2, 32))
        assert torch.tensor(checkpoint["w"]).tolist() == VALUES.tolist()


def test_objects_in_an_npz_are_not_unpickled():
    np.savez("z.npz", notes={"a": 1}, w=VALUES)
    np.testing.assert_array_equal(Checkpoint("z.npz")["w"], VALUES)
    with pytest.raises(ValueError, match="notes holds Python objects"):
        Checkpoint("z.npz")["notes"]


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_a_pytorch_file_with_nested_tied_and_mx_tensors():
    tied = torch.ones(3)
    model = {"a": tied, "b": tied, "q.weight": torch.full((1, 16), 0x22, dtype=torch.uint8)}
    model["q.weight_scale"] = torch.tensor([[128]], dtype=torch.uint8)
    content = {"step": 7, "model": model, "more": [torch.eye(2).to_sparse()]}
    torch.save(content, "w.pt")
    checkpoint = Checkpoint("w.pt")
    assert list(checkpoint) == ["model.a", "model.b", "model.q.weight", "more.0"]
    assert checkpoint["model.q.weight"].dequantize().tolist() == [[2] * 32]
    checkpoint["model.a"].zero_()
    assert checkpoint["model.a"].tolist() == checkpoint["model.b"].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match=r"more\.0 is sparse"):
        checkpoint["more.0"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("content", [MakesAFolder(), torch.nn.Linear(1, 1)], ids=["call", "module"])
def test_a_pytorch_file_runs_no_code(cli, content):
    torch.save(content, "w.pt")
    assert "w.pt holds objects that would run code" in cli("inspect w.pt", 1)
    assert os.listdir() == ["w.pt"]


def test_a_gguf_tensor_of_a_newer_type_leaves_the_others_readable(cli):
    write_gguf("w.gguf", dict.fromkeys(("a", "new", "z"), (VALUES, F32)))
    editor = gguf.GGUFReader("w.gguf", "r+")
    editor.tensors[1].field.parts[-2][0] = 250
    editor.data.flush()
    checkpoint = Checkpoint("w.gguf")
    np.testing.assert_array_equal(checkpoint.read(["a", "z"]), [VALUES, VALUES])
    assert "new GGUF type 250 2x32 256 bytes" in " ".join(cli("inspect w.gguf").split())
    with pytest.raises(ValueError, match="new is GGUF type 250, unknown to gguf"):
        checkpoint["new"]


def test_a_gguf_without_a_suffix():
    assert list(Checkpoint(write_gguf("sha256-1f", {"w": (VALUES, F32)}))) == ["w"]


@pytest.mark.parametrize("name", ["w.safetensors", "w.gguf", "w.npy", "w.pt", "w.index.json"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:1f\nsize 9\n",
            "a Git LFS pointer",
        ),
        ("<!DOCTYPE html>\n<html></html>", "a web page"),
    ],
)
def test_a_failed_download_is_named(cli, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert f"{name} is {cause}" in cli(f"inspect {name}", 1)


def test_other_causes_are_named(cli, tmp_path):
    np.savez("z.npz", w=VALUES)
    torch.save(torch.ones(9), "w.pt")
    for name in ("z.npz", "w.pt"):
        os.truncate(name, 100)
        assert f"{name} is truncated" in cli(f"inspect {name}", 1)
    assert "name it, as in ./w.pt" in cli("inspect .", 1)
    torch.save(torch.ones(9), "w.pt", _use_new_zipfile_serialization=False)
    assert "not in the zip format of PyTorch 1.6" in cli("inspect w.pt", 1)
    os.symlink("gone", "link")
    assert "link is a link to gone, which does not exist" in cli("inspect link", 1)
