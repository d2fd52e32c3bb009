"""Solvers, and the ladder from a route that cannot keep the promise to one that can."""

from gpupca.solvers.attempts import attempt
from gpupca.solvers.ladder import Solution, solve

__all__ = ["Solution", "attempt", "solve"]
