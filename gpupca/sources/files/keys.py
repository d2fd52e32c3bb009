"""Choosing one array in a file that may hold several."""

from collections.abc import Mapping, Sequence
from itertools import islice

from gpupca.errors import InputError
from gpupca.support.arrays import DType

_MOST_LISTED = 12


def is_matrix(shape: Sequence[int], dtype: DType) -> bool:
    return len(shape) == 2 and dtype.kind in "biuf"


def choose_key(
    label: str, key: str | int | None, shapes: Mapping[str, Sequence[int]], matrices: Sequence[str]
) -> str:
    """`key` if it is one of `shapes`. With no key, the only one of `matrices`."""
    if key is not None and str(key) in shapes:
        return str(key)
    if key is not None:
        raise InputError(f"{label} has no array {key!r}. Give as key one of: {_listed(shapes)}.")
    # A lone array of another kind gets its own, more exact, refusal.
    candidates = matrices or list(shapes)
    if len(candidates) == 1:
        return candidates[0]
    if not matrices:
        raise InputError(
            f"{label} holds no 2-D array of numbers; it has: {_listed(shapes)}. "
            "Save the data as one array with a row for each observation."
        )
    choices = _listed({name: shapes[name] for name in matrices})
    raise InputError(f"{label} holds {len(matrices)} matrices. Choose one with key=: {choices}.")


def _listed(shapes: Mapping[str, Sequence[int]]) -> str:
    items = [f"{name!r} {tuple(shape)}" for name, shape in islice(shapes.items(), _MOST_LISTED)]
    more = [f"and {len(shapes) - _MOST_LISTED:,} more"] * (len(shapes) > _MOST_LISTED)
    return ", ".join(items + more) or "nothing"
