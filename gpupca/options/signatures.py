"""Signatures that list every option, and naming one that is misspelt."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

_Params = ParamSpec("_Params")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


def check_keywords(function: str, given: Iterable[str], allowed: Collection[str]) -> None:
    for name in given:
        if name not in allowed:
            from difflib import get_close_matches

            close = get_close_matches(name, allowed, n=1)
            fix = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(allowed)}."
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}. {fix}")


def with_parameters_of(
    options_type: Callable[_Params, _Options],
) -> Callable[[Callable[[Any, _Options], _Result]], Callable[Concatenate[Any, _Params], _Result]]:
    """Turn f(data, options) into f(data, n_components, *, center, ...), for `help` too."""

    def decorate(
        function: Callable[[Any, _Options], _Result],
    ) -> Callable[Concatenate[Any, _Params], _Result]:
        own = inspect.signature(function)
        data = next(iter(own.parameters.values()))
        signature = own.replace(
            parameters=[data, *inspect.signature(options_type).parameters.values()]
        )

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> _Result:
            check_keywords(function.__name__, kwargs, signature.parameters)
            if not args:
                args = (signature.bind(**kwargs).arguments[data.name],)
                del kwargs[data.name]
            return function(args[0], options_type(*args[1:], **kwargs))

        vars(call)["__signature__"] = signature
        return call

    return decorate
