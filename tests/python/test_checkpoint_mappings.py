"""Reading costs the same for each tensor, however many there are, and reads stay independent."""

import collections
import copy
import os
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import tiny_models
from cubemm.checkpoint import Checkpoint, _checkpoint, _files, _safetensors
from cubemm.torch import from_pretrained

SHARDS, TENSORS = 4, 50


@pytest.fixture
def count_calls(monkeypatch):
    """Counts the calls of a module's function, by their first argument."""

    def count_calls(module, name):
        calls, function = collections.Counter(), getattr(module, name)

        def counted(first, *rest, **options):
            calls[first] += 1
            return function(first, *rest, **options)

        monkeypatch.setattr(module, name, counted)
        return calls

    return count_calls


@pytest.fixture
def folder(tmp_path):
    for shard in range(SHARDS):
        tensors = {f"w.{n}": torch.full((3,), n) for n in range(shard, SHARDS * TENSORS, SHARDS)}
        save_file(tensors, tmp_path / f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors")
    return tmp_path


def mappings_in(folder):
    return Path("/proc/self/maps").read_text().count(str(folder))


@pytest.mark.parametrize("mmap", [True, False])
def test_each_shard_is_opened_once_and_mapped_at_most_once(folder, count_calls, mmap):
    opens = count_calls(_safetensors, "safe_open")
    listings = count_calls(_files, "_with_other_shards")
    descriptors = len(os.listdir("/proc/self/fd"))
    checkpoint = Checkpoint(folder, mmap=mmap)
    passes = [list(checkpoint.values()) for _ in range(3)]
    for tensors in passes:
        assert [tensor.tolist() for tensor in tensors] == [[n] * 3 for n in range(SHARDS * TENSORS)]
    assert list(opens.values()) == [1] * SHARDS
    assert listings.total() == 1
    assert mappings_in(folder) == (SHARDS if mmap else 0)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    del checkpoint, passes, tensors
    assert mappings_in(folder) == 0


def test_asking_for_an_absent_name_searches_nothing(folder, count_calls):
    searches = count_calls(_checkpoint, "_closest")
    assert Checkpoint(folder).get("absent", 7) == 7
    assert not searches


@pytest.mark.parametrize("mmap", [True, False])
def test_a_write_to_a_result_changes_no_other(folder, mmap):
    checkpoint = Checkpoint(folder, mmap=mmap)
    first, second = checkpoint.read(["w.5", "w.5"])
    first += 1
    second += 2
    assert [t[0] for t in (first, second, checkpoint["w.5"], checkpoint["w.9"])] == [6, 7, 5, 9]
    for other in (copy.deepcopy(checkpoint), pickle.loads(pickle.dumps(checkpoint))):
        assert other["w.5"][0] == 5


def test_copies_hold_the_same_bytes_in_every_type(tmp_path):
    noise = torch.randint(2, (2, 24), dtype=torch.uint8)
    tensors = {
        name: noise.clone().view(getattr(torch, name)) for name, _ in _safetensors._TYPES.values()
    }
    tensors |= {"empty": torch.ones(0, 3), "scalar": torch.tensor(2.0)}
    save_file(tensors, tmp_path / "model.safetensors")
    copies = Checkpoint(tmp_path, mmap=False)
    for name, tensor in tensors.items():
        assert (copies[name].dtype, copies[name].shape) == (tensor.dtype, tensor.shape)
        assert bytes(copies[name].untyped_storage()) == bytes(tensor.untyped_storage())


def test_a_file_that_was_replaced_is_not_misread(tmp_path):
    save_file({"w": torch.ones(2)}, tmp_path / "model.safetensors")
    checkpoint = Checkpoint(tmp_path, mmap=False)
    save_file({"a": torch.zeros(9), "w": torch.ones(2)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="has changed since it was opened"):
        checkpoint["w"]


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_loading_a_model_opens_no_shard_for_each_layer(tmp_path, count_calls, model_type):
    shards = list(tiny_models.save_dense(tmp_path, model_type).glob("*.safetensors"))
    opens = count_calls(_safetensors, "safe_open")
    model = from_pretrained(tmp_path, dtype="float32", mmap=True)
    assert opens == dict.fromkeys(shards, 1)
    assert mappings_in(tmp_path) == len(shards)
    opens.clear()
    packed = from_pretrained(tmp_path, dtype="float32")
    tiny_models.assert_close(tiny_models.logits(packed), tiny_models.logits(model))
    assert max(opens.values()) == 2  # once to list it, and once for the parameters


def test_inspect_and_quantize_map_nothing(tmp_path, cli, monkeypatch):
    dense = tiny_models.save_dense(tmp_path / "dense", "qwen3_moe")
    backends, safe_open = [], _safetensors.safe_open
    monkeypatch.setattr(
        _safetensors,
        "safe_open",
        lambda *arguments, backend: (
            backends.append(backend) or safe_open(*arguments, backend=backend)
        ),
    )
    cli(f"quantize {dense} {tmp_path}/mx")
    backends_before = len(backends)
    cli(f"inspect {tmp_path}/mx")
    assert len(backends) - backends_before == len(list(tmp_path.glob("mx/*.safetensors")))
    assert set(backends) == {"pread"}
