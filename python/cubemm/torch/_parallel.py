"""Expert parallelism: every rank sees every token, and computes only the experts that it holds."""

import zlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cubemm.torch._experts import projections_of


@dataclass(frozen=True)
class ExpertShare:
    """This rank's experts of one layer: `start` up to `stop`."""

    group: Any
    start: int
    stop: int

    @classmethod
    def of(cls, group: Any, experts: int) -> "ExpertShare":
        rank, ranks = dist.get_rank(group), dist.get_world_size(group)
        if ranks > experts:
            raise ValueError(f"there are {ranks} ranks; expected at most one an expert, {experts}")
        return cls(group, experts * rank // ranks, experts * (rank + 1) // ranks)

    def scatter(self, x: Tensor, ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The layer's arguments with local ids, which mark other ranks' experts as skipped."""
        local_ids = torch.where((ids >= 0) & (ids < self.start), self.stop, ids) - self.start
        return _SumGradient.apply(x, self.group), local_ids, _SumGradient.apply(weights, self.group)

    def gather(self, partial: Tensor) -> Tensor:
        return _Sum.apply(partial, self.group)


def keep_own_experts(experts: torch.nn.Module, count: int, group: Any) -> slice:
    """Gives a layer its share, once, and cuts its biases down to it."""
    if group is None:
        return slice(None)
    share = ExpertShare.of(group, count)
    own = slice(share.start, share.stop)
    if not hasattr(experts, "expert_share"):
        experts.expert_share = share
        for name in projections_of(experts) if experts.has_bias else ():
            bias = getattr(experts, name + "_bias")
            setattr(experts, name + "_bias", torch.nn.Parameter(bias.detach()[own].clone()))
    return own


def _summed(x: Tensor, group: Any) -> Tensor:
    total = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total, group=group)
    return total.to(x.dtype)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        return _summed(x, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _summed(grad, ctx.group), None


def require_same_tokens(embedding: torch.nn.Module, group: Any) -> None:
    """Ranks that sample with different seeds drift apart, and would silently sum unrelated rows."""

    @torch.compiler.disable
    def check(_: torch.nn.Module, arguments: tuple[Tensor, ...]) -> None:
        checksum = zlib.crc32(arguments[0].long().numpy().tobytes())
        extremes = torch.tensor([checksum, -checksum])
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
        if extremes[0] != -extremes[1]:
            raise ValueError(
                "the ranks have different tokens; expected the same input and torch.manual_seed"
            )

    embedding.register_forward_pre_hook(check)
