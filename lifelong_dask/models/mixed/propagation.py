"""Expectation propagation, for a posterior whose mean lies far from its mode.

A few rows of one class leave such a posterior. Each row's likelihood is replaced by a normal one, chosen so that the
posterior of the row's η has the right mean and variance given all other rows. Rasmussen and Williams (2006), 3.6.
"""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family
from lifelong_dask.models.mixed.covariance import Covariance
from lifelong_dask.models.mixed.posterior import Mode

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
# All rows are updated at once, so each goes only part of the way. A fixed count keeps tasks independent of each other.
_DAMPING = (0.7, 0.6, 0.6, 0.5, 0.5)
_LEAST_PRECISION = 1e-8


def propagate(family: Family, batch: Batch, offset: Floats, mode: Mode) -> tuple[Covariance, Floats]:
    """From Laplace's approximation: the covariance under the normal rows, and their targets less the offset."""
    covariance = mode.covariance
    weight = batch.rows.targets().weight
    # A row of weight w is w rows that are treated alike.
    copies = np.maximum(weight, 1.0)
    precisions = np.maximum(covariance.precisions, _LEAST_PRECISION)
    natural = precisions * mode.own_eta + mode.slope
    for damping in _DAMPING:
        covariance = Covariance(covariance.Z, precisions, batch.starts, covariance.space)
        solved, _ = covariance.solve(natural / precisions)
        mean = (natural - solved) / precisions
        variance = np.maximum((1 - covariance.inverse_diagonal() / precisions) / precisions, 1e-12)
        # The posterior without one copy's normal row and with its true likelihood, on nodes around the posterior.
        points = mean + np.sqrt(variance) * _NODES[:, None]
        log_ratio = np.array([family.derivatives(batch.targets.y, offset + node).log_density for node in points])
        log_ratio = (weight * log_ratio - points * (natural - precisions * points / 2)) / copies
        masses = scipy.special.softmax(log_ratio + np.log(_NODE_WEIGHTS)[:, None], axis=0)
        shift = _NODES @ masses
        matched = variance * np.maximum(np.square(_NODES) @ masses - shift**2, 0.05)
        wanted = np.maximum(precisions + copies * (1 / matched - 1 / variance), _LEAST_PRECISION)
        goal = mean + np.sqrt(variance) * shift
        natural = natural + damping * (copies * (goal - mean) / variance + (wanted - precisions) * goal)
        precisions = precisions + damping * (wanted - precisions)
    return Covariance(covariance.Z, precisions, batch.starts, covariance.space), natural / precisions
