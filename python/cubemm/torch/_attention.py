"""gpt-oss attention on PyTorch's fused CPU kernel.

That kernel has no attention sinks, so transformers runs this model's attention in separate steps,
which copy the whole cache for every head and token. A sink is one more term in the softmax's
denominator, so it can be applied afterwards, from the kernel's log-sum-exp.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from cubemm.torch._ops import needs_gradient

ATTENTION = "cubemm_sinks"


def attend(
    module: Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """The arguments are [batch, heads, tokens, width]; the result has tokens before heads."""
    sinks = options["s_aux"]
    is_plain = not (options["dropout"] or options.get("output_attentions"))
    # The kernel's log-sum-exp has no gradient, and autocast does not cover it.
    if not is_plain or needs_gradient(query, key, value, sinks) or torch.is_autocast_enabled("cpu"):
        from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward

        return eager_attention_forward(module, query, key, value, mask, **options)
    batch, heads, tokens, width = query.shape
    if tokens == 1 and (mask is None or mask.shape[1] == 1):
        query = query.reshape(batch, key.shape[1], -1, width)  # read each key once for its heads
    sums, log_total = torch._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, attn_mask=mask, scale=options["scaling"]
    )
    kept = torch.sigmoid(log_total - sinks.view(query.shape[1], -1))
    return sums.mul_(kept[..., None]).reshape(batch, heads, tokens, -1).transpose(1, 2), None
