"""What the repeats of a run add up to."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, Texts
from lifelong_dask.core.numerics.means import known_mean, mean_and_error
from lifelong_dask.evaluate.experiment.comparison import Gains, Verdict, judge
from lifelong_dask.evaluate.experiment.plan import BASELINE, Plan
from lifelong_dask.evaluate.experiment.repeat import RepeatResult
from lifelong_dask.models.prediction.scores import SCORES, Score
from lifelong_dask.models.registry import AUTO, Method


@dataclass(frozen=True)
class Findings:
    dataset: str
    plan: Plan
    # By repeat, method and number of observed tasks.
    scores: Floats
    chosen: Texts
    gains: Gains
    # Of each candidate, at the largest number of observed tasks.
    validation: Floats
    fits: Ints
    unscored: int

    @staticmethod
    def of(dataset: str, plan: Plan, results: Callable[[], Iterable[RepeatResult]]) -> "Findings":
        """The results are read twice, so that no more than one is ever held."""
        baseline = plan.labels.index(BASELINE)
        parts = [
            (
                known_mean(r.task_scores, axis=-1),
                r.chosen,
                r.validation[-1],
                r.fits,
                np.isnan(r.task_scores[baseline, -1]).sum(),
            )
            for r in results()
        ]
        scores, chosen, validation, fits, unscored = map(np.array, zip(*parts, strict=True))
        gains = Gains.of(((r.tasks, r.task_scores) for r in results()), baseline, SCORES[plan.metric].sign)
        return Findings(
            dataset, plan, scores, chosen, gains, known_mean(validation, axis=0), fits.sum(axis=0), int(unscored.sum())
        )

    @property
    def metric(self) -> Score:
        return SCORES[self.plan.metric]

    @property
    def contenders(self) -> list[int]:
        return [index for index, label in enumerate(self.plan.labels) if Method.parse(label).name != BASELINE]

    @property
    def verdict(self) -> Verdict | None:
        return judge(self.gains, self.contenders)

    def steady_since(self, verdict: Verdict) -> int | None:
        """The index from which on the gain is significant across tasks, and at most one repeat in five loses."""
        gains = self.metric.sign * (self.scores[:, self.plan.labels.index(BASELINE)] - self.scores[:, verdict.method])
        steady = ((gains < 0).mean(axis=0) <= 0.2)[verdict.since :]
        run = int(np.cumprod(steady[::-1]).sum())
        return gains.shape[1] - run if run else None

    @property
    def shown_settings(self) -> str:
        """The best method: auto, or with what it chose most often with the most tasks."""
        best = self.verdict.method if self.verdict else 0
        if Method.parse(self.plan.labels[best]).name == AUTO:
            return AUTO
        # In brackets stand the derived columns, which are no settings.
        return str(statistics.mode(self.chosen[:, best, -1])).partition(" (")[0]

    def curve(self, label: str) -> tuple[Floats, Floats]:
        """The mean score and its standard error over repeats, by number of observed tasks."""
        by_count = self.scores[:, self.plan.labels.index(label)].T
        means, errors = np.transpose([mean_and_error(scores) for scores in by_count])
        return means, errors

    def validation_curves(self) -> dict[str, dict[float, float]]:
        """For each method that tuned C: by C, the best mean validation score over its other settings."""
        curves: dict[str, dict[float, list[float]]] = {}
        candidates = [(label, s) for label, chain in self.plan.slices for s in self.plan.chains[label][chain]]
        for (label, settings), score in zip(candidates, self.validation, strict=True):
            curves.setdefault(label, {}).setdefault(settings.values.get("C", 1.0), []).append(score)
        best = min if self.metric.sign > 0 else max
        return {
            label: {C: best(scores) for C, scores in curve.items()} for label, curve in curves.items() if len(curve) > 1
        }

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for method, label in enumerate(self.plan.methods):
            for index, (count, mean, error) in enumerate(zip(self.plan.observed, *self.curve(label), strict=True)):
                rows.append(
                    {
                        "dataset": self.dataset,
                        "method": label,
                        "observed_tasks": count,
                        "metric": self.plan.metric,
                        "mean": float(mean),
                        "sem": float(error),
                        "repeats": int((~np.isnan(self.scores[:, method, index])).sum()),
                        "gain": float(self.gains.mean[method, index]) + 0.0,
                        "gain_se": float(self.gains.error[method, index]),
                        "most_chosen": statistics.mode(self.chosen[:, method, index]),
                    }
                )
        return rows
