"""The bounds on which iteration stops, on matrices whose eigenvalues are known exactly."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gpupca
from gpupca.backends import CPU
from gpupca.engine.solvers.goal import Goal
from gpupca.engine.solvers.hidden import chance_of_hiding
from gpupca.engine.solvers.iteration import Iteration
from gpupca.engine.solvers.krylov import KrylovBasis
from gpupca.support.arrays import FLOAT64
from tests.support.real_rows import draw
from tests.support.reference import assert_promise

SIZE = 300


def iteration(values, seed):
    rng = np.random.default_rng(seed)
    return Iteration(lambda rows: rows * values, SIZE, CPU, FLOAT64, rng, 200, SIZE, SIZE)


@pytest.mark.parametrize("power", [0.3, 1, 2])
@pytest.mark.parametrize("count", [1, 6])
def test_rivals_of_the_last_value(power, count):
    for seed in range(25):
        values = np.arange(1.0, SIZE + 1) ** -power
        rivals = 1 + 10 ** np.random.default_rng(seed).uniform(-4.3, -1, 1 + seed % 4)
        values[-len(rivals) :] = values[count - 1] * rivals
        values = np.sort(values)[::-1] / values.sum()
        found, next_ceiling = iteration(values, seed).run(Goal(count, None, 1e-4), 8)
        assert values[count] <= next_ceiling
        assert (values[:count] - found.values <= found.errors).all()
        assert (found.errors <= 1e-4 * found.values).all()


@pytest.mark.parametrize("restart", [False, True])
def test_a_value_that_the_start_nearly_misses_is_given_its_chance(restart):
    """Its overlap with the start is 1e-5 of the usual, which has a chance near 1e-38."""
    values = np.append(1.02, np.linspace(1, 0, SIZE - 1))
    values /= values.sum()
    source = iteration(values, 0)
    start = source.rng.standard_normal((8, SIZE))
    start[:, 0] *= 1e-5
    basis = KrylovBasis(source.times, start, CPU, FLOAT64, source.rng)
    basis.reserve(SIZE)
    chances = []
    for step in range(12):
        basis.extend()
        chances.append(chance_of_hiding(basis.ritz(), values[:1])[0])
        if restart and step in (3, 7):
            basis.restart(basis.ritz(), 16)
    assert basis.ritz().values[0] < values[1]
    assert chances[0] > 1e-3
    assert 1e-38 < chances[-1] < 1e-6


@pytest.mark.parametrize("seed", [19, 21, 31])
def test_a_last_block_of_one_vector_has_its_rounding_measured(seed):
    # 17 columns leave one vector after a block of 16, and idle rows all round alike.
    data, count, options, _ = draw(103094, 4_000_000)
    weights = options["weights"].clip(max=3)
    with threadpool_limits(1):
        how = {"solver": "randomized", "random_state": seed, "device": "cpu"}
        assert_promise(gpupca.fit(data, count, weights=weights, **how), data, weights=weights)
