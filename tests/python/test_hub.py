"""Hub names, through the real client and a stand-in for the Hub on this machine."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import disable_progress_bars
from safetensors.torch import save_file

import tiny_models
from checkpoint_files import names_in, write_gguf
from cubemm.checkpoint import Checkpoint

COMMIT = "a" * 40
_REQUEST = re.compile(r"(?:/api/models)?/(.+?)/(revision|tree|resolve)/\w+/?([^?]*).*")


class Hub(BaseHTTPRequestHandler):
    """Serves each folder under `server.root` as a repository."""

    def do_GET(self):
        request = _REQUEST.fullmatch(self.path)
        if not request or not (folder := self.server.root / request[1]).is_dir():
            return self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        if request[2] == "resolve":
            self.server.fetched.add(request[3])
            return self.answer((folder / request[3]).read_bytes())
        tree = [
            {"type": "file", "path": name, "size": (folder / name).stat().st_size, "oid": "0"}
            for name in names_in(folder)
        ]
        details = {"id": request[1], "sha": COMMIT}
        return self.answer(json.dumps(tree if request[2] == "tree" else details).encode())

    do_HEAD = do_GET

    def answer(self, body, status=200, more_headers=()):
        self.send_response(status)
        headers = {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (headers | {"Content-Length": len(body)} | dict(more_headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "served", set()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with disable_progress_bars():
            yield server
        server.shutdown()


def publish_ggufs(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tensors = {f"w{number}": (np.ones(4, np.float32), gguf.GGMLQuantizationType.F32)}
        write_gguf(folder / name, tensors)


def test_a_name_with_no_owner(hub, cli):
    (hub.root / "tiny").mkdir(parents=True)
    save_file({"w:0": torch.eye(2)}, hub.root / "tiny/model.safetensors")
    assert "2x2 float32" in cli("matmul tiny:w:0 tiny")
    blob = Checkpoint("tiny").files[0]
    assert "is an input" in cli(f"matmul tiny tiny -o {blob}", 1)
    assert "typo does not exist here, and the Hub did not supply it" in cli("inspect typo", 1)


def test_a_repository_with_one_gguf_model(hub):
    shards = ["f32/m-00001-of-00002.gguf", "f32/m-00002-of-00002.gguf"]
    publish_ggufs(hub.root / "owner/model", *shards, "mmproj-f16.gguf")
    assert list(Checkpoint("owner/model")) == ["w0", "w1"]
    assert hub.fetched == set(shards)
    assert list(Checkpoint("owner/model", local_files_only=True)) == ["w0", "w1"]


def test_a_repository_with_several_gguf_models_needs_a_choice(hub):
    publish_ggufs(hub.root / "owner/model", "a.gguf", "b.gguf")
    with pytest.raises(ValueError, match=r"as in owner/model/a\.gguf\. The others are b\.gguf"):
        Checkpoint("owner/model")
    assert list(Checkpoint("owner/model/b.gguf")) == ["w1"]
    assert hub.fetched == {"b.gguf"}
    with pytest.raises(FileNotFoundError, match=r"has no file c\.gguf"):
        Checkpoint("owner/model/c.gguf")


def test_a_file_on_the_hub_comes_with_its_scheme(hub):
    (folder := hub.root / "owner/model").mkdir(parents=True)
    torch.save({"w": torch.ones(1)}, folder / "pytorch_model.bin")
    (folder / "config.json").write_text('{"quantization_config": {"quant_method": "gptq"}}')
    with pytest.raises(FileNotFoundError, match=r"as in owner/model/pytorch_model\.bin"):
        Checkpoint("owner/model")
    with pytest.raises(ValueError, match="unsupported quant_method"):
        Checkpoint("owner/model/pytorch_model.bin")


def test_quantize_fetches_all_of_a_model_but_its_other_weights(hub, cli):
    folder = tiny_models.save_dense(hub.root / "owner/model", "llama", {"max_shard_size": "1GB"})
    others = {"original/consolidated.00.pth", "pytorch_model.bin", ".gitattributes"}
    for name in ("modeling_x.py", "templates/tools.jinja", *others):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    cli("quantize owner/model mx")
    assert names_in(Path("mx")) == hub.fetched == names_in(folder) - others
    assert Path("mx/templates/tools.jinja").read_text() == "templates/tools.jinja"
