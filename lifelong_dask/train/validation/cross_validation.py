"""Candidates that are fitted fold by fold, on workers if there are any, and what each said of the rows held out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lifelong_dask.core.errors import NUMERICAL_FAILURES, InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.models.base import Effort, Prior, Starts
from lifelong_dask.models.ensemble.mixing import Forecasts
from lifelong_dask.models.ensemble.settings import Candidate, Ensemble
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import Score
from lifelong_dask.models.registry import Chain
from lifelong_dask.train.validation.folds import Fold, Validation

_Result = TypeVar("_Result")
# Further folds are not fitted once this many tasks have been scored.
_ENOUGH_TASKS = 200
# With backtests too, `auto` fits further folds only until they have this many rows in all. Of many tasks, one will do.
_MOST_TIMED_ROWS, _FEWEST_TIMED_FOLDS, MANY_TASKS = 6_000, 2, 300

# A candidate and a fold's index.
Job = tuple[Candidate, int]


class Failure(NamedTuple):
    """Why a candidate could not be fitted, or could not predict."""

    cause: str


def _attempt(job: Any, function: Callable[..., _Result], *arguments: Any) -> _Result | Failure:
    try:
        with np.errstate(all="ignore"):
            return function(job, *arguments)
    except InputError as error:
        return Failure(str(error))
    except NUMERICAL_FAILURES as error:
        return Failure(f"Its arithmetic broke down on these rows ({error}).")


def _attempt_each(jobs: Sequence[Any], function: Callable[..., _Result], *arguments: Any) -> list[_Result | Failure]:
    return [_attempt(job, function, *arguments) for job in jobs]


def _attempts(
    workers: Workers, jobs: Sequence[Any], kinds: Sequence[Hashable], function: Callable[..., _Result], *arguments: Any
) -> list[_Result | Failure]:
    """Jobs of one kind go to one worker, where they share their encoded rows and the first stages of their fits."""
    indices = sorted(
        ([p for p, other in enumerate(kinds) if other == kind] for kind in dict.fromkeys(kinds)), key=len, reverse=True
    )
    results = workers.map(_attempt_each, [[jobs[index] for index in group] for group in indices], function, *arguments)
    by_index = dict(zip(itertools.chain(*indices), itertools.chain(*results), strict=True))
    return [by_index[index] for index in range(len(jobs))]


def _kind(job: Job) -> Hashable:
    (recipe, settings), index = job
    return index, recipe, settings.reads_coefficients


def _fit_part(part: tuple[Job, int], validation: Validation, effort: Effort) -> Prior:
    ((recipe, settings), index), position = part
    training = validation.under(recipe).fold(index).training
    return settings.parts(training.design, Starts(effort=effort))[position](training)


def _forecasts(fitted: tuple[Job, Prior], validation: Validation) -> list[Forecasts]:
    (candidate, index), prior = fitted
    fold = validation.under(candidate.recipe).fold(index)
    predictor = Predictor(fold.encoding, prior)
    cases = ((prior.adapt(shown), query) for shown, query in fold.all_trials)
    found = Forecasts.join([Forecasts.of(predictive) for predictive, _ in predictor.predict_together(cases)], 0)
    if not all(np.isfinite(array).all() for array in found):
        raise ArithmeticError("a prediction was not finite")
    ends = np.cumsum([len(query.y) for _, query in fold.all_trials])
    return list(map(found.take, np.split(np.arange(ends[-1]), ends[:-1])))


def _in_fold(
    fitted: tuple[Job, Prior], validation: Validation, function: Callable[..., _Result], *arguments: Any
) -> _Result:
    (candidate, index), prior = fitted
    validation = validation.under(candidate.recipe)
    return function(validation.fold(index), prior, validation, *arguments)


class CrossValidation:
    def __init__(self, validation: Validation, workers: Workers | None = None, brief: bool = False) -> None:
        self.validation = validation
        self._workers = workers or InProcess()
        self.priors: dict[Job, Prior] = {}
        self.failures: dict[Candidate, str] = {}
        self._losses: dict[Job, dict[str, Floats]] = defaultdict(dict)
        self._tuned: set[Candidate] = set()
        count = validation.count
        self.all_folds = list(range(count))
        self.folds = list(range(min(count, math.ceil(_ENOUGH_TASKS * count / len(validation.sample)))))
        self.backtests = list(range(count, count + len(validation.origins)))
        if brief and self.backtests:
            fewest = 1 if validation.is_long or len(validation.sample) >= MANY_TASKS else _FEWEST_TIMED_FOLDS
            self.folds = self.folds[: max(_MOST_TIMED_ROWS // validation.sample.rows, fewest)]

    def fold(self, job: Job) -> Fold:
        return self.validation.under(job[0].recipe).fold(job[1])

    def run(self, jobs: Iterable[Job], as_members: bool = False) -> None:
        """Fits what has not been fitted. A candidate that fails in any fold joins the failures."""
        jobs = [job for job in dict.fromkeys(jobs) if job not in self.priors and job[0] not in self.failures]
        for job in jobs:
            if isinstance(ensemble := job[0].settings, Ensemble):
                self._assemble(ensemble, job)

        # The closed forms take less time than a message to a worker.
        for workers, iterative in ((self._workers, True), (InProcess(), False)):
            self._fit(
                workers,
                Effort(rough=True, member=as_members),
                [job for job in jobs if job not in self.priors and job[0].settings.iterative == iterative],
            )

    def tune(self, chain: Chain, recipe: Recipe | None = None) -> list[list[Job]]:
        """Fits the settings thoroughly in every fold, each starting from the one before. Gives each one's jobs."""
        candidates = [Candidate(recipe or self.validation.recipe, settings) for settings in chain]
        by_setting = [jobs_of(each, self.all_folds) for each in candidates]
        for jobs in zip(*by_setting, strict=True) if not self._tuned.issuperset(candidates) else ():
            self.priors.update(zip(jobs, chain[0].fit_chain(self.fold(jobs[0]).training, chain), strict=True))
            # Those of a rough fit.
            for job in jobs:
                self._losses.pop(job, None)
        self._tuned.update(candidates)
        return by_setting

    def tuned_losses(self, chain: Chain) -> Floats:
        """Each setting's mean loss over all tasks."""
        return np.array([known_mean(self.losses(jobs)) for jobs in self.tune(chain)])

    def _assemble(self, ensemble: Ensemble, job: Job) -> None:
        """An ensemble's members have been fitted in the cross-validation that weighed them."""
        encodings = [self.fold((member, job[1])).encoding for member in (job[0], *ensemble.members[1:])]
        priors = [self.priors[member, job[1]] for member in ensemble.members]
        self.priors[job] = ensemble.assembled(list(map(Predictor, encodings, priors)))

    def _fit(self, workers: Workers, effort: Effort, jobs: Sequence[Job]) -> None:
        """Fits that come in parts are split, which keeps more workers busy."""
        counts = [len(job[0].settings.parts(self.fold(job).training.design)) for job in jobs]
        parts = [(job, index) for job, count in zip(jobs, counts, strict=True) for index in range(count)]
        kinds = [(_kind(job), index) for job, index in parts]
        results = iter(_attempts(workers, parts, kinds, _fit_part, self.validation, effort))
        for job, count in zip(jobs, counts, strict=True):
            priors: list[Any] = list(itertools.islice(results, count))
            if failed := [prior for prior in priors if isinstance(prior, Failure)]:
                self.failures[job[0]] = failed[0].cause
            else:
                self.priors[job] = job[0].settings.joined(priors)

    def forecasts(self, candidates: Sequence[Candidate], folds: Sequence[int]) -> dict[Job, list[Forecasts]]:
        """For each of a fold's trials, of the candidates that do not fail."""
        self.run(itertools.product(candidates, folds), as_members=True)
        jobs = [job for job in itertools.product(candidates, folds) if job[0] not in self.failures]
        fitted = [(job, self.priors[job]) for job in jobs]
        results = _attempts(self._workers, fitted, list(map(_kind, jobs)), _forecasts, self.validation)
        found = dict(zip(jobs, results, strict=True))
        self.failures |= {job[0]: result.cause for job, result in found.items() if isinstance(result, Failure)}
        return {
            job: result for job, result in found.items() if isinstance(result, list) and job[0] not in self.failures
        }

    def _priors_of(self, jobs: Sequence[Job]) -> list[Prior]:
        self.run(jobs)
        for candidate, _ in (job for job in jobs if job not in self.priors):
            raise InputError(f"{candidate.settings} cannot be fitted. {self.failures[candidate]}")
        return [self.priors[job] for job in jobs]

    def losses(self, jobs: Sequence[Job], score: Score | None = None) -> Floats:
        """Each task's mean loss over the jobs, and NaN for a task that they do not score."""
        score = score or self.validation.metric
        losses = np.full((len(jobs), len(self.validation.sample)), np.nan)
        for row, job, prior in zip(losses, jobs, self._priors_of(jobs), strict=True):
            if score.name not in self._losses[job]:
                self._losses[job][score.name] = self.fold(job).losses(prior, score)
            row[self.fold(job).scored] = self._losses[job][score.name]
        return known_mean(losses, axis=0)

    def fitted(self, jobs: Sequence[Job]) -> list[tuple[Fold, Prior]]:
        return list(zip(map(self.fold, jobs), self._priors_of(jobs), strict=True))

    def map_fitted(self, function: Callable[..., _Result], jobs: Sequence[Job], *arguments: Any) -> list[_Result]:
        """`function(fold, prior, validation, *arguments)` for each job, on the workers if there are several."""
        workers = self._workers if len(jobs) > 1 else InProcess()
        fitted = list(zip(jobs, self._priors_of(jobs), strict=True))
        return workers.map(_in_fold, fitted, self.validation, function, *arguments)


def jobs_of(candidate: Candidate, folds: Sequence[int]) -> list[Job]:
    return [(candidate, index) for index in folds]
