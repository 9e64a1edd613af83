import numpy as np
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.models.mixed.problem import Frame, Problem, Structure
from lifelong_dask.models.mixed.search import maximise
from lifelong_dask.models.mixed.terms.common_trend import CommonTrend
from tests.helpers import fit_panel, panel, source_of


def test_a_search_whose_steps_gain_nothing_ends_at_once_and_says_so():
    rng, rounds = np.random.default_rng(0), []

    class Misleading(Problem):
        def loss(self, vector):
            return 0.0, np.ones(len(vector))

        def learn_precisions(self, vector, evidence):
            rounds.append(vector)

    tasks = source_of([(rng.normal(size=(8, 2)), rng.normal(size=8)) for _ in range(5)])
    problem = Misleading(tasks, Frame.of(tasks), Structure())
    ending = maximise(problem, problem.unknowns.start(), 1e-2).convergence
    assert (len(rounds), ending.converged, ending.reason) == (2, False, "its steps ceased to gain")


@pytest.mark.slow
def test_after_a_sample_one_refit_of_the_common_drift_does_as_well_as_many(monkeypatch):
    frame = panel(tasks=5_600, rows=5)
    once = fit_panel(LifelongRegressor("pl-f", time="t", cv="holdout"), frame)
    monkeypatch.setattr(CommonTrend, "refits_exactly", False)
    often = fit_panel(LifelongRegressor("pl-f", time="t", cv="holdout"), frame)
    assert once.log_likelihood_ == pytest.approx(often.log_likelihood_, abs=0.1)
    np.testing.assert_allclose(once.predict(frame), often.predict(frame), atol=2e-3 * frame["y"].std())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "positive"])
def test_among_many_tasks_the_noise_of_the_sample_does_as_well_as_that_of_all(monkeypatch, family):
    frame = panel(family, tasks=5_600, rows=5)
    free = fit_panel(LifelongRegressor("pl-f", time="t", cv="holdout", family=family), frame)
    monkeypatch.setattr("lifelong_dask.models.mixed.problem.MANY_TASKS", 5_000)
    held = fit_panel(LifelongRegressor("pl-f", time="t", cv="holdout", family=family), frame)
    # It leaves out what the common drift's uncertainty costs, which is about a nat for each time.
    assert 0 < held.log_likelihood_ - free.log_likelihood_ < 2 * frame["t"].nunique()
    np.testing.assert_allclose(held.predict(frame), free.predict(frame), atol=0.02 * frame["y"].std(), rtol=0.01)
