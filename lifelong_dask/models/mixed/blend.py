"""The average of several PL-F models of one encoding. Where validation cannot tell them apart, it beats a pick."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.records.prior import BlendRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family, Prediction
from lifelong_dask.data.families.normal import Normal
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import COLD, Errors, Part, Parts, Prior, PriorSummary, Settings, Starts, worst_ending
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.one_vs_rest import OneVsRest
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.states import States


@dataclass(frozen=True)
class Blend(Settings):
    members: tuple[PLF, ...]

    method = PLF.method

    iterative = True

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior:
        return self.joined(tasks.each(operator.call, self.parts(tasks.design, starts)))

    def parts(self, design: Design, starts: Starts = COLD) -> list[Part]:
        return [part for member in self.members for part in member.parts(design, starts)]

    def joined(self, priors: Sequence[Prior]) -> Prior:
        count = len(priors) // len(self.members)
        return BlendedPrior.of([OneVsRest.of(priors[first : first + count]) for first in range(0, len(priors), count)])

    @property
    def values(self) -> dict[str, Any]:
        return {"blend": str(self)}

    def __str__(self) -> str:
        return "+".join(map(str, self.members))


@dataclass(frozen=True)
class MemberStates(States):
    by_member: tuple[States, ...]

    @staticmethod
    def of(by_member: Sequence[States]) -> "MemberStates":
        weights = _mean([states.weights for states in by_member])
        return MemberStates(weights, by_member[0].sizes, by_member[0].latest, tuple(by_member))


@dataclass(frozen=True)
class BlendedPrior(Prior[MemberStates]):
    """Each member adapts on its own. η, its variance and the family's shape are the members' means."""

    family: Family = field(kw_only=True)
    priors: tuple[Prior, ...]

    @staticmethod
    def of(priors: Sequence[Prior]) -> "BlendedPrior":
        family = _mean_family([prior.family for prior in priors if prior.family])
        return BlendedPrior(tuple(priors), family=family, convergence=worst_ending(priors))

    def _pairs(self, states: MemberStates) -> Iterator[tuple[Prior, States]]:
        return zip(self.priors, states.by_member, strict=True)

    def start(self, tasks: int) -> MemberStates:
        return MemberStates.of([prior.start(tasks) for prior in self.priors])

    def update(self, states: MemberStates, rows: Batch) -> MemberStates:
        return MemberStates.of([prior.update(state, rows) for prior, state in self._pairs(states)])

    def scores(self, states: MemberStates, query: Batch) -> Floats:
        return _mean([prior.scores(state, query) for prior, state in self._pairs(states)])

    def predict(self, states: MemberStates, query: Batch) -> Prediction:
        members = [prior.predict(state, query) for prior, state in self._pairs(states)]
        score, variance = _mean([member.score for member in members]), _mean([member.variance for member in members])
        if not isinstance(self.family, Normal):
            return self.family.predict(score, variance)
        # A tail's weight goes with the reciprocal of the degrees of freedom.
        df = 1 / _mean([1 / member.df for member in members if member.df is not None])
        return self.family.student(score, variance, _mean([member.inflation for member in members]), df)

    def explain(self, states: MemberStates, query: Batch) -> list[Parts]:
        by_member = [prior.explain(state, query) for prior, state in self._pairs(states)]
        return [_mean_parts(parts) for parts in zip(*by_member, strict=True)]

    def draw_errors(self, states: MemberStates, query: Batch, draws: Draws) -> Errors | None:
        return self.priors[0].draw_errors(states.by_member[0], query, draws)

    def weight_errors(self, states: MemberStates, row: Floats) -> Floats:
        return _mean([prior.weight_errors(state, row) for prior, state in self._pairs(states)])

    def eta_variances(self, states: MemberStates, query: Batch) -> Floats:
        return _mean([prior.eta_variances(state, query) for prior, state in self._pairs(states)])

    def levels(self, states: MemberStates) -> tuple[Floats, Floats] | None:
        return self.priors[0].levels(states.by_member[0])

    def linear_priors(self) -> list[Prior]:
        return self.priors[0].linear_priors()

    def summary(self) -> PriorSummary:
        return _mean_summary([prior.summary() for prior in self.priors])

    def summaries(self) -> list[PriorSummary]:
        by_member = [prior.summaries() for prior in self.priors]
        return [_mean_summary(summaries) for summaries in zip(*by_member, strict=True)]

    def to_record(self) -> BlendRecord:
        priors = [prior.to_record() for prior in self.priors]
        return BlendRecord.model_validate({"priors": priors, "convergence": self.convergence})

    @staticmethod
    def from_record(record: BlendRecord) -> "BlendedPrior":
        return BlendedPrior.of(
            [
                GaussianPrior.from_record(member) if member.form == "gaussian" else OneVsRest.from_record(member)
                for member in record.priors
            ]
        )


def _mean(values: Sequence[Any]) -> Any:
    """A member that lacks a value counts as zero, and if all do, so does the mean."""
    known = [value for value in values if value is not None]
    return sum(known) / len(values) if known else None


def _mean_family(families: Sequence[Family]) -> Family:
    shape = {}
    for name in vars(families[0]):
        if len(set(values := [vars(family)[name] for family in families])) > 1:
            mean = np.mean(values, axis=0).tolist()
            shape[name] = tuple(mean) if isinstance(mean, list) else mean
    return replace(families[0], **shape)


def _mean_parts(members: Sequence[Parts]) -> Parts:
    others = ((name, part / len(members)) for parts in members for name, part in parts.others.items())
    return Parts.of(_mean([parts.by_column for parts in members]), others)


def _mean_summary(members: Sequence[PriorSummary]) -> PriorSummary:
    """Its covariance is the mean of theirs."""
    averaged = ("mean", "noise", "log_likelihood", "mean_errors", "trend")
    roots = [summary.root for summary in members if summary.root is not None]
    names = dict.fromkeys(name for summary in members for name in summary.deviations)
    return PriorSummary(
        root=np.concatenate(roots, axis=-1) / math.sqrt(len(members)),
        curved=tuple(sorted({column for summary in members for column in summary.curved})),
        deviations={name: _mean([summary.deviations.get(name) for summary in members]) for name in names},
        **{name: _mean([getattr(summary, name) for summary in members]) for name in averaged},
    )
