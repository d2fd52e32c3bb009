"""The options of a fit, defined and checked once for the library, the CLI and the service."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, TypeAlias, TypedDict, cast, get_args

from gpupca.errors import OptionError
from gpupca.options.progress import ProgressCallback
from gpupca.support.sizes import parse_size

Missing: TypeAlias = Literal["error", "drop", "mean"]
Solver: TypeAlias = Literal["auto", "covariance", "gram", "randomized"]

TIGHTEST_TOL = 1e-12
LOOSEST_TOL = 0.1

_CHOICES = {"missing": get_args(Missing), "solver": get_args(Solver)}
_DEVICE = re.compile(r"auto|cpu|cuda(:\d{1,3})?")


def _help(text: str) -> dict[str, str]:
    return {"help": text}


@dataclass(frozen=True, eq=False)
class Options:
    """What to compute and with which means. Each field's `help` metadata describes it."""

    n_components: int | float | None = field(
        default=None,
        metadata=_help("Components to keep: a count, or a share of the variance such as 0.9."),
    )
    _: KW_ONLY
    center: bool = field(default=True, metadata=_help("Subtract each column's mean."))
    scale: bool = field(
        default=False, metadata=_help("Divide each column by its standard deviation.")
    )
    whiten: bool = field(default=False, metadata=_help("Give the scores a variance of 1."))
    weights: Any = field(
        default=None,
        metadata=_help("How often each row counts: a number per row, or a column's name."),
    )
    missing: Missing = field(
        default="error",
        metadata=_help("On a missing value: stop, drop the row, or use the column's mean."),
    )
    columns: Sequence[str | int] | None = field(
        default=None, metadata=_help("Columns to use, by name or by position from 0.")
    )
    steps: Sequence[str] = field(
        default=(), metadata=_help("What to do to each row first, in order, such as log1p or l2.")
    )
    solver: Solver = field(default="auto", metadata=_help("The algorithm to start with."))
    device: str = field(default="auto", metadata=_help("auto, cpu, cuda or cuda:N."))
    tol: float = field(
        default=1e-4, metadata=_help("Largest relative error allowed in any variance.")
    )
    memory: int | str | None = field(
        default=None, metadata=_help("Working memory budget, such as 2GB. Default: what is free.")
    )
    random_state: int | None = field(default=0, metadata=_help("Seed of the randomized solver."))
    progress: ProgressCallback | bool | None = field(
        default=None, metadata=_help("A function that takes Progress events, or True to print.")
    )
    client: Any = field(
        default=None, metadata=_help("A distributed.Client. Default: the current one, if any.")
    )

    def __post_init__(self) -> None:
        self._check_n_components()
        for name in ("center", "scale", "whiten"):
            value = getattr(self, name)
            if not (_is_bool(value) or (isinstance(value, Integral) and value in (0, 1))):
                self._refuse(name, "True or False")
        steps = (self.steps,) if isinstance(self.steps, str) else self.steps or ()
        if not (isinstance(steps, list | tuple) and all(isinstance(step, str) for step in steps)):
            self._refuse("steps", "a list of names, such as ['log1p', 'l2']")
        object.__setattr__(self, "steps", tuple(steps))
        for name, choices in _CHOICES.items():
            if not isinstance(getattr(self, name), str) or getattr(self, name) not in choices:
                self._refuse(name, "one of " + ", ".join(map(repr, choices)))
        if not (isinstance(self.device, str) and _DEVICE.fullmatch(self.device)):
            self._refuse("device", "'auto', 'cpu', 'cuda', or a GPU's number as in 'cuda:1'")
        if not (_is_number(self.tol) and TIGHTEST_TOL <= self.tol <= LOOSEST_TOL):
            self._refuse("tol", f"a relative error from {TIGHTEST_TOL:g} to {LOOSEST_TOL:g}")
        if self.memory is not None and not self.memory_bytes:
            self._refuse("memory", "a positive number of bytes, or a size such as '2GB'")
        seed = self.random_state
        if seed is not None and not (is_whole(seed) and seed >= 0):
            self._refuse("random_state", "a whole number from 0, or None for a fresh seed")
        if not (self.progress is None or _is_bool(self.progress) or callable(self.progress)):
            self._refuse("progress", "a function that takes a Progress event, or True")

    @property
    def count(self) -> int | None:
        """The number of components, if it was given as one."""
        return int(self.n_components or 0) if is_whole(self.n_components) else None

    @property
    def share(self) -> float | None:
        """The share of the variance to reach, if one was given."""
        wanted = self.n_components
        return None if wanted is None or is_whole(wanted) else float(wanted)

    @property
    def memory_bytes(self) -> int | None:
        if isinstance(self.memory, str):
            return parse_size(self.memory)
        if self.memory is not None and _is_number(self.memory) and 1 <= self.memory < math.inf:
            return int(self.memory)
        return None

    def _check_n_components(self) -> None:
        wanted = self.n_components
        if wanted is None:
            return
        if not (wanted >= 1 if is_whole(wanted) else _is_number(wanted) and 0 < wanted < 1):
            self._refuse(
                "n_components",
                "a whole number from 1, a share of the variance between 0 and 1 such as 0.9, "
                "or None for all components",
            )

    def _refuse(self, name: str, allowed: str) -> NoReturn:
        raise OptionError(f"{name}={getattr(self, name)!r} is not allowed. Give {allowed}.")


class RunOptions(TypedDict, total=False):
    """The options of a fit that also govern applying its result."""

    memory: int | str | None
    client: Any
    progress: ProgressCallback | bool | None


class FitOptions(RunOptions, total=False):
    """The keywords of `Options`, for a type checker."""

    center: bool
    scale: bool
    whiten: bool
    weights: Any
    missing: Missing
    columns: Sequence[str | int] | None
    steps: Sequence[str]
    solver: Solver
    device: str
    tol: float
    random_state: int | None


def run_options_of(options: Mapping[str, Any]) -> RunOptions:
    """Those among the keywords of a fit."""
    names = options.keys() & RunOptions.__annotations__
    return cast(RunOptions, {name: options[name] for name in names})


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not _is_bool(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not _is_bool(value)


def _is_bool(value: object) -> bool:
    # By name, to cover NumPy's bool without importing NumPy for `gpupca --help`.
    return type(value).__name__ == "bool"
