"""A series' context: its latest periods on the calendar's grid, without the effects that all series share."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask, owners_of
from lifelong_dask.core.numerics.quantiles import LEVELS
from lifelong_dask.core.records.series import ContextReaderRecord, SharedEffectsRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.sources import Design, MemoryTasks
from lifelong_dask.models.series.contexts.calendar_effects import (
    day_effect,
    find_day_effects,
    find_length_power,
    log_lengths,
)
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.decomposition import scale_of, without_outliers
from lifelong_dask.models.series.contexts.events import RARE_ZEROS, spells, without_events
from lifelong_dask.models.series.contexts.gaps import without_gaps
from lifelong_dask.models.series.contexts.leads import delayed, find_leads
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.response import Response
from lifelong_dask.models.series.shared_effects import fit_shared_effects, shared_effect
from lifelong_dask.models.states import States

_MOST_OWN_COLUMNS = 5
# A series learns its own effect of a holiday, if the shared one is this share of the strongest column's.
_NOTABLE = 0.3
# Shared effects are learned from about so many of the latest rows.
_LEARNED_ROWS = 20_000
# Covariates that leave less than a tenth of the usual amount mark a closure, if that share of such rows are zero. Those
# zeros say nothing of the level.
_CLOSED, _CLOSED_ZEROS = -2.3, 0.95
# To find them, logarithms are taken with this share of the usual shift.
_CLOSURES_SHIFT = 0.01
# How far an amount's effect, in logarithms, may lie beyond those of training.
_BEYOND_TRAINING = 1.5
# A last value is in doubt if it is cut back by so many scales, after so many recent values that are not zero.
_DOUBTED, _FEWEST_TO_DOUBT = 3.0, 10
_UNUSUAL_SEASONS = 3


@dataclass(frozen=True)
class Contexts(States):
    """With the newest period first, and NaN where there was no row. Of a period's several rows, the last counts."""

    # Of shape (tasks, ages), and (tasks, ages, own columns and leads).
    values: Floats
    covariates: Floats


class ContextReader(ContextReaderRecord):
    response: Response
    frequency: Frequency

    @staticmethod
    def of(sample: MemoryTasks, shares_seasons: bool = False, shares_slopes: bool = True) -> "ContextReader":
        """Without shared slopes, the effects of the own columns that are quantities are left in the values."""
        return sample.batch.cached(_learned, sample, shares_seasons, shares_slopes)

    def periods(self, times: Floats) -> Floats:
        """−∞ for a series without rows."""
        known = np.isfinite(times)
        return np.where(known, np.rint(self.frequency.periods(np.where(known, times, self.frequency.origin))), -np.inf)

    def effect(self, batch: Batch) -> Floats:
        """It adds to an amount's logarithm, and else to the target."""
        assert batch.rows.time is not None
        low, usual, high = self.effect_range
        effect = shared_effect(self.effects, batch)
        effect = effect.clip(low - _BEYOND_TRAINING, high + _BEYOND_TRAINING) if self.response.is_amount else effect
        if len(self.day_effects):
            effect += day_effect(self.day_effects, batch.rows.time)
        if self.length_power:
            effect += self.length_power * log_lengths(self.periods(batch.rows.time), self.frequency)
        return effect - usual

    def scaling(self, batch: Batch) -> tuple[Floats, Floats]:
        """A row's target is its value times the first, plus the second."""
        effect, offset = self.effect(batch), batch.rows.targets().offset
        return (np.exp(effect + offset), 0 * effect) if self.response.is_amount else (np.exp(offset), effect)

    def values(self, batch: Batch) -> Floats:
        (factor, shift), y = self.scaling(batch), self.response.target(batch)
        closed = self.has_closures & (y == 0) & (np.log(factor) - batch.rows.targets().offset < _CLOSED)
        return np.where(closed, np.nan, (y - shift) / factor)

    def covariates(self, batch: Batch) -> Floats:
        """The own columns, and then the past covariates that lead."""
        own, past = standardised(batch.X, self.own_columns), batch.rows.past
        return own if past is None else np.hstack([own, past[:, [lead.column for lead in self.leads]]])

    def start(self, tasks: int, length: int | None = None) -> Contexts:
        shape = tasks, length or self.length, len(self.own_columns) + len(self.leads)
        values, covariates = np.broadcast_to(np.nan, shape[:2]), np.broadcast_to(np.nan, shape)
        return Contexts(
            np.zeros((tasks, len(self.effects.weights))), np.zeros(tasks), np.full(tasks, -np.inf), values, covariates
        )

    def ages(self, rows: Batch, latest: Floats) -> Ints:
        assert rows.rows.time is not None
        return (np.repeat(self.periods(latest), rows.sizes) - self.periods(rows.rows.time)).astype(np.int64)

    def update(self, states: Contexts, rows: Batch) -> Contexts:
        latest, length = rows.last_times(states.latest), states.values.shape[1]
        values, covariates = np.full(states.values.shape, np.nan), np.full(states.covariates.shape, np.nan)
        known = np.flatnonzero(np.isfinite(states.latest))
        passed = (self.periods(latest[known]) - self.periods(states.latest[known])).astype(np.int64)
        for periods in np.unique(passed[(passed >= 0) & (passed < length)]).tolist():
            tasks = known[passed == periods]
            values[tasks, periods:] = states.values[tasks, : length - periods]
            covariates[tasks, periods:] = states.covariates[tasks, : length - periods]
        if len(rows.y):
            ages = self.ages(rows, latest)
            recent = rows.select_rows(kept := ages < length) if ages.max() >= length else rows
            cells = owners_of(recent.sizes), ages if recent is rows else ages[kept]
            values[cells] = self.values(recent)
            covariates[cells] = self.covariates(recent) + 0 * values[cells][:, None]
        return Contexts(states.weights, states.sizes + rows.mass, latest, values, covariates)

    def ends_in_outlier(self, states: Contexts) -> Mask:
        """Whether each series' last value lies far from those before it, and from that of a season ago."""
        season = self.cycles[0]
        values = states.values[:, : max(season + 1, _FEWEST_TO_DOUBT * 8)]
        with np.errstate(all="ignore"):
            z = (values - values[:, :1]) / scale_of(values, self.usual_scale)[:, None]
            cut = np.abs(z - without_outliers(z, season))
        # Where outliers are common, one more is nothing new.
        usual = np.nan_to_num(cut[:, 1:]).max(axis=1)
        # Nor is an event after a run of zeros.
        established = (np.nan_to_num(without_gaps(values)[:, 1 : 2 * _FEWEST_TO_DOUBT]) != 0).sum(
            axis=1
        ) >= _FEWEST_TO_DOUBT
        return (cut[:, 0] > np.maximum(_DOUBTED, 2 * usual)) & established

    def prepared(self, question: Question) -> tuple[Question, Mask]:
        """As a forecast takes it, and its rows with a covariate that is only guessed."""
        question, guessed = delayed(question, self.leads)
        y = without_events(question.y, question.x, Cycles(*self.cycles))
        return question._replace(y=y, x=np.where(np.isnan(y)[..., None], np.nan, question.x)), guessed

    def is_unusual(self, states: Contexts) -> Mask:
        """Whether each series ends in an outlier, or had a spell in the seasons that backtests and lags rest on."""
        cycles = Cycles(*self.cycles)
        recent = spells(states.values, states.covariates[..., : len(self.own_columns)], cycles)[
            :, : _UNUSUAL_SEASONS * cycles.first
        ]
        return self.ends_in_outlier(states) | recent.any(axis=1)


def standardised(X: Floats, columns: tuple[tuple[int, float, float], ...]) -> Floats:
    indices, means, deviations = np.reshape(columns, (-1, 3)).T
    return (X[:, indices.astype(np.int64)] - means) / deviations


def described_columns(design: Design, indices: Ints) -> tuple[tuple[int, float, float], ...]:
    return tuple((index, float(design.means[index]), float(design.spreads[index])) for index in indices.tolist())


def kinds_of_columns(design: Design) -> np.ndarray:
    """For each encoded column: "covariate", "holiday", "season", or "none" for the trend and for constants."""
    assert design.encoding
    recipe, kinds = design.encoding.recipe, []
    for feature in design.encoding.features:
        source, how = recipe.inputs[feature.name]
        of_time = (
            "none" if how is None or how.transform == "days" else "holiday" if how.transform == "holiday" else "season"
        )
        kinds += [of_time if source == recipe.roles.time else "covariate"] * len(feature.terms)
    return np.where(design.spreads > 0, np.array(kinds + ["none"] * recipe.intercept), "none")


def _learned(batch: Batch, sample: MemoryTasks, shares_seasons: bool, shares_slopes: bool) -> ContextReader:
    design, frequency = sample.design, sample.design.frequency
    assert frequency and design.encoding
    cycles, response = Cycles.of(frequency, bool(design.encoding.recipe.roles.season)), Response.of(batch, design)
    length, kinds = cycles.context(design.horizon), kinds_of_columns(design)
    recent = batch.last_rows(max(length, _LEARNED_ROWS // len(batch)))
    if len(recent.y) > 2 * _LEARNED_ROWS:
        recent = recent.between(0, int(np.searchsorted(recent.starts, 2 * _LEARNED_ROWS)))
    shared = np.isin(kinds, ["covariate", "holiday", *["season"] * shares_seasons])
    changes = np.diff(recent.X, axis=0)[np.diff(owners_of(recent.sizes)) == 0].any(axis=0)
    effects = SharedEffectsRecord(weights=np.zeros(batch.dim))
    if (shared & changes).any():
        # The seasons are in the regression in any case, or a covariate that has one would take their effect.
        fitted = partial(batch.cached, _all_effects, len(recent), int(recent.sizes.max()), response)
        closing = _only(fitted(True), shared) if response.shift else effects
        closes = _marks_closures(shared_effect(closing, recent), response.target(recent))
        effects = closing if closes else _only(fitted(False), shared)
    strengths = np.abs(effects.weights) * design.spreads
    notable = (kinds == "holiday") & (strengths > _NOTABLE * strengths.max(initial=0))
    own = np.flatnonzero(((kinds == "covariate") | notable) & changes)
    own = own[np.argsort(-strengths[own], kind="stable")][:_MOST_OWN_COLUMNS]
    if not shares_slopes:
        effects = _only(effects, ~(np.isin(np.arange(batch.dim), own) & design.continuous))
    effect = shared_effect(effects, recent)
    y = response.target(recent)
    reader = ContextReader(
        response=response,
        frequency=frequency,
        cycles=cycles,
        length=length,
        effects=effects,
        day_effects=np.empty(0),
        length_power=0.0,
        effect_range=np.quantile(effect, [0, 0.5, 1]).tolist(),
        own_columns=described_columns(design, own),
        has_closures=response.is_amount and _marks_closures(effect, y),
        usual_scale=1.0,
        without_rows=np.empty(0),
        whole=bool(np.allclose(y, np.rint(y), rtol=0, atol=1e-6)),
    )
    return _from_grid(reader, recent, design.horizon)


def _marks_closures(effect: Floats, y: Floats) -> bool:
    low = effect - np.median(effect) < _CLOSED
    return bool(low.any() and np.mean(y[low] == 0) >= _CLOSED_ZEROS)


def _all_effects(batch: Batch, tasks: int, rows: int, response: Response, closures: bool) -> SharedEffectsRecord:
    """If zeros are `closures`, they lie far below all else. The usual shift would make them look like a halving."""
    recent = batch.between(0, tasks).last_rows(rows)
    y = response.target(recent)
    if closures:
        response = response.model_copy(update={"shift": _CLOSURES_SHIFT * (response.shift or 0.0)})
    z = response.logarithm(y) - recent.rows.targets().offset if response.is_amount else y
    return fit_shared_effects(recent, z, (y == 0) & (closures or np.mean(y == 0) <= RARE_ZEROS))


def _only(effects: SharedEffectsRecord, kept: np.ndarray) -> SharedEffectsRecord:
    groupings = tuple(each.model_copy(update={"weights": each.weights * kept}) for each in effects.groupings)
    return SharedEffectsRecord(weights=effects.weights * kept, groupings=groupings)


def _from_grid(reader: ContextReader, rows: Batch, horizon: int) -> ContextReader:
    """With what only the series on their grid show: the calendar's effects, the usual scale, and the leads."""
    contexts, response = reader.update(reader.start(len(rows)), rows), reader.response
    periods = reader.periods(contexts.latest)[:, None] - np.arange(reader.length)
    with np.errstate(all="ignore"):
        scales = scale_of(contexts.values, 0.0)
        values = response.logarithm(contexts.values) if response.is_amount else contexts.values
        found = {
            "day_effects": find_day_effects(values, periods, reader.frequency),
            "length_power": response.is_amount * find_length_power(values, periods, reader.frequency),
            "usual_scale": float(np.median(scales[scales > 0])) if scales.any() else 1e-6,
            "without_rows": np.nanquantile(reader.values(rows), LEVELS),
        }
    if rows.rows.past is not None:
        past, ages = np.full((*values.shape, rows.rows.past.shape[1]), np.nan), reader.ages(rows, contexts.latest)
        kept = ages < reader.length
        past[owners_of(rows.sizes)[kept], ages[kept]] = rows.rows.past[kept]
        found["leads"] = find_leads(values, past, reader.cycles[0], horizon)
    return reader.model_copy(update=found)
