"""The code blocks of the docs."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    fenced = re.findall(rf"^( *)```{language}\n(.*?)^\1```$", page.read_text(), re.M | re.S)
    return [textwrap.dedent(code) for _, code in fenced]
