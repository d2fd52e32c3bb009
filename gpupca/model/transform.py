"""Applying a model: matching the data's columns to it, and mapping rows either way."""

import os
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypedDict, Unpack

import numpy as np

from gpupca.engine.passes.missing import refuse_missing
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.prepare import choose_shift
from gpupca.engine.passes.projection import Projection, Then, projected_blocks, projection_pass
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scan import scan
from gpupca.errors import InputError
from gpupca.options.progress import ProgressCallback
from gpupca.sources import Block, Source, as_source, find_columns, match_columns
from gpupca.sources.collection import ChunkMap, CollectionSource
from gpupca.sources.origins import files_behind
from gpupca.support.arrays import FLOAT32, FLOAT64, DType, Floats, working_precision
from gpupca.support.threads import blas_limit

if TYPE_CHECKING:
    from gpupca.model import Model

# Centring after the product costs under two bits while the means are within this many deviations.
_SLACK = 3.0
# Factors beyond this range could overflow or vanish in float32 products.
_FLOAT32_FACTORS = (1e-30, 1e30)
_SCORE_NAME = re.compile(r"PC\d+")
_FIX = "Fill it in, or fit the model with missing='drop' (NaN scores) or missing='mean'"


Out: TypeAlias = str | os.PathLike[str] | None


class RunOptions(TypedDict, total=False):
    """The options of `fit` that also govern mapping."""

    memory: int | str | None
    client: Any
    progress: ProgressCallback | bool | None


class Mapper:
    """Keeps the matrices that it derives from a model, so that small calls stay quick."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._forward: dict[tuple[DType, bool], Projection] = {}
        self._backward: dict[DType, Projection] = {}

    def transform(self, data: Any, out: Out, **run: Unpack[RunOptions]) -> Any:
        source, names = self.features(as_source(data)), self._model.component_names
        return _apply(self.forward(source), names, data, source, out, **run)

    def inverse_transform(self, scores: Any, out: Out, **run: Unpack[RunOptions]) -> Any:
        source, names = self.scores(as_source(scores)), self._model.feature_names
        return _apply(self.backward(source), names, scores, source, out, **run)

    def blocks(self, data: Any, then: Then | None, **run: Unpack[RunOptions]) -> Generator[Block]:
        source = self.features(as_source(data)).with_ids()
        projection = self.forward(source)
        return _blocks(_reader(source, projection, **run), projection, then)

    def features(self, source: Source) -> Source:
        """The model's columns of `source`, in the model's order."""
        model = self._model
        return match_columns(
            source, model.n_features, model.feature_names, model.columns, model.n_input_columns
        )

    def scores(self, source: Source) -> Source:
        """The score columns of `source`, in the model's order."""
        names = self._model.component_names
        # Scores under other numbers, such as PC2 and PC3, must not be taken by position.
        if source.names != names and any(map(_SCORE_NAME.fullmatch, source.names or ())):
            source = source.select(find_columns(source, names))
        elif source.names != names and (usual := source.usual_columns()) is not None:
            source = source.select(usual)
        if source.n_columns != len(names):
            raise InputError(
                f"The scores have {source.n_columns} columns, but the model has {len(names)} "
                "components. Give one column for each component, as transform returns them."
            )
        source.check_numeric()
        return source

    def forward(self, source: Source) -> Projection:
        key = working_precision(source.dtype), source.stored is not None
        if key not in self._forward:
            model, (precision, sparse) = self._model, key
            spread = self._score_spread()
            gain = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)
            matrix = (model.components / model.scale).T * gain
            inner = self._inner_precision(precision, matrix)
            shift = self._shift(matrix, inner, sparse)
            bias = ((0.0 if shift is None else shift) - model.mean) @ matrix
            self._forward[key] = Projection(
                precision,
                matrix.astype(inner, order="C"),
                bias,
                shift,
                model.fill,
                model.missing == "drop",
            )
        return self._forward[key]

    def backward(self, source: Source) -> Projection:
        precision = working_precision(source.dtype)
        if precision not in self._backward:
            model = self._model
            matrix = model.components * model.scale * self._score_spread()[:, None]
            matrix = matrix.astype(self._inner_precision(precision, matrix))
            self._backward[precision] = Projection(
                precision, matrix, model.mean, allow_missing=True
            )
        return self._backward[precision]

    def _shift(self, matrix: Floats, precision: DType, sparse: bool) -> Floats | None:
        """None, which saves a copy of each block, unless a score would lose digits."""
        mean, spread = self._model.mean, np.sqrt(self._model.column_variance)
        with np.errstate(all="ignore"):
            of_means, of_spreads = (
                np.square(sizes[:, None] * matrix).sum(axis=0) for sizes in (mean, spread)
            )
            near = (of_means < _SLACK**2 * of_spreads).all()
        return None if near else choose_shift(mean, spread, precision, _SLACK, sparse)

    def _score_spread(self) -> Floats:
        model = self._model
        return np.sqrt(model.explained_variance) if model.whiten else np.ones(model.n_components)

    def _inner_precision(self, precision: DType, matrix: Floats) -> DType:
        low, high = _FLOAT32_FACTORS
        return (
            FLOAT32
            if precision == FLOAT32 and low < max(matrix.max(), -matrix.min()) < high
            else FLOAT64
        )


def _apply(
    projection: Projection,
    names: Sequence[str] | None,
    data: Any,
    source: Source,
    out: Out,
    **run: Unpack[RunOptions],
) -> Any:
    if out is not None:
        reader = _reader(source.with_ids(), projection, **run)
        return _write(reader, projection, names, out, (*source.paths, *files_behind(data)))
    if isinstance(source, CollectionSource) and source.lazy:
        each_chunk, width = partial(_apply_to_chunk, projection, names), projection.matrix.shape[1]
        return source.lazily(ChunkMap(each_chunk, width, names, projection.precision))
    return _gather(_reader(source, projection, **run), projection, names)


def _apply_to_chunk(projection: Projection, names: Sequence[str] | None, chunk: Source) -> Any:
    # Dask runs a chunk on each core already.
    with blas_limit.single_threaded():
        return _gather(replace(_reader(chunk, projection), workers=1), projection, names)


def _reader(source: Source, projection: Projection, **run: Unpack[RunOptions]) -> Reader:
    for name in run.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"There is no option {name!r}. Give out, memory, client or progress.")
    matrix = projection.matrix
    return scan(source, precision=matrix.dtype, width=matrix.shape[1], **run)


def _gather(reader: Reader, projection: Projection, names: Sequence[str] | None) -> Any:
    with reader.backend.active():
        try:
            return reader.source.wrap(projection_pass(reader, projection), names)
        except NotFiniteError:
            _explain(reader, projection)


def _blocks(reader: Reader, projection: Projection, then: Then | None = None) -> Generator[Block]:
    try:
        yield from projected_blocks(reader, projection, then)
    except NotFiniteError:
        _explain(reader, projection)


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


def _explain(reader: Reader, projection: Projection) -> NoReturn:
    if projection.fill is None:
        refuse_missing(reader, _FIX)
    raise InputError(
        f"The scores overflow {projection.precision}. Convert the data to float64, or rescale it."
    ) from None
