"""PyTorch's grouped_mm, on the weights widened to bfloat16."""

from collections.abc import Sequence

import ml_dtypes
import torch

from cubemm._arrays import Array
from cubemm.bench.contender import Contender
from cubemm.bench.harness import Runner
from cubemm.bench.tensors import as_tensor
from cubemm.bench.workload import Batch, Layer


class _GroupedMm:
    def __init__(self, layer: Layer, threads: int) -> None:
        torch.set_num_threads(threads)
        rows = layer.rows().dequantize().astype(ml_dtypes.bfloat16)
        self._w = as_tensor(layer.by_expert(rows).copy()).transpose(1, 2)
        self._y = torch.empty(0)

    def prepare(self, batch: Batch, activations: str | None) -> Runner:
        x, offs = as_tensor(batch.grouped_x()), torch.from_numpy(batch.ends)

        def call() -> None:
            self._y = torch.nn.functional.grouped_mm(x, self._w, offs=offs)

        call()  # oneDNN compiles a kernel for each new row count, which a server pays only once
        return call

    def result(self, batch: Batch) -> Array:
        return self._y.float().numpy()


def contenders(layer: Layer, threads: int) -> dict[str, Contender]:
    return {"bfloat16": _GroupedMm(layer, threads)}


def describe(formats: Sequence[str]) -> str:
    return f"PyTorch {torch.__version__} grouped_mm on bfloat16 weights"
