"""Naming the extra to install when an optional package is absent."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpupca.errors import MissingDependencyError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of a package that `extra` brings. `purpose` starts the message."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"{purpose} needs the package {error.name}, which comes with the {extra} extra. "
            f'In a clone of gpupca, run: pip install ".[{extra}]"'
        ) from error
