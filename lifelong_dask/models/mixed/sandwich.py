"""The straight effects of the columns, without shrinkage, and errors that count tasks and periods and not rows.

They come from generalised least squares with a level for each task, and its local trend if the prior has one. That
working model need not be right: the errors are clustered by task and by period (Cameron, Gelbach and Miller 2011).
"""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, cross_products, owners_of, starts_of
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.models.mixed.parameters import Parameters, eta_gradient, modes_at
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.terms.exposure import Exposure
from lifelong_dask.models.mixed.terms.groups import Groups
from lifelong_dask.models.mixed.terms.local_trend import LocalTrend

_NEWTON_STEPS = 4
# A weak prior, in standardised units, keeps collinear columns and separated classes finite.
_PRIOR_DEVIATION = 5.0
# With more entries than this in the clusters' matrices, their leverage is not corrected for.
_MOST_ENTRIES = 2**22


class Estimates(NamedTuple):
    values: Floats
    errors: Floats
    df: Floats


def estimate(prior: GaussianPrior, batch: Batch, design: Design, contrasts: Floats) -> Estimates:
    """Of the rows of `contrasts` times the weights. The design must have an intercept."""
    X, weights = batch.X, prior.weights
    root = np.zeros((design.dim, 1))
    root[design.intercept] = np.linalg.norm(design.means @ weights.root)
    terms = tuple(term for term in prior.terms if type(term) in (LocalTrend, Exposure, Groups))
    scale = _PRIOR_DEVIATION * (design.target_spread if prior.family.link == "identity" else 1.0)
    penalty = np.diag(np.maximum(design.spreads, 1e-4) ** 2 / scale**2)
    at = Parameters(prior.family, weights.mean, root, terms)
    for _ in range(1 if prior.family.is_quadratic() else _NEWTON_STEPS):
        mode = modes_at(batch, at)
        information = mode.covariance.information(X) + penalty
        step = np.linalg.solve(information, eta_gradient(batch, at, mode) @ X - penalty @ at.mean)
        if not prior.family.is_quadratic():
            step /= max(1.0, float(np.std(X @ step)))
        at = Parameters(prior.family, at.mean + step, root, terms)
    mode = modes_at(batch, at)
    covariance, owners = mode.covariance, owners_of(batch.sizes)
    white, level = covariance.whiten(X), covariance.whiten(covariance.Z)
    residuals = mode.slope / covariance.precisions + mode.own_eta - covariance.Z[:, 0] * mode.u[owners, 0]
    residuals = covariance.whiten(residuals[:, None])
    # The columns less what a task's level takes of them.
    taken = cross_products(level, white, batch.starts) / (1 + cross_products(level, level, batch.starts))
    within = white - level * taken[owners, 0]
    information = within.T @ white + penalty
    reach = np.linalg.solve(information, contrasts.T)

    def clustered(scores: Floats, clusters: Ints) -> tuple[Floats, Floats]:
        """The variance, midway between the plain sandwich and the jackknife, and each cluster's pull."""
        order, starts = np.argsort(clusters, kind="stable"), starts_of(np.bincount(clusters))
        sums = np.add.reduceat(scores[order], starts[:-1])
        pulls = left_out = sums @ reach
        if len(sums) * design.dim**2 <= _MOST_ENTRIES:
            others = information - cross_products(within[order], white[order], starts)
            left_out = np.linalg.solve(others, sums[:, :, None])[:, :, 0] @ contrasts.T
        return np.linalg.norm(pulls, axis=0) * np.linalg.norm(left_out, axis=0), pulls

    # A column that only one task shows leaves no residual to measure it by.
    modelled = np.einsum("ij,ji->i", contrasts, reach)
    by_task = np.maximum(clustered(white * residuals, owners)[0], modelled / 2) if len(batch) > 1 else modelled
    parts = [(by_task, np.full(len(contrasts), len(batch) - 1.0 if len(batch) > 1 else len(X) - 1.0))]
    if design.frequency and batch.rows.time is not None and len(batch) > 1:
        periods = np.unique(np.rint(design.frequency.periods(batch.rows.time)), return_inverse=True)[1]
        by_period, pulls = clustered(within * residuals, periods)
        persistence = _persistence(pulls)
        beyond_rows = by_period * persistence - np.square(within @ reach * residuals).sum(axis=0)
        parts.append((np.maximum(beyond_rows, 0.0), (len(pulls) - 1) / persistence))
    for term in (term for term in terms if isinstance(term, Groups)):
        for grouping, keys in zip(term.groupings, term.levels(batch).T, strict=True):
            _, firsts, levels = np.unique(keys, return_index=True, return_inverse=True)
            # A column that is constant within levels stands in for their effects, and a slope's mean for their slopes.
            if grouping.slope:
                alike = np.arange(design.dim) == grouping.slope[0]
            else:
                alike = np.equal(X, X[firsts[levels]]).all(axis=0)
            pulls = within @ reach * covariance.whiten((np.ones(len(X)) * grouping.factors(batch))[:, None])
            spread = np.square([np.bincount(levels, column) for column in pulls.T]).sum(axis=1) * grouping.variance
            parts.append((spread * ~contrasts[:, ~alike].any(axis=1), np.full(len(contrasts), len(firsts) - 1.0)))
    variances, dfs = np.array(parts).transpose(1, 0, 2)
    whole = variances.sum(axis=0)
    # Satterthwaite's degrees of freedom.
    df = 1 / (np.square(variances / np.maximum(whole, 1e-300)) / np.maximum(dfs, 1.0)).sum(axis=0).clip(1e-6)
    return Estimates(contrasts @ at.mean, np.sqrt(whole), df)


def _persistence(pulls: Floats) -> Floats:
    """By how much neighbouring periods' pulls, where they are clearly alike, raise the variance of their sum."""
    alike = (pulls[1:] * pulls[:-1]).sum(axis=0) / np.maximum(np.square(pulls).sum(axis=0), 1e-300)
    alike = np.clip(alike - len(pulls) ** -0.5, 0.0, 0.9)
    return (1 + alike) / (1 - alike)
