"""A target that is given as an array, as one more column of a source."""

from functools import partial

from gpupca.errors import OptionError
from gpupca.sources import Block, Source
from gpupca.sources.parts import ChangedSource
from gpupca.support.arrays import Floats, with_column


def with_target_values(source: Source, target: Floats) -> Source:
    if not source.rows_known:
        raise OptionError(
            "The rows of this data are not counted yet, so an array cannot be matched to them. "
            "Make the target a column of the data, and give its name."
        )
    if target.shape != (source.n_rows,):
        raise OptionError(
            f"The target has shape {target.shape}, but the data has {source.n_rows} rows. Give "
            "one number per row, or a column's name."
        )
    return _WithTarget(source, target)


class _WithTarget(ChangedSource):
    def __init__(self, source: Source, target: Floats) -> None:
        super().__init__(source, partial(_append, target))
        self.n_columns, self.names = source.n_columns + 1, None

    def column_label(self, position: int) -> str:
        last = position == self.inner.n_columns
        return "of the target" if last else self.inner.column_label(position)


def _append(target: Floats, block: Block) -> Block:
    column = target[block.start : block.start + block.values.shape[0]]
    return block._replace(values=with_column(block.values, column))
