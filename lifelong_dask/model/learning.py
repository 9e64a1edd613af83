"""From raw tasks to a model: learn the encoding, choose the settings, fit the prior."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.data.table import Table
from lifelong_dask.encoding.data import Shuffle, TaskData
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError
from lifelong_dask.families.base import PaperFamily
from lifelong_dask.methods.base import Prior, Settings
from lifelong_dask.methods.perceptron import mistakes_by_task
from lifelong_dask.methods.registry import AUTO, Method
from lifelong_dask.model.calibration import calibrate
from lifelong_dask.model.known import KnownTasks
from lifelong_dask.model.model import Model
from lifelong_dask.model.notes import collinearity_notes, training_notes
from lifelong_dask.numerics.arrays import Floats, owners_of
from lifelong_dask.options import LearningOptions
from lifelong_dask.validation.folds import SAMPLE_ROWS, SAMPLE_TASKS, Scheme, Validation
from lifelong_dask.validation.search import choose
from lifelong_dask.validation.splits import Support

# Lengths of the perceptron's start, in lengths of a typical row.
_START_LENGTHS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)


class Request(NamedTuple):
    """What a user asks of learning: a method, and how to validate the settings that it leaves open."""

    method: Method
    scheme: Scheme

    @staticmethod
    def of(options: LearningOptions, **settings: Any) -> "Request":
        support = None if options.support is None else Support(options.support)
        scheme = Scheme(options.cv, options.cv_over, options.folds, support, options.seed)
        return Request(Method.parse(options.method, **settings), scheme)


def learn(data: TaskData, recipe: Recipe, request: Request) -> Model:
    """The one way from raw tasks to a model, for estimators, commands and flows, in memory or on a cluster."""
    return Learner(data, recipe, request.scheme).learn(request.method)


class Learner:
    """Fits methods to one set of tasks, sharing the encoding and the validation folds among them."""

    def __init__(self, data: TaskData, recipe: Recipe, scheme: Scheme) -> None:
        if not data.summary.tasks:
            raise InputError(f"No row has a value for the target {recipe.target!r}.")
        self._data = data
        self._scheme = scheme
        self.encoding = Encoding.learn(recipe, data.summary)
        self._tasks = data.encoded(self.encoding)

    @cached_property
    def validation(self) -> Validation:
        shuffle = Shuffle(self._data, self._scheme.seed, "validation")
        sample = shuffle.sample(0, self._data.summary.tasks, SAMPLE_TASKS, SAMPLE_ROWS)
        return Validation(sample, self.encoding.recipe, self._scheme)

    def learn(self, method: Method) -> Model:
        encoding = self.encoding
        tasks = self._tasks
        summary = self._data.summary
        method.check(encoding.dim)
        candidates, choice = method.candidates(encoding.dim), None
        if len(candidates) == 1:
            settings = candidates[0]
        else:
            chosen, choice = choose(self.validation, method, encoding.design)
            settings = chosen.settings
        prior = settings.fit(tasks)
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
            KnownTasks.none(prior),
            notes=tuple(notes),
            choice=choice,
        )
        family = model.family
        if (
            prior.family is None
            and isinstance(family, PaperFamily)
            and (family.needs_calibration or method.name == AUTO)
        ):
            model = replace(model, calibration=calibrate(self.validation, settings, family, encoding.unit))
        if family.has_margin:
            model = replace(model, perceptron_start=self._perceptron_start(settings, prior))
        return model

    def _perceptron_start(self, settings: Settings, prior: Prior) -> Floats:
        """The prior's direction, at the length that made the fewest mistakes on the validation tasks."""
        validation, mistakes = self.validation, np.zeros(len(_START_LENGTHS))
        batch = self.encoding.batch(validation.sample)
        direction = _direction(prior, batch)
        # Priors that have not seen those tasks, if tuning left any: one length is not worth further fits.
        folds = zip(validation.folds, validation.fitted.get(settings, ()), strict=False)
        trials = [(fold.batch, _direction(own, fold.training.batch)) for fold, own in folds] or [(batch, direction)]
        rng = np.random.default_rng(self._scheme.seed)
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


def weight_summary(prior: Prior, encoding: Encoding, tasks: TaskSource) -> tuple[Floats, Floats]:
    """The shared coefficients and how much they vary between tasks, in the user's units, intercept last.

    PL-F has learned both. For other methods they are those of the models fitted to the first tasks.
    """
    mean, root, *_ = prior.summary()
    if mean is not None and root is not None:
        centre = np.append(*encoding.coefficients(mean))
        slopes, intercepts = encoding.coefficients(root.T)
        return centre, np.linalg.norm(np.column_stack([slopes, intercepts - encoding.origin]), axis=0)
    fitted = np.column_stack(encoding.coefficients(prior.adapt(next(tasks.batches()).head()).weights))
    centre = fitted.mean(axis=0) if mean is None else np.append(*encoding.coefficients(mean))
    return centre, fitted.std(axis=0)


def absorb(model: Model, table: Table) -> Model:
    """The model with further training tasks, for a method that takes them one at a time."""
    encoding = model.encoding
    prior = model.prior.absorb(encoding.batch(table).parts())
    means, deviations = weight_summary(prior, encoding, encoding.tasks(table))
    share = len(table) / (model.tasks + len(table))
    within = (1 - share) * model.weight_deviations**2 + share * deviations**2
    between = share * (1 - share) * (means - model.weight_means) ** 2
    # A certificate belongs to the prior that it was made for.
    grown = replace(
        model,
        prior=prior,
        weight_means=(1 - share) * model.weight_means + share * means,
        weight_deviations=np.sqrt(within + between),
        tasks=model.tasks + len(table),
        rows=model.rows + table.rows,
        certificate=None,
        origin=None,
        notes=(),
    )
    return replace(grown, known=model.known.updated(table.tasks, prior.adapt(encoding.batch(table))))
