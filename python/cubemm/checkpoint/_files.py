"""Which files on this machine a checkpoint's name stands for."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
NUMPY_SUFFIXES = (".npy", ".npz")
PYTORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
SUFFIXES = (".safetensors", ".gguf", *NUMPY_SUFFIXES, *PYTORCH_SUFFIXES)

_NUMBERED_SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)")


def is_lfs_pointer(file: Path) -> bool:
    return _start_of(file).startswith(b"version https://git-lfs.github.com/spec/")


def check_downloaded(file: Path) -> None:
    """Refuses what a clone or a download left in a file's place."""
    if is_lfs_pointer(file):
        raise ValueError(f"{file} is a Git LFS pointer; fetch its contents with `git lfs pull`")
    if _start_of(file).lower().startswith((b"<!doctype html", b"<html")):
        raise ValueError(f"{file} is a web page; download the raw file instead")


def kind_of(file: Path) -> str:
    """The suffix that picks a file's reader. Caches keep files under names that have none."""
    if file.suffix.lower() in SUFFIXES:
        return file.suffix.lower()
    return ".gguf" if _start_of(file).startswith(b"GGUF") else ".safetensors"


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(64)


def read_json(file: Path) -> dict[str, Any]:
    check_downloaded(file)
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} holds a {type(content).__name__}; expected a JSON object")
    return content


def write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")


def create_like(original: Path, file: Path) -> Path:
    """Creates `file` empty, open to no one else that `original` or the umask shuts out."""
    file.touch(original.stat().st_mode & 0o777 | 0o600, exist_ok=False)
    return file


def folders_of(files: Iterable[Path]) -> list[Path]:
    """Where existing files are named, and each folder that their links lead through."""
    folders = []
    for file in files:
        folders.append(file.parent.resolve())
        while file.is_symlink():
            file = folders[-1] / file.readlink()
            folders.append(file.parent.resolve())
    return list(dict.fromkeys(folders))


def index_of(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.name.endswith(".index.json") else None
    return path / INDEX if (path / INDEX).exists() and not (path / SINGLE).exists() else None


def list_shards(path: Path) -> dict[Path, list[str] | None]:
    """Each file of weights, with the tensors that the index places there if there is one."""
    if index := index_of(path):
        return _indexed_shards(index)
    if not path.is_dir():
        return dict.fromkeys(_with_other_shards(path))
    if (path / SINGLE).exists():
        return {path / SINGLE: None}
    files = sorted(path.glob("[!.]*.safetensors")) or sorted(path.glob("[!.]*.gguf"))
    if not files:
        raise no_weights(path, sorted(file.name for file in path.iterdir()))
    one_of_each_set = {shard_pattern(file.name): file for file in files}.values()
    return dict.fromkeys(shard for file in one_of_each_set for shard in _with_other_shards(file))


def no_weights(place: str | Path, names: Iterable[str]) -> FileNotFoundError:
    if other := next((name for name in names if name.endswith(SUFFIXES)), None):
        return FileNotFoundError(
            f"{place} has no .safetensors or .gguf files; to read the tensors of another, "
            f"name it, as in {place}/{other}"
        )
    return FileNotFoundError(f"{place} has no weights; expected .safetensors or .gguf files")


def shard_pattern(name: str) -> str:
    """The same for every file of a numbered set."""
    numbered = _NUMBERED_SHARD.fullmatch(name)
    return numbered.expand(r"\1-?????-of-\3\4") if numbered else name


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
