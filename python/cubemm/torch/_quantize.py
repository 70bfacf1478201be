"""Rewriting a dense transformers checkpoint with MX weights, one shard at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

import cubemm
from cubemm._tensor import BLOCK
from cubemm.checkpoint import Checkpoint, Entry
from cubemm.checkpoint._files import CONFIG, INDEX, SINGLE, create_like, write_json
from cubemm.checkpoint._schemes import compressed_tensors_scheme, gpt_oss_scheme
from cubemm.torch._frozen import FLOATS, row_slabs
from cubemm.torch._plan import Plan, Source


@dataclass(frozen=True)
class Quantized:
    name: str
    shape: tuple[int, ...]
    error: float
    """The norm of the difference over the norm of the weight."""


class Quantizer:
    """Writes compressed-tensors' layout, or for gpt-oss the one that its readers expect."""

    def __init__(
        self, checkpoint: Checkpoint, format: str, scale_rounding: str, ignore: Sequence[str]
    ) -> None:
        for entry in checkpoint.entries.values():
            if entry.is_mx:
                raise entry.error(f"is already {entry.format}; expected a dense checkpoint")
        self._checkpoint, self._format, self._rounding = checkpoint, format, scale_rounding
        self._plan = Plan(checkpoint)
        self._is_gpt_oss = self._plan.config.model_type == "gpt_oss"
        if self._is_gpt_oss and format != "mxfp4":
            raise ValueError(f"the format is {format}; expected mxfp4, the only one gpt-oss has")
        for name, target in self._plan.targets.items():
            entry = checkpoint.entries[name]
            if ".experts." in target and len(entry.shape) == 3 and target not in self._plan.slots:
                raise entry.error("holds experts of an unsupported kind, with no back end for them")
        chosen = [s for s in self._plan.sources.values() if self._is_chosen(s, ignore)]
        if not chosen:
            raise ValueError(
                f"{checkpoint.path} has nothing to quantise; expected Linear or expert layers "
                f"whose input width is a multiple of {BLOCK}"
            )
        self._sources = {entry.name: source for source in chosen for entry in source.entries}

    def _is_chosen(self, source: Source, ignore: Sequence[str]) -> bool:
        slot, tied = source.slot, self._plan.tied
        if slot.matches(ignore) or slot.shape[-1] % BLOCK or slot.name in (*tied, *tied.values()):
            return False
        return slot.is_experts if self._is_gpt_oss else slot.is_experts or not slot.is_transposed

    def has_module(self, pattern: str) -> bool:
        return any(slot.matches([pattern]) for slot in self._plan.slots.values())

    def write(self, folder: Path, advance: Callable[[int], None]) -> list[Quantized]:
        """Calls `advance` with the size of each tensor read."""
        shards: dict[Path, list[Entry]] = {}
        for entry in self._checkpoint.entries.values():
            shards.setdefault(entry.file, []).append(entry)
        config_file = self._checkpoint.folder / CONFIG
        results: list[Quantized] = []
        weight_map: dict[str, str] = {}
        total_size = 0
        for number, file in enumerate(sorted(shards), 1):
            tensors = self._convert_shard(shards[file], results, advance)
            name = (
                f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else SINGLE
            )
            _save(tensors, create_like(file, folder / name))
            weight_map |= dict.fromkeys(tensors, name)
            total_size += sum(tensor.nbytes for tensor in tensors.values())
            del tensors
        if len(shards) > 1:
            index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
            write_json(create_like(config_file, folder / INDEX), index)
        config = self._checkpoint.config | {"quantization_config": self._scheme()}
        write_json(create_like(config_file, folder / CONFIG), config)
        Plan(Checkpoint(folder, mmap=False))  # checks that it loads
        return results

    def _convert_shard(
        self, entries: list[Entry], results: list[Quantized], advance: Callable[[int], None]
    ) -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        for entry in entries:
            tensor = self._checkpoint[entry.name]
            if source := self._sources.get(entry.name):
                weight = source.slot.as_rows(tensor) if source.whole else tensor
                weight = weight if weight.dtype in FLOATS else weight.float()
                quantized = cubemm.quantize(weight, self._format, self._rounding)
                error = _relative_error(weight, quantized)
                if not math.isfinite(error):
                    raise entry.error("holds NaN or infinity; expected finite weights")
                results.append(Quantized(entry.name, entry.shape, error))
                tensors.update(self._stored_parts(entry, source, quantized))
            else:
                tensors[entry.name] = tensor
            advance(entry.nbytes)
        return tensors

    def _stored_parts(
        self, entry: Entry, source: Source, weight: cubemm.MXTensor
    ) -> Iterator[tuple[str, torch.Tensor]]:
        if self._is_gpt_oss:
            yield entry.name + "_blocks", weight.data.unflatten(-1, (-1, BLOCK // 2))
            yield entry.name + "_scales", weight.scales
            return
        for layer, rows in _linear_layers(entry, source).items():
            part = weight[rows]
            if self._format == "mxfp4":
                yield layer + ".weight_packed", part.data
            else:
                yield layer + ".weight", part.data.view(torch.float8_e4m3fn)
            yield layer + ".weight_scale", part.scales

    def _scheme(self) -> dict[str, Any]:
        quantized = {source.slot.name for source in self._sources.values()}
        dense = {s.module_name for name, s in self._plan.slots.items() if name not in quantized}
        if self._is_gpt_oss:
            return gpt_oss_scheme(sorted(dense))
        # Other runtimes go by the checkpoint's names, and have linear layers for routers.
        dense |= {
            entry.name.removesuffix(".weight")
            for entry in self._checkpoint.entries.values()
            if len(entry.shape) == 2 and entry.name.endswith(".weight")
            if entry.name not in self._sources
        }
        return compressed_tensors_scheme(self._format, sorted(dense))


def _linear_layers(entry: Entry, source: Source) -> dict[str, tuple[Any, ...]]:
    """compressed-tensors knows only linear layers, so a bare stack is cut into each expert's."""
    if entry.name.endswith(".weight"):
        return {entry.name.removesuffix(".weight"): (slice(None),)}
    experts, n, _ = source.slot.shape
    prefix, rows = entry.name.rpartition(".")[0], n // len(source.projections)
    return {
        f"{prefix}.{expert}.{projection}": (expert, slice(index * rows, (index + 1) * rows))
        for expert in range(experts)
        for index, projection in enumerate(source.projections)
    }


def _relative_error(weight: torch.Tensor, quantized: cubemm.MXTensor) -> float:
    if weight.dim() == 2:
        weight, quantized = weight[None], quantized[None]
    lost = whole = 0.0
    for group, matrix in enumerate(weight):
        for rows in row_slabs(matrix):
            exact = matrix[rows].float()
            lost += float(quantized[group, rows].dequantize().sub_(exact).square_().sum())
            whole += float(exact.square().sum())
    return math.sqrt(lost / whole) if whole else 0.0


def _save(tensors: dict[str, torch.Tensor], file: Path) -> None:
    mode = file.stat().st_mode
    try:
        save_file(tensors, file, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"{file.name} cannot be written: {error}") from None
    file.chmod(mode)  # the package puts a private file in its place
