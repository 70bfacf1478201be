"""Writing results under a hidden name first, so that a failure leaves nothing behind."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged_file(destination: Path) -> Iterator[Path]:
    """A path to write at. It becomes `destination` only if the block succeeds."""
    target = Path(os.path.realpath(destination))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(f"{destination} cannot be written: {os.strerror(errno.EACCES)}")
    with _drafts_in(target.parent, destination) as drafts:
        draft = drafts / target.name
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
            with contextlib.suppress(PermissionError):  # only root may give a file away
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        shutil.move(draft, target)  # copies where it cannot rename, as onto a mounted file


@contextlib.contextmanager
def staged_folder(destination: Path, last: str) -> Iterator[Path]:
    """A folder to write in. Its contents move to `destination` only if the block succeeds.

    The destination itself is never replaced: it may be a mount point or a shell's working folder,
    and has its own mode and owner. The file named `last` arrives last.
    """
    _check_empty(destination)
    target = Path(os.path.realpath(destination))
    with _drafts_in(target, destination) as drafts, contextlib.ExitStack() as undo:
        yield drafts
        _check_empty(destination, drafts.name)
        for draft in sorted(drafts.iterdir(), key=lambda draft: draft.name == last):
            undo.callback(_take_back, target / draft.name, draft)
            draft.rename(target / draft.name)
        undo.pop_all()


def _check_empty(folder: Path, *ignored: str) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ValueError(f"{folder} already exists; expected a new or empty folder")
    # A fresh file system has lost+found.
    if others := sorted(set(os.listdir(folder)) - {"lost+found", *ignored}):
        raise ValueError(
            f"{folder} already exists and holds {others[0]}; expected a new or empty folder"
        )


def _take_back(moved: Path, draft: Path) -> None:
    if not draft.exists():
        moved.rename(draft)


@contextlib.contextmanager
def _drafts_in(folder: Path, destination: Path) -> Iterator[Path]:
    """A hidden, private folder. The folders made to hold it go with it, unless they were filled."""
    with contextlib.ExitStack() as cleanup:
        # These would end the process without cleaning up; an ignored one, as under nohup, stays so.
        for stop in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) == signal.SIG_DFL:
                cleanup.callback(signal.signal, stop, signal.SIG_DFL)
                signal.signal(stop, signal.default_int_handler)
        try:
            for above in reversed([folder, *folder.parents]):
                if not above.exists():
                    cleanup.callback(_remove_if_empty, above)
                    above.mkdir(exist_ok=True)
            drafts = cleanup.enter_context(tempfile.TemporaryDirectory(None, ".cubemm-", folder))
        except OSError as error:
            raise OSError(f"{destination} cannot be written: {error.strerror}") from None
        yield Path(drafts)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
