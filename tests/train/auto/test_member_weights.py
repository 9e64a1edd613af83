import numpy as np
import pytest

from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.models.ensemble.mixing import NORMAL_SCORES, Forecasts, mixed
from lifelong_dask.train.auto.member_weights import HeldOut, learn_mixings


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
    assert held.scales.min() >= 1
    np.testing.assert_allclose(held.scales, held.scales[0])
    mixing = learn_mixings(held)[0]
    assert min(mixing.weights[0], mixing.mean_weights[0]) > 0.9


def test_the_mean_lies_within_the_outermost_quantiles():
    """A mean far beyond a member's own quantiles is what a rare, large event gives."""
    forecasts = normal(np.zeros((1, 2)), np.full((1, 2), 1e-9))._replace(means=np.array([[0.001, 0.002]]))
    mean, quantiles = mixed(forecasts, Mixing(weights=(0.5, 0.5)))
    assert quantiles[0, 0] <= 0 < mean[0] <= quantiles[0, -1]


def backtest(errors):
    """One origin, with a row for each task."""
    tasks = np.arange(len(errors))
    told = normal(errors, np.ones(errors.shape))
    return HeldOut.of(told, np.zeros(len(tasks)), np.ones(len(tasks)), tasks, 0, np.full(len(tasks), 2))


def test_one_shock_to_all_tasks_does_not_choose_the_member_that_leaned_its_way():
    """The first member follows each task closely and misses the shock. The second knows little, but lies low."""
    noise, ignorance = np.random.default_rng(0).normal(size=(2, 200))
    held = backtest(np.column_stack([2 + 0.3 * noise, 0.3 * noise + ignorance]))
    assert learn_mixings(held)[2].mean_weights[0] > 0.9


def test_a_member_that_misses_a_clean_common_trend_is_still_found_out():
    noise = np.random.default_rng(0).normal(0, 0.01, 200)
    assert learn_mixings(backtest(np.column_stack([noise, noise - 2])))[2].mean_weights[0] > 0.95


def test_a_surprise_counts_no_more_for_one_wild_member():
    told = normal(np.array([[0.0, 0.0, 0.0, 0.0, 1e6]]), np.ones((1, 5)))
    zero = np.zeros(1, dtype=int)
    assert HeldOut.of(told, np.array([1e5]), np.ones(1), zero, 0, zero).y[0] == pytest.approx(8)
