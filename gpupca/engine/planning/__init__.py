"""Choosing solver, device and block size from sizes alone. There are no numerics here."""

from gpupca.engine.planning.plan import Plan, check_width, make_plan
from gpupca.engine.planning.problem import check_count
from gpupca.engine.planning.routes import Route

__all__ = ["Plan", "Route", "check_count", "check_width", "make_plan"]
