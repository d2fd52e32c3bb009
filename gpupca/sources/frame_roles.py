"""Giving the columns of a data frame, of any library, the roles that they would have in a file."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.cell_values import Cell
from gpupca.sources.roles import FRAME_OPTIONS, typed_roles
from gpupca.support.arrays import Floats, Positions

SAMPLED_ROWS = 8
"""One of so many rows is likely to have a value, even in a column with gaps."""


class TypedFrame(Source):
    """The roles are found on demand, because a transform goes by the model's columns."""

    _has_roles = False
    _usual: Positions | None = None
    _id_role: str | None = None
    """The column that gives the ids unless another is asked for."""

    @abstractmethod
    def _are_numbers(self) -> Sequence[bool]:
        """By the type of each column."""

    @abstractmethod
    def _samples(self, positions: Positions) -> Floats:
        """An early value of each of these numeric columns, as `typed_roles` takes them."""

    @abstractmethod
    def _first_cells(self, positions: list[int]) -> Sequence[Sequence[Cell]]:
        """As `typed_roles` takes them."""

    @abstractmethod
    def _with_ids(self, column: str | None) -> Self:
        """A copy, as from `with_ids`."""

    def _index_position(self) -> int | None:
        """The column that the frame itself declares to hold its ids."""
        return None

    def with_ids(self, column: str | None = None) -> Self:
        labelled = self._with_ids(self._id_role if column is None else column)
        labelled._id_role = None
        return labelled

    def usual_columns(self) -> Positions | None:
        return self._usual if self.positions is None else None

    def with_roles(self) -> Self:
        if self._has_roles or self.positions is not None or not (self.n_rows and self.names):
            return self
        are_numbers = self._are_numbers()
        numeric, samples = np.flatnonzero(are_numbers), np.zeros(self.n_columns)
        if len(numeric):
            samples[numeric] = self._samples(numeric)
        index = self._index_position()
        roles = typed_roles(
            None if self.integer_labels else self.names,
            samples,
            are_numbers,
            self._first_cells,
            FRAME_OPTIONS,
            n_rows=self.n_rows if self.rows_known else math.inf,
            index=index,
            has_ids=self.id_name is not None and index is None,
        )
        source = copy.copy(self)
        source._has_roles, source.left_out, source.usual_notes = True, roles.left_out, roles.notes
        if len(roles.usual) < self.n_columns:
            source._usual = np.array(roles.usual, np.intp)
        if roles.id is not None and index is None and self.names.count(self.names[roles.id]) == 1:
            source.id_name = source._id_role = self.names[roles.id]
        return source
