"""One repeat of the protocol. All of it is drawn from (seed, repeat), and all methods share it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, Texts
from lifelong_dask.core.numerics.hashing import shuffled_positions
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.raw_tasks import MemoryData, Shuffle, TaskData, learn_encoding
from lifelong_dask.data.panel.reading import read_panel
from lifelong_dask.data.sources import MemoryTasks, TaskSource
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.experiment.plan import BASELINE, Plan, draw_contrast
from lifelong_dask.models.base import Prior
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import SCORES, Score
from lifelong_dask.models.registry import AUTO, Chain, Method
from lifelong_dask.train.auto.seasons import with_given_seasons
from lifelong_dask.train.auto.selection import auto
from lifelong_dask.train.validation.cross_validation import CrossValidation
from lifelong_dask.train.validation.folds import SAMPLE_ROWS, SAMPLE_TASKS, Scheme, Validation, best_of
from lifelong_dask.train.validation.splits import Splitter, Support, positions, row_folds, split_table, splitter_for

Slice = tuple[str, int]
_FEWEST_ROWS_FOR_FOLDS = 6


class Validated(NamedTuple):
    scores: Floats  # by number of observed tasks and setting
    fits: Ints  # iterative fits: all, and those that did not converge


class Outcome(NamedTuple):
    """Of one method."""

    chosen: list[Candidate]
    tasks: Texts
    task_scores: Floats
    fits: Ints


@dataclass(frozen=True)
class RepeatResult:
    """Arrays are by method, then by number of observed tasks."""

    tasks: Texts
    task_scores: Floats
    chosen: Texts
    chosen_C: Floats
    validation: Floats  # by number of observed tasks and candidate
    fits: Ints


class Repeat:
    def __init__(self, data: TaskData, plan: Plan, index: int) -> None:
        self.plan = plan
        self.metric = SCORES[plan.metric]
        self.support = Support(plan.support)
        self.splitter = splitter_for(plan.recipe.roles, self.support)
        self.purpose = (plan.seed, index)
        if plan.contrast:
            data = MemoryData(draw_contrast(plan.contrast, data.collect(), *self.purpose), plan.recipe.target)
        data, recipe, *_ = read_panel(data, plan.recipe)
        self._shuffle = Shuffle(data, *self.purpose, "tasks")
        self._future = self._shuffle.between(0, plan.future)
        self.recipe = with_given_seasons(recipe, self.sample) if recipe.roles.time else recipe
        self.encoding = learn_encoding(self._observed(plan.observed[-1]), self.recipe)
        self.design = self.encoding.design
        self._auto_validations: dict[int, CrossValidation] = {}
        self._tuning: dict[int, CrossValidation] = {}

    def _observed(self, count: int) -> TaskData:
        return self._shuffle.between(self.plan.future, self.plan.future + count)

    @cached_property
    def sample(self) -> Table:
        """The first of the observed tasks, which are all of them unless they are very many."""
        return self._shuffle.sample(
            self.plan.future, self.plan.future + self.plan.observed[-1], SAMPLE_TASKS, SAMPLE_ROWS
        )

    @cached_property
    def future_sample(self) -> Table:
        return self._shuffle.sample(0, self.plan.future, SAMPLE_TASKS, SAMPLE_ROWS)

    @cached_property
    def _sampled_counts(self) -> list[int]:
        return sorted({min(count, len(self.sample)) for count in self.plan.observed})

    @cached_property
    def _sample_batch(self) -> Batch:
        return self.encoding.batch(self.sample)

    @cached_property
    def training_sets(self) -> list[TaskSource]:
        whole = [count for count in self.plan.observed if count <= len(self.sample)]
        larger = [self._observed(count).encoded(self.encoding) for count in self.plan.observed[len(whole) :]]
        return [*MemoryTasks(self._sample_batch, self.design).nested(whole), *larger]

    def validate(self, part: Slice) -> Validated:
        label, index = part
        chain = self.plan.chains[label][index]
        if chain[0].method == BASELINE:
            return Validated(np.full((len(self.plan.observed), 1), self._validate_alone(chain)), _tally([]))
        scores, priors = (self._validate_thirds if self.plan.validation == "paper" else self._validate_held_out)(chain)
        indices = np.searchsorted(self._sampled_counts, np.minimum(self.plan.observed, len(self.sample)))
        return Validated(scores[indices], _tally(priors))

    @cached_property
    def _support_folds(self) -> list[tuple[Batch, Batch]]:
        table = self.future_sample
        support, _ = split_table(table, self.encoding, self.splitter, *self.purpose, "rows")
        folds = row_folds(shuffled_positions(table.keys, support.sizes, *self.purpose, "folds"), support.sizes, 3)
        return [(support.select_rows(folds != fold), support.select_rows(folds == fold)) for fold in range(3)]

    def _validate_alone(self, chain: Chain) -> float:
        """Ordinary cross-validation on the future tasks' support rows, if they are enough to cut into folds."""
        support = np.median(self.support.sizes(self.future_sample.sizes))
        if self.plan.recipe.roles.time or (self.plan.validation == "held-out" and support < _FEWEST_ROWS_FOR_FOLDS):
            # A badly tuned baseline would pass for a gain from transfer.
            return float(self._cross_validation(len(self.sample)).tuned_losses(chain)[0])
        prior = chain[0].fit(self.training_sets[0])
        return float(known_mean(np.array([self._score(prior, *fold) for fold in self._support_folds])))

    @cached_property
    def _thirds(self) -> list[list[MemoryTasks]]:
        folds = row_folds(positions(self.sample, *self.purpose, "rows"), self.sample.sizes, 3)
        batches = [self._sample_batch.select_rows(folds == fold) for fold in range(3)]
        return [MemoryTasks(batch, self.design).nested(self._sampled_counts) for batch in batches]

    def _validate_thirds(self, chain: Chain) -> tuple[Floats, list[Prior]]:
        scores: list[list[list[Floats]]] = [[[] for _ in chain] for _ in self._sampled_counts]
        fitted: list[Prior] = []
        for turn in range(3):
            priors: list[Prior] = []
            thirds = self._thirds[turn:] + self._thirds[:turn]
            for row, learn, adapt, score in zip(scores, *thirds, strict=True):
                priors = chain[0].fit_chain(learn, chain, priors)
                fitted += priors
                for cell, prior in zip(row, priors, strict=True):
                    cell.append(self._score(prior, adapt.batch, score.batch))
        return np.array([known_mean(np.reshape(row, (len(chain), -1)), axis=1) for row in scores]), fitted

    def _validation(self, count: int, metric: Score | None) -> Validation:
        scheme = Scheme(support=self.support, seed=self.plan.seed * 1_000_003 + self.purpose[1])
        return Validation(self.sample.take(np.arange(count)), self.recipe, scheme, metric)

    def _cross_validation(self, count: int) -> CrossValidation:
        if count not in self._tuning:
            self._tuning[count] = CrossValidation(self._validation(count, self.metric))
        return self._tuning[count]

    def _validate_held_out(self, chain: Chain) -> tuple[Floats, list[Prior]]:
        by_count = list(map(self._cross_validation, self._sampled_counts))
        priors = [cv.priors[job] for cv in by_count for jobs in cv.tune(chain) for job in jobs]
        return np.array([cv.tuned_losses(chain) for cv in by_count]), priors

    def _score(self, prior: Prior, support: Batch, query: Batch) -> Floats:
        return self.metric.of(Predictor(self.encoding, prior).predict(prior.adapt(support), query), query)

    def chosen(self, label: str, validated: Sequence[Validated]) -> list[Candidate]:
        """What was chosen for each number of observed tasks."""
        method, recipe = Method.parse(label), self.recipe
        if method.name == AUTO:
            self._auto_validations = {
                count: CrossValidation(self._validation(count, None), brief=True) for count in self._sampled_counts
            }
            decided = {
                count: auto(cv, self._observed(count).summary).chosen for count, cv in self._auto_validations.items()
            }
            chosen = [decided[min(count, len(self.sample))] for count in self.plan.observed]
            # Where auto declines to transfer it is the baseline, so that no gain is owed to another C.
            baseline = [self.validate(part) for part in self.plan.slices if part[0] == BASELINE]
            return [
                self.chosen(BASELINE, baseline)[0] if candidate.settings.method == BASELINE else candidate
                for candidate in chosen
            ]
        candidates = [Candidate(recipe, settings) for settings in self.plan.candidates(label)]
        if not validated:
            return candidates * len(self.plan.observed)
        return [candidates[best_of(row, self.metric)] for row in np.hstack([part.scores for part in validated])]

    def priors(self, chosen: Sequence[Candidate]) -> list[Predictor]:
        fitted = []
        for count, tasks, (recipe, settings) in zip(self.plan.observed, self.training_sets, chosen, strict=True):
            if recipe.changed(nonnegative=False) == self.recipe:
                fitted.append(Predictor(self.encoding.model_copy(update={"recipe": recipe}), settings.fit(tasks)))
            else:
                encoding = learn_encoding(self._observed(count), recipe)
                fitted.append(Predictor(encoding, settings.fit(self._observed(count).encoded(encoding))))
        return fitted

    def conclude(self, label: str, validated: Sequence[Validated]) -> Outcome:
        chosen = self.chosen(label, validated)
        fitted = self.priors(chosen)
        parts = self._future.map(_score_future, fitted, self.splitter, self.metric, self.purpose)
        tasks, scores = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        order = np.argsort(tasks)
        priors = [predictor.prior for predictor in fitted]
        if Method.parse(label).name == AUTO:
            priors += [prior for cv in self._auto_validations.values() for prior in cv.priors.values()]
        fits = sum((part.fits for part in validated), _tally(priors))
        return Outcome(chosen, tasks[order], scores[:, order], fits)

    def run(self) -> RepeatResult:
        validated = {part: self.validate(part) for part in self.plan.slices}
        outcomes = [self.conclude(label, of_method(validated, label)) for label in self.plan.labels]
        return assemble(self.plan, validated, outcomes)


def of_method(validated: Mapping[Slice, Validated], label: str) -> list[Validated]:
    return [result for (owner, _), result in validated.items() if owner == label]


def assemble(plan: Plan, validated: Mapping[Slice, Validated], outcomes: Sequence[Outcome]) -> RepeatResult:
    return RepeatResult(
        tasks=outcomes[0].tasks,
        task_scores=np.array([outcome.task_scores for outcome in outcomes]),
        chosen=np.array([[str(s) for s in outcome.chosen] for outcome in outcomes], dtype=object),
        chosen_C=np.array([[s.settings.values.get("C", np.nan) for s in outcome.chosen] for outcome in outcomes]),
        validation=np.hstack([np.empty((len(plan.observed), 0)), *(validated[part].scores for part in plan.slices)]),
        fits=np.array([outcome.fits for outcome in outcomes]),
    )


def _score_future(
    table: Table, fitted: list[Predictor], splitter: Splitter, metric: Score, purpose: tuple[int, int]
) -> tuple[Texts, Floats]:
    scores = []
    for predictor in fitted:
        shown, query = table.cached(split_table, predictor.encoding, splitter, *purpose, "rows")
        scores.append(metric.of(predictor.predict_after(shown, query), query))
    return table.tasks, np.array(scores)


def _tally(priors: Iterable[Prior]) -> Ints:
    converged = [prior.convergence.converged for prior in priors if prior.convergence]
    return np.array([len(converged), len(converged) - sum(converged)])
