"""Finding a checkpoint here, or downloading it from the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cubemm.checkpoint._files import CONFIG, SUFFIXES, no_weights, shard_pattern
from cubemm.checkpoint._side_files import OTHER_WEIGHTS

# The weights, configuration, tokenizer, chat template and licence.
_MODEL_FILES = (
    *("*.safetensors", "*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja"),
    *("LICENSE*", "NOTICE*"),
)
_MODEL_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(.+)")


def locate(source: str | Path, **hub_options: Any) -> Path:
    """The path itself if it exists, else the downloaded model or file of that name."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if path.is_symlink():
        raise FileNotFoundError(f"{source} is a link to {path.readlink()}, which does not exist")
    is_in_local_folder = len(path.parts) > 1 and Path(path.parts[0]).exists()
    is_file = path.suffix.lower() in (*SUFFIXES, ".json")
    name = (_FILE_NAME if is_file else _MODEL_NAME).fullmatch(str(source))
    if is_in_local_folder or not name:
        raise FileNotFoundError(
            f"{source} does not exist; expected a file, a folder or a Hub name (owner/model)"
        )
    try:
        from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError
    except ModuleNotFoundError:
        raise FileNotFoundError(
            f"{source} does not exist here; to look on the Hub, pip install huggingface_hub"
        ) from None
    try:
        if is_file:
            return _download_file(name[1], name[2], hub_options)
        return _download_model(name[0], hub_options)
    except (LocalEntryNotFoundError, RepositoryNotFoundError) as error:
        raise FileNotFoundError(
            f"{source} does not exist here, and the Hub did not supply it: {error}"
        ) from error


def download_side_files(model: str, snapshot: Path) -> None:
    """Adds to a downloaded model what reading it did not need, such as its code."""
    _download(model, {"revision": snapshot.name}, ignore_patterns=[".*", *OTHER_WEIGHTS])


def _download(model: str, hub_options: dict[str, Any], **patterns: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, **patterns, **hub_options))


def _download_model(model: str, hub_options: dict[str, Any]) -> Path:
    # Subfolders and consolidated files repeat the weights in other layouts.
    repeats = ["*/*", "consolidated*"]
    folder = _download(model, hub_options, allow_patterns=_MODEL_FILES, ignore_patterns=repeats)
    if any(folder.glob("*.safetensors")):
        return folder
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    # The download has cached the repository's listing, so this works offline too.
    places = {name: hub_options.get(name) for name in ("revision", "cache_dir", "local_dir")}
    try:
        names = sorted(file.path for file in get_cached_repo_tree(model, **places))
    except CachedRepoTreeNotFoundError:  # offline, with files that another client fetched
        return folder
    return _download_file(model, _only_gguf(model, names), hub_options)


def _only_gguf(model: str, names: list[str]) -> str:
    """A repository often holds one model in many types, each of many gigabytes."""
    ggufs = [name for name in names if name.endswith(".gguf")]
    models = [name for name in ggufs if "mmproj" not in name] or ggufs  # not the image encoder
    choices = sorted({shard_pattern(name): name for name in reversed(models)}.values())
    if not choices:
        raise no_weights(model, names)
    if len(choices) > 1:
        raise ValueError(
            f"{model} holds {len(choices)} GGUF models; name one, as in {model}/{choices[0]}. "
            f"The others are {', '.join(choices[1:])}"
        )
    return choices[0]


def _download_file(model: str, name: str, hub_options: dict[str, Any]) -> Path:
    """With the rest of its numbered set, and the configuration that gives its scheme."""
    wanted = [shard_pattern(name), str(Path(name).with_name(CONFIG))]
    if name.endswith(".index.json"):
        stem, _, suffix = name.removesuffix(".index.json").rpartition(".")
        wanted.append(f"{stem}-*.{suffix}")
    file = _download(model, hub_options, allow_patterns=wanted) / name
    if not file.exists():
        raise FileNotFoundError(f"{model} on the Hub has no file {name}")
    return file
