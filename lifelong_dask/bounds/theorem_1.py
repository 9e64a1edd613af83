"""Theorem 1 of Pentina and Lampert, term by term: exact for PL-G, and estimated for PL-L."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from lifelong_dask.core.arrays import Floats, sum_by_task
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import Census, TaskSource
from lifelong_dask.methods.pl_g import distance_form, gibbs_rows
from lifelong_dask.methods.subspace_objective import subspace_weights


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
    risks, divergences = tasks.sum(_pl_g_terms, mean, C, tasks.design.classification)
    environment = float(mean @ mean) / (2 * sigma) + len(mean) / 2 * (math.log(sigma) + 1 / sigma - 1)
    return bound_terms(tasks.census, risks / tasks.census.tasks, environment, divergences, delta)


def _pl_g_terms(block: Block, mean: Floats, C: float, classification: bool) -> tuple[float, float]:
    rows, point = gibbs_rows(block, C), np.append(mean, -1.0)
    risks = _gibbs_risks(block, rows[:, :-2] @ mean + rows[:, -2], rows[:, -1], classification)
    gains = C * block.spectrum.values
    return risks, (point @ distance_form(block, C) @ point + np.square(gains / (1 + gains)).sum()) / 2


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
    terms = [tasks.sum(_pl_l_terms, frame, C, sigma, tasks.design.classification) for frame in frames]
    risks, divergences = softmax(np.log(np.cosh(traces[:draws]))) @ np.array(terms)
    return bound_terms(tasks.census, risks / tasks.census.tasks, environment, divergences, delta)


def _pl_l_terms(block: Block, frame: Floats, C: float, sigma: float, classification: bool) -> tuple[float, float]:
    weights = subspace_weights(block, frame, C)
    deviations = np.sqrt(sigma * np.square(block.X @ frame).sum(axis=1))
    risks = _gibbs_risks(block, block.scores(weights @ frame.T), deviations, classification)
    return risks, np.square(weights).sum() / (2 * sigma)


def _gibbs_risks(block: Block, means: Floats, deviations: Floats, classification: bool) -> float:
    """The sum over tasks of the mean loss, for scores that are normal."""
    certain, deviations = deviations == 0, np.maximum(deviations, 1e-100)
    if classification:
        # A row of zeros always scores 0, which predicts the negative class.
        losses = np.where(certain, block.y > 0, ndtr(-block.y * means / deviations))
    else:
        losses = truncated_square(means - block.y, deviations)
    return float((sum_by_task(losses, block.starts) / block.sizes).sum())


def truncated_square(mean: Floats, deviation: Floats) -> Floats:
    """E min(e², 1) for a normal e."""
    low, high = (-1 - mean) / deviation, (1 - mean) / deviation
    inside = ndtr(high) - ndtr(low)
    edges = (mean - 1) * np.exp(-(low**2) / 2) - (mean + 1) * np.exp(-(high**2) / 2)
    losses = 1 + (mean**2 + deviation**2 - 1) * inside + deviation * edges / math.sqrt(2 * math.pi)
    # Far from the window the closed form cancels; the loss there is within 1e-4 of 1 and never above it.
    return np.where(deviation > 1e4, 1.0, np.clip(losses, 0.0, 1.0))
