"""The sizes and options that a plan depends on."""

from dataclasses import dataclass

from gpupca.engine.executors.cluster import find_cluster
from gpupca.errors import InputError, OptionError
from gpupca.options.fit import Missing, Options, Solver
from gpupca.sources import Source
from gpupca.support.arrays import FLOAT64, DType, working_precision

# float32 leaves errors near 1e-6, and the estimate of them needs some room.
_TIGHTEST_FLOAT32_TOL = 1e-5
# Up to this many multiply-adds, float64 costs nothing that a user could notice.
_TRIVIAL_WORK = 2e7
_SMALL_CELLS = 2_500_000
GUESS_FOR_SHARE = 32
"""A share does not say how many components it takes; iteration corrects this guess as it goes."""


@dataclass(frozen=True)
class Problem:
    n_rows: int
    n_columns: int
    dtype: DType
    stored: int | None
    """The number of stored entries of sparse data."""
    data_device: str
    sliceable: bool
    copies_blocks: bool
    setup_bytes: int
    part_bytes: int
    in_memory: bool
    rows_known: bool
    costly: bool
    count: int
    """Components to keep; with a share, the most that there can be."""
    share: float | None
    tol: float
    solver: Solver
    missing: Missing
    weighted: bool
    clustered: bool

    @classmethod
    def of(cls, source: Source, options: Options) -> "Problem":
        if source.rows_known and source.n_rows < (2 if not source.weighted else 1):
            raise InputError(
                f"The data has {source.n_rows} row(s), but PCA needs at least 2. "
                "Give one row for each observation."
            )
        # An estimate must refuse no count: the first pass checks it against the true rows.
        n_rows = source.n_rows if source.rows_known else max(source.n_rows, options.count or 2, 2)
        return cls(
            n_rows,
            source.n_columns,
            source.dtype,
            source.stored,
            source.device,
            source.sliceable,
            source.copies_blocks,
            source.setup_bytes,
            source.part_bytes,
            source.in_memory,
            source.rows_known,
            source.costly,
            check_count(options, n_rows, source.n_columns),
            options.share,
            options.tol,
            options.solver,
            options.missing,
            source.weighted,
            find_cluster(options.client, source) is not None,
        )

    @property
    def is_trivial(self) -> bool:
        cells = self.n_rows * self.n_columns
        return cells * (40 + min(self.n_rows, self.n_columns)) <= _TRIVIAL_WORK

    @property
    def is_small(self) -> bool:
        """Whether the best route surely takes little memory."""
        cells = self.n_rows * self.n_columns
        return self.solver == "auto" and self.rows_known and cells <= _SMALL_CELLS

    @property
    def likely_count(self) -> int:
        return self.count if self.share is None else min(self.count, GUESS_FOR_SHARE)

    @property
    def density(self) -> float | None:
        return None if self.stored is None else self.stored / (self.n_rows * self.n_columns)

    @property
    def precision(self) -> DType:
        """The precision to try first."""
        if self.tol < _TIGHTEST_FLOAT32_TOL or self.is_trivial:
            return FLOAT64
        return working_precision(self.dtype)

    @property
    def entries(self) -> int:
        return self.n_rows * self.n_columns if self.stored is None else self.stored


def check_count(options: Options, n_rows: int, n_columns: int) -> int:
    """The number of components asked for, or all that there are."""
    most = min(n_rows, n_columns)
    count = options.count or most
    if count > most:
        raise OptionError(
            f"n_components={count} is more than the data has: with {n_rows} rows in use and "
            f"{n_columns} columns, give a number from 1 to {most}."
        )
    return count
