"""Reading MX and dense tensors from safetensors and GGUF checkpoints."""

from cubemm.checkpoint._checkpoint import Checkpoint
from cubemm.checkpoint._entry import Entry

__all__ = ["Checkpoint", "Entry"]
