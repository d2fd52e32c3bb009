"""Names, lists and tables as the results of every analysis present them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca.model import Model
from gpupca.outputs import Table
from gpupca.support.arrays import Floats

DECIMALS = "0.0000"
PERCENT = "0.00%"

_NAMES_IN_NOTE = 8


def variable_names(
    names: Sequence[str] | None, positions: Sequence[int] | None, count: int
) -> tuple[str, ...]:
    """A column with no name is called after its position in the input, from x0."""
    places = range(count) if positions is None else positions
    return tuple(
        name or f"x{place}" for name, place in zip(names or [""] * count, places, strict=True)
    )


def variables_of(model: Model) -> tuple[str, ...]:
    return variable_names(model.feature_names, model.columns, model.n_features)


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_NAMES_IN_NOTE]))
    hidden = len(names) - _NAMES_IN_NOTE
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def constant_notes(variables: Sequence[str], variances: Floats) -> tuple[str, ...]:
    names = [variables[position] for position in np.flatnonzero(variances == 0).tolist()]
    return (f"Constant, and so of no weight: {listed(names)}.",) if names else ()


def matrix_table(
    corner: str, rows: Any, names: Sequence[str], matrix: Any, style: str | None = DECIMALS
) -> Table:
    """`matrix` with `rows` down its side and `names` along its top."""
    formats = {} if style is None else dict.fromkeys(names, style)
    return Table([corner, *names], [rows, *matrix.T], formats)


def variance_table(variances: Floats, total: float) -> Table:
    """Contribution rates: each component's share of the total variance, and their running sum."""
    shares = variances / (total or 1.0)
    names = [f"PC{number}" for number in range(1, len(variances) + 1)]
    return Table(
        ["component", "variance", "share", "cumulative"],
        [names, variances, shares, shares.cumsum()],
        {"share": PERCENT, "cumulative": PERCENT},
    )


def records(table: Table, keys: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """A table's rows, for JSON. `keys` replace its header."""
    columns = [column.tolist() if hasattr(column, "tolist") else column for column in table.columns]
    header = keys or table.header
    return [dict(zip(header, row, strict=True)) for row in zip(*columns, strict=True)]


def model_summary(model: Model) -> dict[str, Any]:
    return {
        "n_samples": model.n_samples,
        "n_components": model.n_components,
        "feature_names": list(variables_of(model)),
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }
