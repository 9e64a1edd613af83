"""A prior with one two-class prior for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import OneVsRestRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family, Prediction
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.sources import TaskSource, ViewedTasks
from lifelong_dask.models.base import Part, Parts, Prior, PriorSummary, worst_ending
from lifelong_dask.models.mixed.prior import GaussianPrior, Posteriors
from lifelong_dask.models.states import States


@dataclass(frozen=True)
class ClassStates(States):
    by_class: tuple[Posteriors, ...]

    @staticmethod
    def of(by_class: Sequence[Posteriors]) -> "ClassStates":
        weights = np.stack([states.weights for states in by_class], axis=1)
        return ClassStates(weights, by_class[0].sizes, by_class[0].latest, tuple(by_class))


@dataclass(frozen=True)
class OneVsRest(Prior[ClassStates]):
    family: Multiclass = field(kw_only=True)
    priors: tuple[GaussianPrior, ...]

    @staticmethod
    def of(priors: Sequence[Prior]) -> Prior:
        """A single prior needs no wrapper."""
        if len(priors) == 1:
            return priors[0]
        by_class = cast(tuple[GaussianPrior, ...], tuple(priors))
        return OneVsRest(by_class, family=Multiclass(len(priors)), convergence=worst_ending(priors))

    def _pairs(self, states: ClassStates) -> Iterator[tuple[GaussianPrior, Posteriors]]:
        return zip(self.priors, states.by_class, strict=True)

    def start(self, tasks: int) -> ClassStates:
        return ClassStates.of([prior.start(tasks) for prior in self.priors])

    def update(self, states: ClassStates, rows: Batch) -> ClassStates:
        pairs = enumerate(self._pairs(states))
        return ClassStates.of([prior.update(state, relabelled(rows, self.family, k)) for k, (prior, state) in pairs])

    def scores(self, states: ClassStates, query: Batch) -> Floats:
        return np.column_stack([prior.scores(state, query) for prior, state in self._pairs(states)])

    def predict(self, states: ClassStates, query: Batch) -> Prediction:
        moments = [prior.moments(state, query) for prior, state in self._pairs(states)]
        scores, variances = np.transpose(moments, (1, 2, 0))
        return self.family.predict(scores, variances)

    def explain(self, states: ClassStates, query: Batch) -> list[Parts]:
        return [prior.explain(state, query)[0] for prior, state in self._pairs(states)]

    def weight_errors(self, states: ClassStates, row: Floats) -> Floats:
        """For the last class."""
        return self.priors[-1].weight_errors(states.by_class[-1], row)

    def eta_variances(self, states: ClassStates, query: Batch) -> Floats:
        return np.column_stack([prior.eta_variances(state, query) for prior, state in self._pairs(states)])

    def levels(self, states: ClassStates) -> tuple[Floats, Floats] | None:
        return self.priors[-1].levels(states.by_class[-1])

    def linear_priors(self) -> list[Prior]:
        return list(self.priors)

    def summaries(self) -> list[PriorSummary]:
        return [prior.summary() for prior in self.priors]

    def summary(self) -> PriorSummary:
        """Arrays gain a first axis, for the class."""
        by_class = self.summaries()
        return PriorSummary(
            np.array([part.mean for part in by_class]),
            np.array([part.root for part in by_class]),
            log_likelihood=sum(part.log_likelihood for part in self.priors),
            curved=tuple(sorted({column for part in by_class for column in part.curved})),
        )

    def to_record(self) -> OneVsRestRecord:
        return OneVsRestRecord(priors=[prior.to_record() for prior in self.priors], convergence=self.convergence)

    @staticmethod
    def from_record(record: OneVsRestRecord) -> Prior:
        return OneVsRest.of([GaussianPrior.from_record(prior) for prior in record.priors])


def class_fits(fit: Part, family: Family) -> list[Part]:
    """From a fit of one linear predictor, the fit of each that the family has."""
    if not isinstance(family, Multiclass):
        return [fit]
    return [partial(_fit_class, fit, family, output) for output in range(family.outputs)]


def _fit_class(fit: Part, family: Multiclass, output: int, tasks: TaskSource) -> Prior:
    return fit(ViewedTasks(tasks, replace(tasks.design, family=Binary()), relabelled, family, output))


def relabelled(batch: Batch, family: Multiclass, output: int) -> Batch:
    return Batch.of_rows(batch.rows._replace(y=family.against_the_rest(batch.y, output)), batch.sizes)
