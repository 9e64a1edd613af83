import numpy as np
import pytest

from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.models.mixed.posterior import find_modes, step_from


class Counting(Binary):
    calls = []  # noqa: RUF012

    def derivatives(self, y, eta):
        self.calls.append(len(y))
        return super().derivatives(y, eta)


@pytest.fixture
def separated():
    """With large weights, a search from the prior's mean needs a step for each factor of e in them."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(60, 2))
    return Batch.of_rows(Observations(Z, np.sign(Z[:, 0]), 10 ** (6 * rng.random(60))), np.full(6, 10)), Z


@pytest.mark.parametrize("distance", [0.0, 0.1, 10.0, 1e4])
def test_the_modes_do_not_depend_on_where_their_search_begins(separated, distance):
    batch, Z = separated
    cold = find_modes(Binary(), batch, Z, np.zeros(60))
    near = cold.eta + distance * np.random.default_rng(1).normal(size=60)
    given = Binary(), batch, Z, np.zeros(60), None
    warm = find_modes(*given, step_from(near, *given))
    np.testing.assert_allclose(warm.u, cold.u, atol=1e-5)
    np.testing.assert_allclose(warm.log_joint, cold.log_joint, rtol=1e-9)


def test_the_modes_under_nearby_parameters_save_most_steps(separated):
    batch, Z = separated
    before = find_modes(Binary(), batch, Z, np.zeros(60)).eta
    given, steps = (Counting(), batch, 1.05 * Z, np.full(60, 0.02), None), []
    for warm in (False, True):
        Counting.calls.clear()
        find_modes(*given, step_from(before, *given) if warm else None)
        steps.append(len(Counting.calls))
    assert steps[1] < steps[0] / 2
