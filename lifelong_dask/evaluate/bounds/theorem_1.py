"""Theorem 1 of Pentina and Lampert, term by term: exact for PL-G, and estimated for PL-L."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from lifelong_dask.core.numerics.arrays import Floats, sum_by_task
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import PaperFamily
from lifelong_dask.data.sources import Census, TaskSource
from lifelong_dask.models.paper.pl_g import distance_form, gibbs_rows
from lifelong_dask.models.paper.pl_l.objective import subspace_weights


@dataclass(frozen=True)
class BoundTerms:
    gibbs_risk: float
    environment: float
    tasks: float
    constant: float

    @property
    def total(self) -> float:
        return self.gibbs_risk + self.environment + self.tasks + self.constant


def bound_terms(census: Census, risk: float, environment_kl: float, task_kls: float, delta: float) -> BoundTerms:
    constant = (census.tasks**-0.5 + census.harmonic_rows**-0.5) / 8 + census.alpha * math.log(2 / delta)
    return BoundTerms(float(risk), float(census.alpha * environment_kl), float(census.kappa * task_kls), constant)


def pl_g_bound(tasks: TaskSource, mean: Floats, C: float, sigma: float, delta: float) -> BoundTerms:
    risks, divergences = tasks.sum(_pl_g_terms, mean, C, tasks.design.family)
    environment = float(mean @ mean) / (2 * sigma) + len(mean) / 2 * (math.log(sigma) + 1 / sigma - 1)
    return bound_terms(tasks.census, risks / tasks.census.tasks, environment, divergences, delta)


def _pl_g_terms(batch: Batch, mean: Floats, C: float, family: PaperFamily) -> tuple[float, float]:
    rows, point = gibbs_rows(batch, C), np.append(mean, -1.0)
    risks = _gibbs_risks(batch, rows[:, :-2] @ mean + rows[:, -2], rows[:, -1], family)
    gains = C * batch.spectrum.values
    return risks, (point @ distance_form(batch, C) @ point + np.square(gains / (1 + gains)).sum()) / 2


def pl_l_estimate(
    tasks: TaskSource,
    subspace: Floats,
    C: float,
    sigma: float,
    delta: float,
    rng: np.random.Generator,
    draws: int = 200,
) -> BoundTerms:
    """Monte Carlo under the Langevin hyperposterior, by weighting uniform draws with exp(tr MᵀB).

    The weights vary little, so this needs far fewer draws than rejection, which accepts e⁻ᵏ of them.
    """

    def uniform() -> Floats:
        frame, triangle = np.linalg.qr(rng.standard_normal(subspace.shape))
        return frame * np.sign(np.diag(triangle))

    frames = [uniform() for _ in range(draws)]
    # −B is as likely as B and predicts the same, so each draw stands for the pair.
    traces = np.array([np.vdot(subspace, frame) for frame in [*frames, *(uniform() for _ in range(20 * draws))]])
    environment = (traces * np.sinh(traces)).mean() / np.cosh(traces).mean() - math.log(np.cosh(traces).mean())
    terms = [tasks.sum(_pl_l_terms, frame, C, sigma, tasks.design.family) for frame in frames]
    risks, divergences = softmax(np.log(np.cosh(traces[:draws]))) @ np.array(terms)
    return bound_terms(tasks.census, risks / tasks.census.tasks, environment, divergences, delta)


def _pl_l_terms(batch: Batch, frame: Floats, C: float, sigma: float, family: PaperFamily) -> tuple[float, float]:
    weights = subspace_weights(batch, frame, C)
    deviations = np.sqrt(sigma * np.square(batch.X @ frame).sum(axis=1))
    risks = _gibbs_risks(batch, batch.scores(weights @ frame.T), deviations, family)
    return risks, np.square(weights).sum() / (2 * sigma)


def _gibbs_risks(batch: Batch, means: Floats, deviations: Floats, family: PaperFamily) -> float:
    """The sum over tasks of the mean loss, for scores that are normal."""
    return float((sum_by_task(family.gibbs_loss(batch.y, means, deviations), batch.starts) / batch.sizes).sum())
