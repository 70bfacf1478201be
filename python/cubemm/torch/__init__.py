"""cubemm in PyTorch: operators, a linear module, and transformers models with MX weights."""

import contextlib

from cubemm.torch._attention import ATTENTION, attend
from cubemm.torch._convert import convert
from cubemm.torch._experts import BACK_END, experts_forward
from cubemm.torch._frozen import FrozenWeight
from cubemm.torch._grouped_mm import grouped_mm
from cubemm.torch._linear import Linear
from cubemm.torch._load import from_pretrained
from cubemm.torch._ops import grouped_linear, linear

__all__ = [
    "FrozenWeight",
    "Linear",
    "convert",
    "from_pretrained",
    "grouped_linear",
    "grouped_mm",
    "linear",
]

with contextlib.suppress(ImportError):  # the operators and modules work without transformers
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
    from transformers.masking_utils import eager_mask

    ALL_EXPERTS_FUNCTIONS.register(BACK_END, experts_forward)
    AttentionInterface.register(ATTENTION, attend)
    AttentionMaskInterface.register(ATTENTION, eager_mask)
