"""Other libraries' grouped products, each in a process of its own."""

import importlib
import importlib.util
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cubemm
from cubemm.bench.contender import Case, Contender, Timer, time_forms
from cubemm.bench.harness import Timing
from cubemm.bench.peers.ggml_library import GGML_TYPES, find_library
from cubemm.bench.process import PeerProcess
from cubemm.bench.tensors import WEIGHT_FORMATS
from cubemm.bench.workload import Layer

PACKAGES = {"torch": "torch", "llama.cpp": "llama_cpp", "ik_llama.cpp": "ik_llama_cpp"}
"""The peers that can be installed, and the package that each comes in."""

# Rounding activations to int8 costs under 1%, so a peer past this computes something else.
_MOST_ERROR = 0.05


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    """Under cubemm.bench.peers, and imported only in the peer's process."""
    formats: Sequence[str]
    allocates: bool
    """Whether its call allocates a bfloat16 output, or writes float32 to one that exists."""
    arguments: tuple[Any, ...] = ()
    """For the module's `contenders` and `describe`."""

    @classmethod
    def ggml(cls, name: str, path: Path) -> "Peer":
        return cls(name, "ggml", [*GGML_TYPES], allocates=False, arguments=(find_library(path),))

    @classmethod
    def installed(cls, name: str) -> "Peer":
        if name == "torch":
            return cls(name, "pytorch", WEIGHT_FORMATS, allocates=True)
        spec: Any = importlib.util.find_spec(PACKAGES[name])
        return cls.ggml(name, Path(spec.origin).parent)

    def describe(self, formats: Sequence[str]) -> str:
        """Which build it is, in its own words, and how it holds weights of these formats."""
        with PeerProcess() as process:
            try:
                return str(process.call(_call_module, self, "describe", formats))
            except BrokenExecutor:
                raise ValueError(f"{self.name} crashed; expected a build for this CPU") from None


def installed_names() -> list[str]:
    return [name for name, package in PACKAGES.items() if importlib.util.find_spec(package)]


_loaded: dict[str, Contender] = {}


def _call_module(peer: Peer, function: str, *arguments: Any) -> Any:
    module = importlib.import_module(f"{__name__}.{peer.module}")
    return getattr(module, function)(*arguments, *peer.arguments)


def _load(peer: Peer, layer: Layer) -> None:
    _loaded.update(_call_module(peer, "contenders", layer, cubemm.get_num_threads()))


def _time_loaded(name: str, case: Case, seeds: Sequence[int]) -> dict[str, Timing]:
    timings = time_forms(_loaded, case, seeds)
    for form, timing in timings.items():
        if not timing.error < _MOST_ERROR:
            raise ValueError(
                f"{name} ({form}) is {timing.error:.0e} from float64; expected under {_MOST_ERROR}"
            )
    return timings


@contextmanager
def peer_process(peer: Peer, layer: Layer) -> Iterator[Timer]:
    with PeerProcess() as process:
        process.call(_load, peer, layer)
        yield lambda case, seeds: process.call(_time_loaded, peer.name, case, seeds)
