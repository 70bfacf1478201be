"""Finding and calling the ggml library of a llama.cpp or ik_llama.cpp build."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

_MXFP4 = 39
GGML_TYPES = {"mxfp4": _MXFP4, "gguf_mxfp4": _MXFP4, "q8_0": 8}
"""The value of ggml's type enum for each weight format that it shares with cubemm."""

# Where CMake, an installation and the Python packages put the libraries.
_FOLDERS = (".", "bin", "ggml/src", "lib", "lib64")
_INSTRUCTIONS = ("avx2", "avx_vnni", "avx512", "avx512_vnni", "neon", "dotprod", "matmul_int8")


def find_library(path: Path) -> Path:
    """llama.cpp keeps its CPU code in libggml-cpu, and ik_llama.cpp in libggml."""
    if path.is_file():
        return path.resolve()
    for pattern in ("libggml-cpu*.so", "libggml.so"):
        found = sorted({f.resolve() for folder in _FOLDERS for f in (path / folder).glob(pattern)})
        if len(found) > 1:
            names = ", ".join(map(str, found))
            raise ValueError(f"{path} has several ggml libraries; expected one of {names}")
        if found:
            return found[0]
    raise FileNotFoundError(f"{path} has no ggml library; expected a build folder or a libggml*.so")


class Library:
    """Load it only in a peer's process: builds share their symbols' names, and may crash."""

    def __init__(self, file: Path) -> None:
        self._library = ctypes.CDLL(str(file))
        self.is_ik = hasattr(self._library, "iqk_repack_tensor")
        if not self.is_ik and not hasattr(self._library, "ggml_backend_cpu_reg"):
            raise ValueError(f"{file} has no ggml CPU code; expected llama.cpp's or ik_llama.cpp's")
        if self.text("ggml_type_name", c_int(_MXFP4)) != "mxfp4":
            raise ValueError(f"{file} has no MXFP4; expected a newer build")

    def value(self, returns: Any, name: str, *arguments: Any) -> Any:
        function = getattr(self._library, name)
        function.restype = returns
        return function(*arguments)

    def call(self, name: str, *arguments: Any) -> c_void_p:
        """Of a function that returns a pointer, or nothing of interest."""
        return c_void_p(self.value(c_void_p, name, *arguments))

    def text(self, name: str, *arguments: Any) -> str:
        return bytes(self.value(c_char_p, name, *arguments) or b"").decode()

    def describe(self) -> str:
        """ik_llama.cpp's library does not know its version."""
        project = "ik_llama.cpp" if self.is_ik else "llama.cpp"
        if hasattr(self._library, "ggml_commit"):
            project += f" {self.text('ggml_commit')}"
        instructions = [
            name
            for name in _INSTRUCTIONS
            if hasattr(self._library, f"ggml_cpu_has_{name}")
            and self.value(c_int, f"ggml_cpu_has_{name}")
        ]
        return f"{project} built for {' '.join(instructions) or 'no AVX2 or NEON'}"
