"""ggml_mul_mat_id, from any build of llama.cpp or ik_llama.cpp."""

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from cubemm._arrays import Array
from cubemm.bench.contender import Contender
from cubemm.bench.harness import Runner
from cubemm.bench.peers.ggml_library import GGML_TYPES, Library
from cubemm.bench.tensors import gguf_blocks
from cubemm.bench.workload import Batch, Layer

_F32, _I32 = 0, 26


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _gguf_weights(layer: Layer) -> Array:
    rows = layer.rows()
    return layer.by_expert(gguf_blocks(rows) if layer.format == "mxfp4" else rows.data).copy()


class _MulMatId:
    """Rounds activations to int8 whatever the case asks: it has no other mode."""

    def __init__(self, library: Library, layer: Layer, threads: int) -> None:
        self._library, self._call, self._layer = library, library.call, layer
        self._backend = self._call("ggml_backend_cpu_init")
        self._call("ggml_backend_cpu_set_n_threads", self._backend, c_int(threads))
        self._graphs: dict[int, tuple[c_void_p, ...]] = {}

    def load_as_stored(self) -> None:
        self._allocate_weights(self._call("ggml_backend_cpu_buffer_type"))
        self._copy("set", self._w, _gguf_weights(self._layer))

    def load_repacked(self) -> bool:
        """Returns whether this build has a repacked layout for these weights."""
        if self._library.is_ik:
            self.load_as_stored()
            self._call("iqk_repack_tensor", self._w)
            new_type = ctypes.cast(self._w, ctypes.POINTER(c_int)).contents  # its first field
            return new_type.value != GGML_TYPES[self._layer.format]
        registry = self._call("ggml_backend_cpu_reg")
        device = self._call("ggml_backend_reg_dev_get", registry, c_size_t(0))
        memory = self._repacking_memory(registry, device)
        if memory is None:
            return False
        self._allocate_weights(memory)
        *_, y = self._product(self._context(), tokens=1)
        if not self._library.value(c_bool, "ggml_backend_dev_supports_op", device, y):
            return False
        self._copy("set", self._w, _gguf_weights(self._layer))
        return True

    def _repacking_memory(self, registry: c_void_p, device: c_void_p) -> c_void_p | None:
        name = b"ggml_backend_dev_get_extra_bufts"
        address = self._call("ggml_backend_reg_get_proc_address", registry, name).value or 0
        for pointer in ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(device):
            if pointer is None:
                break
            if self._library.text("ggml_backend_buft_name", c_void_p(pointer)) == "CPU_REPACK":
                return c_void_p(pointer)
        return None

    def _allocate_weights(self, memory: c_void_p) -> None:
        context, layer = self._context(), self._layer
        self._w = self._tensor(context, GGML_TYPES[layer.format], layer.experts, layer.n, layer.k)
        self._call("ggml_backend_alloc_ctx_tensors_from_buft", context, memory)

    def _context(self) -> c_void_p:
        return self._call("ggml_init", _InitParams(1 << 20, None, True))

    def _tensor(self, context: c_void_p, kind: int, *shape: int) -> c_void_p:
        return self._call("ggml_new_tensor_3d", context, c_int(kind), *map(c_int64, shape[::-1]))

    def _copy(self, direction: str, tensor: c_void_p, array: Array) -> None:
        data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._call(f"ggml_backend_tensor_{direction}", tensor, data, c_size_t(0), size)

    def _product(self, context: c_void_p, tokens: int) -> tuple[c_void_p, ...]:
        x = self._tensor(context, _F32, tokens, 1, self._layer.k)
        ids = self._tensor(context, _I32, 1, tokens, self._layer.top_k)
        return x, ids, self._call("ggml_mul_mat_id", context, self._w, x, ids)

    def _graph(self, batch: Batch) -> tuple[c_void_p, ...]:
        tokens = len(batch.x)
        if tokens not in self._graphs:
            context = self._context()
            x, ids, y = self._product(context, tokens)
            graph = self._call("ggml_new_graph", context)
            self._call("ggml_build_forward_expand", graph, y)
            memory = self._call("ggml_backend_alloc_ctx_tensors", context, self._backend)
            self._call("ggml_backend_buffer_clear", memory, c_int(0))
            self._copy("set", x, batch.x.astype(np.float32))
            self._graphs[tokens] = graph, ids, y
        return self._graphs[tokens]

    def prepare(self, batch: Batch, activations: str | None) -> Runner:
        graph, ids, _ = self._graph(batch)

        def call() -> None:
            self._copy("set", ids, batch.expert_ids)
            self._call("ggml_backend_graph_compute", self._backend, graph)

        return call

    def result(self, batch: Batch) -> Array:
        y = np.empty((batch.expert_ids.size, batch.layer.n), np.float32)
        self._copy("get", self._graph(batch)[2], y)
        return y[batch.slots_by_expert]


def contenders(layer: Layer, threads: int, file: Path) -> dict[str, Contender]:
    """Both layouts, since which is faster depends on the build and on the token count."""
    library = Library(file)
    stored, repacked = (_MulMatId(library, layer, threads) for _ in range(2))
    stored.load_as_stored()
    return {"as stored": stored} | ({"repacked": repacked} if repacked.load_repacked() else {})


def describe(formats: Sequence[str], file: Path) -> str:
    notes = [Library(file).describe()]
    for format in formats:
        repacks = "repacked" in contenders(Layer(2, 256, 256, 1, format), 1, file)
        name = format.removeprefix("gguf_").upper()
        notes.append(f"{'repacks' if repacks else 'cannot repack'} {name}")
    return "; ".join(dict.fromkeys(notes))
