"""Analyses as data: what each one takes, from which every interface derives its own form.

An analysis is a module in `methods/` with one function marked `@analysis`. The module's docstring
is its help: a line that sums it up, then examples. Listing the analyses imports none of them.
"""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

from gpupca.errors import OptionError
from gpupca.options.fit import Options
from gpupca.options.signatures import check_keywords

METHODS = "gpupca.analysis.methods"
DEFAULT_SHARE = 0.85
FIT_DEFAULTS = {"scale": True}
"""Where an analysis differs from a fit."""
UNCHANGED_SPACE = ("center", "whiten")

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")
_registered: dict[str, "Analysis"] = {}


class Option(NamedTuple):
    """Annotates a parameter that commands and jobs offer. Its type says what it takes."""

    help: str
    refers_to: Literal["column", "columns", "data"] | None = None
    alias: str | None = None
    replaces: Collection[str] = ()
    """The options that have no effect once this one is given."""


class Declared(NamedTuple):
    option: Option
    type: Any
    default: Any
    """`inspect.Parameter.empty` if it must be given."""


@dataclass(frozen=True)
class Analysis:
    function: Callable[..., Any]
    """Takes the data and keywords, and gives a `Result`."""
    fixed: Collection[str]
    """The options of a fit that it does not offer."""
    load: Callable[[str], Any] | None
    """Reads a saved result, whose `apply(data)` gives a `Result` for new rows."""
    rows_of: str | None
    """The argument for each of whose rows the result has one."""
    options: Mapping[str, Declared] = field(default_factory=dict)


def method_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(import_module(METHODS).__path__)]


def describe(name: str) -> str:
    """The docstring of its module."""
    files = (Path(folder, f"{name}.py") for folder in import_module(METHODS).__path__)
    # Parsing every analysis would add a third to the time of `gpupca --help`.
    return next(filter(Path.exists, files)).read_text("utf-8").split('"""')[1].strip()


def find(name: str) -> Analysis:
    return _registered[import_module(f"{METHODS}.{name}").__name__]


def analysis(
    fixed: Collection[str] = UNCHANGED_SPACE,
    load: Callable[[str], Any] | None = None,
    rows_of: str | None = None,
) -> Callable[[Callable[_Params, _Result]], Callable[_Params, _Result]]:
    """Make a function its module's analysis. It also gets `with_fit_options`."""

    def register(function: Callable[_Params, _Result]) -> Callable[_Params, _Result]:
        checked, options = with_fit_options(fixed)(function), {}
        for name, parameter in inspect.signature(function).parameters.items():
            if get_origin(parameter.annotation) is Annotated:
                kind, option = get_args(parameter.annotation)
                options[name] = Declared(option, kind, parameter.default)
        _registered[function.__module__] = Analysis(checked, fixed, load, rows_of, options)
        return checked

    return register


def with_fit_options(
    fixed: Collection[str] = UNCHANGED_SPACE,
) -> Callable[[Callable[_Params, _Result]], Callable[_Params, _Result]]:
    """Spell out a function's `**options` as those of a fit. The `fixed` keep their defaults."""

    def decorate(function: Callable[_Params, _Result]) -> Callable[_Params, _Result]:
        own = inspect.signature(function)
        shared = [
            parameter.replace(default=FIT_DEFAULTS.get(name, parameter.default))
            for name, parameter in inspect.signature(Options).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and name not in fixed
        ]
        signature = own.replace(parameters=[*list(own.parameters.values())[:-1], *shared])

        @wraps(function)
        def call(*args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
            check_keywords(function.__name__, kwargs.keys() - fixed, signature.parameters)
            for name in kwargs.keys() & fixed:
                if kwargs[name] != getattr(Options, name):
                    raise OptionError(
                        f"{name}={kwargs[name]!r} does not suit this analysis. Leave it out."
                    )
            return function(*args, **kwargs)

        vars(call)["__signature__"] = signature
        return call

    return decorate
