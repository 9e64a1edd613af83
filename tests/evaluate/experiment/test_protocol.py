from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import plain
from benchmarks.common import catalogued
from lifelong_dask.app.report.paper import PARAMETER_METHODS
from lifelong_dask.app.report.wording import answer
from lifelong_dask.core.records.run import Contrast
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.table import Column
from lifelong_dask.evaluate.experiment.comparison import Gains, judge
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.evaluate.experiment.plan import Plan, draw_contrast
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.io.catalogue.synthetic import Environment
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.scores import AUC
from lifelong_dask.train.validation.splits import positions


def setup(kind="regression", environment=(), **changes):
    table = Environment(**{"tasks": 24, "rows": 24, "dim": 4, "kind": kind} | dict(environment)).table().group()
    recipe = Recipe(
        target="y",
        features=("x1", "x2", "x3", "x4"),
        classes=(0.0, 1.0) if kind == "classification" else None,
    )
    plan = {
        "methods": PARAMETER_METHODS,
        "observed": (1, 4, 16),
        "future": 8,
        "support": 0.5,
        "seed": 0,
        "validation": "paper",
    }
    return table, Plan(recipe=recipe, dim=5, **plan | {"metric": "mse" if kind == "regression" else "auc"} | changes)


@pytest.mark.parametrize(("kind", "metric"), [("regression", "mse"), ("classification", "auc")])
def test_a_repeat_equals_the_plain_protocol(kind, metric):
    table, plan = setup(kind, {"rows": 60}, metric=metric)
    repeat = Repeat(MemoryData(table, "y"), plan, 3)
    np.testing.assert_allclose(
        np.nanmean(repeat.run().task_scores, axis=-1),
        plain.protocol(repeat),
        atol=1e-8 if metric == "mse" else 2e-3,
    )


@pytest.mark.parametrize("validation", ["paper", "held-out"])
@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_future_query_labels_shape_no_prior_and_no_setting(kind, validation):
    table, plan = setup(
        kind,
        methods=("ridge", "pooled", "arr", "pl-g", "pl-l:k=2:sigma=1", "ella:k=2", "pl-f", "auto"),
        validation=validation,
        observed=(1, 8),
    )
    first = Repeat(MemoryData(table, "y"), plan, 0)
    query = np.repeat(np.isin(table.tasks, first.future_sample.tasks), table.sizes) & (
        positions(table, *first.purpose, "rows") >= 12
    )
    y = table.columns["y"].values
    altered = replace(table, columns=table.columns | {"y": Column("number", np.where(query, 1 - y, y))})
    second = Repeat(MemoryData(altered, "y"), plan, 0)
    before, after = first.run(), second.run()
    assert not np.allclose(before.task_scores, after.task_scores, equal_nan=True)
    assert first.encoding == second.encoding
    np.testing.assert_array_equal(before.chosen, after.chosen)
    np.testing.assert_array_equal(before.validation, after.validation)
    for label in plan.methods:
        settings = first.chosen(label, [first.validate(part) for part in plan.slices if part[0] == label])
        for one, other in zip(first.priors(settings), second.priors(settings), strict=True):
            np.testing.assert_equal(asdict(one.prior), asdict(other.prior))


def test_a_gain_is_rarely_claimed_where_there_is_none():
    """Each task has its own lasting difference, with mean zero. The error across repeats would take it for a gain."""
    rng, claims, naive = np.random.default_rng(0), 0, 0
    ids = np.array([f"task {number}" for number in range(40)], dtype=object)
    for _ in range(200):
        lasting = np.vstack([np.zeros(40), rng.normal(size=(3, 40))])[:, None, :]
        futures = [rng.permutation(40)[:12] for _ in range(60)]
        repeats = [(ids[f], lasting[..., f] + 0.3 * rng.normal(size=(4, 1, 12))) for f in futures]
        claims += judge(Gains.of(repeats, 0, 1.0), [1, 2, 3]).helps
        means = np.array([(scores[0] - scores[1:]).mean(axis=-1) for _, scores in repeats])
        naive += (means.mean(axis=0) > 2 * means.std(axis=0) / np.sqrt(60)).any()
    assert claims <= 12
    assert naive > 60


@pytest.mark.slow
def test_the_answer_follows_the_environment():
    def answers(seeds, **environment):
        for seed in seeds:
            table, plan = setup(
                environment=environment | {"seed": seed},
                methods=("arr", "pl-g:sigma=10"),
                observed=(2, 16),
                validation="held-out",
            )
            results = [Repeat(MemoryData(table, "y"), plan, index).run() for index in range(5)]
            yield answer(Findings.of("synthetic", plan, lambda results=results: results))

    assert sum(text.startswith("Yes") for text in answers(range(15), shared=0.0, spread=1.0)) <= 2
    assert all(text.startswith("Yes") and "observed tasks on" in text for text in answers(range(2), spread=0.1))


def test_auc_handles_ties_and_one_class_tasks():
    rng = np.random.default_rng(0)
    scores, y = rng.integers(4, size=60).astype(float), np.append(rng.choice([-1.0, 1.0], 50), np.ones(10))
    areas = AUC.of(Predictive(None, None, Prediction.bare(scores)), Batch.of(np.zeros((60, 1)), y, [50, 0, 10]))
    np.testing.assert_allclose(areas, [roc_auc_score(y[:50], scores[:50]), np.nan, np.nan])


@pytest.mark.slow
def test_animals_are_prepared_as_in_the_paper(mirror):
    with catalogued("animals") as (dataset, plan):
        pool = dataset.in_memory.collect()
    first, second = (draw_contrast(plan.contrast, pool, 0, repeat) for repeat in range(2))
    assert (pool.rows, len(first), plan.dim) == (30_475, 49, 101)
    assert (first.columns["collie"].values.reshape(49, 46).sum(axis=1) == 23).all()
    np.testing.assert_allclose(sum(first.columns[f"pc{place}"].values ** 2 for place in range(1, 101)), 1)
    assert not np.array_equal(first.columns["pc1"].values, second.columns["pc1"].values)


def test_a_contrast_uses_each_row_once():
    pool = Environment(tasks=5, rows=12, dim=1).table().group()
    drawn = draw_contrast(Contrast(anchor="t0000002", rows=3), pool, 0)
    assert len(np.unique(drawn.columns["x1"].values)) == drawn.rows == 24
    assert np.isin(drawn.columns["x1"].values, pool.between(2, 3).columns["x1"].values).sum() == 12


def test_the_baseline_is_tuned_even_with_one_support_row():
    table, plan = setup(environment={"noise": 0.1}, support=1, validation="held-out", methods=("ridge",))
    assert Repeat(MemoryData(table, "y"), plan, 0).run().chosen_C.min() >= 0.1
