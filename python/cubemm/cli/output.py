"""Showing text that users and their files supply."""


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    line = " ".join(part.strip() for part in text.splitlines() if part.strip())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
