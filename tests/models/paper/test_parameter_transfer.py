import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import plain
from lifelong_dask.data import batch as batch_module
from lifelong_dask.models.paper import pl_g
from lifelong_dask.models.paper.ridge import MeanPrior
from lifelong_dask.models.registry import METHODS, settings_of
from tests.helpers import batch_of, source_of
from tests.strategies import C_VALUES, ragged_tasks


def assert_close(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


@given(ragged_tasks())
def test_statistics_hold_the_moments_in_few_rows(tasks):
    batch = batch_of(tasks)
    for (X, y), moments, rank in zip(tasks, batch.moments, batch.statistics.ranks, strict=True):
        rows = np.column_stack([X, y])
        assert_close(moments, rows.T @ rows / len(y), 1e-12)
        assert rank <= min(rows.shape)


@given(ragged_tasks(), C_VALUES, st.sampled_from([1.0, 10.0]))
def test_closed_forms_match_the_oracle(tasks, C, sigma):
    source = source_of(tasks)
    assert_close(settings_of("arr", C=C).fit(source).mean, plain.arr(tasks, C))
    assert_close(settings_of("pooled", C=C).fit(source).mean, plain.pooled(tasks, C))
    prior = settings_of("pl-g", C=C, sigma=sigma).fit(source)
    assert_close(prior.mean, plain.pl_g_regression(tasks, C, sigma))
    assert_close(prior.adapt(source.batch).weights, [plain.adapt(task, prior.mean, C) for task in tasks])


@given(ragged_tasks(), C_VALUES)
def test_the_route_for_large_batches_matches_the_oracle(tasks, C):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pl_g, "_MOST_TASKS_FOR_SPECTRA", 0)
        assert_close(settings_of("pl-g", C=C).fit(source_of(tasks)).mean, plain.pl_g_regression(tasks, C, 10.0))


@given(ragged_tasks(classification=True), C_VALUES, st.sampled_from(["newton", "cg"]))
def test_pl_g_classification_matches_the_oracle(tasks, C, solver):
    prior = settings_of("pl-g", C=C, solver=solver).fit(source_of(tasks, classification=True))
    assert prior.convergence.converged
    assert_close(prior.mean, plain.pl_g_classification(tasks, C, 10.0, tolerance=1e-9), 1e-5)


@given(ragged_tasks(), C_VALUES)
def test_nested_sets_equal_separate_fits(tasks, C):
    counts = range(1, len(tasks) + 1)
    for count, nested in zip(counts, source_of(tasks).nested(counts), strict=True):
        assert_close(settings_of("pl-g", C=C).fit(nested).mean, plain.pl_g_regression(tasks[:count], C, 10.0))


@given(ragged_tasks(), C_VALUES)
def test_leaving_one_row_out_equals_brute_force(tasks, C):
    mean = np.linspace(-1, 1, tasks[0][0].shape[1])
    brute = [
        X[row] @ plain.adapt((np.delete(X, row, 0), np.delete(y, row)), mean, C)
        for X, y in tasks
        for row in range(len(y))
    ]
    assert_close(MeanPrior(mean, C).leave_one_out(batch_of(tasks)).score, brute, 1e-5)


@pytest.mark.parametrize("method", ["arr", "pooled", "pl-g", "pl-l", "ella", "pl-f"])
def test_a_batch_in_pieces_gives_the_same_fit(method, monkeypatch):
    rng = np.random.default_rng(0)
    tasks = [(X, X @ [1, 2, 0, -1] + rng.normal(size=9)) for X in rng.normal(size=(20, 9, 4))]
    settings = settings_of(method, k=2) if "k" in METHODS[method].grids else settings_of(method)
    whole = settings.fit(source_of(tasks)).adapt(batch_of(tasks)).weights
    monkeypatch.setattr(batch_module, "_PART_ENTRIES", 75)
    assert len(batch_of(tasks).spans()) == 7
    assert_close(settings.fit(source_of(tasks)).adapt(batch_of(tasks)).weights, whole, 1e-6)
