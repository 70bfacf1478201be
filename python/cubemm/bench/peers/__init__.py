"""Other libraries' grouped products, each in a process of its own."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import cubemm
from cubemm.bench.contender import Case, Contender, time_case
from cubemm.bench.process import PeerProcess
from cubemm.bench.timing import Timing
from cubemm.bench.workload import Layer


@dataclass(frozen=True)
class Peer:
    package: str
    module: str
    """Under cubemm.bench.peers, and imported only in the peer's process."""
    contender: str
    formats: Sequence[str]

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def takes(self, layer: Layer) -> bool:
        return layer.format in self.formats


PEERS = {
    "torch": Peer("torch", "pytorch", "GroupedMm", cubemm.FORMATS),
    "llama.cpp": Peer("llama_cpp", "ggml", "LlamaCpp", ["mxfp4"]),
    "ik_llama.cpp": Peer("ik_llama_cpp", "ggml", "IkLlamaCpp", ["mxfp4"]),
}

_loaded: list[Contender] = []


def _load(name: str, layer: Layer) -> None:
    module = importlib.import_module(f"{__name__}.{PEERS[name].module}")
    _loaded.append(getattr(module, PEERS[name].contender)(layer, cubemm.get_num_threads()))


def _time_loaded(case: Case, seeds: Sequence[int]) -> Timing:
    return time_case(_loaded[0], case, seeds)


@contextmanager
def peer_process(name: str, layer: Layer) -> Iterator[Callable[[Case, Sequence[int]], Timing]]:
    with PeerProcess() as process:
        process.call(_load, name, layer)
        yield lambda case, seeds: process.call(_time_loaded, case, seeds)
