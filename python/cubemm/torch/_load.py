"""Loading a transformers model around weights that are never widened."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from cubemm._arrays import dtype_name
from cubemm.checkpoint import Checkpoint
from cubemm.checkpoint._files import read_json
from cubemm.torch._attention import ATTENTION
from cubemm.torch._frozen import FLOATS, map_parts
from cubemm.torch._parallel import keep_own_experts, require_same_tokens
from cubemm.torch._routers import take_over_routers
from cubemm.torch._slots import check_activations, find_slots, install, settle

if TYPE_CHECKING:
    from cubemm.torch._plan import Plan, Source

_HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download")


def from_pretrained(
    path_or_hub_name: str | Path,
    *,
    dtype: torch.dtype | str | None = None,
    activations: str | None = None,
    mmap: bool = False,
    expert_parallel: Any = False,
    device_map: Any = None,
    **settings: Any,
) -> Any:
    """A transformers model whose linear and expert layers run on cubemm, with frozen weights.

    MX weights keep their size. `dtype` is that of the activations, by default the checkpoint's.
    `activations` rounds the input of each MX layer. `mmap` reads the weights in their files
    instead of packing them into memory. `expert_parallel`, True or a process group, keeps only
    this rank's experts. `settings` are the Hub's options, such as `revision`, or override the
    model's configuration, as in transformers.
    """
    from cubemm.torch._plan import Plan  # needs transformers

    check_activations(activations)
    if device_map is not None and str(device_map) not in ("auto", "cpu"):
        raise ValueError(f"device_map is {device_map!r}; expected 'cpu' or 'auto'")
    group = _process_group(expert_parallel)
    hub_options = {name: settings.pop(name) for name in _HUB_OPTIONS if name in settings}
    checkpoint = Checkpoint(path_or_hub_name, mmap=mmap, **hub_options)
    plan = Plan(checkpoint, **settings)
    if group is not None and not any(slot.is_experts for slot in plan.slots.values()):
        raise ValueError(f"{checkpoint.path} has no experts; expected some for expert_parallel")
    dtype = _choose_dtype(dtype, plan.config)
    # Only a mapping leaves unread what is not used: other ranks' experts, most of an embedding.
    read_lazily = checkpoint.read if mmap else checkpoint.map_afresh
    model = _load_all_but_sources(checkpoint, plan, dtype, read_lazily)
    if not mmap:
        _copy_out_of_files(model, plan)

    # Packing holds a weight twice for a moment, so the large ones go first, while there is room.
    for slot in sorted(find_slots(model), key=lambda slot: -plan.stored_bytes(slot)):
        module, source = model.get_submodule(slot.module_name), plan.source_of(slot)
        own = keep_own_experts(module, slot.shape[0], group) if slot.is_experts else slice(None)
        loaded = getattr(module, slot.attribute)
        if source is None:  # transformers had to rearrange it
            parts = [slot.as_rows(loaded)[own]]
        elif source.whole:
            read = checkpoint.read if own == slice(None) else read_lazily
            parts = [_narrowed(slot.as_rows(read([source.whole.name])[0])[own], loaded.dtype)]
        else:
            parts = _read_experts(checkpoint, source, own, loaded.dtype, mmap)
        is_mx = source is not None and source.entries[0].is_mx
        install(model, slot, parts, activations if is_mx else None, pack=not mmap)
        del parts
    take_over_routers(model)
    wants_steps = "attn_implementation" in settings or model.config.output_attentions
    if model.config.model_type == "gpt_oss" and not wants_steps:
        model.config._attn_implementation = ATTENTION
    if group is not None:
        require_same_tokens(model.get_input_embeddings(), group)
    settle(model)
    return model


def _process_group(expert_parallel: Any) -> Any:
    if expert_parallel is False or expert_parallel is None:
        return None
    if not dist.is_initialized():
        raise ValueError(
            "expert_parallel is set with no process group; expected "
            "torch.distributed.init_process_group first"
        )
    return dist.group.WORLD if expert_parallel is True else expert_parallel


def _choose_dtype(dtype: torch.dtype | str | None, config: Any) -> torch.dtype:
    if dtype in (None, "auto"):
        return config.dtype if config.dtype in FLOATS else torch.bfloat16
    for known in FLOATS:
        if dtype_name(dtype) == dtype_name(known):
            return known
    raise ValueError(f"dtype is {dtype}; expected float32, float16 or bfloat16")


def _load_all_but_sources(
    checkpoint: Checkpoint, plan: "Plan", dtype: torch.dtype, read: Callable[[list[str]], list[Any]]
) -> Any:
    """Lets transformers load the model, with stand-ins that take no memory for what is ours."""
    import transformers

    def stand_in(shape: tuple[int, ...]) -> torch.Tensor:
        return torch.tensor(math.nan, dtype=dtype).expand(shape)

    tied = {*plan.tied, *plan.tied.values()}  # an embedding may take its values from these
    ours = [s for name, s in plan.sources.items() if name not in tied or s.entries[0].is_mx]
    state = {
        source.whole.name if source.whole else source.slot.name: stand_in(source.slot.stored_shape)
        for source in ours
    }
    taken = {entry.name for source in ours for entry in source.entries}
    theirs = [name for name in plan.targets if name not in taken]
    for name, tensor in zip(theirs, read(theirs), strict=True):
        if is_mx := checkpoint.entries[name].is_mx:
            warnings.warn(f"{name} is widened: it is not a plain layer's weight", stacklevel=3)
        state[name] = tensor.dequantize(dtype) if is_mx else tensor
    # transformers knows which of the unused tensors are worth a warning.
    state |= {name: stand_in(()) for name in checkpoint if name not in plan.targets}

    model, report = plan.model_class.from_pretrained(
        None, config=plan.config, state_dict=state, dtype=dtype, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        others = f", with {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{checkpoint.path}: {missing[0]} is missing{others}")
    model.name_or_path = model.config.name_or_path = str(checkpoint.source)
    generation = checkpoint.folder / "generation_config.json"
    if model.can_generate() and generation.exists():
        model.generation_config = transformers.GenerationConfig.from_dict(read_json(generation))
    return model


def _copy_out_of_files(model: torch.nn.Module, plan: "Plan") -> None:
    """A mapped embedding waits for the disk at each new token. One tied to the head stays mapped,
    though, since the packed head already holds its bytes once."""
    left = {*plan.slots, *plan.tied, *plan.tied.values()}
    for name, parameter in model.named_parameters():
        if name not in left:
            parameter.data = parameter.data.clone()


def _narrowed(weight: Any, dtype: torch.dtype) -> Any:
    """A wider `dtype` needs no copy: the kernels widen as they read."""
    is_wider = isinstance(weight, torch.Tensor) and weight.dtype.itemsize > dtype.itemsize
    return weight.to(dtype) if is_wider else weight


def _read_experts(
    checkpoint: Checkpoint, source: "Source", own: slice, dtype: torch.dtype, mmap: bool
) -> list[Any]:
    """Experts stored one by one, as one stack, or in place as a list for each projection."""
    experts, projections = range(source.slot.shape[0])[own], source.projections
    names = [source.by_expert[name][expert].name for expert in experts for name in projections]
    weights = [_narrowed(weight, dtype) for weight in checkpoint.read(names)]
    if mmap:
        if source.entries[0].is_mx:  # each call looks at every expert, and NumPy's are quicker
            weights = [map_parts(torch.Tensor.numpy, weight) for weight in weights]
        return [weights[first :: len(projections)] for first in range(len(projections))]
    return [map_parts(lambda *parts: torch.cat(parts).unflatten(0, (len(experts), -1)), *weights)]
