import numpy as np
import pytest

from lifelong_dask.records.prior import Mixing
from lifelong_dask.stacking.mixing import NORMAL_SCORES, Forecasts, mixed
from lifelong_dask.stacking.weighing import HeldOut, learn_mixings


def normal(means, deviations):
    return Forecasts(means, means[:, None] + deviations[:, None] * NORMAL_SCORES[:, None])


@pytest.mark.parametrize("certain", [0.0, 1e-16])
@pytest.mark.parametrize("rules", [1, 3])
def test_rules_that_are_certain_of_one_task_do_not_let_it_decide_the_weights(certain, rules):
    """The first member is right in all tasks but one, where the others say zero and no doubt of it."""
    tasks = np.repeat(np.arange(100), 5)
    y = np.where(tasks == 0, 0.0, np.random.default_rng(0).normal(5, 1, len(tasks)))
    means, deviations = np.zeros((len(y), 1 + rules)), np.ones((len(y), 1 + rules))
    means[:, 0], deviations[tasks == 0, 1:] = 5, certain
    held = HeldOut.of(normal(means, deviations), y, np.ones(len(y)), tasks, 0, np.zeros(len(y), dtype=int))
    np.testing.assert_allclose(held.scales, 1)
    mixing = learn_mixings(held)[0]
    assert min(mixing.weights[0], mixing.mean_weights[0]) > 0.9


def test_the_mean_lies_within_the_outermost_quantiles():
    """A mean far beyond a member's own quantiles is what a rare, large event gives."""
    forecasts = normal(np.zeros((1, 2)), np.full((1, 2), 1e-9))._replace(means=np.array([[0.001, 0.002]]))
    mean, quantiles = mixed(forecasts, Mixing(weights=(0.5, 0.5)))
    assert quantiles[0, 0] <= 0 < mean[0] <= quantiles[0, -1]
