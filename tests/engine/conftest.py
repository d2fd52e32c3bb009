import pytest

from gpupca.backends import CPU
from gpupca.engine.planning import machine, plan, problem, routes, setup


def _forget_plans():
    plan.plan_on.cache_clear()
    machine.cpu_machine.cache_clear()


@pytest.fixture(params=["covariance", "gram", "randomized"])
def solver(request):
    return request.param


@pytest.fixture(params=["covariance", "randomized"])
def tall_solver(request):
    """The solvers that can hold very many rows."""
    return request.param


@pytest.fixture
def as_if_large(monkeypatch):
    """Run small data as large data runs: in its own precision, on threads, in several blocks."""
    monkeypatch.setattr(problem, "_TRIVIAL_WORK", 0)
    monkeypatch.setattr(setup, "_NARROW_SIZE", 0)
    monkeypatch.setattr(routes, "_SECONDS_PER_THREAD", 1e-9)
    monkeypatch.setattr(CPU, "block_bytes", 1 << 14)
    _forget_plans()
    yield
    _forget_plans()
