"""Small models, and llama.cpp's tools with and without the plug-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

BUILD = Path(__file__).parents[2] / "build/llama"
SOURCE = Path(os.environ.get("LLAMA_CPP", BUILD / "source/vendor/llama.cpp"))


class Llama:
    def __init__(self, **environment):
        inherited = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
        self.environment = inherited | environment

    def command(self, tool, *arguments):
        return [BUILD / "bin" / tool, *map(str, arguments)]

    def run(self, tool, *arguments):
        done = subprocess.run(
            self.command(tool, *arguments),
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done


@pytest.fixture(scope="session")
def stock():
    return Llama()


@pytest.fixture(scope="session")
def plugged():
    """Makes a runner with the plug-in, and with any other environment variables."""
    return lambda **more: Llama(GGML_BACKEND_PATH=str(BUILD / "libggml-cubemm.so"), **more)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """A real model, in Q8_0."""
    patterns = ["*.json", "*.safetensors", "merges.txt"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
    path = tmp_path_factory.mktemp("models") / "chat.gguf"
    convert = [sys.executable, SOURCE / "convert_hf_to_gguf.py", folder, "--outtype", "q8_0"]
    subprocess.run([*convert, "--outfile", path], check=True, capture_output=True)
    return path
