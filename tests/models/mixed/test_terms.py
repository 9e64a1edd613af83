import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import InputError, LifelongRegressor, load
from lifelong_dask.core.convergence import ConvergenceWarning
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.records.base import Record
from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.encoding.raw_tasks import learn_encoding
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.models.base import Effort
from lifelong_dask.models.mixed.blocks import StateBlock
from lifelong_dask.models.mixed.parameters import Parameters
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.problem import Frame, Problem, Structure
from lifelong_dask.models.mixed.terms import groups, registry
from lifelong_dask.models.mixed.terms.base import SharedSystem, Term
from lifelong_dask.models.mixed.terms.common_trend import CommonTrend
from lifelong_dask.models.mixed.terms.groups import Groups
from lifelong_dask.models.mixed.terms.local_trend import LocalTrend
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects
from lifelong_dask.models.mixed.trend_process import DampedTrend, TrendScale
from tests.helpers import dense_covariance, estimator_for, fit_panel, outputs, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


class SizeRecord(Record):
    size: float


@dataclass(frozen=True)
class OwnSeason(Term):
    """A value for each of four positions in a cycle, drawn anew for each task."""

    size: float

    form = own_part = "season"
    own_size = 4

    @classmethod
    def is_wanted(cls, settings, design):
        return design.period is not None

    @classmethod
    def proposed(cls, fit):
        return cls(0.3)

    def initial_parameters(self):
        return {"log size": np.log(0.3)}

    def with_parameters(self, values):
        return replace(self, size=float(np.exp(values[0])))

    def own_columns(self, batch):
        return self.size * (np.eye(4)[batch.rows.time.astype(int) % 4] - 0.25)

    def summarise(self, summary):
        return summary.with_deviation("season", self.size)

    def to_record(self):
        return SizeRecord(size=self.size)

    @classmethod
    def from_record(cls, stored):
        return cls(SizeRecord.model_validate(stored).size)


class Wave(OwnSeason):
    """A season of four steps that slowly changes, as a block of three states."""

    form = "wave"
    own_size = 0
    loading = (1.0, 0.0, 0.5)
    step = 1.0

    def discretised(self, gaps):
        cos, sin, none = np.cos(np.pi * gaps / 2), np.sin(np.pi * gaps / 2), np.zeros(len(gaps))
        turn = np.array([[cos, sin, none], [-sin, cos, none], [none, none, np.cos(np.pi * gaps)]]).transpose(2, 0, 1)
        T = turn * 0.99 ** gaps[:, None, None]
        return T, self.size**2 * (np.eye(3) - T @ T.transpose(0, 2, 1))

    own_columns = Term.own_columns

    def state_block(self):
        return StateBlock(self, self.size**2 * np.eye(3), "season")


@pytest.mark.parametrize("kind", [OwnSeason, Wave])
def test_a_term_of_ones_own_is_fitted_saved_explained_and_drawn_from(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(80), 24), "t": np.tile(np.arange(24), 80)})
    seasons = rng.normal(0, 2, (80, 4))
    truth = (seasons - seasons.mean(axis=1, keepdims=True))[frame["task"], frame["t"] % 4]
    y = 10 + truth + rng.normal(0, 0.5, len(frame))
    past = frame["t"] < 20
    registry.STAGES.append((kind,))
    try:
        model = LifelongRegressor("pl-f:drift=false", time="t", folds=2).fit(frame[past], y[past], "task")
        assert model.noise_variance_ == pytest.approx(0.25, rel=0.35)
        parts = model.explain(frame[~past])
        assert np.corrcoef(parts["season"], truth[~past])[0, 1] > 0.97
        np.testing.assert_allclose(parts.sum(axis=1), model.predict(frame[~past]))
        assert "season" in model.summary()
        model.save("prior.json", keep_tasks=True)
        np.testing.assert_array_equal(outputs(load("prior.json"), frame[~past]), outputs(model, frame[~past]))
        together = np.corrcoef(model.sample(pd.DataFrame({"task": "new", "t": [20, 22, 24]})))
        assert together[0, 2] > 0.8 > 0 > together[0, 1]
    finally:
        registry.STAGES.pop()
    assert kind.form in [term["form"] for term in json.loads(Path("prior.json").read_text())["model"]["prior"]["terms"]]
    with pytest.raises(InputError, match="written by a newer version"):
        load("prior.json")


def tasks_of(family, columns, **options):
    frame = panel(family, tasks=6)
    _, training = estimator_for(family, **options)._prepare(frame[["task", "x", *columns]], frame["y"], "task", None)
    return training.data.encoded(learn_encoding(training.data, training.dataset.recipe))


@pytest.mark.parametrize("family", ["gaussian", "heavy", "count", "ordinal"])
@pytest.mark.parametrize("kinds", [(LocalTrend,), (Groups,), (Groups, CommonTrend, LocalTrend, OwnSeason, Wave)])
def test_the_gradient_matches_finite_differences(family, kinds):
    tasks = tasks_of(family, ["t", "item", "region"], time="t", groups=["item", "region"])
    plain = Problem(tasks, Frame.of(tasks), Structure())
    terms = tuple(kind.proposed(plain.so_far(plain.unknowns.start(), Effort())) for kind in kinds)
    problem = Problem(tasks, plain.frame, Structure(terms=terms))
    # A refit gives the groupings the variances that their probe is made of.
    start, rng = problem.refit_terms(problem.unknowns.start()), np.random.default_rng(0)
    point = start + 0.2 * rng.normal(size=len(start))
    slopes = [
        (problem.loss(point + step)[0] - problem.loss(point - step)[0]) / 2e-3 for step in 1e-3 * np.eye(len(point))
    ]
    np.testing.assert_allclose(problem.loss(point)[1], slopes, rtol=5e-3, atol=0.05 if family == "heavy" else 2e-3)


def test_the_common_drift_equals_a_dense_gaussian_process():
    tasks = tasks_of("gaussian", ["t"], time="t")
    batch, rng = tasks.batch, np.random.default_rng(0)
    X, y, time = batch.X, batch.y, batch.rows.time
    root, noise, precisions = 0.3 * rng.normal(size=(3, 3)), 0.05, np.array([1.0, 2.0, 3.0])
    scale, knots = TrendScale(1.0, 14.0, 1.0), np.unique(time)
    unfitted = CommonTrend(scale.process(scale.initial), knots, np.zeros(len(knots)), scale=scale, vector=scale.initial)
    at = Parameters(Gaussian(noise), np.zeros(3), root, (unfitted,))
    fitted, mean, _ = unfitted.refit(SharedSystem(tasks, at, np.eye(3), np.zeros(3), precisions, 1.0, False))

    same_task = batch.rows.task[:, None] == batch.rows.task
    V = same_task * (X @ root @ root.T @ X.T) + noise * np.eye(len(y)) + (X / precisions) @ X.T
    dual = np.linalg.solve(V + dense_covariance(fitted.process, time, time), y)
    assert fitted.values.any()
    np.testing.assert_allclose(mean, X.T @ dual / precisions, atol=1e-7)
    asked = np.append(knots, knots[-1] + np.array([0.5, 3.0, 40.0]))
    query = Batch.of_rows(Observations(np.zeros((len(asked), 3)), 0 * asked, time=asked), np.array([len(asked)]))
    np.testing.assert_allclose(fitted.offset(query), dense_covariance(fitted.process, asked, time) @ dual, atol=1e-7)


def test_draws_have_the_variance_of_the_prediction_and_keep_shared_errors_apart():
    process = DampedTrend(0.5, 0.1, 0.1, 0.2, 1.0)
    common = CommonTrend(process, np.array([0.0, 5.0]), np.ones(2), 0.0, 0.01)
    weights = RandomEffects(np.zeros(1), np.ones((1, 1)), mean_share=np.array([[0.6]]))
    prior = GaussianPrior((weights, common, LocalTrend(process)), 1e6, 0.0, family=Gaussian(0.3))

    def batch(times, sizes):
        keys = np.repeat(np.arange(1, 4, dtype=np.uint64), sizes)
        return Batch.of_rows(
            Observations(np.ones((len(keys), 1)), 0.0 * keys, time=np.array(times), task=keys), np.array(sizes)
        )

    states, query = prior.adapt(batch([1.0, 2.0], [0, 0, 2])), batch([12.0, 8.0, 8.0, 8.0], [2, 1, 1])
    errors = prior.draw_errors(states, query, Draws(40_000, 0))
    np.testing.assert_allclose((errors.shared + errors.own).var(axis=1), prior.moments(states, query)[1], rtol=0.03)
    np.testing.assert_array_equal(errors.shared[1], errors.shared[2])
    assert abs(np.corrcoef(errors.own[1], errors.own[2])[0, 1]) < 0.02
    within = 1 - 0.6**2 + dense_covariance(process, [8.0], [12.0])[0, 0]
    assert np.cov(errors.own[:2])[0, 1] == pytest.approx(within, rel=0.05)


def test_trees_report_their_columns_whichever_weights_vary():
    frame = panel(curve=2.0, drift=0.0, tasks=60)
    model = LifelongRegressor("pl-f:trees=true:covariance=intercept").fit(frame[["x"]], frame["y"], frame["task"])
    assert model.curved_features_ == ["x"]


def test_groupings_that_are_not_settled_are_no_convergence(monkeypatch):
    solve = groups.scipy.sparse.linalg.cg
    monkeypatch.setattr(
        groups.scipy.sparse.linalg, "cg", lambda *given, **named: solve(*given, **named | {"maxiter": 1})
    )
    with pytest.warns(ConvergenceWarning, match="groupings' effects were not settled"):
        model = fit_panel(LifelongRegressor("pl-f", groups=["item", "region"]), panel())
    assert not model.convergence_["converged"]
