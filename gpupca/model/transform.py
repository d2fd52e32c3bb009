"""Mapping rows to scores and back, for any kind of input and output."""

import os
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias, Unpack

import numpy as np

from gpupca.engine.passes.missing import refuse_missing
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.projection import Projection, projected_blocks, projection_pass
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scan import scan
from gpupca.errors import InputError
from gpupca.model.recipe import Recipe, product_precision
from gpupca.model.steps import undoing, with_steps
from gpupca.options.fit import RunOptions
from gpupca.options.signatures import check_keywords
from gpupca.sources import Block, Source, as_source, find_columns
from gpupca.sources.collection import ChunkMap, CollectionSource
from gpupca.sources.origins import files_behind
from gpupca.support.arrays import DType, Floats, working_precision
from gpupca.support.threads import blas_limit
from gpupca.support.wording import component_names

_SCORE_NAME = re.compile(r"PC\d+")
_KEYWORDS = ("out", *RunOptions.__annotations__)
_FIX = "Fill it in, or fit the model with missing='drop' (NaN for the row) or missing='mean'"


Out: TypeAlias = str | os.PathLike[str] | None


class _Mapping(NamedTuple):
    steps: tuple[str, ...]
    projection: Projection
    names: Sequence[str] | None
    """Of the result's columns."""


class Transformer:
    """Keeps the matrices that it derives from a model, so that small calls stay quick."""

    def __init__(
        self, recipe: Recipe, components: Floats, units: Floats, inputs: Sequence[str]
    ) -> None:
        """Each score is divided by its entry in `units`, or is 0 where that is."""
        self._recipe, self._components, self._units = recipe, components, units
        self._inputs = inputs
        self._names = component_names(len(components))
        self._forward: dict[tuple[DType, bool], _Mapping] = {}
        self._backward: dict[DType, _Mapping] = {}

    def matrix(self) -> Floats:
        """What centred rows are multiplied by."""
        matrix = self._recipe.matrix(self._components)
        matrix /= np.where(self._units > 0, self._units, np.inf)
        return matrix

    def transform(self, data: Any, out: Out, **run: Unpack[RunOptions]) -> Any:
        whole = as_source(data)
        source = self._recipe.features.columns_of(whole if out is None else whole.with_roles())
        return _apply(self._to_scores(source), source, out, partial(self._protected, data), **run)

    def inverse_transform(self, scores: Any, out: Out, **run: Unpack[RunOptions]) -> Any:
        source = self._score_columns(as_source(scores), out is not None)
        return _apply(self._to_rows(source), source, out, partial(self._protected, scores), **run)

    def blocks(self, data: Any, **run: Unpack[RunOptions]) -> Generator[Block]:
        source = self._recipe.features.columns_of(as_source(data).with_roles()).with_ids()
        mapping = self._to_scores(source)
        return _blocks(_reader(source, mapping, **run), mapping.projection)

    def _protected(self, data: Any) -> list[str]:
        return [*self._inputs, *files_behind(data)]

    def _score_columns(self, source: Source, needs_ids: bool) -> Source:
        names = self._names
        # Scores under other numbers, such as PC2 and PC3, must not be taken by position.
        if source.names != names and any(map(_SCORE_NAME.fullmatch, source.names or ())):
            source = source.with_roles() if needs_ids else source
            source = source.select(find_columns(source, names))
        elif source.names != names:
            source = source if source.n_columns == len(names) else source.with_roles()
            source = source if (usual := source.usual_columns()) is None else source.select(usual)
        if source.n_columns != len(names):
            raise InputError(
                f"The scores have {source.n_columns} columns, but the model has {len(names)} "
                "components. Give one column for each component, as transform returns them."
            )
        source.check_numeric()
        return source

    def _to_scores(self, source: Source) -> _Mapping:
        precision, steps = working_precision(source.dtype), self._recipe.features.steps
        key = precision, source.stored is not None
        if key not in self._forward:
            stepped = with_steps(source, steps)
            projection = self._recipe.projection(self.matrix(), stepped, precision)
            self._forward[key] = _Mapping(steps, projection, self._names)
        return self._forward[key]

    def _to_rows(self, source: Source) -> _Mapping:
        precision, recipe = working_precision(source.dtype), self._recipe
        if precision not in self._backward:
            matrix = self._components * recipe.scale * self._units[:, None]
            matrix = matrix.astype(product_precision(precision, matrix))
            undo = undoing(recipe.features.steps)
            projection = Projection(precision, matrix, recipe.mean, allow_missing=True, finish=undo)
            self._backward[precision] = _Mapping((), projection, recipe.features.names)
        return self._backward[precision]


def _apply(
    mapping: _Mapping,
    source: Source,
    out: Out,
    protected: Callable[[], Sequence[str]],
    **run: Unpack[RunOptions],
) -> Any:
    _, projection, names = mapping
    if out is not None:
        reader = _reader(source.with_ids(), mapping, **run)
        return _write(reader, projection, names, out, (*source.paths, *protected()))
    if isinstance(source, CollectionSource) and source.lazy:
        each_chunk, width = partial(_apply_to_chunk, mapping), projection.matrix.shape[1]
        return source.lazily(ChunkMap(each_chunk, width, names, projection.precision))
    return source.wrap(_gather(_reader(source, mapping, **run), projection), names)


def _apply_to_chunk(mapping: _Mapping, chunk: Source) -> Any:
    # Dask runs a chunk on each core already.
    with blas_limit.single_threaded():
        reader = replace(_reader(chunk, mapping), workers=1)
        return chunk.wrap(_gather(reader, mapping.projection), mapping.names)


def _reader(source: Source, mapping: _Mapping, **run: Unpack[RunOptions]) -> Reader:
    check_keywords("transform", run, _KEYWORDS)
    matrix, stepped = mapping.projection.matrix, with_steps(source, mapping.steps)
    return scan(stepped, precision=matrix.dtype, width=matrix.shape[1], **run)


def _gather(reader: Reader, projection: Projection) -> Any:
    with reader.backend.active():
        try:
            return projection_pass(reader, projection)
        except NotFiniteError:
            explain_failure(reader, projection.fill is not None)


def _blocks(reader: Reader, projection: Projection) -> Generator[Block]:
    try:
        yield from projected_blocks(reader, projection)
    except NotFiniteError:
        explain_failure(reader, projection.fill is not None)


def _write(
    reader: Reader,
    projection: Projection,
    names: Sequence[str] | None,
    out: str | os.PathLike[str],
    inputs: Sequence[str],
) -> Path:
    from gpupca.outputs import open_rows

    source = reader.source
    with (
        open_rows(
            out,
            projection.matrix.shape[1],
            projection.precision,
            names=names,
            id_name=source.id_name,
            n_rows=source.n_rows if source.rows_known else None,
            inputs=inputs,
        ) as writer,
        closing(_blocks(reader, projection)) as blocks,
    ):
        for block in blocks:
            writer.write(block.values, block.ids)
    return Path(out)


def explain_failure(reader: Reader, fills: bool) -> NoReturn:
    """Say why a row's result is not finite."""
    if not fills:
        refuse_missing(reader, _FIX)
    raise InputError("The scores overflow. Convert the data to float64, or rescale it.") from None
