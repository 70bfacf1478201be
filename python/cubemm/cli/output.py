"""Writing results so that a failure leaves nothing behind, and showing text that files supply."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path to write a file or folder at. It becomes `destination` only if the block succeeds."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    # These would end the process without cleaning up; an ignored one, as under nohup, stays so.
    stops = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix=".cubemm-", dir=destination.parent) as folder:
            draft = Path(folder, destination.name)
            yield draft
            draft.replace(destination)
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    line = " ".join(part.strip() for part in text.splitlines() if part.strip())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
