"""What a report holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from gpupca import __version__
from gpupca.analysis.methods.cluster import Clusters
from gpupca.analysis.methods.interpret import Interpretation
from gpupca.analysis.result import Tables
from gpupca.dataset import Sample, draw_sample
from gpupca.errors import OptionError
from gpupca.outputs import LongTable
from gpupca.report.coloring import (
    ColorColumn,
    Coloring,
    as_objects,
    cells_at,
    coloring_of,
    is_empty,
)

MOST_COMPONENTS = 10
"""That can be plotted, even if fewer are kept."""
MOST_POINTS = 5000
"""Browsers draw this many at once, without a GPU."""


_MISSING = {
    "error": "none",
    "drop": "rows that have one are left out",
    "mean": "replaced by the variable's mean",
}


@dataclass(frozen=True, eq=False)
class Contents:
    """The rows are read when a plot or a table first needs them."""

    interpretation: Interpretation
    clusters: Clusters | None
    title: str
    _color: Any = field(repr=False)
    """A `ColorColumn`, or an array with a value for each row."""
    notes: tuple[str, ...]
    """What a reader should know, such as which columns are left out."""

    @cached_property
    def plotted(self) -> Interpretation:
        """Of the components that can be plotted, which need not all be kept."""
        found = self.interpretation
        varying = int(np.count_nonzero(found.spectrum))
        count = min(max(MOST_COMPONENTS, found.model.n_components), varying)
        return replace(found, model=found.wider_model.truncated(count))

    @cached_property
    def sample(self) -> Sample:
        model, dataset = self.plotted.model, self.interpretation.dataset
        blocks = dataset.scores("scores", model.recipe, model.recipe.matrix(model.components))
        return draw_sample(blocks, MOST_POINTS, np.random.default_rng(0))

    @cached_property
    def labels(self) -> list[str]:
        """Of the sample's rows."""
        sample, has_ids = self.sample, self.interpretation.dataset.source.id_name is not None
        return [
            str(name) if has_ids and not is_empty(name) else f"row {position}"
            for position, name in zip(sample.positions, as_objects(sample.ids), strict=True)
        ]

    @cached_property
    def coloring(self) -> Coloring | None:
        color, positions = self._color, self.sample.positions
        if isinstance(color, ColorColumn):
            cells = color.at(positions, self.interpretation.dataset)
            return coloring_of(color.title, cells)
        if color is not None:
            values = np.asarray(color, dtype=object)
            if values.shape != (self.sample.n_read,):
                raise OptionError(
                    f"color has shape {values.shape}, but the data has {self.sample.n_read:,} "
                    "rows. Give a column's name, or one value for each row."
                )
            return coloring_of(str(getattr(color, "name", None) or "Colour"), values[positions])
        if self.clusters is not None:
            labels = cells_at(positions, self.clusters.label_batches())
            return coloring_of("Cluster", map(str, labels), groups=True)
        return None

    def tables(self) -> Tables:
        """Every table but that of the rows."""
        tables = self.interpretation.tables()
        if self.clusters is not None:
            grouped = self.clusters.tables()
            tables |= {"Clusters": grouped["Clusters"], "Cluster profiles": grouped["Profiles"]}
        return tables

    def row_table(self) -> LongTable:
        """Scores, cos², contributions and any cluster of every row."""
        rows, clusters = self.interpretation.row_tables(), self.clusters
        if clusters is None:
            return rows

        def batches() -> Iterator[list[Any]]:
            labels = chain.from_iterable(clusters.label_batches())
            for ids, *columns in rows.batches():
                yield [ids, np.fromiter(labels, np.int32, len(ids)), *columns]

        return replace(rows, header=[rows.header[0], "cluster", *rows.header[1:]], batches=batches)

    def diagnostics(self) -> dict[str, Any]:
        """How the result was computed."""
        model = self.interpretation.model
        how = model.diagnostics
        centred = "centred" if model.centered else "not centred"
        return {
            "Variables": f"{centred}, {'scaled to variance 1' if model.scaled else 'not scaled'}",
            "Missing values": _MISSING[model.missing],
            "Solver": f"{how.solver}, in {how.precision} on {how.device}",
            "Reads of the data for the fit": how.passes,
            "Estimated relative error of the variances": f"{how.error:.0e}",
            "Time of the fit": f"{how.seconds:.2g} s",
            "Software": f"gpupca {__version__}",
        }
