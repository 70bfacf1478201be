"""Reading MX, GGUF and dense tensors from safetensors, GGUF, NumPy and PyTorch files."""

from cubemm.checkpoint._checkpoint import Checkpoint
from cubemm.checkpoint._entry import Entry

__all__ = ["Checkpoint", "Entry"]
