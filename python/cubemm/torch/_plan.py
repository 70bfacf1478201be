"""Matching a checkpoint's tensors with the weights of its transformers model."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from cubemm.checkpoint import Checkpoint, Entry
from cubemm.checkpoint._files import CONFIG
from cubemm.torch._slots import Slot, find_slots

_ONE_EXPERT = re.compile(r"(.*experts)\.(\d+)\.(gate_proj|up_proj|down_proj|w1|w2|w3)\.weight")
_PROJECTIONS = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")


@dataclass
class Source:
    """The tensors that fill a slot: one `whole`, or each projection's by expert."""

    slot: Slot
    whole: Entry | None = None
    by_expert: dict[str, dict[int, Entry]] = field(default_factory=dict)

    @property
    def projections(self) -> list[str]:
        """In the order of the slot's rows."""
        name = self.slot.attribute
        return ["gate_proj", "up_proj"] if name == "gate_up_proj" else [name]

    @property
    def entries(self) -> list[Entry]:
        if self.whole:
            return [self.whole]
        return [entry for experts in self.by_expert.values() for entry in experts.values()]


class Plan:
    """Builds the model without weights, and checks the checkpoint's tensors against it."""

    def __init__(self, checkpoint: Checkpoint, **overrides: Any) -> None:
        self.config, self.model_class, skeleton = _build_skeleton(checkpoint, overrides)
        self.slots = {slot.name: slot for slot in find_slots(skeleton)}
        self.tied: dict[str, str] = dict(skeleton.all_tied_weights_keys)
        self.sources: dict[str, Source] = {}
        self.targets: dict[str, str] = {}
        """The model's name for each tensor that it uses."""
        self._plain: dict[str, Entry] = {}
        self._state = skeleton.state_dict()
        self._prefix = skeleton.base_model_prefix
        transforms = get_model_conversion_mapping(skeleton)
        self._renamings = [t for t in transforms if isinstance(t, loading.WeightRenaming)]
        self._converters = [t for t in transforms if isinstance(t, loading.WeightConverter)]
        for entry in checkpoint.entries.values():
            self._place(entry)
        for source in self.sources.values():
            _check_source(source)
        filled = {*self.targets.values(), *self.tied, *self.tied.values()}
        for name in self.slots:
            if name not in filled and not self._splits_tensors:
                raise ValueError(f"{checkpoint.path}: {name} is missing")

    @property
    def _splits_tensors(self) -> bool:
        """If so, `targets` names only the first piece of each."""
        return any(len(converter.target_patterns) > 1 for converter in self._converters)

    def source_of(self, slot: Slot) -> Source | None:
        """A tied output head has the embedding's tensor as its source."""
        if slot.name in self.sources:
            return self.sources[slot.name]
        twin = self._plain.get(self.tied.get(slot.name, ""))
        return Source(slot, twin) if twin else None

    def stored_bytes(self, slot: Slot) -> int:
        source = self.source_of(slot)
        return sum(entry.nbytes for entry in source.entries) if source else 0

    def _rename(self, name: str) -> tuple[str, set[type]]:
        """transformers' name for a tensor, and the steps that it would put the tensor through."""
        for renamings, converters in ((self._renamings, self._converters), ([], [])):
            target, pattern = loading.rename_source_key(
                name, renamings, converters, self._prefix, self._state
            )
            if target in self._state:
                used = [
                    converter for converter in converters if pattern in converter.source_patterns
                ]
                return target, {type(step) for converter in used for step in converter.operations}
        return "", set()

    def _place(self, entry: Entry) -> None:
        target, steps = self._rename(entry.name)
        expert = _ONE_EXPERT.fullmatch(entry.name)
        projection = _PROJECTIONS.get(expert[3], expert[3]) if expert else ""
        if expert and not target:  # a model whose own checkpoints stack their experts
            stacked = "down_proj" if projection == "down_proj" else "gate_up_proj"
            target, _ = self._rename(f"{expert[1]}.{stacked}")
        if not target:
            return
        self.targets[entry.name] = target
        slot = self.slots.get(target)
        only_stacked = steps <= {loading.MergeModulelist, loading.Concatenate}
        if slot and slot.is_experts and expert and only_stacked:
            source = self.sources.setdefault(target, Source(slot))
            source.by_expert.setdefault(projection, {})[int(expert[2])] = entry
        elif slot and not steps:
            self.sources.setdefault(target, Source(slot)).whole = entry
        elif not steps:
            _check_shape(entry, tuple(self._state[target].shape))
            self._plain[target] = entry


def _build_skeleton(checkpoint: Checkpoint, overrides: dict[str, Any]) -> tuple[Any, Any, Any]:
    file = checkpoint.folder / CONFIG
    if checkpoint.kind != ".safetensors":
        raise ValueError(
            f"{checkpoint.path} holds {checkpoint.kind} weights; expected safetensors for a model"
        )
    if not checkpoint.config:
        raise ValueError(f"{checkpoint.path} is not a model; expected a folder with {CONFIG}")
    settings = {k: v for k, v in checkpoint.config.items() if k != "quantization_config"}
    model_type = str(settings.get("model_type"))
    if model_type not in transformers.CONFIG_MAPPING:
        raise ValueError(f"{file}: model_type is {model_type!r}; expected one of transformers' own")
    config_class = transformers.CONFIG_MAPPING[model_type]
    try:
        config, unused = config_class.from_dict(
            config_class._decode_special_floats(settings), return_unused_kwargs=True, **overrides
        )
        name = (config.architectures or [""])[0]
        model_class = (
            getattr(transformers, name, None)
            or transformers.MODEL_FOR_CAUSAL_LM_MAPPING[config_class]
        )
        with torch.device("meta"):
            skeleton = model_class(config)
    except ImportError:
        raise
    except Exception as error:  # each model rejects bad settings in its own way
        cause = f"{error} is unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{file} does not describe a {model_type} model: {cause}") from error
    if unused:
        raise TypeError(f"{next(iter(unused))} is unknown; expected a setting of {model_type}")
    return config, model_class, skeleton


def _check_shape(entry: Entry, expected: tuple[int, ...]) -> None:
    if entry.shape != expected:
        raise entry.error(f"has shape {list(entry.shape)}; {CONFIG} implies {list(expected)}")


def _check_source(source: Source) -> None:
    slot, first = source.slot, source.entries[0]
    for entry in source.entries:
        if not entry.is_mx and entry.format not in _FLOAT_TYPES:
            raise entry.error(f"is {entry.format} with no scales; expected floats or MX")
        if entry.format != first.format:
            raise entry.error(f"is {entry.format}; expected {first.format}, like {first.name}")
    if source.whole:
        _check_shape(first, slot.shape if first.is_mx else slot.stored_shape)
        return
    experts, n, k = slot.shape
    for projection in source.projections:
        found = source.by_expert.get(projection, {})
        for expert in range(experts):
            if expert not in found:
                raise first.error(f"has no matching {projection} for expert {expert}")
        for expert, entry in found.items():
            if expert >= experts:
                raise entry.error(f"is one expert too many; {CONFIG} implies {experts}")
            _check_shape(entry, (n // len(source.projections), k))
