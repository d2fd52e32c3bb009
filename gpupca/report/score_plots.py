"""The rows as points, in two or three components."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gpupca.errors import OptionError
from gpupca.options.fit import is_whole
from gpupca.report.coloring import NO_VALUE
from gpupca.report.contents import Contents
from gpupca.report.labels import plot_text, point_labels, shortened
from gpupca.report.style import BLUE, FAINT, GROUP_COLORS, MUTED, component_title, figure
from gpupca.support.arrays import Floats, Positions

MOST_NAMED = 60
_NAME_WIDTH = 16
# On one scale, a cloud that is longer than this many times its width would be a line.
_MOST_STRETCH = 3
_COLOR_BAR = {
    "orientation": "h",
    "x": 0,
    "xanchor": "left",
    "y": 1,
    "len": 0.7,
    "thickness": 8,
    "outlinewidth": 0,
    "tickfont": {"size": 10, "color": MUTED},
}


def score_plot(report: Contents, components: Sequence[int] = (1, 2)) -> go.Figure:
    """The rows on two components, counted from 1. A few dozen rows are shown with their ids."""
    axes = component_indices(report, components, 2)
    points = report.sample.values[:, axes]
    titles = [component_title(report.plotted.model, index) for index in axes]
    layout, span = legend_layout(report), np.ptp(points, axis=0)
    same_scale = bool(span.max() <= _MOST_STRETCH * span.min())
    if len(points) <= MOST_NAMED:
        names = [shortened(label, _NAME_WIDTH) for label in report.labels]
        font = {"size": 10, "color": MUTED}
        layout["annotations"] = point_labels(points, names, points, font, same_scale=same_scale)
        # Hiding a group would leave its names behind.
        layout |= {"legend_itemclick": False, "legend_itemdoubleclick": False}
    return figure(
        point_traces(report, axes, points),
        xaxis={"title": titles[0]},
        yaxis={"title": titles[1], "scaleanchor": "x" if same_scale else None},
        **layout,
    )


def score_plot_3d(report: Contents, components: Sequence[int] = (1, 2, 3)) -> go.Figure:
    """The rows on three components, counted from 1, in a view that can be turned."""
    axes = component_indices(report, components, 3)
    scene: dict[str, Any] = {
        f"{name}axis": {
            "title": {"text": component_title(report.plotted.model, index), "font": {"size": 12}},
            "tickfont": {"size": 10, "color": MUTED},
            "gridcolor": "#d5dbe4",
            "zerolinecolor": FAINT,
            "showbackground": True,
            "backgroundcolor": "#f8fafc",
            "showspikes": False,
        }
        for name, index in zip("xyz", axes, strict=True)
    }
    scene["aspectmode"] = "cube"
    scene["camera"] = {"eye": {"x": 1.35, "y": -1.6, "z": 0.85}, "center": {"z": -0.15}}
    traces = point_traces(report, axes, report.sample.values[:, axes])
    return figure(traces, scene=scene, **legend_layout(report))


def component_indices(report: Contents, components: Sequence[int], count: int) -> list[int]:
    most = report.plotted.model.n_components
    if len(components) != count or not all(is_whole(n) and 1 <= n <= most for n in components):
        raise OptionError(
            f"This plot needs {count} components, counted from 1, but was given "
            f"{tuple(components)} and the report has {most}. Choose among those, or make the "
            "report with a larger n_components."
        )
    return [number - 1 for number in components]


def legend_layout(report: Contents) -> dict[str, Any]:
    coloring = report.coloring
    if coloring is None or not coloring.groups:
        return {"showlegend": False}
    return {"showlegend": True, "legend": {"title": {"text": plot_text(coloring.title, 24) + " "}}}


def point_traces(
    report: Contents, axes: list[int], points: Floats, faded: bool = False
) -> list[Any]:
    """A trace for each colour. Pointing at a row shows its id and its scores."""
    sample, flat = report.sample, len(axes) == 2
    size, opacity = np.interp(np.log10(len(points)), [1.5, 3.7], [9, 4]), 0.9
    if len(points) > 300:
        opacity = 0.6
    marker = {"size": size if flat else size * 0.6, "opacity": opacity * (0.6 if faded else 1)}
    hover = np.array([plot_text(label) for label in report.labels])
    lines = [f"PC{index + 1}: %{{customdata[{place}]:.4~g}}" for place, index in enumerate(axes)]

    traces = []
    for rows, style, colors, extra in _colors(report):
        fields = {
            **dict(zip("xyz", map(_rounded, points[rows].T), strict=False)),
            "customdata": _rounded(sample.values[rows][:, axes]),
            "hovertext": hover[rows].tolist(),
            "hovertemplate": "<br>".join(["<b>%{hovertext}</b>", *extra, *lines])
            + "<extra></extra>",
            "mode": "markers",
            "marker": marker | colors,
        }
        traces.append((go.Scatter if flat else go.Scatter3d)(**fields, **style))
    return traces


def _colors(
    report: Contents,
) -> Iterator[tuple[Positions, dict[str, Any], dict[str, Any], list[str]]]:
    """The rows of each trace, with its settings, those of its markers, and lines for hovering."""
    coloring = report.coloring
    if coloring is None:
        yield np.arange(len(report.labels)), {}, {"color": BLUE}, []
        return
    title = plot_text(coloring.title, 24)
    if coloring.numbers is None:
        palette = dict(zip(coloring.groups, GROUP_COLORS, strict=False))
        # Grey comes first, so that it lies under the colours.
        for name in sorted(coloring.groups, key=lambda name: name not in coloring.others):
            grey = name in coloring.others
            color = ("#d9dee6" if name == NO_VALUE else FAINT) if grey else palette[name]
            style = {"name": plot_text(name, 24), "legendrank": 1 + grey}
            yield coloring.groups[name], style, {"color": color}, [f"{title}: {plot_text(name)}"]
        return
    known = np.isfinite(coloring.numbers)
    if not known.all():
        yield np.flatnonzero(~known), {}, {"color": FAINT}, [f"{title}: {NO_VALUE}"]
    bar = {"title": {"text": title, "side": "right"}, **_COLOR_BAR}
    scale = {"color": coloring.numbers[known].tolist(), "colorscale": "Viridis", "colorbar": bar}
    yield np.flatnonzero(known), {}, scale, [f"{title}: %{{marker.color:.6~g}}"]


def _rounded(values: Floats) -> Any:
    """Six digits are more than a screen shows, and a third of the text that seventeen take."""
    return np.char.mod("%.6g", values).astype(float).tolist()
