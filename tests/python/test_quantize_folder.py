"""Where `cubemm quantize` writes, and which of a model's files it carries over."""

import errno
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

import tiny_models
from checkpoint_files import contents, names_in
from cubemm.checkpoint import Checkpoint
from cubemm.torch import _quantize

OWN = {"config.json", "generation_config.json", "model.safetensors"}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    yield tiny_models.save_dense(Path("model"), "llama", {"max_shard_size": "1GB"})
    os.umask(umask)


def add_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"<html> {name}")


def mode(path):
    return os.stat(path).st_mode & 0o7777


def test_an_empty_folder_is_filled_and_not_replaced(cli, tmp_path, monkeypatch):
    os.makedirs("volume/lost+found")
    os.chmod("volume", 0o2770)
    before, outside = os.stat("volume"), os.stat(tmp_path)
    monkeypatch.chdir("volume")
    cli("quantize ../model .")
    assert set(os.listdir()) == OWN | {"lost+found"}
    assert os.path.samestat(os.stat("../volume"), before)
    assert mode(".") == 0o2770
    assert os.stat(tmp_path).st_mtime_ns == outside.st_mtime_ns  # nothing was staged beside it


def test_an_unwritable_output_fails_before_the_model_is_opened(cli, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    assert "cannot be written: Not a directory" in cli("quantize ./absent model/config.json/x", 1)
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert "new/mx cannot be written: Read-only file system" in cli("quantize ./absent new/mx", 1)
    assert os.listdir() == ["model"]


@pytest.mark.parametrize("output", ["empty", "new/and/deep"])
@pytest.mark.parametrize(("owner", "step"), [(_quantize, "save_file"), (Path, "rename")])
def test_a_signal_at_any_step_leaves_nothing(cli, tmp_path, monkeypatch, output, owner, step):
    function = getattr(owner, step)

    def then_stop(*arguments):
        monkeypatch.setattr(owner, step, function)
        function(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    os.mkdir("empty")
    before = contents(tmp_path)
    monkeypatch.setattr(owner, step, then_stop)
    cli(f"quantize model {output}", 130)
    assert contents(tmp_path) == before


def test_a_file_that_appears_in_the_output_is_not_overwritten(cli, monkeypatch):
    save_file = _quantize.save_file
    monkeypatch.setattr(
        _quantize, "save_file", lambda *a: add_files(Path("mx"), "config.json") or save_file(*a)
    )
    assert "holds config.json" in cli("quantize model mx", 1)
    assert contents(Path("mx")) == {Path("mx/config.json"): b"<html> config.json"}


def test_everything_but_other_weights_and_caches_is_carried_over(cli, model):
    kept = {"README.md", "modeling_x.py", "COPYING", "tokenizer.model.v3", "report.html"}
    kept |= {"templates/tools.jinja", "voices.pt", "audio_tokenizer/model.safetensors"}
    copies = {"pytorch_model.bin", "model.safetensors.index.json", "consolidated.safetensors"}
    copies |= {"q4.gguf", "original/model.pth", "checkpoint-500/trainer_state.json"}
    hidden = {".git/config", ".env", "__pycache__/x.pyc", "templates/.cache/x"}
    add_files(model, *kept, *copies, *hidden)
    (model / "logo.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    cli("quantize model model/first")
    left_out = json.loads(cli("quantize model model/second --json"))["left_out"]
    assert names_in(model / "second") == OWN | kept
    assert all((model / "second" / name).read_text() == f"<html> {name}" for name in kept)
    assert left_out["first"] == left_out["original"] == left_out["q4.gguf"] == "other weights"
    assert left_out["logo.png"] == "a Git LFS pointer"


def test_links_are_followed_only_inside_the_model(cli, model):
    add_files(Path(), "secret/key", "model/docs/licence.md", "model/.git/config")
    links = {"LICENSE": "docs/licence.md", "key.txt": "../secret/key", "keys": "../secret"}
    links |= {"git.txt": ".git/config", "loop": ".", "broken": "gone", "w": "model.safetensors"}
    for name, target in links.items():
        (model / name).symlink_to(target)
    os.mkfifo(model / "pipe")
    assert "Left out key.txt: a link out of the model" in cli("quantize model mx")
    assert names_in(Path("mx")) == OWN | {"LICENSE", "docs/licence.md"}
    assert not Path("mx/LICENSE").is_symlink()


def test_a_folder_of_links_to_a_model(cli, model):
    add_files(model, "tokenizer.json", "templates/tools.jinja")
    shutil.copytree(model.resolve(), "links", copy_function=os.symlink)
    cli("quantize links mx")
    assert names_in(Path("mx")) == names_in(model)


def test_nothing_is_more_open_than_its_original(cli, model):
    add_files(model, "private/notes.txt", "run.sh", "open.txt")
    modes = {".": 0o750, "private": 0o700, "private/notes.txt": 0o600, "run.sh": 0o755}
    modes |= {"model.safetensors": 0o640, "config.json": 0o600}
    for name, bits in (modes | {"open.txt": 0o4666}).items():
        (model / name).chmod(bits)
    cli("quantize model mx")
    assert {name: mode(f"mx/{name}") for name in modes} == modes
    assert mode("mx/open.txt") == 0o644


def test_the_outputs_name_is_printed_as_text(cli):
    assert r"Wrote \x1b[2J:100:: " in cli("quantize model \x1b[2J:100:")
    assert Checkpoint("\x1b[2J:100:").config["quantization_config"]
