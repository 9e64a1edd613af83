"""The likelihood of a mixed model with its groupings' levels integrated out together, and its restricted form.

The search of `problem` takes the levels as independent, which serves any number of them. Here their posterior is one
dense matrix, so the likelihood is lme4's: exact for a normal target, and otherwise Laplace's approximation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.mixed.evidence import laplace_likelihood
from lifelong_dask.models.mixed.parameters import Parameters, eta_gradient, modes_at
from lifelong_dask.models.mixed.posterior import Mode
from lifelong_dask.models.mixed.terms.base import Term
from lifelong_dask.models.mixed.terms.exposure import Exposure
from lifelong_dask.models.mixed.terms.groups import Groups

MOST_LEVELS = 2_000
_MOST_STEPS = 30
Columns = Callable[[Batch, Mode], Floats]


class Joint(NamedTuple):
    """At one point: the log density of the rows and the levels, over some columns' weights and then the levels."""

    log_density: float
    gradient: Floats
    information: Floats
    # How many of the entries are weights, and the logarithm of the product of the levels' prior variances.
    width: int
    log_prior_volume: float

    def log_likelihood(self, restricted: bool) -> float:
        """The restricted one integrates out the weights too, under a flat density."""
        first = 0 if restricted else self.width
        volume = np.linalg.slogdet(self.information[first:, first:])[1] + self.log_prior_volume
        return self.log_density - float(volume - (self.width - first) * math.log(2 * math.pi)) / 2

    def only(self, weights: Ints) -> "Joint":
        kept = np.append(weights, np.arange(self.width, len(self.gradient)))
        return self._replace(
            gradient=self.gradient[kept], information=self.information[np.ix_(kept, kept)], width=len(weights)
        )

    def on_weights(self) -> Floats:
        """Their information with the levels integrated out."""
        head, rest = slice(self.width), slice(self.width, None)
        across = self.information[rest, head]
        return self.information[head, head] - across.T @ np.linalg.solve(self.information[rest, rest], across)


@dataclass(frozen=True)
class Linear:
    """Combinations of the encoded columns."""

    basis: Floats

    def __call__(self, batch: Batch, mode: Mode) -> Floats:
        return batch.X @ self.basis


def is_exact(terms: Sequence[Term]) -> bool:
    """Whether this likelihood serves a model with these terms beside the tasks' weights."""
    levels = sum(sum(term.counts) for term in terms if type(term) is Groups)
    return all(type(term) in (Exposure, Groups) for term in terms) and levels <= MOST_LEVELS


def groups_of(terms: Sequence[Term]) -> Groups | None:
    return next((term for term in terms if type(term) is Groups), None)


def with_groups(at: Parameters, groups: Groups) -> Parameters:
    return at.with_terms(tuple(groups if type(term) is Groups else term for term in at.terms))


def joint_at(tasks: TaskSource, at: Parameters, columns: Columns) -> Joint:
    """Where the likelihood is not exact, the levels' effects are taken as known."""
    groups = groups_of(at.terms) if is_exact(at.terms) else None
    log_density, gradient, information = tasks.sum(_of_batch, at, columns, groups)
    if groups is None:
        return Joint(log_density, gradient, information, len(gradient), 0.0)
    effects = np.concatenate([each.effects for each in groups.groupings])
    variances = np.repeat([each.variance for each in groups.groupings], groups.counts)
    width = len(gradient) - len(effects)
    return Joint(
        log_density - float(effects @ (effects / variances)) / 2,
        gradient - np.pad(effects / variances, (width, 0)),
        information + np.diag(np.pad(1 / variances, (width, 0))),
        width,
        float(np.log(variances).sum()),
    )


def _of_batch(batch: Batch, at: Parameters, columns: Columns, groups: Groups | None) -> tuple[float, Floats, Floats]:
    mode = modes_at(batch, at)
    X, by_eta = columns(batch, mode), eta_gradient(batch, at, mode)
    log_density = laplace_likelihood(batch, at.family, mode)
    if groups is None:
        return log_density, by_eta @ X, mode.covariance.information(X)
    H = groups.indicators(batch)
    return log_density, np.concatenate([by_eta @ X, by_eta @ H]), mode.covariance.information_with_levels(X, H)


def joint_mode(tasks: TaskSource, at: Parameters, basis: Floats) -> tuple[Parameters, Joint]:
    """The best levels, and the best weights along the basis, by Newton's method."""
    joint = joint_at(tasks, at, Linear(basis))
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(joint.information, joint.gradient)
        if (decrement := float(step @ joint.gradient)) < 1e-11:
            break
        if at.family.is_quadratic():
            return _moved(at, basis, step), joint._replace(log_density=joint.log_density + decrement / 2)
        at = _moved(at, basis, step / max(1.0, math.sqrt(decrement) / 10))
        joint = joint_at(tasks, at, Linear(basis))
    return at, joint


def _moved(at: Parameters, basis: Floats, step: Floats) -> Parameters:
    weights, levels = np.split(step, [basis.shape[1]])
    at = replace(at.with_terms(at.terms), mean=at.mean + basis @ weights)
    if not (groups := groups_of(at.terms)) or not len(levels):
        return at
    return with_groups(at, groups.changed(effects=np.concatenate([each.effects for each in groups.groupings]) + levels))
