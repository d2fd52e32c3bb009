"""Making a report, and writing it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from gpupca.analysis.methods.cluster import clusters_of
from gpupca.analysis.methods.interpret import interpret
from gpupca.analysis.registry import DEFAULT_SHARE, with_fit_options
from gpupca.analysis.result import Tables
from gpupca.errors import OptionError, OutputError
from gpupca.options.fit import FitOptions, is_whole
from gpupca.options.policy import PathText
from gpupca.outputs import TABLE_FORMATS, Table, check_output, write_tables
from gpupca.outputs.workbook import check_fits
from gpupca.report.coloring import ColorColumn
from gpupca.report.contents import Contents
from gpupca.report.page import render
from gpupca.sources import Source, as_source, find_column
from gpupca.sources.origins import files_behind
from gpupca.storage.atomic import atomic_path, check_target

_PAGE_FORMATS = (".html", ".htm")


class Report(Contents):
    """The result of `make_report`."""

    def html(self) -> str:
        """The page. It holds its scripts and data, and loads nothing."""
        return render(self)

    def save(self, path: PathText) -> list[Path]:
        """Write the page (.html), a workbook (.xlsx) or a file for each table (.csv, .parquet).

        Returns the files, which are written whole or not at all.
        """
        source, inputs = self.interpretation.dataset.source, self.interpretation.input_paths
        suffix = check_destination(path, source)
        if suffix in _PAGE_FORMATS:
            page = self.html()
            with atomic_path(path, inputs) as draft:
                draft.write_text(page, encoding="utf-8", errors="replace")
            return [Path(path)]
        if suffix == ".xlsx" and not source.rows_known:
            _check_sheet(self.sample.n_read)
        about = [*self.diagnostics().items(), *(("Note", note) for note in self.notes)]
        tables: Tables = {
            **self.tables(),
            "Rows": self.row_table(),
            "Diagnostics": Table(["item", "value"], [*zip(*about, strict=True)]),
        }
        return write_tables(path, tables, inputs=inputs)


@with_fit_options(fixed=["whiten"])
def make_report(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    color: Any = None,
    clusters: int | Literal["auto"] | None = None,
    title: str | None = None,
    **options: Unpack[FitOptions],
) -> Report:
    """Interpret `data`, as `gpupca.analysis.interpret` does with the same options.

    `color` is a column, or a value for each row. `clusters` groups the rows by k-means,
    and the groups colour them unless `color` does. A colouring column of a few whole numbers is
    taken for class codes, and is not analysed unless `columns` chooses it.
    """
    if not (clusters in (None, "auto") or (is_whole(clusters) and clusters >= 1)):
        raise OptionError(f"clusters={clusters!r} is not allowed. Give a count from 1, or 'auto'.")
    source, codes = as_source(data), None
    if isinstance(color, str) or is_whole(color):
        color = ColorColumn(source, find_column(source, color, "color"))
        if options.get("columns") is None and color.holds_codes():
            codes = color.position
    found = interpret(source, n_components, supplementary=codes, **options)
    found = replace(found, input_paths=(*found.input_paths, *files_behind(data)))
    notes = list(found.notes)
    if codes is not None:
        notes.append(f"{color.title!r} colours the rows, and is not analysed.")
    elif isinstance(color, ColorColumn) and color.title in found.variables:
        notes.append(f"{color.title!r} colours the rows, and is also among the variables analysed.")
    groups = None
    if clusters is not None:
        groups = clusters_of(found.dataset, found.model, None if clusters == "auto" else clusters)
        notes += groups.notes
    title = title or (Path(source.paths[0]).name if len(source.paths) == 1 else "")
    return Report(found, groups, title, color, tuple(dict.fromkeys(notes)))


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
