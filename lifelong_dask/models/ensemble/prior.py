"""An ensemble as a prior. Rows come in the first member's encoding, and each other member encodes them again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, cast

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.records.prior import EnsembleRecord, MemberRecord, Mixing, PriorRecord
from lifelong_dask.core.records.series import Lead
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.models import registry
from lifelong_dask.models.base import Errors, Parts, Prior, PriorSummary, worst_ending
from lifelong_dask.models.ensemble.mixing import Forecasts, as_whole, checked, mixed
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.series.contexts.reader import Contexts
from lifelong_dask.models.series.pretrained.fit import PretrainedPrior
from lifelong_dask.models.states import States

Mixings = tuple[Mixing, Mixing, Mixing]


class Member(NamedTuple):
    name: str
    predictor: Predictor


@dataclass(frozen=True)
class EnsembleStates(States):
    by_member: tuple[States, ...]

    @staticmethod
    def of(by_member: Sequence[States]) -> "EnsembleStates":
        return EnsembleStates(by_member[0].weights, by_member[0].sizes, by_member[0].latest, tuple(by_member))


def reencoded(batch: Batch, encoding: Encoding) -> Batch:
    raw = batch.rows.raw
    assert raw is not None
    rows = encoding.observations(raw.columns(), len(raw.indices))
    return Batch.of_rows(rows._replace(task=batch.rows.task, raw=None), batch.sizes)


class RowKind(IntEnum):
    """The index of the mixing that serves a row."""

    WITHIN_TRAINING = 0
    AFTER_SHORT_HISTORY = 1
    AFTER_LONG_HISTORY = 2


def kinds_of(shown: Floats, query: Batch, encoding: Encoding, few_rows: int) -> Ints:
    """`shown` is the number of rows that each task has shown."""
    if query.rows.time is None:
        return np.full(len(query.y), RowKind.WITHIN_TRAINING)
    by_task = np.where(shown > few_rows, RowKind.AFTER_LONG_HISTORY, RowKind.AFTER_SHORT_HISTORY)
    return np.where(query.rows.time > encoding.end, np.repeat(by_task, query.sizes), RowKind.WITHIN_TRAINING)


@dataclass(frozen=True)
class EnsemblePrior(Prior[EnsembleStates]):
    """Coefficients, and the way that rows' errors go together, are the first member's."""

    members: tuple[Member, ...]
    mixings: Mixings
    few_rows: int

    @staticmethod
    def of(members: Sequence[Member], mixings: Mixings, few_rows: int) -> "EnsemblePrior":
        priors = [member.predictor.prior for member in members]
        return EnsemblePrior(
            tuple(members), mixings, few_rows, family=priors[0].family, convergence=worst_ending(priors)
        )

    @property
    def has_uncertainty(self) -> bool:
        return True

    @property
    def readable(self) -> Prior:
        return self.members[0].predictor.prior

    @property
    def leads(self) -> tuple[Lead, ...]:
        return tuple(lead for member in self.members for lead in member.predictor.prior.leads)

    @property
    def reference(self) -> int | None:
        return self.mixings[RowKind.AFTER_LONG_HISTORY].reference

    @property
    def _shipped(self) -> PretrainedPrior | None:
        return None if self.reference is None else cast(PretrainedPrior, self.members[self.reference].predictor.prior)

    def _is_unusual(self, states: EnsembleStates) -> Mask:
        """Backtests hold too few such series to say which member to trust, and only the reference has met them."""
        if self._shipped is None:
            return np.zeros(len(states.sizes), dtype=bool)
        return self._shipped.reader.is_unusual(cast(Contexts, states.by_member[self.reference or 0]))

    def _each(self, states: EnsembleStates, batch: Batch) -> Iterator[tuple[Predictor, States, Batch]]:
        batches = {self.members[0].predictor.encoding.recipe.changed(keeps_columns=False): batch}
        for (_, predictor), state in zip(self.members, states.by_member, strict=True):
            recipe = predictor.encoding.recipe.changed(keeps_columns=False)
            if recipe not in batches:
                batches[recipe] = reencoded(batch, predictor.encoding)
            yield predictor, state, batches[recipe]

    def start(self, tasks: int) -> EnsembleStates:
        return EnsembleStates.of([member.predictor.prior.start(tasks) for member in self.members])

    def update(self, states: EnsembleStates, rows: Batch) -> EnsembleStates:
        return EnsembleStates.of([predictor.prior.update(*given) for predictor, *given in self._each(states, rows)])  # type: ignore[arg-type]

    def scores(self, states: EnsembleStates, query: Batch) -> Floats:
        return self.predict(states, query).score

    def predict(self, states: EnsembleStates, query: Batch) -> Prediction:
        by_member = [predictor.predict(state, batch) for predictor, state, batch in self._each(states, query)]
        first = by_member[0]
        # Only a linear member knows how far categories differ, and so how far off an unseen one may be.
        extra_deviation = self.members[0].predictor.unseen_category_deviations(first.encoded, query)
        by_member = [
            replace(own, extra_deviation=extra_deviation) if own.encoded.variance is None else own for own in by_member
        ]
        forecasts = Forecasts.join([Forecasts.of(predictive) for predictive in by_member], -1)
        kinds = kinds_of(states.sizes, query, first.encoding, self.few_rows)
        mean, quantiles = (np.empty(array.shape[:-1]) for array in forecasts)
        doubted = np.repeat(self._is_unusual(states), query.sizes)
        for kind in np.unique(kinds).tolist():
            rows, mixing = kinds == kind, self.mixings[kind]
            mean[rows], quantiles[rows] = mixed(checked(forecasts.take(rows), mixing, doubted[rows]), mixing)
        if forecasts.of_classes:
            return _of_classes(first.encoded, mean)
        if self._shipped and self._shipped.reader.whole:
            quantiles[:] = as_whole(quantiles, mean)
        if first.encoding.recipe.nonnegative:
            quantiles = np.maximum(quantiles, 0.0)
        mean, quantiles = ((values - first.encoding.origin) / first.encoding.unit for values in (mean, quantiles))
        score = np.log(np.maximum(mean, 1e-12)) if first.family.link == "log" else mean
        if (trials := query.rows.trials) is not None:
            score, quantiles = scipy.special.logit(mean / trials), np.clip(quantiles, 0.0, trials[:, None])
        return Prediction(score, mean, quantiles=quantiles, trials=trials)

    def draw_errors(self, states: EnsembleStates, query: Batch, draws: Draws) -> Errors | None:
        return self.readable.draw_errors(states.by_member[0], query, draws)

    def explain(self, states: EnsembleStates, query: Batch) -> list[Parts]:
        """The first member's parts, and what the ensemble as a whole changes of their sum."""
        rest = self.scores(states, query) - self.readable.scores(states.by_member[0], query)
        by_output = zip(self.readable.explain(states.by_member[0], query), np.atleast_2d(rest.T), strict=True)
        return [parts._replace(others=parts.others | {"other members": change}) for parts, change in by_output]

    def weight_errors(self, states: EnsembleStates, row: Floats) -> Floats | None:
        return self.readable.weight_errors(states.by_member[0], row)

    def eta_variances(self, states: EnsembleStates, query: Batch) -> Floats | None:
        return self.readable.eta_variances(states.by_member[0], query)

    def levels(self, states: EnsembleStates) -> tuple[Floats, Floats] | None:
        return self.readable.levels(states.by_member[0])

    def linear_priors(self) -> list[Prior]:
        return self.readable.linear_priors()

    def summary(self) -> PriorSummary:
        return self.readable.summary()

    def summaries(self) -> list[PriorSummary]:
        return self.readable.summaries()

    def to_record(self) -> EnsembleRecord:
        members = [
            MemberRecord.model_validate(
                {"name": name, "encoding": predictor.encoding, "prior": predictor.prior.to_record()}
            )
            for name, predictor in self.members
        ]
        return EnsembleRecord(
            members=members, mixings=self.mixings, few_rows=self.few_rows, convergence=self.convergence
        )


def _of_classes(first: Prediction, probabilities: Floats) -> Prediction:
    """η is the log odds. Ordered classes have one η for all, which stays the first member's."""
    log_odds = scipy.special.logit(np.clip(probabilities, 1e-15, 1 - 1e-15))
    if probabilities.shape[1] == 2 and first.score.ndim == 1:
        return Prediction(log_odds[:, 1], 2 * probabilities[:, 1] - 1, probabilities)
    return Prediction(log_odds if first.score.ndim == 2 else first.score, first.mean, probabilities)


def prior_of(record: PriorRecord) -> Prior:
    """Of any method, or of an ensemble of them."""
    if not isinstance(record, EnsembleRecord):
        return registry.prior_of(record)
    members = [
        Member(
            member.name,
            Predictor(Encoding.model_validate(member.encoding.model_dump()), registry.prior_of(member.prior)),
        )
        for member in record.members
    ]
    return EnsemblePrior.of(members, record.mixings, record.few_rows)
