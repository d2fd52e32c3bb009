"""The HTML page."""

import re
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from gpupca.outputs import Table
from gpupca.report import figures, score_plots
from gpupca.report.contents import MOST_COMPONENTS, Contents
from gpupca.report.labels import shortened
from gpupca.report.page_tables import MOST_ROWS, Shown, cell_text, shown
from gpupca.report.style import FONTS

_MOST_LISTED_ROWS = 500
_LONGEST_FORMULA = 3000
_LONGEST_NOTE = 2000
# Such as "; key= chooses another": for the author, not for those who are sent the page.
_ADVICE = re.compile(r"[.;] [A-Za-z ,]*\b[a-z_]+=(True|False|[ .]).*")
# Kaiser's grades (1974), by their lower ends.
_KMO_GRADES = {
    0.9: "excellent",
    0.8: "good",
    0.7: "fair",
    0.6: "mediocre",
    0.5: "poor",
    0: "too low",
}


def render(report: Contents) -> str:
    assets = files("gpupca.report") / "assets"
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"cell": cell_text, "shortened": shortened}
    found = report.interpretation
    model, adequacy = found.model, found.adequacy
    kmo = None if adequacy is None or np.isnan(adequacy.kmo) else adequacy.kmo
    return environment.from_string((assets / "page.html.jinja").read_text("utf-8")).render(
        report=report,
        found=found,
        model=model,
        notes=[shortened(_ADVICE.sub(".", note), _LONGEST_NOTE) for note in report.notes],
        explained=model.explained_variance_ratio.sum(),
        kmo=kmo,
        kmo_grade=kmo is not None and next(g for low, g in _KMO_GRADES.items() if kmo >= low),
        leading=found.leading()[:MOST_COMPONENTS],
        formulas=[
            shortened(formula, _LONGEST_FORMULA) for formula in found.formulas()[:MOST_COMPONENTS]
        ],
        tables=_tables(report),
        figures=_figures(report),
        limits=figures,
        fonts=FONTS,
        style=(assets / "page.css").read_text("utf-8"),
        script=(assets / "page.js").read_text("utf-8"),
        plotly=get_plotlyjs(),
    )


def _figures(report: Contents) -> dict[str, Any]:
    makers = {
        "scree": (figures.scree_plot, 1),
        "loadings": (figures.loadings_heatmap, 1),
        "biplot": (figures.biplot, 2),
        "scores": (score_plots.score_plot, 2),
        "scores-3d": (score_plots.score_plot_3d, 3),
    }
    count = report.plotted.model.n_components
    return {
        name: make(report).to_dict() for name, (make, least) in makers.items() if count >= least
    }


def _tables(report: Contents) -> dict[str, Shown]:
    loadings = report.interpretation.loadings[:, :MOST_COMPONENTS]
    variables = np.sort(figures.strongest(loadings, MOST_ROWS)).tolist()
    tables = {
        name: shown(table, variables, "strongest")
        if table.header[0] == "variable"
        else shown(table)
        for name, table in report.tables().items()
        if isinstance(table, Table)
    }
    if report.sample.n_read <= _MOST_LISTED_ROWS:
        long = report.row_table()
        rows = Table(long.header, long.columns, long.formats)
        tables["Rows"] = shown(rows, range(report.sample.n_read))
    return tables
