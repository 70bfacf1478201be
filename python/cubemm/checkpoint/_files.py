"""Finding a checkpoint's files, here or on the Hugging Face Hub."""

import json
import re
from pathlib import Path
from typing import Any

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
# Configuration, tokenizer, chat template and licence.
SIDE_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "LICENSE*", "NOTICE*")

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NUMBERED_SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)")


def locate(source: str | Path, **hub_options: Any) -> Path:
    """The path itself if it exists, else the downloaded model of that name."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    is_local = path.parent.exists() or path.suffix in (".safetensors", ".gguf")
    if is_local or not _HUB_NAME.fullmatch(str(source)):
        raise FileNotFoundError(
            f"{source} does not exist; expected a file, a folder or a Hub name (owner/model)"
        )
    from huggingface_hub import snapshot_download

    # Subfolders and consolidated files repeat the weights in other layouts.
    return Path(
        snapshot_download(
            str(source),
            allow_patterns=["*.safetensors", *SIDE_FILES],
            ignore_patterns=["*/*", "consolidated*"],
            **hub_options,
        )
    )


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} holds a {type(content).__name__}; expected a JSON object")
    return content


def write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")


def list_shards(path: Path) -> dict[Path, list[str] | None]:
    """Each file of weights, with the tensors that the index places there if there is one."""
    if path.name.endswith(".index.json"):
        return _indexed_shards(path)
    if not path.is_dir():
        return dict.fromkeys(_with_other_shards(path))
    if (path / SINGLE).exists():
        return {path / SINGLE: None}
    if (path / INDEX).exists():
        return _indexed_shards(path / INDEX)
    files = sorted(path.glob("[!.]*.safetensors")) or sorted(path.glob("[!.]*.gguf"))
    if not files:
        raise FileNotFoundError(f"{path} has no weights; expected .safetensors or .gguf files")
    return dict.fromkeys(shard for file in files for shard in _with_other_shards(file))


def _indexed_shards(index: Path) -> dict[Path, list[str] | None]:
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise ValueError(f"{index} has no weight_map; expected each tensor's file")
    shards: dict[Path, list[str]] = {}
    for tensor, name in weight_map.items():
        if not isinstance(name, str) or Path(name).name != name:
            raise ValueError(f"{index}: the file of {tensor} is {name!r}; expected a bare name")
        shards.setdefault(index.parent / name, []).append(tensor)
    for file, tensors in shards.items():
        if not file.is_file():
            raise FileNotFoundError(f"{file} is missing; {index.name} places {tensors[0]} there")
    return dict(sorted(shards.items()))


def _with_other_shards(file: Path) -> list[Path]:
    """A numbered shard stands for its set, since a tensor's scales may be in the next one."""
    numbered = _NUMBERED_SHARD.fullmatch(file.name)
    if not numbered:
        return [file]
    stem, _, last, suffix = numbered.groups()
    shards = [file.with_name(f"{stem}-{n:05}-of-{last}{suffix}") for n in range(int(last) + 1)]
    if not shards[0].exists():  # most sets count from 1, gpt-oss from 0
        del shards[0]
    for shard in shards:
        if not shard.exists():
            raise FileNotFoundError(f"{shard} is missing; expected it beside {file.name}")
    return shards or [file]
