"""The lag features of a query row and its task's earlier rows, in the task's own units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, cross_products, indices_among, indices_within, owners_of
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.core.records.series import LagFeaturizerRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models.series.contexts.gaps import ranked
from lifelong_dask.models.series.naive import seasonal_naive
from lifelong_dask.models.series.response import Response
from lifelong_dask.models.series.window import WindowReader, Windows
from lifelong_dask.models.states import States

Form = Literal["identity", "log", "rate", "classes"]
Start = Literal["level", "last", "season", "seasons", "mean"]
# With a time, a row counts this much less in a task's means for each row that follows it.
_FADING = 0.85
_MOST_LEVELS = 100
_OUTLYING_CHANGE = 6.0
_FEWEST_FOR_SIZE = 3


@dataclass(frozen=True)
class Tallies(States):
    """Of each row's [1, X, z, z less the pooled fit, that squared]: the sums, and the newest row's."""

    sums: Floats
    newest: Floats
    windows: tuple[Windows, ...]


class LagFeatures(NamedTuple):
    # A naive rule with a time has no use for columns, and gets none.
    matrix: Floats
    # The trees learn (z − start) / unit. For a rate, `start` is the logarithm of a first guess at the target / unit.
    start: Floats
    unit: Floats
    # Columns on which the size of an error may depend.
    reach: Floats


class _Scaled(NamedTuple):
    """Each task's window around its level and in its own unit."""

    level: Floats
    unit: Floats
    Z: Floats
    season: int
    # For each query row: the periods ahead, the shared effect, and Z at its position in the latest seasons.
    ahead: Floats
    effect: Floats
    seasons: Floats


class LagFeaturizer(LagFeaturizerRecord):
    response: Response
    reader: WindowReader | None

    @staticmethod
    def of(sample: MemoryTasks, form: Form, start: Start) -> "LagFeaturizer":
        batch, design = sample.batch, sample.design
        reader = WindowReader.of(sample) if design.frequency and form != "classes" else None
        outputs = int(max(batch.y.max(), 1)) + 1 if form == "classes" else 1
        groups = [] if batch.rows.groups is None else [np.unique(keys) for keys in batch.rows.groups.T]
        draft = LagFeaturizer(
            form=form,
            start=start,
            response=Response.of(batch, design),
            reader=reader,
            pooled=np.zeros((batch.dim + 1, max(outputs, design.classes))),
            usual_deviation=1.0,
            usual_size=1.0,
            levels=tuple(keys if len(keys) <= min(_MOST_LEVELS, len(batch) / 2) else keys[:0] for keys in groups),
        )
        z, X = draft.responses(batch), np.column_stack([batch.X, np.ones(len(batch.y))])
        pooled = np.linalg.solve(X.T @ X + np.diag(np.append(np.ones(batch.dim), 1e-9)), X.T @ z)
        y = draft.response.target(batch)
        size = float(np.median(np.abs(y[y != 0]))) if y.any() else 1.0
        changes = np.abs(np.diff(z[:, 0] if reader else (z - X @ pooled)[:, 0]))
        if form == "identity" and draft.response.is_amount:
            changes = changes / np.maximum((np.abs(z[1:, 0]) + np.abs(z[:-1, 0])) / 2, 1e-300)
        changes = changes[(indices_within(batch.sizes)[1:] > 0) & (changes > 0)]
        deviation = float(np.median(changes)) if len(changes) else 1.0
        return draft.model_copy(update={"pooled": pooled, "usual_deviation": deviation, "usual_size": size})

    def responses(self, batch: Batch) -> Floats:
        """z, of shape (rows, outputs)."""
        if self.form == "classes":
            return np.eye(self.pooled.shape[1])[np.maximum(batch.y, 0).astype(np.int64)]
        y, offset = self.response.target(batch), batch.rows.targets().offset
        return (y if self.form == "identity" else self.response.logarithm(y) - offset)[:, None]

    @property
    def _usual_change(self) -> float:
        """From one row to the next, in units of z."""
        relative = self.form == "identity" and self.response.is_amount
        return self.usual_deviation * (self.usual_size if relative else 1.0)

    def _guess(self, batch: Batch) -> Floats:
        return batch.X @ self.pooled[:-1] + self.pooled[-1]

    def begin(self, tasks: int) -> Tallies:
        dim, outputs = self.pooled.shape
        width = dim + 3 * outputs + 3
        windows = (self.reader.start(tasks),) if self.reader else ()
        nothing = np.zeros((tasks, dim - 1)), np.zeros(tasks), np.full(tasks, -np.inf)
        return Tallies(*nothing, np.zeros((tasks, width)), np.full((tasks, width), np.nan), windows)

    def update(self, states: Tallies, rows: Batch) -> Tallies:
        z, y = self.responses(rows), self.response.target(rows)
        residuals = z - self._guess(rows)
        exposure = np.exp(rows.rows.targets().offset)
        columns = np.column_stack([np.ones(len(z)), rows.X, z, residuals, residuals**2, y, y != 0, exposure])
        fading = 1.0 if rows.rows.time is None else _FADING
        weights = rows.rows.targets().weight * fading ** (
            np.repeat(rows.sizes, rows.sizes) - 1 - indices_within(rows.sizes)
        )
        sums = (
            states.sums * fading ** rows.sizes[:, None] + cross_products(weights[:, None], columns, rows.starts)[:, 0]
        )
        newest = states.newest.copy()
        if rows.rows.time is not None:
            newest[rows.sizes > 0] = columns[rows.starts[1:][rows.sizes > 0] - 1]
        windows = tuple(self.reader.update(window, rows) for window in states.windows if self.reader)
        return Tallies(states.weights, states.sizes + rows.mass, rows.last_times(states.latest), sums, newest, windows)

    def classes_shown(self, states: Tallies) -> Floats:
        """Of shape (tasks, classes): how often a task showed each, or under the rule "last" which it showed last."""
        dim, outputs = self.pooled.shape
        return np.nan_to_num((states.newest if self.start == "last" else states.sums)[:, dim : dim + outputs])

    def featurize(self, states: Tallies, query: Batch) -> LagFeatures:
        owners, (dim, outputs) = owners_of(query.sizes), self.pooled.shape
        edges = np.cumsum([1, dim - 1, outputs, outputs, outputs, 1, 1])
        count, X, z, residual, square, total, nonzero, exposure = np.split(
            states.sums.take(owners, axis=0), edges, axis=1
        )
        _, last_X, last_z, last_residual, *_ = np.split(states.newest.take(owners, axis=0), edges, axis=1)
        divisor, guess = np.where(count > 0, count, np.nan), self._guess(query)
        level, reach = guess + residual / (count + 1), np.log1p(count)
        if self.reader:
            scaled = self._scaled(self.reader, states.windows[0], query)
            start, unit, reach = self._first_guess(scaled, states.windows[0], query)
            level = np.where(np.isnan(start), level[:, 0], start)[:, None]
            if self.start != "level":
                return LagFeatures(level[:, :0], level[:, 0], unit, np.column_stack([reach, np.log(unit)]))
        features = [query.X, _rounded(query.X - X / divisor), _rounded(count)]
        if query.rows.offset is not None:
            features += [_rounded(query.rows.offset[:, None] - np.log(exposure / divisor))]
        for index, keys in enumerate(self.levels):
            assert query.rows.groups is not None
            features.insert(index, indices_among(keys, query.rows.groups[:, index])[:, None].astype(np.float64))
        if query.rows.time is not None:
            features += [_rounded(query.X - last_X)]
        if self.reader:
            features += [self._window_columns(scaled, states.windows[0], owners)]
            features += [_rounded((last_residual - residual / divisor) / unit[:, None])]
        else:
            features += [_rounded(part, self._usual_change) for part in (guess, level, z / divisor, residual / divisor)]
            features += [_rounded(square / divisor - (residual / divisor) ** 2, self._usual_change**2)]
            features += [last_z, _rounded(last_residual)] if query.rows.time is not None else []
            if self.start == "mean":
                level = np.where(count > 0, z / divisor, guess)
            amount = self.form == "identity" and self.response.is_amount
            unit = self.usual_deviation * (
                np.maximum(level[:, 0], self.usual_size / 10) if amount else np.ones(len(level))
            )
        if self.form == "rate":
            # One pseudo-event of the usual size keeps a task of zeros finite. It joins a geometric mean, or it would
            # swamp a task whose events are far smaller than most.
            own_size = np.where(total > 0, total, self.usual_size) / np.where(total > 0, nonzero, 1.0)
            unit = (own_size * (self.usual_size / own_size) ** (1 / (nonzero + 1)))[:, 0]
            rate = (total + unit[:, None] / 4) / (exposure * (1 + 1 / divisor))
            start = np.where(count > 0, np.log(rate), guess)[:, 0] + query.rows.targets().offset - np.log(unit)
            features += [_rounded(np.column_stack([np.log(unit), start, nonzero / divisor]))]
            return LagFeatures(np.hstack(features), start, unit, reach)
        return LagFeatures(np.hstack(features), level[:, 0], unit, np.column_stack([reach, np.log(unit)]))

    def _scaled(self, reader: WindowReader, windows: Windows, query: Batch) -> _Scaled:
        owners, logarithmic = owners_of(query.sizes), self.form != "identity"
        seasonal_period = min(
            (
                seasonal_period
                for seasonal_period in reader.frequency.seasonal_periods
                if seasonal_period < reader.length
            ),
            default=1.0,
        )
        season, filled = round(seasonal_period), windows.filled
        # On the target's own scale the trees get the shared effects as features only, so that the forms err apart.
        values = reader.values(windows.targets, windows.effects, True) if logarithmic else windows.targets
        level = known_mean(values[:, : min(season, 12) if self.start == "level" else 1], axis=1)
        changes = np.abs(np.diff(values[:, : max(6 * season, 24)], axis=1))
        usual = self.usual_deviation * (
            np.maximum(np.nan_to_num(level, nan=self.usual_size), self.usual_size / 1e3)
            if self.response.is_amount and not logarithmic
            else 1.0
        )
        if not self.response.is_amount:
            # A target with signs has no level to go by. But a task whose rows were all tiny will not move as others do.
            sizes = np.fmax.reduce(np.abs(values), axis=1)
            usual = np.where((filled >= _FEWEST_FOR_SIZE) & (sizes > 0), np.minimum(usual, 2 * sizes), usual)
        # One outlier must not set a task's unit.
        changes = np.minimum(
            changes, _OUTLYING_CHANGE * np.fmax(_lower_median(np.where(changes > 0, changes, np.nan)), usual)[:, None]
        )
        unit = (np.nansum(changes, axis=1) + usual) / (np.count_nonzero(~np.isnan(changes), axis=1) + 1)
        if self.form == "log":
            # Logarithms have a common unit already, and one outlier would inflate a short history's own.
            unit = np.full(len(unit), self.usual_deviation)
        Z = (values - level[:, None]) / unit[:, None]
        ahead = reader.periods(query) - windows.periods[owners, 0]
        seasons = seasonal_naive(Z, windows.periods, owners, ahead, seasonal_period)
        return _Scaled(level, unit, Z, season, ahead, reader.effect(query), seasons)

    def _first_guess(self, scaled: _Scaled, windows: Windows, query: Batch) -> tuple[Floats, Floats, Floats]:
        """The start in units of z, the unit, and the reach."""
        owners = owners_of(query.sizes)
        moved: Floats = np.zeros(len(query.y))
        if self.start == "season":
            moved = scaled.seasons[0]
        elif self.start == "seasons":
            moved = ranked(scaled.seasons, [0.5])[0]
        elif self.start == "mean":
            moved = _means_by_age(scaled.Z, windows.filled)(0, None)[owners]
        unit, filled = scaled.unit[owners], windows.filled[owners]
        start = scaled.level[owners] + unit * np.nan_to_num(moved)
        if self.form != "identity":
            start = start + scaled.effect - query.rows.targets().offset
        steps = np.maximum(np.abs(np.nan_to_num(scaled.ahead)), 1.0)
        return start, unit, np.column_stack([np.log(steps), np.log1p(filled), filled == 0])

    def _window_columns(self, scaled: _Scaled, windows: Windows, owners: Ints) -> Floats:
        level, unit, Z, season, ahead, effect, seasons = scaled
        mean = _means_by_age(Z, filled := windows.filled)
        spans = [
            (0, 2),
            (0, 3),
            (0, 6),
            (3, 6),
            (0, 12),
            (season, 2 * season),
            (2 * season, 3 * season),
            (12, 24),
            (0, None),
        ]
        by_task = [*Z[:, :4].T, *(mean(*span) for span in spans), np.sqrt(known_mean(Z**2, axis=1)), filled]
        by_task += [
            np.fmax.reduce(Z, axis=1),
            np.fmin.reduce(Z, axis=1),
            known_mean(np.diff(Z[:, :12], axis=1) ** 2, axis=1),
        ]
        zeros = known_mean(np.where(np.isnan(Z[:, :24]), np.nan, windows.targets[:, :24] == 0), axis=1)
        sized = [_rounded(level, self._usual_change), *map(_rounded, (np.log(unit), level / unit, zeros))]
        of_tasks = np.column_stack([_rounded(np.column_stack(by_task)), *sized])
        by_season = np.array([mean(turn * season, (turn + 1) * season)[owners] for turn in range(len(seasons))])
        shapes = seasons - by_season
        by_row = [
            ahead,
            effect,
            effect - windows.effects[owners, 0],
            effect - known_mean(windows.effects, axis=1)[owners],
        ]
        by_row += [seasons[0], *shapes[:2], known_mean(shapes, axis=0)] if season > 1 else []
        return np.hstack([of_tasks.take(owners, axis=0), _rounded(np.array(by_row)).T])


def _rounded(feature: Floats, unit: float = 1.0) -> Floats:
    """Trees would split on the last bits of values that should be equal, and those differ between processors."""
    return (feature / unit).round(9) * unit


def _means_by_age(Z: Floats, filled: Ints) -> Callable[[int, int | None], Floats]:
    """Each task's mean over any stretch of its window, and NaN where that lies beyond its rows."""
    sums, tasks = np.zeros((len(Z), Z.shape[1] + 1)), np.arange(len(Z))
    np.cumsum(Z, axis=1, out=sums[:, 1:])

    def mean(first: int, last: int | None) -> Floats:
        begin, end = np.minimum(filled, first), filled if last is None else np.minimum(filled, last)
        return (sums[tasks, end] - sums[tasks, begin]) / np.where(end > begin, end - begin, np.nan)

    return mean


def _lower_median(values: Floats) -> Floats:
    """Of each row's values and a zero, so that one value alone is no median."""
    ordered = np.sort(np.pad(values, [(0, 0), (1, 0)]), axis=1)
    return ordered[np.arange(len(values)), np.count_nonzero(~np.isnan(values), axis=1) // 2]
