import argparse

MOST_TOKENS = 65536


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def token_count(text: str) -> int:
    if positive(text) > MOST_TOKENS:
        raise argparse.ArgumentTypeError(f"{text} is more than {MOST_TOKENS}")
    return int(text)
