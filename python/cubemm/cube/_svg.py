"""A picture of a schedule."""

import colorsys
import itertools
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from cubemm.cube._problem import Tile

_MARGIN = 16
_HEADER = 64
_GUTTER = 72  # for the groups' names
_GAP = 6
_WIDTH = 880
_LEGEND_STEP = 36
# A tile this large has room for its label.
_LABEL_WIDTH, _LABEL_HEIGHT = 34, 14
_GOLDEN_RATIO = 0.618034


def _colour(core: int) -> str:
    """Light enough for black text. Neighbouring cores get distant hues."""
    rgb = colorsys.hls_to_rgb(core * _GOLDEN_RATIO % 1, (0.85, 0.77, 0.7)[core % 3], 0.62)
    return "#" + "".join(f"{round(255 * part):02x}" for part in rgb)


def _text(x: float, y: float, text: str, size: int = 11, anchor: str = "middle") -> str:
    """Centred on `y`."""
    return (
        f'<text x="{x:.1f}" y="{y + 0.35 * size:.1f}" font-size="{size}" text-anchor="{anchor}">'
        f"{escape(text)}</text>"
    )


def _box(x: float, y: float, width: float, height: float, core: int, tip: str) -> str:
    return (
        f'<rect x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}" '
        f'fill="{_colour(core)}" stroke="#fff" stroke-width="{min(1, width / 8, height / 8):.2f}">'
        f"<title>{escape(tip)}</title></rect>"
    )


def _tile(tile: Tile, left: float, top: float, x_scale: float, y_scale: float) -> Iterator[str]:
    x, y = left + tile.col * x_scale, top + tile.row * y_scale
    width, height = tile.cols * x_scale, tile.rows * y_scale
    tip = (
        f"core {tile.core}, round {tile.order}: {tile.rows} x {tile.cols} "
        f"at ({tile.row}, {tile.col})"
    )
    yield _box(x, y, width, height, tile.core, tip)
    if width >= _LABEL_WIDTH and height >= _LABEL_HEIGHT:
        yield _text(x + width / 2, y + height / 2, f"{tile.core}:{tile.order}")


def draw_tiles(tiles: Sequence[Tile], title: str, noun: str) -> str:
    """`noun` says what `Tile.group` counts. Each one is drawn below the one before."""
    groups = [list(members) for _, members in itertools.groupby(tiles, lambda tile: tile.group)]
    left = _MARGIN + (_GUTTER if any(tile.group for tile in tiles) else 0)
    # The picture grows rather than lose the labels of whole tiles.
    widest = max((tile.cols for tile in tiles), default=1)
    cols = max((tile.col + tile.cols for tile in tiles), default=1)
    x_scale = max(_WIDTH / cols, (_LABEL_WIDTH + 2) / widest)
    width = left + cols * x_scale + _MARGIN

    body: list[str] = []
    top: float = _HEADER
    for members in groups:
        rows = max(tile.row + tile.rows for tile in members)
        tallest = max(tile.rows for tile in members)
        y_scale = max(min(x_scale, _WIDTH / rows / len(groups)), (_LABEL_HEIGHT + 2) / tallest)
        if left > _MARGIN:
            name = f"{noun} {members[0].group}"
            body.append(_text(left - _GAP, top + rows * y_scale / 2, name, anchor="end"))
        for tile in members:
            body.extend(_tile(tile, left, top, x_scale, y_scale))
        top += rows * y_scale + _GAP

    top += _GAP
    per_line = _WIDTH // _LEGEND_STEP
    cores = sorted({tile.core for tile in tiles})
    for place, core in enumerate(cores):
        x, y = left + place % per_line * _LEGEND_STEP, top + place // per_line * 20
        body.append(_box(x, y, _LEGEND_STEP - 2, 18, core, f"core {core}"))
        body.append(_text(x + _LEGEND_STEP / 2 - 1, y + 9, str(core)))
    height = top + -(-len(cores) // per_line) * 20 + _MARGIN

    caption = "C, with N across and M down. Labels are core:round; the cores' colours are below."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="sans-serif">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            _text(left, 22, title, 15, "start"),
            _text(left, 44, caption, 12, "start"),
            *body,
            "</svg>\n",
        ]
    )
