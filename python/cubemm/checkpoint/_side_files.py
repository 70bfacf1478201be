"""The files that belong to a model besides its weights: tokenizer, code, licence and the like."""

import shutil
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from cubemm.checkpoint._files import CONFIG, create_like, folders_of, is_lfs_pointer, read_json

# The weights in any layout, and a trainer's state, as paths from the model's folder. A part with
# weights of its own, such as audio_tokenizer/model.safetensors, matches none of these.
OTHER_WEIGHTS = (
    *("model.safetensors*", "model.*.safetensors", "model-*-of-*.safetensors"),
    *("consolidated*.safetensors*", "consolidated*.pt", "consolidated*.pth", "pytorch_model*.bin*"),
    *("tf_model*.h5*", "flax_model*.msgpack*", "rust_model.ot", "openvino_model.*"),
    *("model.bin", "model.pt", "model.pth", "model.ckpt*", "optimizer.pt", "optimizer.bin"),
    *("*.gguf", "*.onnx", "*.onnx_data*", "*.onnx.data", "*.tflite", "*.nemo"),
    *("original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*"),
    *("checkpoint-*/*", "global_step*/*"),
)


class SideFiles:
    """Sorts what a model's folder holds, besides `own_files`, into `kept` and `left_out`.

    Both hold paths from the folder, and `left_out` gives the reason for each. The `output` that
    they are meant for may lie inside the folder.
    """

    def __init__(self, folder: Path, own_files: Iterable[Path], output: Path) -> None:
        self.kept: list[Path] = []
        self.left_out: dict[Path, str] = {}
        self._folder, self._own_files = folder, set(own_files)
        self._own_targets = {file.resolve() for file in self._own_files}
        self._output, self._model_type = output.resolve(), _model_type(folder)
        self._homes = folders_of(self._own_files)
        # The Hub's cache is REPOSITORY/snapshots/REVISION, whose files link to the repository's
        # blobs, and from there perhaps to the blobs that all repositories share.
        snapshots = [home for home in self._homes if home.parent.name == "snapshots"]
        blobs = [above / "blobs" for home in snapshots for above in home.parents[1:3]]
        self._stores = [store.resolve() for store in (folder, *blobs)]
        self._visit(folder, [folder.resolve()])

    def copy_to(self, folder: Path) -> None:
        for name in self.kept:
            original = self._folder / name
            if original.is_dir():
                (folder / name).mkdir(original.stat().st_mode & 0o777 | 0o700)
            else:
                shutil.copyfile(original, create_like(original, folder / name))

    def _visit(self, folder: Path, ancestors: list[Path]) -> None:
        for path in sorted(set(folder.iterdir()) - self._own_files):
            name = path.relative_to(self._folder)
            if reason := self._reason_to_leave(path, name, ancestors):
                self.left_out[name] = reason
                continue
            self.kept.append(name)
            if path.is_dir():
                self._visit(path, [*ancestors, path.resolve()])

    def _reason_to_leave(self, path: Path, name: Path, ancestors: list[Path]) -> str | None:
        if _is_hidden(name):
            return "hidden or a cache"
        as_text = f"{name}/" if path.is_dir() else str(name)
        if any(fnmatchcase(as_text, pattern) for pattern in OTHER_WEIGHTS):
            return "other weights"
        if not (path.is_file() or path.is_dir()):
            return "a broken link or special file"
        target = path.resolve()
        if target in ancestors or not self._is_inside(target, name):
            return "a link out of the model"
        if target == self._output:
            return "the output"
        if target in self._own_targets or (path.is_dir() and _model_type(path) == self._model_type):
            return "other weights"
        return "a Git LFS pointer" if path.is_file() and is_lfs_pointer(path) else None

    def _is_inside(self, target: Path, name: Path) -> bool:
        """A folder may also be made of links to the like-named files of another."""
        return any(target == home / name for home in self._homes) or any(
            target.is_relative_to(store) and not _is_hidden(target.relative_to(store))
            for store in self._stores
        )


def _is_hidden(name: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in name.parts)


def _model_type(folder: Path) -> object:
    try:
        return read_json(folder / CONFIG).get("model_type")
    except (FileNotFoundError, ValueError):  # not a model
        return None
