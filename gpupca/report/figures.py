"""Plots of the variances and of the variables."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from gpupca.report.contents import MOST_COMPONENTS, Contents
from gpupca.report.labels import plot_text, point_labels, shortened
from gpupca.report.page_tables import cell_text
from gpupca.report.score_plots import component_indices, legend_layout, point_traces
from gpupca.report.style import BLUE, FAINT, INK, ORANGE, component_title, figure
from gpupca.support.arrays import Floats, Positions

MOST_ARROWS = 15
MOST_VARIABLES = 30
_MOST_BARS = 100
_ARROW_NAME_WIDTH = 20
_HALO = ", ".join(["0 0 3px white"] * 3)
_TICKS = [-1, -0.5, 0, 0.5, 1]
# Light enough for dark figures in every cell.
_DIVERGING = [
    [0, "#e57c45"],
    [0.25, "#f6c8ac"],
    [0.5, "#fafafa"],
    [0.75, "#b7d3ee"],
    [1, "#5596d6"],
]


def scree_plot(report: Contents) -> go.Figure:
    """Each component's share of the variance and the running total, somewhat past those kept."""
    found = report.interpretation
    kept = found.model.n_components
    count = min(len(found.spectrum), max(15, kept + kept // 4), _MOST_BARS)
    shares = found.wider_model.explained_variance_ratio[:count]
    numbers = np.arange(1, count + 1)
    few = count <= 20
    bars = [
        go.Bar(
            x=numbers[part].tolist(),
            y=shares[part].tolist(),
            customdata=found.spectrum[:count][part].tolist(),
            name=name,
            marker_color=color,
            hovertemplate="<b>PC%{x}</b><br>Share: %{y:.2%}<br>Variance: %{customdata:.4~g}"
            "<extra></extra>",
        )
        for name, color, part in [
            ("Kept", BLUE, slice(kept)),
            ("Left out", FAINT, slice(kept, None)),
        ]
        if len(shares[part])
    ]
    running = shares.cumsum()
    total = go.Scatter(
        x=numbers.tolist(),
        y=running.tolist(),
        name="Cumulative",
        mode="lines+markers+text",
        text=[f"{share:.1%}" if number == kept else "" for number, share in enumerate(running, 1)],
        textposition="top left" if kept > 1 else "top center",
        textfont={"color": ORANGE, "weight": "bold"},
        cliponaxis=False,
        line={"color": ORANGE, "width": 2},
        marker={"size": 7 if few else 3},
        hovertemplate="Up to PC%{x}: %{y:.2%}<extra></extra>",
    )
    return figure(
        [*bars, total],
        height=380,
        barmode="overlay",
        bargap=0.3 if few else 0.15,
        xaxis={"title": "Component", "dtick": 1 if few else None, "range": [0.4, count + 0.6]},
        yaxis={"title": "Share of the variance", "tickformat": "~%", "rangemode": "tozero"},
    )


def biplot(report: Contents, components: Sequence[int] = (1, 2)) -> go.Figure:
    """Variables as arrows to their correlations with two components, over the rows' scores.

    The scores are standardised, then shrunk by one factor to lie among the arrows.
    """
    axes = component_indices(report, components, 2)
    found = report.plotted
    loadings = found.loadings[:, axes]
    shown = strongest(loadings, MOST_ARROWS)
    tips = loadings[shown]
    names = [shortened(found.variables[row], _ARROW_NAME_WIDTH) for row in shown]

    spread = np.sqrt(found.model.explained_variance[axes])
    points = report.sample.values[:, axes] / spread
    points *= 0.95 / (np.hypot(*points.T).max() or 1.0)
    pointers = go.Scatter(
        x=tips[:, 0].tolist(),
        y=tips[:, 1].tolist(),
        mode="markers",
        marker={"opacity": 0, "size": 4},
        hovertext=[plot_text(found.variables[row], 80) for row in shown],
        hovertemplate="<b>%{hovertext}</b><br>Correlations: %{x:.3f}, %{y:.3f}<extra></extra>",
        showlegend=False,
    )
    font = {"size": 11, "color": INK, "shadow": _HALO}
    labels = point_labels(tips, names, np.array([[-1, -1], [1, 1]]), font, arrows=True)
    origin = {"ax": 0, "ay": 0, "axref": "x", "ayref": "y", "text": ""}
    arrow = {**origin, "arrowhead": 2, "arrowwidth": 1.3, "arrowcolor": "#3f4a5a"}
    circle = {"type": "circle", "x0": -1, "y0": -1, "x1": 1, "y1": 1, "layer": "below"}
    titles = [component_title(found.model, index) for index in axes]
    return figure(
        [*point_traces(report, axes, points, faded=True), pointers],
        annotations=[*(arrow | {"x": x, "y": y} for x, y in tips.tolist()), *labels],
        shapes=[circle | {"line": {"color": FAINT, "width": 1, "dash": "dot"}}],
        xaxis={"title": titles[0], "tickvals": _TICKS},
        yaxis={"title": titles[1], "tickvals": _TICKS, "scaleanchor": "x"},
        **legend_layout(report),
    )


def loadings_heatmap(report: Contents) -> go.Figure:
    """Correlations of the variables with the first components. Of many, the strongest."""
    found, kept = report.plotted, report.interpretation.model.n_components
    # The other plots show three components, kept or not.
    loadings = found.loadings[:, : np.clip(kept, 3, MOST_COMPONENTS)]
    shown = strongest(loadings, MOST_VARIABLES)
    # Variables that lead on the same component stand together.
    sizes = np.abs(loadings[shown])
    shown = shown[np.lexsort([-sizes.max(axis=1), sizes.argmax(axis=1)])]
    count, rows = loadings.shape[1], list(range(len(shown)))
    cells = go.Heatmap(
        z=loadings[shown].round(4).tolist(),
        x=found.model.component_names[:count],
        # By position, since shortened names may be alike.
        y=rows,
        zmin=-1,
        zmax=1,
        colorscale=_DIVERGING,
        colorbar={"thickness": 10, "outlinewidth": 0, "dtick": 0.5, "tickfont": {"size": 11}},
        xgap=2,
        ygap=2,
        text=[[cell_text(value, "0.00") for value in row] for row in loadings[shown]],
        texttemplate="%{text}",
        textfont={"color": INK, "size": 11 if count <= 6 else 9},
        hovertext=[[plot_text(found.variables[row], 80)] * count for row in shown],
        hovertemplate="<b>%{hovertext}</b><br>Correlation with %{x}: %{z:.3f}<extra></extra>",
    )
    plain = {"showgrid": False, "zeroline": False, "tickfont": {"color": INK}, "fixedrange": True}
    plain["ticks"] = ""
    names = [plot_text(found.variables[row], 28) + " " for row in shown]
    return figure(
        [cells],
        height=max(200, 50 + min(430, 44 * len(shown)), 50 + 20 * len(shown)),
        xaxis=plain | {"side": "top"},
        yaxis=plain | {"tickvals": rows, "ticktext": names, "autorange": "reversed"},
    )


def strongest(loadings: Floats, count: int) -> Positions:
    """The variables that each component has most to do with, the components taking turns."""
    places = np.argsort(np.argsort(-np.abs(loadings), axis=0, kind="stable"), axis=0).min(axis=1)
    return np.argsort(places, kind="stable")[:count]
