"""Names of columns, and lists of them, as notes and results spell them."""

from collections.abc import Callable, Sequence

_NAMES_IN_NOTE = 8


def listed(names: Sequence[str], spell: Callable[[str], str] = repr) -> str:
    shown = ", ".join(map(spell, names[:_NAMES_IN_NOTE]))
    hidden = len(names) - _NAMES_IN_NOTE
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def variable_name(name: str | None, position: int) -> str:
    """A column with no name is called after its position in the input, from x0."""
    return name or f"x{position}"


def component_names(count: int) -> tuple[str, ...]:
    return tuple(f"PC{number}" for number in range(1, count + 1))
