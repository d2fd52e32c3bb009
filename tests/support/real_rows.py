"""Seeded rows as they come: sorted, drifting, idle, repeated, and with rare groups and outliers.

Independent rows hide every fault that comes from trusting a sample or a first block.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

_POWERS = (0.0, 0.5, 1.0, 2.0)


class Draw(NamedTuple):
    data: Any
    count: float | None
    options: dict
    """Those that change the right answer."""
    description: str


def _between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _independent(rng, rows, columns, count):
    variances = np.arange(1.0, columns + 1) ** -rng.choice(_POWERS)
    if rng.random() < 0.3:
        variances[count:] *= 0.01
    data = rng.standard_normal((rows, columns)) * np.sqrt(variances)
    if rng.random() < 0.7:
        # A few reflections mix the columns, for much less than a full rotation.
        for _ in range(3):
            mirror = rng.choice([-1.0, 1.0], columns) / math.sqrt(columns)
            data -= 2 * np.outer(data @ mirror, mirror)
            data = np.fft.irfft(
                np.fft.rfft(data * np.sign(mirror)) * _phases(rng, columns), columns
            )
    return data


def _phases(rng, columns):
    phases = np.exp(2j * np.pi * rng.random(columns // 2 + 1))
    phases[[0, -1]] = 1
    return phases


def _sorted(rng, data, count):
    return data[np.argsort(data[:, 0] if rng.random() < 0.5 else np.square(data).sum(axis=1))]


def _drifting(rng, data, count):
    steps = rng.standard_normal(data.shape) if rng.random() < 0.5 else np.ones((len(data), 1))
    walk = (steps * rng.standard_normal(data.shape[1])).cumsum(axis=0)
    return data + walk * (_between(rng, 0.1, 300) * data.std() / walk.std())


def _idle(rng, data, count):
    start = 0 if rng.random() < 0.7 else rng.integers(len(data) // 2)
    stretch = slice(start, start + int(len(data) * rng.uniform(0.05, 0.5)))
    data[stretch] = data[stretch] * rng.choice([0, 1e-4]) + rng.choice([0, 3]) * data[-1]
    return data


def _rare_group(rng, data, count):
    rows = rng.integers(len(data)) + np.arange(max(1, int(len(data) * _between(rng, 1e-4, 0.02))))
    data[rows % len(data)] += (
        _between(rng, 1, 300) * data.std() * rng.standard_normal(data.shape[1])
    )
    return data


def _outlier(rng, data, count):
    row = rng.choice([0, len(data) - 1, rng.integers(len(data))])
    columns = slice(None) if rng.random() < 0.7 else rng.integers(data.shape[1])
    data[row, columns] = -_between(rng, 30, 1e5) * data.std()
    return data


def _switches(rng, data, count):
    """Sensors that are all on or all off, but for a rare flicker."""
    rows, columns = data.shape
    levels = rng.uniform(0.8, 1.3, rng.choice([1, 3, columns]))
    flicker = rng.uniform(0.05, 2) * (rng.random(data.shape) < _between(rng, 0.005, 0.3))
    return rng.choice([-1.0, 1.0], (rows, 1)) * np.resize(levels, columns) + flicker


def _coarse(rng, data, count):
    step = _between(rng, 0.3, 3) * data.std()
    return np.rint(data / step) * step


def _repeated_rows(rng, data, count):
    different = min(len(data), round(_between(rng, 3, 500)))
    picks = rng.integers(different, size=len(data))
    return data[np.sort(picks) if rng.random() < 0.5 else picks]


def _repeated_columns(rng, data, count):
    different = min(data.shape[1], round(_between(rng, 2, 30)))
    close = data[:, :1] + _between(rng, 0.003, 1) * data[:, :different]
    return close[:, np.arange(data.shape[1]) % different]


def _one_hot(rng, data, count):
    rows, columns = data.shape
    first = rng.choice([0, columns // 2])
    chances = np.arange(1.0, columns - first + 1) ** -rng.choice(_POWERS)
    classes = rng.choice(columns - first, rows, p=chances / chances.sum())
    data[:, first:] = 0
    data[np.arange(rows), first + (np.sort(classes) if rng.random() < 0.5 else classes)] = 0.7
    return data


def _rival(rng, data, count):
    """A direction that only a few rows or columns have, just above the last variance kept."""
    lines = data if len(data) >= data.shape[1] else data.T
    centred = lines - lines.mean(axis=0)
    squares, directions = np.linalg.eigh(centred.T @ centred)
    rare = rng.choice(len(lines), rng.choice([1, 1, 5]), replace=False)
    size = squares[-min(count, len(squares))] * (1 + _between(rng, 5e-5, 1)) - squares[1]
    lines[rare] += math.sqrt(max(size, 0) / len(rare)) * directions[:, 1]
    return data


def _twins(rng, data, count):
    """Two large columns whose small difference is among the leading directions."""
    data[:, 0] = _between(rng, 30, 3e4) * data.std() * rng.standard_normal(len(data))
    data[:, 1] = data[:, 0] + _between(rng, 1, 10) * data[:, 2:].std() * rng.standard_normal(
        len(data)
    )
    return data


KINDS = {
    "sorted": _sorted,
    "drifting": _drifting,
    "idle stretch": _idle,
    "rare group": _rare_group,
    "outlier": _outlier,
    "switches": _switches,
    "coarse values": _coarse,
    "repeated rows": _repeated_rows,
    "repeated columns": _repeated_columns,
    "one-hot": _one_hot,
    "rare rival": _rival,
    "twin columns": _twins,
}


def draw(seed, most_cells):
    """The seed's remainder picks the main kind, so consecutive seeds cover them all."""
    rng = np.random.default_rng(seed)
    cells = _between(rng, most_cells / 10, most_cells)
    short = round(_between(rng, 6, math.sqrt(cells)))
    rows, columns = round(cells / short), short
    if rng.random() < 0.2:
        rows, columns = columns, rows
    count = round(_between(rng, 1, min(short - 1, 60)))
    data = _independent(rng, rows, columns, count)
    names = [list(KINDS)[seed % len(KINDS)]]
    if rng.random() < 0.4:
        names.append(str(rng.choice(["sorted", "idle stretch", "outlier", "rare rival"])))
    for name in names:
        data = KINDS[name](rng, data, count)
    data += rng.choice([0, 0, 1, 1000]) * data.std() * rng.standard_normal(columns)
    data = data.astype(rng.choice(["float32", "float32", "float32", "float64"]))

    options = {"scale": rng.random() < 0.25}
    if rng.random() < 0.2:
        options["weights"] = rng.integers(0, 4, rows).astype(float)
        options["weights"][: count + 1] = 1
        options["weights"][rng.integers(rows)] = rng.choice([1, 1e4, 1e9])
    layout = str(rng.choice(["rows", "rows", "rows", "columns", "sparse"]))
    if layout == "sparse" and np.count_nonzero(data) > 0.6 * data.size:
        layout = "rows"
    traits = [f"{rows:,} x {columns:,} {data.dtype}", *names, layout]
    traits += [name for name, value in options.items() if np.any(value)]
    form = {"columns": np.asfortranarray, "sparse": scipy.sparse.csr_array}.get(layout, np.asarray)
    wanted = [count, None if short <= 300 else count, 0.9][rng.choice(3, p=[0.8, 0.1, 0.1])]
    return Draw(form(data), wanted, options, ", ".join(traits))
