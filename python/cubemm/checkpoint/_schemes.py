"""The quantization_config of config.json: which ones are plain MX, and the ones written here."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cubemm._tensor import BLOCK
from cubemm.checkpoint._files import CONFIG, folders_of, read_json

# The output head and the routers decide between near ties, so quantising them costs the most.
KEPT_DENSE = ("lm_head", "embed_out", "gate", "router", "router.*", "shared_expert_gate", "lora_*")

_KEYS = ("quantization_config", "compression_config")  # compressed-tensors has written both
_METHODS = ("mxfp4", "compressed-tensors", "quark", "fp8")
_COMPRESSED_TENSORS = {"mxfp4": ("mxfp4-pack-quantized", 4), "mxfp8": ("mxfp8-quantized", 8)}
WRITABLE_FORMATS = tuple(_COMPRESSED_TENSORS)


def check_scheme(file: Path, config: dict[str, Any]) -> None:
    """Refuses schemes whose tensors could pass for MX or dense weights but mean something else."""
    for place, scheme in _schemes_in(config):
        try:
            problem = next(_problems(scheme), None)
        except (AttributeError, TypeError):
            problem = "is malformed; expected what transformers writes"
        if problem:
            raise ValueError(f"{file}: {place} {problem}")


def check_scheme_beside(files: Iterable[Path]) -> None:
    """For files that were named without their model's folder, or through links."""
    for folder in folders_of(files):
        file = folder / CONFIG
        # Beside a lone file it may be another program's, and not even JSON.
        if file.is_file() and any(key.encode() in file.read_bytes() for key in _KEYS):
            check_scheme(file, read_json(file))


def _schemes_in(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A model made of several keeps each one's settings apart, as in text_config."""
    for key, value in config.items():
        if key in _KEYS and value:
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _schemes_in(value, f"{prefix}{key}.")


def _problems(scheme: dict[str, Any]) -> Iterator[str]:
    method = scheme.get("quant_method")
    if method not in _METHODS:
        yield f"has the unsupported quant_method {method!r}; expected one of {', '.join(_METHODS)}"
    if scheme.get("transform_config") or any(
        "rotation" in step.get("name", "") or step.get("name") == "quarot"
        for step in scheme.get("algo_config") or []
    ):
        yield "rotates activations, which is unsupported; expected plain MX weights"
    if (scheme.get("sparsity_config") or {}).get("format", "dense") != "dense":
        yield "stores sparse weights, which is unsupported; expected plain MX weights"
    if method != "compressed-tensors":
        return
    formats = [name for name, _ in _COMPRESSED_TENSORS.values()]
    for name, group in (scheme.get("config_groups") or {}).items():
        format = group.get("format") or scheme.get("format")
        if format not in formats:
            yield f"gives {name} the unsupported format {format!r}; expected {' or '.join(formats)}"
        weights = group.get("weights") or {}
        if (weights.get("type", "float"), weights.get("group_size", BLOCK)) != ("float", BLOCK):
            yield f"gives {name} unsupported weights; expected floats in groups of {BLOCK}"


def compressed_tensors_scheme(format: str, ignored: Sequence[str]) -> dict[str, Any]:
    """The package's MXFP4A16 or MXFP8A16 preset, on every linear layer but `ignored`."""
    name, bits = _COMPRESSED_TENSORS[format]
    weights = {
        "num_bits": bits,
        "type": "float",
        "strategy": "group",
        "group_size": BLOCK,
        "symmetric": True,
        "dynamic": False,
        "scale_dtype": "torch.uint8",
    }
    return {
        "quant_method": "compressed-tensors",
        "format": name,
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights, "format": name}},
        "ignore": list(ignored),
    }


def gpt_oss_scheme(ignored: Sequence[str]) -> dict[str, Any]:
    return {"quant_method": "mxfp4", "modules_to_not_convert": list(ignored)}
