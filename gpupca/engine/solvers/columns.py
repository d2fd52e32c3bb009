"""Reading the data's moments, and what they say about each column."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from gpupca.engine.passes.extremes import largest_deviations
from gpupca.engine.passes.missing import refuse_missing
from gpupca.engine.passes.moments import LEAST_WEIGHT, Moments, NotFiniteError, moments_pass
from gpupca.engine.passes.prepare import RowPreparation, choose_shift
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.rounding import SAFE_SQUARES
from gpupca.engine.solvers.goal import PrecisionLostError
from gpupca.engine.solvers.large_integers import reading_errors
from gpupca.errors import AccuracyError, InputError, OptionError
from gpupca.options.fit import Options
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    DType,
    Floats,
    Positions,
    epsilon,
    working_precision,
)

# Each read about a better mean gains about as many digits as float64 has.
_MOST_READS = 4
# Even within the tolerance, centring should not cost more than two digits.
_MOST_CANCELLING = 150
# A short calculation that should give a constant can be this many ε off.
_ROUNDING_STEPS = 4


@dataclass(frozen=True)
class Columns:
    moments: Moments
    preparation: RowPreparation
    centred: bool
    scaled: bool
    variance: Floats
    """Before scaling; exactly 0 for a constant column."""
    scale: Floats
    live: Positions
    """The columns that vary."""
    total_variance: float
    """After scaling."""
    error: float
    """The largest relative error among the variances of the columns."""
    data_epsilon: float
    rounded_mean: Floats
    """The mean, or 0 for integers, whose size says nothing of their rounding."""
    reading_errors: Floats | None
    """In deviations of each column, where the reader may have rounded large integers."""

    @property
    def mean(self) -> Floats:
        return self.moments.shift + self.moments.offset

    @property
    def rank(self) -> int:
        """The most variances that can be above zero."""
        return min(self.moments.rows - self.centred, len(self.live))

    def correlation_error(self, tol: float) -> float:
        """The most that a correlation from a full pass is off. Some column must vary."""
        moments, live = self.moments, self.live
        rounding = moments.rounding.scaled(live, np.ones(len(live)))
        error = rounding.of_correlations(moments.squares[live])
        if error > tol and self.preparation.precision == FLOAT32:
            raise PrecisionLostError("the correlations are lost in float32's rounding")
        return error

    def shifted(self, slack: float, sparse: bool, skip_constant: bool) -> RowPreparation:
        """The preparation for later passes, now that the means are known."""
        mean = np.where(self.variance > 0, self.mean, 0.0) if skip_constant else self.mean
        precision = self.preparation.precision
        shift = choose_shift(mean, np.sqrt(self.variance), precision, slack, sparse)
        return replace(self.preparation, shift=shift)


def read_columns(reader: Reader, options: Options, fill: Floats | None, full: bool) -> Columns:
    """Run the first pass. With `full`, it also forms the covariance."""
    preparation = RowPreparation(reader.precision, options.missing == "drop", fill)
    moments, errors = _resolved_moments(reader, preparation, options, full)
    squares = moments.squares
    variance = squares / (moments.weight - 1)

    data_epsilon = epsilon(working_precision(reader.source.dtype))
    rounded_mean = (moments.shift + moments.offset) * (
        reader.source.dtype.kind == "f" or reader.source.rounds_integers
    )
    varies = (variance > SAFE_SQUARES[FLOAT64][0]) & (squares > errors)
    # Scaling would blow a constant's rounding, as in 0.1 + 0.2 against 0.3, up to variance 1.
    rounding = data_epsilon * np.abs(rounded_mean)
    faint = np.flatnonzero(varies & (variance <= np.square(rounding / 2)))
    if options.scale and len(faint):
        # So small a variance can also come from one rare row, or from the rows beside a heavy one.
        reach = largest_deviations(reader, faint, rounded_mean[faint], preparation.drop_missing)
        varies[faint] = reach > _ROUNDING_STEPS * rounding[faint]
    variance *= varies
    live = np.flatnonzero(varies)
    if options.scale:
        scale, total = np.sqrt(np.where(varies, variance, 1.0)), float(len(live))
    else:
        scale, total = np.ones(len(variance)), float(variance.sum())
    return Columns(
        moments,
        preparation,
        bool(options.center),
        bool(options.scale),
        np.abs(variance),
        scale,
        live,
        total,
        float((errors[live] / squares[live]).max(initial=0.0)),
        data_epsilon,
        rounded_mean,
        reading_errors(reader.source, rounded_mean, variance, options.tol),
    )


def _resolved_moments(
    reader: Reader, preparation: RowPreparation, options: Options, full: bool
) -> tuple[Moments, Floats]:
    """The moments, and the errors of their squares.

    The first rows give the shift, and a heavy row or a long drift can leave it so far from the mean
    that centring cancels a variance. The data is then read again, about the mean just found.
    """
    for reads in itertools.count(1):
        moments = _read_moments(reader, preparation, options, full)
        squares, mean = moments.squares, moments.shift + moments.offset
        errors = moments.rounding.of_diagonal(squares)
        doubtful = errors > options.tol / 2 * squares
        cancels = moments.rounding.magnitude > np.where(doubtful, 2, _MOST_CANCELLING) * squares
        if not (doubtful | cancels).any():
            return moments, errors
        can_be_nearer = mean.astype(reader.precision) != moments.shift
        if reads == _MOST_READS or not (cancels & can_be_nearer).any():
            break
        spread = np.sqrt((squares - errors).clip(0) / moments.weight)
        shift = choose_shift(mean, spread, reader.precision, 0.0, reader.source.stored is not None)
        preparation = replace(preparation, shift=shift)
        # Two covariances at once would exceed the plan.
        moments = replace(moments, scatter=None)
    # What is lost even about the nearest number is less than the mean's own rounding.
    constant = ~can_be_nearer & (squares <= errors) & (reader.precision == FLOAT64)
    doubtful &= ~constant
    if not doubtful.any():
        return moments, errors
    if reader.precision == FLOAT32:
        raise PrecisionLostError("a column's variance is lost in float32's rounding")
    raise AccuracyError(
        f"The variance of column {reader.source.column_label(int(doubtful.argmax()))} cannot be "
        f"resolved to tol={options.tol:g} in float64. Give a larger tol."
    )


def _read_moments(
    reader: Reader, preparation: RowPreparation, options: Options, full: bool
) -> Moments:
    try:
        found = moments_pass(reader, preparation, options.center, full, options.tol)
    except NotFiniteError:
        if options.missing == "error":
            refuse_missing(reader)
        raise _out_of_range(reader.precision, "The data has values too large") from None
    moments = _require_rows(found, options, reader.source.weighted)
    _check_range(reader, moments, options.scale)
    return moments


def _require_rows(moments: Moments | None, options: Options, weighted: bool) -> Moments:
    rows, weight = (0, 0.0) if moments is None else (moments.rows, moments.weight)
    if weighted and weight < LEAST_WEIGHT:
        raise OptionError(
            f"The weights of the rows in use sum to {weight:g}. Weights count rows, so their sum "
            "must be well above 1: rescale them to sum to n, the number of rows."
        )
    if moments is None or weight <= 1:
        cause = " without a missing value" if options.missing == "drop" else ""
        fix = "Use missing='mean', or leave out the emptiest columns" if cause else "Give more rows"
        raise InputError(f"The data has {rows} row(s){cause}, but PCA needs at least 2. {fix}.")
    return moments


def _check_range(reader: Reader, moments: Moments, scaled: bool) -> None:
    narrow = reader.precision == FLOAT32
    low, high = SAFE_SQUARES[reader.precision]
    squares = moments.rounding.magnitude / moments.weight
    if squares.max() > high:
        column = reader.source.column_label(int(squares.argmax()))
        raise _out_of_range(reader.precision, f"Column {column} has values too large")
    vanishing = (squares < low) & ((squares > 0) | (moments.offset != 0))
    # In float64, such a column is harmless beside others unless scaling makes it count.
    if vanishing.any() and (narrow or scaled or squares.max() < low):
        column = reader.source.column_label(int(vanishing.argmax()))
        raise _out_of_range(reader.precision, f"Column {column} has values too small")


def _out_of_range(precision: DType, fault: str) -> Exception:
    if precision == FLOAT32:
        return PrecisionLostError("the squares of the values are beyond float32's range")
    return InputError(
        f"{fault} to square in float64. Rescale the data so that its spread lies between "
        "1e-140 and 1e140."
    )
