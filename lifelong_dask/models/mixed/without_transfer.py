"""Ridge as a Gaussian prior, under which tasks share nothing but the target's level and spread."""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.sources import MemoryTasks, TaskSource
from lifelong_dask.models.base import Prior
from lifelong_dask.models.mixed.evidence import laplace_likelihood
from lifelong_dask.models.mixed.fit import ROUGH_TOLERANCE
from lifelong_dask.models.mixed.one_vs_rest import OneVsRest, class_fits
from lifelong_dask.models.mixed.parameters import Parameters, modes_at
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.problem import Frame, Problem, Structure
from lifelong_dask.models.mixed.search import maximise
from lifelong_dask.models.mixed.terms.exposure import Exposure
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects


def without_transfer(tasks: TaskSource, C: float) -> Prior:
    """Ridge as a prior, which serves every family: each task's slopes are N(0, C/100) on their own.

    Only what ridge has from its encoding is shared: the target's level and spread, and the family's shape.
    """
    return OneVsRest.of(tasks.each(operator.call, class_fits(partial(_ridge_prior, C=C), tasks.design.family)))


def ridge_likelihood(tasks: MemoryTasks, C: float) -> float:
    """The log marginal likelihood under that prior, for a family with one linear predictor."""
    prior, batch = _ridge_prior(tasks, C), tasks.batch
    mode = modes_at(batch, Parameters(prior.family, prior.weights.mean, prior.weights.root, (Exposure(),)))
    return laplace_likelihood(batch, prior.family, mode)


def _ridge_prior(tasks: TaskSource, C: float) -> GaussianPrior:
    design = tasks.design
    level, scale = tasks.sample.batch.cached(_level_only, tasks.sample)
    variance, family = scale**2 * C / 100, level.family
    if isinstance(family, Gaussian):
        # The level's noise holds all that the slopes explain, so they take their variance out of it.
        share = family.noise / (family.noise + variance * np.count_nonzero(design.spreads))
        variance, family = share * variance, replace(family, noise=share * family.noise)
    slopes = np.diag(math.sqrt(variance) / np.where(design.spreads > 0, design.spreads, np.inf))
    weights = RandomEffects(level.weights.mean, np.hstack([slopes[:, design.spreads > 0], level.weights.root]))
    return replace(level, terms=(weights, *level.terms[1:]), family=family)


def _level_only(batch: Batch, sample: MemoryTasks) -> tuple[GaussianPrior, float]:
    design = sample.design
    if design.intercept is None:
        raise InputError(f"As a prior for the family {design.family.name}, ridge needs an intercept.")
    means = np.where(np.arange(design.dim) == design.intercept, design.means, 0.0)
    level = replace(design, means=means, spreads=np.zeros(design.dim))
    problem = Problem(MemoryTasks(batch, level), Frame.of(sample), Structure())
    fit = maximise(problem, problem.unknowns.start(), ROUGH_TOLERANCE)
    return problem.prior(fit.vector, fit.convergence), problem.scale
