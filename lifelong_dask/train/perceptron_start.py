"""Where the perceptron starts on a new task."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.base import Prior
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.paper.perceptron import mistakes_by_task
from lifelong_dask.predict.model import Model
from lifelong_dask.train.validation.cross_validation import CrossValidation, jobs_of

# Lengths of the perceptron's start, in lengths of a typical row.
_START_LENGTHS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)


def perceptron_start(cv: CrossValidation, chosen: Candidate, model: Model) -> Floats:
    """The prior's direction, at the length that made the fewest mistakes on the validation tasks."""
    mistakes, validation = np.zeros(len(_START_LENGTHS)), cv.validation
    batch = model.encoding.batch(validation.sample)
    direction = _direction(model.prior, batch)
    # Priors that have not seen those tasks, if tuning left any: one length is not worth further fits.
    folds = cv.fitted([job for job in jobs_of(chosen, cv.all_folds) if job in cv.priors])
    trials = [(fold.batch, _direction(prior, fold.training.batch)) for fold, prior in folds] or [(batch, direction)]
    rng = np.random.default_rng(validation.scheme.seed)
    for rows, start in trials:
        # Rows that are sorted by label would be learned from any start.
        order = np.lexsort((rng.random(len(rows.y)), owners_of(rows.sizes)))
        X, y = rows.X[order], rows.y[order]
        mistakes += [mistakes_by_task(length * start, X, y, rows.starts).sum() for length in _START_LENGTHS]
    return _START_LENGTHS[int(mistakes.argmin())] * direction


def _direction(prior: Prior, training: Batch) -> Floats:
    mean = prior.summary().mean
    if mean is None:
        mean = prior.adapt(training).weights.mean(axis=0)
    return mean * np.sqrt(np.square(training.X).sum(axis=1).mean()) / (np.linalg.norm(mean) or 1.0)
