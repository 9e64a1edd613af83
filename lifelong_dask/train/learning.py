"""From raw tasks to a model: learn the encoding, choose the settings, fit the prior."""

import itertools
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lifelong_dask.core.computing import release_freed_memory
from lifelong_dask.core.errors import NUMERICAL_FAILURES, InputError, fitting
from lifelong_dask.core.limits import WIDE
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.options import LearningOptions
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.prior import IntervalCalibration
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.raw_tasks import TaskData, learn_encoding, random_sample, recent_window
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.base import PaperFamily
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.outliers import outlier_rows
from lifelong_dask.data.panel.covariates import static_categories
from lifelong_dask.data.panel.target_range import UNBOUNDED, Range, find_range
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.data.table import Column, Table
from lifelong_dask.data.workers import InProcess, for_fits
from lifelong_dask.models.base import Effort, Prior, Settings, Starts
from lifelong_dask.models.ensemble.prior import EnsemblePrior
from lifelong_dask.models.ensemble.settings import Candidate, Ensemble
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.prediction.monotone import knots_in
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import Score
from lifelong_dask.models.registry import AUTO, Method
from lifelong_dask.models.series.gp.fit import GP
from lifelong_dask.models.series.pretrained.fit import Pretrained
from lifelong_dask.predict.censoring import filled
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model
from lifelong_dask.train.auto.members import members
from lifelong_dask.train.auto.seasons import with_given_seasons, with_seasons
from lifelong_dask.train.auto.selection import Decision, Measured, best_ridge
from lifelong_dask.train.calibration.bare_scores import calibrate_scores
from lifelong_dask.train.calibration.dependence import learn_dependence
from lifelong_dask.train.calibration.held_out_scores import Scored, from_origins, of_new_tasks, one_step_ahead
from lifelong_dask.train.calibration.intervals import calibrate_intervals, with_slope_error
from lifelong_dask.train.calibration.reference_scores import learn_reference_scores
from lifelong_dask.train.calibration.temperature import calibrate_temperature
from lifelong_dask.train.head_start import head_start
from lifelong_dask.train.inference.effects import with_effects
from lifelong_dask.train.inference.mixed_table import mixed_table
from lifelong_dask.train.notes import collinearity_notes, doubted_ends, lead_notes, suspicious_columns, training_notes
from lifelong_dask.train.perceptron_start import perceptron_start
from lifelong_dask.train.search import choose
from lifelong_dask.train.validation.cross_validation import CrossValidation, jobs_of
from lifelong_dask.train.validation.folds import SAMPLE_ROWS, SAMPLE_TASKS, Scheme, Validation
from lifelong_dask.train.validation.splits import Support
from lifelong_dask.train.validation.validation_loss import learn_validation_loss

_MOST_NAMED = 10
# Three folds weigh `auto`'s members as well as the usual five. With a time it takes no more, since it has backtests.
_AUTO_FOLDS = 3
_CENSORED_NOTE = (
    "Censored rows were filled in from the model, and predictions are of the uncensored target. The losses on held-out "
    "rows rest on those filled-in values, so this prior has no validation loss."
)
# Censored rows are filled in and fitted in turn so many times.
_CENSORED_FITS = 6
# Every fold holds its own encoded copy of the sample, so with many features the sample has fewer rows.
_WIDE_SAMPLE_CELLS = 2_500_000


class Request(NamedTuple):
    """What a user asks of learning: a method, and how to validate the settings that it leaves open."""

    method: Method
    scheme: Scheme

    @staticmethod
    def of(options: LearningOptions, **settings: Any) -> "Request":
        support = None if options.support is None else Support(options.support)
        scheme = Scheme(options.cv, options.cv_over, options.folds, support, options.seed)
        return Request(Method.parse(options.method, **settings), scheme)


def learn(data: TaskData, recipe: Recipe, request: Request, reports: bool = True) -> Model:
    """The one way from tasks to a model, for estimators, commands and flows, in memory or on a cluster.

    With a time, the data and the recipe are those of `read_panel`. A model that only forecasts needs no `reports`.
    """
    method, scheme = request
    scheme = replace(scheme, weighs=method.name == AUTO)
    if method.name == AUTO and scheme.support is None:
        scheme = replace(scheme, support=Support(varied=True))
    if method.name == AUTO and (recipe.roles.time or scheme.folds == Scheme.folds):
        scheme = replace(scheme, folds=min(scheme.folds, _AUTO_FOLDS))
    # The allocators keep the room that reading and searching took, which can be twice the size of the data.
    pa.default_memory_pool().release_unused()
    learner = Learner(data, recipe, scheme, method, reports)
    if recipe.roles.censored:
        learner = Learner(learner.filled_in(method), recipe, scheme, method, reports)
    with head_start() if method.name == AUTO and recipe.roles.time else nullcontext():
        model = learner.learn(method)
    if model.encoding.dim > WIDE:
        # The tasks' states are about to need the room that the folds took.
        release_freed_memory()
    return model


class Learner:
    """Fits methods to one set of tasks, sharing the encoding and the validation folds among them."""

    def __init__(
        self, data: TaskData, recipe: Recipe, scheme: Scheme, method: Method | None = None, reports: bool = True
    ) -> None:
        """`method` is the one that will be learned first, if it has wishes."""
        if not data.summary.tasks:
            raise InputError(f"No row has a value for the target {recipe.target!r}.")
        self._data = data
        self._scheme = scheme
        self._reports = reports
        self._automatic = bool(method and method.name == AUTO)
        # These validate only to weigh and to calibrate, so they fit few folds.
        self._brief = bool(method and method.name in (AUTO, Pretrained.method, GP.method))
        self._measured: dict[Settings, Measured] = {}
        self.encoding = learn_encoding(data, recipe)
        if recipe.roles.time:
            timed = with_given_seasons(recipe, self._sample)
            timed = with_seasons(timed, self._sample) if method and method.takes_seasons(timed) else timed
            same = timed.derived == recipe.derived
            self.encoding = self.encoding.model_copy(update={"recipe": timed}) if same else learn_encoding(data, timed)

    @cached_property
    def _sample(self) -> Table:
        dim = self.encoding.dim
        rows = SAMPLE_ROWS if dim <= WIDE else _WIDE_SAMPLE_CELLS // dim
        sample = random_sample(self._data, SAMPLE_TASKS, rows, self._scheme.seed, "validation")
        return recent_window(sample, rows) if self.encoding.period else sample

    @cached_property
    def cv(self) -> CrossValidation:
        workers = self._data.workers
        if self._automatic and isinstance(workers, InProcess):
            workers = for_fits(self._sample.rows, self.encoding.dim)
        return CrossValidation(Validation(self._sample, self.encoding.recipe, self._scheme), workers, self._brief)

    def filled_in(self, method: Method) -> TaskData:
        """The tasks with a plausible target in place of each one that is censored."""
        if method.name not in (AUTO, PLF.method):
            raise InputError(f"{method.name} cannot learn from censored rows. Use pl-f or auto.")
        recipe = (
            members(self.cv.validation, self._data.summary)[0].recipe if method.name == AUTO else self.encoding.recipe
        )
        with step("filling in censored rows"), fitting(PLF.method):
            return self._data.changed(partial(filled, predictor=_learn_filler(self._sample, recipe)))

    def learn(self, method: Method) -> Model:
        encoding, summary, cv = self.encoding, self._data.summary, self.cv
        method.check(encoding.design)
        knots = knots_in(self._sample, list(encoding.recipe.roles.monotone))
        candidates = [Candidate(encoding.recipe, settings) for settings in method.candidates(encoding.dim)]
        searched = len(candidates) != 1 or bool(encoding.recipe.roles.time)
        with step("choosing a model"), fitting(method.name):
            if searched:
                decision, choice = choose(cv, method, summary, encoding.dim)
            else:
                decision, choice = Decision(candidates[0], Measured.of(cv, candidates[0])), None
        chosen = decision.chosen
        if method.name == AUTO:
            self._measured[chosen.settings] = decision.measured
        if chosen.recipe != encoding.recipe:
            encoding = learn_encoding(self._data, chosen.recipe)
        if encoding.dim > WIDE:
            # The fit to all tasks is about to need the room that the rivals took.
            release_freed_memory()
        tasks = self._data.encoded(encoding)
        with step(f"fitting {chosen.settings}"), fitting(str(chosen.settings)):
            # Local trends are slow to fit and gain little from more rows, so `auto` spends as on a member.
            bounded = method.name == AUTO and bool(encoding.recipe.roles.time) and summary.rows > SAMPLE_ROWS
            prior = chosen.settings.fit(tasks, Starts(effort=Effort(member=bounded)))
            if method.name == AUTO and isinstance(chosen.settings, PLF):
                prior = _or_as_validated(prior, chosen.settings, tasks)
        notes = [
            *decision.notes,
            *_dropped(chosen.settings, prior),
            *training_notes(encoding, summary),
            *collinearity_notes(encoding, tasks),
        ]
        target_range = self._target_range()
        if (top := target_range[1]) is not None and not encoding.recipe.roles.range:
            notes.append(f"The target crowds against {top:g}, so no prediction is higher. --range , lifts that bound.")
        notes += [*doubted_ends(prior, encoding, self._sample), *lead_notes(prior, encoding)]
        notes += suspicious_columns(self.encoding.recipe, self._sample)
        model = Model(
            encoding,
            chosen.settings,
            prior,
            summary.tasks,
            summary.rows,
            *weight_summary(prior, encoding, tasks),
            KnownTasks.none(prior),
            notes=tuple(notes),
            choice=choice,
            keeps_rows=method.name == AUTO or not chosen.settings.reads_coefficients,
            knots=knots,
            target_range=target_range,
            outliers=self._outlying_targets(),
        )
        with step("validating"), fitting(str(chosen.settings)):
            return self._calibrated(model, decision, tasks, method.name == AUTO)

    def _calibrated(self, model: Model, decision: Decision, tasks: TaskSource, automatic: bool) -> Model:
        """With what held-out tasks say of its uncertainty and of its loss."""
        cv, family, chosen = self.cv, model.family, decision.chosen
        recipe = chosen.recipe

        if not model.prior.has_uncertainty:
            if isinstance(family, PaperFamily) and (recipe.classes or automatic):
                model = replace(model, calibration=calibrate_scores(cv, chosen, family, model.encoding.unit))
        elif not chosen.settings.reads_coefficients:
            # Such a method has learned its uncertainty from held-out rows already.
            pass
        elif not recipe.classes and (automatic or recipe.roles.time):
            interval_calibration = calibrate_intervals(cv, chosen)
            if automatic and recipe.roles.time:
                measured = interval_calibration or IntervalCalibration(factors=(1.0, 1.0))
                interval_calibration = with_slope_error(measured, model.encoding, model.learned)
            model = replace(model, interval_calibration=interval_calibration)
        elif family.outputs > 1 and automatic:
            model = replace(model, inverse_temperature=calibrate_temperature(cv.fitted(jobs_of(chosen, cv.folds))))
        if isinstance(family, Binary):
            model = replace(model, perceptron_start=perceptron_start(cv, chosen, model))
        if self._reports and all(isinstance(each, GaussianPrior) for each in model.prior.linear_priors()):
            model = self._with_inference(model, tasks)
        if recipe.roles.censored:
            return replace(model, notes=(*model.notes, _CENSORED_NOTE))
        if self._reports:
            baseline = best_ridge(cv, recipe).settings.fit(tasks)
            validation_loss = learn_validation_loss(cv, decision.measured, baseline, model.predictor)
            model = replace(model, validation_loss=validation_loss)
        # If the earlier rows alone cannot be fitted, the monitoring and the totals go by the model's own distributions.
        with suppress(*NUMERICAL_FAILURES), np.errstate(all="ignore"):
            model = self._with_held_out_scores(model, decision)
        return model

    def _with_inference(self, model: Model, tasks: TaskSource) -> Model:
        """Where the rows do not determine the effects, the model reports its weights alone."""
        with suppress(*NUMERICAL_FAILURES), np.errstate(all="ignore"):
            model = with_effects(model, self._sample)
        with suppress(*NUMERICAL_FAILURES), np.errstate(all="ignore"):
            if model.encoding.recipe.intercept and isinstance(model.settings, PLF | Ensemble):
                model = replace(model, mixed_table=mixed_table(model, tasks, model.encoding.tasks(self._sample)))
        return model

    def _with_held_out_scores(self, model: Model, decision: Decision) -> Model:
        cv, sample = self.cv, self._sample
        if not model.encoding.recipe.roles.time:
            scored = Scored.concatenate(list(of_new_tasks(cv, decision.measured, model.predictor)))
            return replace(model, reference_scores=learn_reference_scores(scored.scores, scored.clusters))
        scored = Scored.concatenate(list(one_step_ahead(cv, decision.chosen, model.predictor)))
        model = replace(model, reference_scores=learn_reference_scores(scored.scores, scored.clusters))
        if not (model.reference_scores and model.has_uncertainty):
            return model
        scored = Scored.concatenate([scored, *from_origins(cv, decision.chosen, model.predictor)])
        tasks = Column("text", owners_of(sample.sizes)[scored.rows], sample.tasks)
        recipe = model.encoding.recipe
        names = [*recipe.roles.columns, *static_categories(sample, recipe.features)]
        columns = {name: sample.columns[name].take(scored.rows) for name in names}
        return replace(model, dependence=learn_dependence(model.encoding, tasks, columns, scored))

    def held_out_losses(self, model: Model, score: Score) -> Floats:
        """Of a model that it has learned, for each of the sample's tasks. NaN for a task that was not scored."""
        measured = self._measured.get(model.settings)
        return self.cv.losses(
            measured.folds if measured else self.cv.tune((model.settings,), model.encoding.recipe)[0], score
        )

    def _target_range(self) -> Range:
        """As it was given. Otherwise, with a time, as the values show it."""
        recipe, found = self.encoding.recipe, UNBOUNDED
        if recipe.roles.time and not (
            recipe.classes or recipe.roles.size or recipe.roles.censored or recipe.roles.range
        ):
            found = find_range(self._sample, recipe.target, self._data.summary.columns[recipe.target].extremes)
        return recipe.roles.range or found

    def _outlying_targets(self) -> tuple[tuple[str, float], ...]:
        recipe, summary = self.encoding.recipe, self._data.summary
        if recipe.classes or not len(rows := outlier_rows(self._sample, recipe.target, summary)):
            return ()
        y = self._sample.columns[recipe.target].values
        ordinary = np.delete(y, rows[rows >= 0])
        low, high = ordinary.min(), ordinary.max()
        found = self._data.map(_targets_outside, recipe.target, 2 * low - high, 2 * high - low)
        tasks = np.repeat(self._sample.tasks, self._sample.sizes)
        sampled = ((tasks[row], float(y[row])) for row in rows[rows >= 0])
        return tuple(sorted({*sampled, *itertools.chain(*found)}))[:_MOST_NAMED]


def _or_as_validated(prior: Prior, settings: PLF, tasks: TaskSource) -> Prior:
    """On rows with no noise, a thorough search can break down where the brief one of the folds did not."""
    if prior.convergence is None or prior.convergence.converged:
        return prior
    brief = settings.fit(tasks, Starts(effort=Effort(rough=True, member=True)))
    return max(prior, brief, key=lambda each: sum(part.log_likelihood or 0.0 for part in each.summaries()))


def _dropped(settings: Settings, prior: Prior) -> list[str]:
    if not (isinstance(settings, Ensemble) and isinstance(prior, EnsemblePrior)):
        return []
    lost = set(map(str, settings.members)) - {member.name for member in prior.members}
    return [f"auto left out {name}. It could be fitted to a sample, but not to all tasks." for name in sorted(lost)]


def _targets_outside(table: Table, target: str, low: float, high: float) -> list[tuple[str, float]]:
    y = table.columns[target].values
    rows = np.flatnonzero((y < low) | (y > high))[:_MOST_NAMED]
    return list(zip(table.tasks[owners_of(table.sizes)[rows]], y[rows].tolist(), strict=True))


def weight_summary(prior: Prior, encoding: Encoding, tasks: TaskSource) -> tuple[Floats, Floats]:
    """The shared coefficients and how much they vary between tasks, in the user's units, intercept last.

    PL-F has learned both. For other methods they are those of the models fitted to the first tasks.
    With several linear predictors, each has a row.
    """
    mean, root, *_ = prior.summary()
    if mean is not None and root is not None:
        spread = encoding.all_coefficients(root.swapaxes(-1, -2)) - encoding.all_coefficients(np.zeros(encoding.dim))
        return encoding.all_coefficients(mean), np.linalg.norm(spread, axis=-2)
    fitted = encoding.all_coefficients(prior.adapt(tasks.head()).weights)
    return fitted.mean(axis=0) if mean is None else encoding.all_coefficients(mean), fitted.std(axis=0)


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
    return replace(
        grown,
        known=model.known.updated(
            table, prior.adapt(encoding.batch(table)), model.profiled, lives=model.lives_after(table)
        ),
    )


def _learn_filler(sample: Table, recipe: Recipe) -> Predictor:
    """A plain model of the targets as they would have been."""
    table = sample
    for _ in range(_CENSORED_FITS):
        encoding = Encoding.of_table(recipe, table)
        prior = PLF(covariance="intercept").fit(encoding.tasks(table), Starts(effort=Effort(member=True)))
        table = filled(sample, filler := Predictor(encoding, prior))
    return filler
