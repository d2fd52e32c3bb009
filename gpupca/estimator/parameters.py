"""scikit-learn's constructor arguments, checked and turned into gpupca's options."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gpupca.errors import OptionError
from gpupca.options.fit import LOOSEST_TOL, TIGHTEST_TOL, Options, is_whole

_EXACT_SOLVERS = ("full", "covariance_eigh")
_Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str) -> _Rule:
    allowed = "one of " + ", ".join(map(repr, choices))
    return lambda value: isinstance(value, str) and value in choices, allowed


def _is_count(value: Any) -> bool:
    return is_whole(value) and bool(value >= 0)


def _is_amount(value: Any) -> bool:
    if isinstance(value, str):
        return value == "mle"
    return value is None or _is_count(value) or (isinstance(value, Real) and 0 < float(value) < 1)


_FLAG: _Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_RULES: dict[str, _Rule] = {
    "n_components": (
        _is_amount,
        "a whole number, a share of the variance between 0 and 1, 'mle', or None for all",
    ),
    "copy": _FLAG,
    "whiten": _FLAG,
    "svd_solver": _one_of("auto", *_EXACT_SOLVERS, "arpack", "randomized"),
    "tol": (lambda value: isinstance(value, Real) and float(value) >= 0, "a number from 0"),
    "iterated_power": (
        lambda value: value == "auto" if isinstance(value, str) else _is_count(value),
        "'auto' or a whole number from 0",
    ),
    "n_oversamples": (lambda value: _is_count(value) and value > 0, "a whole number from 1"),
    "power_iteration_normalizer": _one_of("auto", "QR", "LU", "none"),
    "random_state": (
        lambda value: value is None or isinstance(value, np.random.RandomState) or _is_count(value),
        "a whole number from 0, a RandomState or None",
    ),
}


def check_parameters(estimator: Any) -> None:
    for name, (holds, allowed) in _RULES.items():
        value = getattr(estimator, name)
        if not holds(value):
            raise OptionError(f"{name}={value!r} is not allowed. Give {allowed}.")


def tolerance(estimator: Any) -> float:
    return float(min(max(estimator.tol or Options.tol, TIGHTEST_TOL), LOOSEST_TOL))


def fit_options(estimator: Any, shape: tuple[int, int]) -> dict[str, Any]:
    """Arguments for `gpupca.fit`. The settings of a fixed-length iteration have no counterpart."""
    seed = estimator.random_state
    exact = "gram" if shape[0] < shape[1] else "covariance"
    return {
        "whiten": estimator.whiten,
        "solver": exact if estimator.svd_solver in _EXACT_SOLVERS else "auto",
        "tol": tolerance(estimator),
        "random_state": seed.randint(2**31) if hasattr(seed, "randint") else seed or 0,
    }
