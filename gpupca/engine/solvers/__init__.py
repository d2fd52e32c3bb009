"""Solvers, and moving from a route that cannot keep the promise to one that can."""

from gpupca.engine.solvers.attempts import attempt
from gpupca.engine.solvers.solution import Solution, solve

__all__ = ["Solution", "attempt", "solve"]
