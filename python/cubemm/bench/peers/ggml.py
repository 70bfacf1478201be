"""ggml_mul_mat_id, from the libraries inside llama-cpp-python and ik-llama-cpp-python."""

import ctypes
import importlib.util
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from cubemm._arrays import Array
from cubemm.bench.workload import Batch, Layer

_F32, _I32, _MXFP4 = 0, 26, 39


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _gguf_rows(layer: Layer) -> Array:
    """17-byte blocks: the scale, then element j below element j + 16."""
    rows = layer.rows()
    codes = np.stack([rows.data & 15, rows.data >> 4], -1).reshape(len(rows), -1, 2, 16)
    blocks = np.concatenate([rows.scales[..., None], codes[:, :, 0] | codes[:, :, 1] << 4], -1)
    return blocks.reshape(len(rows), -1)


class _Ggml:
    """Rounds activations to int8 whatever the case asks: it has no other mode."""

    package: str
    library: str

    def __init__(self, layer: Layer, threads: int) -> None:
        spec = importlib.util.find_spec(self.package)
        assert spec is not None
        assert spec.origin is not None
        self._library = ctypes.CDLL(str(Path(spec.origin).parent / "lib" / self.library))
        self._backend = self._call("ggml_backend_cpu_init")
        self._call("ggml_backend_cpu_set_n_threads", self._backend, c_int(threads))
        context = self._context()
        self._w = self._tensor(context, _MXFP4, layer.experts, layer.n, layer.k)
        self._call("ggml_backend_alloc_ctx_tensors_from_buft", context, self._weight_memory())
        self._copy("set", self._w, layer.by_expert(_gguf_rows(layer)).copy())
        self._graphs: dict[int, tuple[c_void_p, ...]] = {}

    def _weight_memory(self) -> c_void_p:
        return self._call("ggml_backend_cpu_buffer_type")

    def _call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self._library, name)
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def _context(self) -> c_void_p:
        return self._call("ggml_init", _InitParams(1 << 20, None, True))

    def _tensor(self, context: c_void_p, kind: int, *shape: int) -> c_void_p:
        return self._call("ggml_new_tensor_3d", context, c_int(kind), *map(c_int64, shape[::-1]))

    def _copy(self, direction: str, tensor: c_void_p, array: Array) -> None:
        data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._call(f"ggml_backend_tensor_{direction}", tensor, data, c_size_t(0), size)

    def _graph(self, batch: Batch) -> tuple[c_void_p, ...]:
        tokens = len(batch.x)
        if tokens not in self._graphs:
            context = self._context()
            x = self._tensor(context, _F32, tokens, 1, batch.layer.k)
            ids = self._tensor(context, _I32, 1, tokens, batch.layer.top_k)
            y = self._call("ggml_mul_mat_id", context, self._w, x, ids)
            graph = self._call("ggml_new_graph", context)
            self._call("ggml_build_forward_expand", graph, y)
            memory = self._call("ggml_backend_alloc_ctx_tensors", context, self._backend)
            self._call("ggml_backend_buffer_clear", memory, c_int(0))
            self._copy("set", x, batch.x.astype(np.float32))
            self._graphs[tokens] = graph, ids, y
        return self._graphs[tokens]

    def prepare(self, batch: Batch, activations: str | None) -> Callable[[], object]:
        graph, ids, _ = self._graph(batch)

        def call() -> None:
            self._copy("set", ids, batch.expert_ids)
            self._call("ggml_backend_graph_compute", self._backend, graph)

        return call

    def result(self, batch: Batch) -> Array:
        y = np.empty((batch.expert_ids.size, batch.layer.n), np.float32)
        self._copy("get", self._graph(batch)[2], y)
        return y[batch.slots_by_expert]


class LlamaCpp(_Ggml):
    package, library = "llama_cpp", "libggml-cpu.so"

    def _weight_memory(self) -> c_void_p:
        """The buffer type that repacks weights, where this build has it."""
        registry = self._call("ggml_backend_cpu_reg")
        address = self._call(
            "ggml_backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts"
        )
        extra_types = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value or 0)
        for pointer in extra_types(self._call("ggml_backend_reg_dev_get", registry, c_size_t(0))):
            if pointer is None:
                break
            name = self._call("ggml_backend_buft_name", c_void_p(pointer))
            if ctypes.cast(name, c_char_p).value == b"CPU_REPACK":
                return c_void_p(pointer)
        return super()._weight_memory()


class IkLlamaCpp(_Ggml):
    package, library = "ik_llama_cpp", "libggml.so"

    def __init__(self, layer: Layer, threads: int) -> None:
        super().__init__(layer, threads)
        self._call("iqk_repack_tensor", self._w)
