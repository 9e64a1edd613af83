import numpy as np
import pytest
import scipy

from lifelong_dask import InputError, LifelongRegressor, load
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.io.catalogue.synthetic import Environment
from lifelong_dask.models.mixed.without_transfer import ridge_likelihood, without_transfer
from tests.helpers import fit, synthetic


def test_the_likelihood_is_that_of_a_dense_normal_whose_variance_is_the_same_for_every_c():
    table = Environment(tasks=3, rows=8, dim=3).table().group()
    tasks = Encoding.of_table(Recipe(target="y", features=("x1", "x2", "x3")), table).tasks(table)
    variances = []
    for C in (1.0, 100.0):
        prior, dense = without_transfer(tasks, C), 0.0
        for X, y in zip(np.split(tasks.batch.X, 3), np.split(tasks.batch.y, 3), strict=True):
            Z = X @ prior.weights.root
            covariance = Z @ Z.T + prior.family.noise * np.eye(8)
            dense += scipy.stats.multivariate_normal.logpdf(y, X @ prior.weights.mean, covariance)
        assert ridge_likelihood(tasks, C) == pytest.approx(dense)
        variances.append(np.square(tasks.design.spreads @ prior.weights.root).sum() + prior.family.noise)
    assert variances[0] == pytest.approx(variances[1])


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
@pytest.mark.parametrize(("noise", "least", "most"), [(0.01, 1_000, 10_000), (0.5, 10, 316), (10.0, 0, 3.16)])
def test_with_one_task_auto_trusts_the_rows_as_far_as_their_noise_allows(noise, least, most):
    frame = synthetic(tasks=1, rows=200, noise=noise)
    model = fit(LifelongRegressor(), frame)
    assert model.method_.endswith(":gaussian=true")
    assert least <= model.settings_["C"] <= most
    model.save("prior.json")
    predictions = [
        each.adapt(frame.head(5), frame["y"].head(5)).predict(frame)
        for each in (model, load("prior.json"), fit(LifelongRegressor(model.method_), frame))
    ]
    assert np.ptp(predictions, axis=0).max() < 1e-9


@pytest.mark.parametrize("method", ["arr", "pooled"])
def test_the_baselines_that_are_built_on_ridge_have_no_such_prior(method):
    with pytest.raises(InputError, match="gaussian"):
        fit(LifelongRegressor(f"{method}:gaussian=true"), synthetic())
