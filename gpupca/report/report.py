"""What a report holds, and writing it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gpupca.analysis import Clusters, Interpretation, cluster, interpret
from gpupca.analysis.dataset import DEFAULT_SHARE, find_column, head
from gpupca.analysis.rows import linear_map
from gpupca.errors import OptionError, OutputError
from gpupca.model.transform import RunOptions
from gpupca.options.fit import is_whole
from gpupca.options.policy import PathText
from gpupca.outputs import TABLE_FORMATS, Table, TableLike, check_output, write_tables
from gpupca.outputs.workbook import check_fits
from gpupca.report.coloring import ColorColumn, Coloring, coloring_of
from gpupca.report.figures import MOST_COMPONENTS
from gpupca.report.page import render
from gpupca.report.sample import Sample, draw_sample
from gpupca.sources import Source, as_source, is_reference
from gpupca.sources.stamp import unchanged
from gpupca.storage.atomic import atomic_path, check_target

_PAGE_FORMATS = (".html", ".htm")


@dataclass(frozen=True, eq=False)
class Report:
    """The result of `make_report`. The rows are read when a plot or a table first needs them."""

    interpretation: Interpretation
    clusters: Clusters | None
    title: str
    _color: Any = field(repr=False)
    """A `ColorColumn`, or an array with a value for each row."""
    notes: tuple[str, ...]
    """What a reader should know, such as which columns are left out."""
    _means: RunOptions = field(repr=False)

    @cached_property
    def plotted(self) -> Interpretation:
        """Of the components that can be plotted, which need not all be kept."""
        found = self.interpretation
        varying = int(np.count_nonzero(found.spectrum))
        count = min(max(MOST_COMPONENTS, found.model.n_components), varying)
        return replace(found, model=head(found.wider_model, count))

    @cached_property
    def sample(self) -> Sample:
        model, source = self.plotted.model, self.interpretation.source
        return draw_sample(
            linear_map(model, model.components).blocks(source, "scores", **self._means)
        )

    @cached_property
    def coloring(self) -> Coloring | None:
        color, positions = self._color, self.sample.positions
        if isinstance(color, ColorColumn):
            cells = color.at(positions, self.interpretation.source, **self._means)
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
            return coloring_of("Cluster", self.clusters.labels[positions].astype(str), groups=True)
        return None

    def tables(self) -> dict[str, Table]:
        """Every table but that of the rows."""
        tables = self.interpretation.tables()
        if self.clusters is not None:
            grouped = self.clusters.tables(rows=False)
            tables |= {"Clusters": grouped["Clusters"], "Cluster profiles": grouped["Profiles"]}
        return tables

    def row_tables(self) -> Iterator[Table]:
        """Scores, cos², contributions and any cluster of every row, block by block."""
        start = 0
        for table in self.interpretation.row_tables():
            (name, *header), (ids, *columns) = table.header, table.columns
            if self.clusters is not None:
                labels = self.clusters.labels[start : start + len(ids)]
                header, columns = ["cluster", *header], [labels, *columns]
            start += len(ids)
            yield replace(table, header=[name, *header], columns=[ids, *columns])

    def diagnostics(self) -> dict[str, Any]:
        """How the result was computed."""
        from gpupca import __version__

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

    def html(self) -> str:
        """The page. It holds its scripts and data, and loads nothing."""
        return render(self)

    def save(self, path: PathText) -> list[Path]:
        """Write the page (.html), a workbook (.xlsx) or a file for each table (.csv, .parquet).

        Returns the files, which are written whole or not at all.
        """
        source = self.interpretation.source
        suffix = check_destination(path, source)
        if suffix in _PAGE_FORMATS:
            page = self.html()
            with atomic_path(path, source.paths) as draft:
                draft.write_text(page, encoding="utf-8", errors="replace")
            return [Path(path)]
        if suffix == ".xlsx" and not source.rows_known:
            _check_sheet(self.sample.n_read)
        about = [*self.diagnostics().items(), *(("Note", note) for note in self.notes)]
        tables: dict[str, TableLike] = {
            **self.tables(),
            "Rows": self.row_tables(),
            "Diagnostics": Table(["item", "value"], [*zip(*about, strict=True)]),
        }
        return write_tables(path, tables, inputs=source.paths)


_MISSING = {
    "error": "none",
    "drop": "rows that have one are left out",
    "mean": "replaced by the variable's mean",
}


def make_report(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    color: Any = None,
    clusters: int | Literal["auto"] | None = None,
    title: str | None = None,
    **options: Any,
) -> Report:
    """Interpret `data`, as `gpupca.analysis.interpret` does with the same options.

    `color` is a column, or a value for each row. `clusters` groups the rows by k-means,
    and the groups colour them unless `color` does. A colouring column of a few whole numbers is
    taken for class codes, and is not analysed unless `columns` chooses it.
    """
    if not (clusters in (None, "auto") or (is_whole(clusters) and clusters >= 1)):
        raise OptionError(f"clusters={clusters!r} is not allowed. Give a count from 1, or 'auto'.")
    source = as_source(data)
    # A frame stays one, because its cells settle the roles of its columns.
    data = source if is_reference(data) else data
    # Each analysis wraps a frame or an array anew, and so would miss a change before its turn.
    with unchanged(() if data is source else source.stamps):
        return _analysed(data, source, n_components, color, clusters, title, options)


def _analysed(
    data: Any,
    source: Source,
    n_components: float | None,
    color: Any,
    clusters: int | Literal["auto"] | None,
    title: str | None,
    options: dict[str, Any],
) -> Report:
    codes = None
    if isinstance(color, str) or is_whole(color):
        color = ColorColumn(source, find_column(source, color, "color"))
        if options.get("columns") is None and color.holds_codes():
            codes = color.position
    found = interpret(data, n_components, supplementary=codes, **options)
    notes = list(found.notes)
    if codes is not None:
        notes.append(f"{color.title!r} colours the rows, and is not analysed.")
    elif isinstance(color, ColorColumn) and color.title in found.variables:
        notes.append(f"{color.title!r} colours the rows, and is also among the variables analysed.")
    groups = None
    if clusters is not None:
        count = None if clusters == "auto" else clusters
        groups = cluster(data, count, model=found.model, **options)
        notes += groups.notes
    paths = found.source.paths
    run: Any = {name: options.get(name) for name in RunOptions.__annotations__}
    title = title or (Path(paths[0]).name if len(paths) == 1 else "")
    return Report(found, groups, title, color, tuple(dict.fromkeys(notes)), run)


def check_destination(path: PathText, source: Source) -> str:
    """Refuse a report that cannot be written, before the work starts. Returns its format."""
    suffix = Path(path).suffix.lower()
    if suffix in _PAGE_FORMATS:
        check_target(path, source.paths)
        return suffix
    check_output(path, source.paths, (*_PAGE_FORMATS, *TABLE_FORMATS))
    if suffix == ".xlsx" and source.rows_known:
        _check_sheet(source.n_rows)
    return suffix


def _check_sheet(n_rows: int) -> None:
    try:
        check_fits(n_rows, 1)
    except OutputError as error:
        raise OutputError(f"{error} A .html report takes any number of rows.") from None
