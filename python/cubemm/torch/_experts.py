"""The "cubemm" back end for transformers' experts modules.

It reads each projection as it finds it: a dense parameter, a FrozenWeight, or a ModuleList of the
gate's and the up's FrozenWeight where a mapped file keeps those apart.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

import cubemm
from cubemm.torch._frozen import FrozenWeight, weight_of
from cubemm.torch._grouped_mm import grouped_mm
from cubemm.torch._ops import grouped_linear, is_traced, needs_gradient, refuse_tangents

BACK_END = "cubemm"

_GPT_OSS_ALPHA = 1.702
# cubemm.MoE's activation for each class of act_fn that goes with a gate.
_GATES = dict.fromkeys(("SiLU", "SiLUActivation"), "swiglu") | dict.fromkeys(
    ("GELUTanh", "NewGELUActivation", "FastGELUActivation", "AccurateGELUActivation"), "geglu"
)


def is_experts(module: Module) -> bool:
    """Whether transformers dispatches this module to an experts back end."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def projections_of(experts: Module) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def experts_forward(experts: Module, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    share = getattr(experts, "expert_share", None)
    if share is None:
        return _sum_experts(experts, x, ids, weights, x.dtype)
    x, local_ids, weights = share.scatter(x, ids, weights)
    return share.gather(_sum_experts(experts, x, local_ids, weights, torch.float32)).to(x.dtype)


def _sum_experts(
    experts: Module, x: Tensor, ids: Tensor, weights: Tensor, out_dtype: torch.dtype
) -> Tensor:
    names = projections_of(experts)
    first, down = (getattr(experts, name) for name in names)
    biases = [getattr(experts, name + "_bias") if experts.has_bias else None for name in names]
    activations = getattr(experts, "activations", None)
    gate = _fused_gate(experts)
    dense = [w for w in (first, down) if isinstance(w, Tensor)]
    refuse_tangents(x, weights, *biases, *dense)
    if gate and not needs_gradient(x, weights, *biases, *dense):
        rest: tuple[Any, ...] = (*biases, *gate, activations, out_dtype)
        parts = [*first, down] if isinstance(first, ModuleList) else [first, down]
        if not is_traced(x):
            return _run_moe(x, ids, weights, [_rows(experts, w) for w in parts], *rest)
        if not dense:
            return _moe(x, ids, weights, [w.handle for w in parts], *rest)
    return _sum_in_steps(experts, x, ids, weights, biases, activations).to(out_dtype)


def _fused_gate(experts: Module) -> tuple[str, float | None] | None:
    """The activation and limit with which cubemm.MoE computes what this module does, if any."""
    if experts.has_post_expert_norm:
        return None
    function = type(getattr(experts, "act_fn", None)).__name__
    if not experts.has_gate:
        return ("relu2", None) if function == "ReLUSquaredActivation" else None
    if experts.has_bias and isinstance(experts.gate_up_proj, ModuleList):
        return None  # its one bias would have to be split between gate and up
    gate = type(experts)._apply_gate.__qualname__
    if gate == "GptOssExperts._apply_gate":
        return ("gpt_oss", float(experts.limit)) if experts.alpha == _GPT_OSS_ALPHA else None
    if function not in _GATES:
        return None
    if gate == "DeepseekV4Experts._apply_gate":
        return _GATES[function], float(experts.limit)
    return (_GATES[function], None) if gate == "_default_apply_gate" else None


def _rows(experts: Module, w: Any) -> Any:
    """A projection as [E, N, K]."""
    if isinstance(w, FrozenWeight):
        return w.value
    return w.mT if experts.is_transposed else w


def _run_moe(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    parts: list[Any],
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    activation: str,
    limit: float | None,
    activations: str | None,
    out_dtype: torch.dtype,
) -> Tensor:
    """`parts` is gate_up and down; or gate, up and down."""
    options: dict[str, Any] = {"down_bias": down_bias, "limit": limit, "activations": activations}
    if len(parts) == 3:
        layer = cubemm.MoE.from_separate(parts[0], parts[1], parts[2], activation, **options)
    else:
        layer = cubemm.MoE(parts[0], parts[1], activation, gate_up_bias=gate_up_bias, **options)
    return layer(x, ids, weights, out_dtype=out_dtype)


@torch.library.custom_op(
    "cubemm::moe",
    mutates_args=(),
    schema="(Tensor x, Tensor ids, Tensor weights, Tensor[] parts, "
    "Tensor? gate_up_bias, Tensor? down_bias, str activation, float? limit, str? activations, "
    "ScalarType out_dtype) -> Tensor",
)
def _moe(x: Tensor, ids: Tensor, weights: Tensor, parts: list[Tensor], *rest: Any) -> Tensor:
    return _run_moe(x, ids, weights, [weight_of(handle) for handle in parts], *rest)


_moe.register_fake(lambda x, *rest: x.new_empty(x.shape, dtype=rest[-1]))


def _sum_in_steps(
    experts: Module,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    biases: list[Tensor | None],
    activations: str | None,
) -> Tensor:
    """The same layer from differentiable pieces, around the module's own gate."""
    first, down = (getattr(experts, name) for name in projections_of(experts))
    count, top_k = down.shape[0], ids.shape[-1]
    torch._assert_async((ids >= 0).all(), "an expert id is negative; expected 0 or more")
    row_experts, order = ids.flatten().sort(stable=True)
    ends = torch.searchsorted(row_experts, torch.arange(count), right=True)
    row_experts = row_experts.clamp(max=count - 1)  # skipped slots lie past the last end

    def project(rows: Tensor, w: Any, bias: Tensor | None) -> Tensor:
        if isinstance(w, Tensor):
            y = grouped_mm(rows, _rows(experts, w).mT, ends)
        elif isinstance(w, ModuleList):
            y = torch.cat([grouped_linear(rows, part, ends, activations) for part in w], dim=-1)
        else:
            y = grouped_linear(rows, w, ends, activations)
        return y if bias is None else y + bias[row_experts].to(y.dtype)

    hidden = project(x[order // top_k], first, biases[0])
    hidden = experts._apply_gate(hidden) if experts.has_gate else experts.act_fn(hidden)
    y = project(hidden, down, biases[1])
    if experts.has_post_expert_norm:
        share = getattr(experts, "expert_share", None)
        y = experts._apply_post_expert_norm(y, row_experts + (share.start if share else 0))
    y = y[order.argsort()].unflatten(0, ids.shape)
    return (y.float() * weights.masked_fill(ids >= count, 0)[..., None]).sum(dim=1)
