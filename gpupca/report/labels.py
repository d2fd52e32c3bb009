"""Users' text inside plots: kept as text, kept short, and placed where there is room."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca.support.arrays import Floats
from gpupca.support.sizes import text_width

# Plotly reads a few HTML tags in any text, %{...} as a template and $...$ as TeX.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})
_PLOT_PIXELS = np.array([460.0, 385.0])
_LETTER_WIDTH, _LINE_HEIGHT = 0.58, 1.25  # in font sizes
_LEADER = "#8a94a3"
_ROUNDS = 5
_MARK_PIXELS = 4.0
_COVERING_A_LABEL = 10  # times as bad as covering a point
_ALONG_ARROWS = np.linspace(0.1, 1, 12)
# A label lies on one of eight sides of its point: beside it, or further off at the end of a line.
_SIDES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_GAPS = (5.0, 15.0, 28.0)
_STEPS = np.tile(_SIDES, (len(_GAPS), 1))
_HEADINGS = _STEPS / np.linalg.norm(_STEPS, axis=1, keepdims=True)
_DISTANCES = np.repeat(_GAPS, len(_SIDES))


def shortened(text: str, most: int) -> str:
    """One line of at most `most` Latin letters' width. The end stays: names often differ there."""
    letters = " ".join(text.split())
    if len(letters) <= most and text_width(letters) <= most:
        return letters
    count = min(most, len(letters)) - 1
    while True:
        tail = count // 3
        short = f"{letters[: count - tail]}…{letters[len(letters) - tail :]}"
        if text_width(short) <= most:
            return short
        count -= 1


def plot_text(text: str, most: int = 40) -> str:
    """`text` as Plotly must be given it to show it as written."""
    return shortened(text, most).translate(_ENTITIES)


def point_labels(
    points: Floats,
    names: Sequence[str],
    extent: Floats,
    font: dict[str, Any],
    *,
    same_scale: bool = True,
    arrows: bool = False,
) -> list[dict[str, Any]]:
    """Annotations that name the points, each where it covers least of the others.

    With `arrows`, each point is the tip of one from the origin. The axes reach over the points
    in `extent`. Plotly widens them for annotations, as it would not for a trace's text.
    """
    sizes = font["size"] * np.array([(text_width(n) * _LETTER_WIDTH, _LINE_HEIGHT) for n in names])
    span = np.ptp(extent, axis=0)
    scale = _PLOT_PIXELS / np.where(span > 0, span, 1)
    scale = np.full(2, scale.min()) if same_scale else scale
    # Labels that stick out shrink the plot, which brings the points closer together.
    for _ in range(_ROUNDS):
        choices, filled = _choose_places(points * scale, sizes / 2, extent * scale, arrows)
        shrink = (_PLOT_PIXELS / filled.clip(1)).clip(max=1)
        scale = scale * (shrink.min() if same_scale else shrink)
    return [
        {"x": x, "y": y, "text": plot_text(name), "font": font, **_at(choice, font["size"])}
        for (x, y), name, choice in zip(points.tolist(), names, choices, strict=True)
    ]


def _choose_places(
    points: Floats, half_sizes: Floats, extent: Floats, arrows: bool
) -> tuple[list[int], Floats]:
    """A place for each label in turn, and the size of the plot with them. Lengths are in pixels."""
    centres = np.vstack([points * along for along in (_ALONG_ARROWS if arrows else [1])])
    halves, penalties = np.full(centres.shape, _MARK_PIXELS), np.ones(len(centres))

    def covered(boxes: Floats, half: Floats | float) -> Floats:
        overlap = (halves + half - np.abs(boxes[:, None] - centres)).clip(0)
        return np.asarray(overlap.prod(axis=2) @ penalties)

    offsets, led = _HEADINGS * _DISTANCES[:, None], _GAPS[0] < _DISTANCES
    choices, low, high = [], extent.min(axis=0), extent.max(axis=0)
    for point, half in zip(points, half_sizes, strict=True):
        boxes, lines = point + offsets + _STEPS * half, point + 0.6 * offsets
        lows, highs = np.minimum(low, boxes - half), np.maximum(high, boxes + half)
        outside = (highs - lows - _PLOT_PIXELS).clip(0).sum(axis=1)
        cost = covered(boxes, half) + led * covered(lines, 1.0) + _DISTANCES + outside
        if arrows:
            # The eye looks for a name beyond the tip.
            cost += 30 * (1 - _HEADINGS @ point / (np.hypot(*point) or 1.0))
        best = int(cost.argmin())
        choices.append(best)
        low, high = lows[best], highs[best]
        centres = np.vstack([centres, boxes[best], lines[best]])
        halves = np.vstack([halves, half, [_MARK_PIXELS] * 2])
        penalties = np.append(penalties, [_COVERING_A_LABEL, 3 * led[best]])
    return choices, high - low


def _at(choice: int, font_size: float) -> dict[str, Any]:
    (right, up), distance = _STEPS[choice], _DISTANCES[choice]
    across, upward = (_HEADINGS[choice] * distance).round().tolist()
    # Anchored by its middle, since Plotly draws no line to the corner of a label.
    upward += round(up * font_size * _LINE_HEIGHT / 2)
    beside = {"showarrow": False, "xshift": across, "yshift": upward}
    led = {"ax": across, "ay": -upward, "arrowhead": 0, "arrowwidth": 1, "arrowcolor": _LEADER}
    return {
        "xanchor": ("right", "center", "left")[right + 1],
        "yanchor": "middle",
        "borderpad": 0,
        "borderwidth": 0,
        **(beside if distance == _GAPS[0] else led),
    }
