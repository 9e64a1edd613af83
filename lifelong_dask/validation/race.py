"""Candidates that are fitted fold by fold, on workers if there are any, and only until the winner is plain."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.methods.base import Prior, Settings, Starts
from lifelong_dask.methods.pl_f.fit import PLF
from lifelong_dask.numerics.arrays import Floats, Ints
from lifelong_dask.numerics.means import known_mean, mean_and_error
from lifelong_dask.prediction.scores import SCORES
from lifelong_dask.validation.folds import Fold, Validation

_Result = TypeVar("_Result")
# A gain below this share of the loss changes no choice, however steady it is.
_NEGLIGIBLE = 0.002
# With fewer scored tasks a standard error means little.
FEWEST_FOR_ERRORS = 5
# Further folds are not fitted once this many tasks have been scored.
_ENOUGH_TASKS = 200
_ROUGH = Starts(rough=True)


class Candidate(NamedTuple):
    """An encoding with its family, and a method with its settings."""

    recipe: Recipe
    settings: Settings

    def changed(self, **changes: Any) -> "Candidate":
        return self._replace(settings=replace(self.settings, **changes))

    @property
    def members(self) -> list["Candidate"]:
        """Those of a blend, or else itself."""
        return [self._replace(settings=own) for own in getattr(self.settings, "members", [self.settings])]

    def __str__(self) -> str:
        recipe = self.recipe
        words = {"log": "logarithms", "levels": "levels", "weekday": "weekdays", "sin": "seasons"}
        chosen = [recipe.family_name] if recipe.family_name and not (recipe.roles.family or recipe.classes) else []
        parts = [*chosen, *dict.fromkeys(words[own.transform] for own in recipe.derived if own.transform in words)]
        parts += ["no line in time"] * (not recipe.time_line)
        return f"{self.settings} ({', '.join(parts)})" if parts else str(self.settings)


class Trial(NamedTuple):
    """One candidate in one fold."""

    prior: Prior
    scored: Ints
    losses: dict[str, Floats]


class Gain(NamedTuple):
    """The share by which one candidate's loss is below another's, with its standard error across tasks."""

    share: float
    error: float

    def exceeds(self, errors: float) -> bool:
        return self.share > _NEGLIGIBLE and (not errors or self.share > errors * self.error)


# A candidate and a fold's index.
_Job = tuple[Candidate, int]


def _trial(job: _Job, validation: Validation) -> Trial:
    (recipe, settings), index = job
    training = validation.under(recipe).fold(index).training
    tuned = validation.under(recipe).fitted.get(settings, ())
    return _trial_of((job, tuned[index] if index < len(tuned) else settings.fit(training, _ROUGH)), validation)


def _part(job: tuple[_Job, int], validation: Validation) -> Prior:
    ((recipe, settings), index), place = job
    training = validation.under(recipe).fold(index).training
    return settings.parts(training.design, _ROUGH)[place](training)


def _trial_of(fitted: tuple[_Job, Prior], validation: Validation) -> Trial:
    ((recipe, _), index), prior = fitted
    fold, family = validation.under(recipe).fold(index), recipe.family
    names = list(dict.fromkeys([validation.metric.name, family.loss, family.steady_loss, family.metrics[0]]))
    scores = fold.scores(prior, [SCORES[name] for name in names])
    return Trial(prior, fold.scored, dict(zip(names, scores, strict=True)))


def _in_fold(
    fitted: tuple[int, Prior], validation: Validation, function: Callable[..., _Result], *arguments: Any
) -> _Result:
    index, prior = fitted
    return function(validation.fold(index), prior, validation, *arguments)


class Race:
    def __init__(self, validation: Validation, workers: Workers | None = None) -> None:
        self.validation = validation
        self._workers = workers or InProcess()
        self.trials: dict[_Job, Trial] = {}
        self.spent = 0
        self.cut_short = False
        count = validation.count
        enough = min(count, math.ceil(_ENOUGH_TASKS * count / len(validation.sample)))
        self.folds = list(range(enough))
        self.backtests = list(range(count, count + len(validation.origins)))
        racing = self.racing_folds = self.folds[: math.ceil(enough * 0.6)] if self.backtests else self.folds
        first = math.ceil(len(racing) * 0.33)
        # The folds that each round adds.
        self._rounds = [racing[:first] + self.backtests[:2], racing[first:] + self.backtests[2:]]

    def run(self, candidates: Iterable[Candidate], folds: Sequence[int]) -> int:
        """Says how many fits that took."""
        jobs = [job for job in itertools.product(dict.fromkeys(candidates), folds) if job not in self.trials]
        # The closed forms take less time than a message to a worker.
        self.trials |= self._on_workers([job for job in jobs if job[0].settings.iterative])
        self.trials |= {job: _trial(job, self.validation) for job in jobs if job not in self.trials}
        return len(jobs)

    def _on_workers(self, jobs: Sequence[_Job]) -> Iterable[tuple[_Job, Trial]]:
        """Fits that come in parts are split, which keeps more workers busy."""
        counts = {
            (candidate, index): len(
                candidate.settings.parts(self.validation.under(candidate.recipe).fold(index).training.design)
            )
            for candidate, index in jobs
        }
        parts = [(job, place) for job in jobs for place in range(counts[job])]
        priors = iter(self._workers.map(_part, parts, self.validation))
        fitted = [(job, job[0].settings.joined(list(itertools.islice(priors, counts[job])))) for job in jobs]
        return zip(jobs, self._workers.map(_trial_of, fitted, self.validation), strict=True)

    def rivals_of(self, holder: Candidate) -> dict[Candidate, list[int]]:
        """The other candidates so far, each with the folds in which both have been fitted."""
        shared: dict[Candidate, list[int]] = {}
        for rival, index in self.trials:
            if rival != holder and (holder, index) in self.trials:
                shared.setdefault(rival, []).append(index)
        return shared

    def losses(self, candidate: Candidate, folds: Sequence[int], metric: str | None = None) -> Floats:
        """Each task's mean loss over those folds, and NaN for a task that they do not score."""
        self.run([candidate], folds)
        losses = np.full((len(folds), len(self.validation.sample)), np.nan)
        for row, index in zip(losses, folds, strict=True):
            trial = self.trials[candidate, index]
            row[trial.scored] = trial.losses[metric or self.validation.metric.name]
        return known_mean(losses, axis=0)

    def fitted(self, candidate: Candidate, folds: Sequence[int]) -> list[tuple[Fold, Prior]]:
        self.run([candidate], folds)
        validation = self.validation.under(candidate.recipe)
        return [(validation.fold(index), self.trials[candidate, index].prior) for index in folds]

    def map_fitted(
        self, function: Callable[..., _Result], candidate: Candidate, folds: Sequence[int], *arguments: Any
    ) -> list[_Result]:
        """`function(fold, prior, validation, *arguments)` for each fold, on the workers if there are several folds."""
        self.run([candidate], folds)
        workers = self._workers if len(folds) > 1 else InProcess()
        fitted = [(index, self.trials[candidate, index].prior) for index in folds]
        return workers.map(_in_fold, fitted, self.validation.under(candidate.recipe), function, *arguments)

    def gain(self, rival: Candidate, holder: Candidate, folds: Sequence[int]) -> Gain:
        """Folds and backtests count alike."""
        parts = []
        if own := [index for index in folds if index in self.folds]:
            parts.append(mean_and_error(self._shares(rival, holder, own)))
        if own := [index for index in folds if index in self.backtests]:
            share, error = mean_and_error(self._shares(rival, holder, own))
            # All tasks share a period's surprises, so origins that disagree count against the gain too.
            by_origin = np.array([known_mean(self._shares(rival, holder, [index])) for index in own])
            parts.append((share, float(np.fmax(error, mean_and_error(by_origin)[1]))))
        share, error = known_mean(np.reshape(parts, (-1, 2)), axis=0).tolist()
        return Gain(share, error / math.sqrt(max(len(parts), 1)))

    def _shares(self, rival: Candidate, holder: Candidate, folds: Sequence[int]) -> Floats:
        """Each task's gain, as a share of a typical loss."""
        family = holder.recipe.family
        same = rival.recipe.family.name == family.name
        # The paper's methods give a bare score, which a steadier loss cannot judge.
        steady = same and (
            not family.fits_by_least_squares() or all(own.settings.method == PLF.method for own in (rival, holder))
        )
        theirs, ours = (self.losses(own, folds, family.steady_loss if steady else None) for own in (holder, rival))
        sizes = (theirs + ours) / 2
        typical = max(float(known_mean(sizes)), 1e-300)
        # Within a family its steadier loss decides, and no single task may.
        return (theirs - ours) / (np.maximum(sizes / 3, typical) if same else typical)

    def winner(self, holder: Candidate, rivals: Sequence[Candidate], errors: float = 0.0) -> Candidate:
        """The rival that gains most, if that is more than so many standard errors, and otherwise the holder."""
        rivals = [rival for rival in rivals if rival != holder]
        folds: list[int] = []
        gains: dict[Candidate, Gain] = {}
        for added in filter(None, self._rounds):
            if not rivals:
                break
            if self.spent + len(rivals) * len(added) > self.validation.scheme.budget:
                self.cut_short = True
                break
            folds += added
            self.spent += self.run([holder, *rivals], folds)
            gains = {rival: self.gain(rival, holder, folds) for rival in rivals}
            # Rivals that are behind by a standard error go, and one that is far ahead of the holder needs no more.
            rivals = [rival for rival, gain in gains.items() if not gain.share < (errors / 2 - 1) * gain.error]
            if any(gains[rival].exceeds(3.0) for rival in rivals):
                leader = max(rivals, key=lambda rival: gains[rival].share)
                rivals = [own for own in rivals if own == leader or not self.gain(leader, own, folds).exceeds(0.5)]
                if len(rivals) == 1:
                    break
        ahead = [rival for rival in rivals if rival in gains and gains[rival].exceeds(errors)]
        return max(ahead, key=lambda rival: gains[rival].share, default=holder)
