"""From raw tasks to a model: learn the encoding, choose the settings, fit the prior."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lifelong_dask.core.arrays import Floats, owners_of
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import TaskSource
from lifelong_dask.encoding.data import Shuffle, TaskData
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError
from lifelong_dask.evaluation.validation import SAMPLE_ROWS, SAMPLE_TASKS, Scheme, Validation
from lifelong_dask.methods.base import Prior, Settings
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.methods.perceptron import mistakes_by_task
from lifelong_dask.methods.registry import AUTO, Method, fit
from lifelong_dask.methods.ridge import MeanPrior
from lifelong_dask.selection.calibration import calibrate
from lifelong_dask.selection.model import Model
from lifelong_dask.selection.notes import collinearity_notes, training_notes
from lifelong_dask.selection.tuning import choose

# Lengths of the perceptron's start, in lengths of a typical row.
_START_LENGTHS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)


class Learner:
    """Fits methods to one set of tasks, sharing the encoding and the validation folds among them."""

    def __init__(self, data: TaskData, recipe: Recipe, scheme: Scheme) -> None:
        if not data.summary.tasks:
            raise InputError(f"No row has a value for the target {recipe.target!r}.")
        self._data, self._scheme = data, scheme
        self.encoding = Encoding.learn(recipe, data.summary)
        self._tasks = data.encoded(self.encoding)

    @cached_property
    def validation(self) -> Validation:
        shuffle = Shuffle(self._data, self._scheme.seed, "validation")
        sample = shuffle.sample(0, self._data.summary.tasks, SAMPLE_TASKS, SAMPLE_ROWS)
        return Validation(sample, self.encoding.recipe, self._scheme)

    def learn(self, method: Method) -> Model:
        encoding, tasks, summary = self.encoding, self._tasks, self._data.summary
        method.check(encoding.dim)
        candidates, choice = method.candidates(encoding.dim), None
        if len(candidates) == 1:
            settings = candidates[0]
        else:
            chosen, choice = choose(self.validation, method, encoding.design)
            settings = chosen.settings
        prior = fit(tasks, settings)
        notes = [*training_notes(encoding, summary), *collinearity_notes(encoding, tasks)]
        means, deviations = weight_summary(prior, encoding, tasks)
        model = Model(
            encoding,
            settings,
            prior,
            summary.tasks,
            summary.rows,
            means,
            deviations,
            notes=tuple(notes),
            choice=choice,
        )
        if not isinstance(prior, GaussianPrior) and (model.classification or method.name == AUTO):
            model = replace(model, calibration=calibrate(self.validation, settings, encoding.unit))
        if model.classification:
            model = replace(model, perceptron_start=self._perceptron_start(settings, prior))
        return model

    def _perceptron_start(self, settings: Settings, prior: Prior) -> Floats:
        """The prior's direction, at the length that made the fewest mistakes on the validation tasks."""
        validation, mistakes = self.validation, np.zeros(len(_START_LENGTHS))
        block = self.encoding.block(validation.sample)
        direction = _direction(prior, block)
        # Priors that have not seen those tasks, if tuning left any: one length is not worth further fits.
        folds = zip(validation.folds, validation.fitted.get(settings, ()), strict=False)
        trials = [(fold.block, _direction(own, fold.training.block)) for fold, own in folds] or [(block, direction)]
        rng = np.random.default_rng(self._scheme.seed)
        for rows, start in trials:
            # Rows that are sorted by label would be learned from any start.
            order = np.lexsort((rng.random(len(rows.y)), owners_of(rows.sizes)))
            X, y = rows.X[order], rows.y[order]
            mistakes += [mistakes_by_task(length * start, X, y, rows.starts).sum() for length in _START_LENGTHS]
        return _START_LENGTHS[int(mistakes.argmin())] * direction


def _direction(prior: Prior, training: Block) -> Floats:
    mean = prior.mean if isinstance(prior, MeanPrior | GaussianPrior) else prior.adapt(training).weights.mean(axis=0)
    return mean * np.sqrt(np.square(training.X).sum(axis=1).mean()) / (np.linalg.norm(mean) or 1.0)


def weight_summary(prior: Prior, encoding: Encoding, tasks: TaskSource) -> tuple[Floats, Floats]:
    """The shared coefficients and how much they vary between tasks, in the user's units, intercept last.

    PL-F has learned both. For other methods they are those of the models fitted to the first tasks.
    """
    if isinstance(prior, GaussianPrior):
        centre = np.append(*encoding.coefficients(prior.mean))
        slopes, intercepts = encoding.coefficients(prior.root.T)
        return centre, np.linalg.norm(np.column_stack([slopes, intercepts - encoding.origin]), axis=0)
    fitted = np.column_stack(encoding.coefficients(prior.adapt(next(tasks.blocks()).head()).weights))
    centre = np.append(*encoding.coefficients(prior.mean)) if isinstance(prior, MeanPrior) else fitted.mean(axis=0)
    return centre, fitted.std(axis=0)
