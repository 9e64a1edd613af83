"""The effects of the columns, without shrinkage, and errors that count tasks and periods and not rows.

They come from generalised least squares with a level for each task, and its local trend if the prior has one. That
working model need not be right: the errors are clustered by task and by period (Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Iterator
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

_NEWTON_STEPS = 12
# A weak prior, in standardised units, keeps collinear columns and separated classes finite.
_PRIOR_DEVIATION = 5.0
# Fewer series are no sample of anything. The effects are then theirs, and only periods count.
_FEWEST_CLUSTERS = 5
# With more entries than this in the clusters' matrices, their leverage is not corrected for.
_MOST_ENTRIES = 2**22


class Estimates(NamedTuple):
    values: Floats
    errors: Floats
    df: Floats


class ClusteredFit:
    """`bends` are further columns of spread 1, after the encoded ones. The design must have an intercept."""

    def __init__(self, prior: GaussianPrior, batch: Batch, design: Design, bends: Floats) -> None:
        X, weights, family = np.hstack([batch.X, bends]), prior.weights, prior.family
        self._batch = batch = Batch.of_rows(batch.rows._replace(X=X), batch.sizes)
        root = np.zeros((X.shape[1], 1))
        root[design.intercept] = np.linalg.norm(design.means @ weights.root)
        terms = tuple(term for term in prior.terms if type(term) in (LocalTrend, Exposure, Groups))
        scale = _PRIOR_DEVIATION * (design.target_spread if family.link == "identity" else 1.0)
        penalty = np.diag(np.append(np.maximum(design.spreads, 1e-4), np.ones(bends.shape[1])) ** 2 / scale**2)
        at = Parameters(family, np.pad(weights.mean, (0, bends.shape[1])), root, terms)
        for _ in range(1 if family.is_quadratic() else _NEWTON_STEPS):
            mode = modes_at(batch, at)
            gradient = eta_gradient(batch, at, mode) @ X - penalty @ at.mean
            step = np.linalg.solve(mode.covariance.information(X) + penalty, gradient)
            if not family.is_quadratic():
                step /= max(1.0, float(np.std(X @ step)))
            at = Parameters(family, at.mean + step, root, terms)
            if step @ gradient < 0.1:
                break
        mode = modes_at(batch, at)
        self._at, self._covariance, self._owners = at, mode.covariance, owners_of(batch.sizes)
        covariance, owners = mode.covariance, self._owners
        self._white, level = covariance.whiten(X), covariance.whiten(covariance.Z)
        residuals = mode.slope / covariance.precisions + mode.own_eta - covariance.Z[:, 0] * mode.u[owners, 0]
        self._residuals = covariance.whiten(residuals[:, None])
        # The columns less what a task's level takes of them.
        taken = cross_products(level, self._white, batch.starts) / (1 + cross_products(level, level, batch.starts))
        self._within = self._white - level * taken[owners, 0]
        self._information = self._within.T @ self._white + penalty
        self._by_task = self._clustered(self._white, owners)
        self._by_period = None
        if design.frequency and batch.rows.time is not None:
            periods = np.unique(np.rint(design.frequency.periods(batch.rows.time)), return_inverse=True)[1]
            self._by_period = self._clustered(self._within, periods)

    def _clustered(self, columns: Floats, clusters: Ints) -> tuple[Floats, Floats]:
        """How far each cluster pulls the weights, and how far they move if it is left out."""
        order, starts = np.argsort(clusters, kind="stable"), starts_of(np.bincount(clusters))
        sums = np.add.reduceat((columns * self._residuals)[order], starts[:-1])
        pulls = left_out = np.linalg.solve(self._information, sums.T).T
        if len(sums) > 1 and len(sums) * self._information.size <= _MOST_ENTRIES:
            others = self._information - cross_products(self._within[order], self._white[order], starts)
            left_out = np.linalg.solve(others, sums[:, :, None])[:, :, 0]
        return pulls, left_out

    def of(self, contrasts: Floats) -> Estimates:
        """Of the rows of `contrasts` times the weights."""
        batch, reach = self._batch, np.linalg.solve(self._information, contrasts.T)
        # A column that only one task shows leaves no residual to measure it by.
        modelled = np.einsum("ij,ji->i", contrasts, reach)
        if len(batch) >= (_FEWEST_CLUSTERS if self._by_period else 2):
            parts: list[tuple[Floats, Floats | float]] = [
                (np.maximum(_variances(self._by_task, contrasts), modelled / 2), len(batch) - 1.0)
            ]
        else:
            parts = [(modelled, len(batch.y) - 1.0)]
        if self._by_period:
            pulls = self._by_period[0] @ contrasts.T
            persistence = _persistence(pulls)
            by_rows = np.square(self._within @ reach * self._residuals).sum(axis=0)
            beyond_rows = _variances(self._by_period, contrasts) * persistence - by_rows
            parts.append((np.maximum(beyond_rows, 0.0), (len(pulls) - 1) / persistence))
        parts += self._by_level(contrasts, reach)
        variances, dfs = np.array([np.broadcast_arrays(*part) for part in parts]).transpose(1, 0, 2)
        whole = variances.sum(axis=0)
        # Satterthwaite's degrees of freedom.
        df = 1 / (np.square(variances / np.maximum(whole, 1e-300)) / np.maximum(dfs, 1.0)).sum(axis=0).clip(1e-6)
        return Estimates(contrasts @ self._at.mean, np.sqrt(whole), df)

    def correlations(self, contrasts: Floats) -> Floats:
        """Of their estimates, under the working model."""
        covariance = contrasts @ np.linalg.solve(self._information, contrasts.T)
        deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
        return covariance / np.outer(deviations, deviations)

    def _by_level(self, contrasts: Floats, reach: Floats) -> Iterator[tuple[Floats, float]]:
        """A column that is constant within levels stands in for their effects, and a slope's mean for their slopes."""
        batch, X = self._batch, self._batch.X
        for term in (term for term in self._at.terms if isinstance(term, Groups)):
            for grouping, keys in zip(term.groupings, term.levels(batch).T, strict=True):
                _, firsts, levels = np.unique(keys, return_index=True, return_inverse=True)
                if grouping.slope:
                    alike = np.arange(X.shape[1]) == grouping.slope[0]
                else:
                    alike = np.equal(X, X[firsts[levels]]).all(axis=0)
                factors = self._covariance.whiten((np.ones(len(X)) * grouping.factors(batch))[:, None])
                by_level = [np.bincount(levels, column) for column in (self._within @ reach * factors).T]
                spread = np.square(by_level).sum(axis=1) * grouping.variance
                yield spread * ~contrasts[:, ~alike].any(axis=1), len(firsts) - 1.0


def _variances(moves: tuple[Floats, Floats], contrasts: Floats) -> Floats:
    """Midway between the plain sandwich and the jackknife."""
    pulls, left_out = (np.linalg.norm(each @ contrasts.T, axis=0) for each in moves)
    return pulls * left_out


def _persistence(pulls: Floats) -> Floats:
    """By how much neighbouring periods' pulls, where they are clearly alike, raise the variance of their sum."""
    alike = (pulls[1:] * pulls[:-1]).sum(axis=0) / np.maximum(np.square(pulls).sum(axis=0), 1e-300)
    alike = np.clip(alike - len(pulls) ** -0.5, 0.0, 0.9)
    return (1 + alike) / (1 - alike)
