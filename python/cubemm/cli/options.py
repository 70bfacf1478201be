"""Parsing and checking the options that commands share."""

import argparse
from collections.abc import Sequence

_MOST_TOKENS = 65536


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def token_count(text: str) -> int:
    if positive(text) > _MOST_TOKENS:
        raise argparse.ArgumentTypeError(f"{text} is more than {_MOST_TOKENS}")
    return int(text)


def check_peers(chosen: Sequence[str], installed: Sequence[str]) -> None:
    if missing := [name for name in chosen if name not in installed]:
        raise ValueError(
            f"{missing[0]} is not an installed peer of this suite, which has "
            f"{', '.join(installed) or 'none'}; see docs/performance.md"
        )
