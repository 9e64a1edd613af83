"""Predictions that move one way with some columns, whatever model makes them.

Each row is predicted on a grid of those columns' values. Going outward from the grid's middle, a prediction that
turns the wrong way is held where it was. The row's own prediction is read off between the grid's points.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.states import States

Knots = Mapping[str, Sequence[float]]

# For one column, and for all together: each point of the grid costs a prediction.
_FEWEST_KNOTS, _MOST_KNOTS = 5, 19
_USUAL_POINTS, _MOST_POINTS = 150, 2_000
_ROWS_AT_ONCE = 200_000


def knots_in(sample: Table, names: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """A column's values if they are few. Otherwise its quantiles, and a point beyond each end."""
    values = {name: sample.columns[name].values[~sample.columns[name].missing] for name in names}
    knots = {name: np.unique(each) for name, each in values.items() if len(np.unique(each)) <= _FEWEST_KNOTS}
    room = _USUAL_POINTS / math.prod(max(len(each), 1) for each in knots.values())
    count = int(np.clip(room ** (1 / max(len(names) - len(knots), 1)), _FEWEST_KNOTS, _MOST_KNOTS))
    for name in values.keys() - knots.keys():
        # Closer together in the tails, where equal shares of the rows lie far apart.
        inner = np.quantile(values[name], (1 - np.cos(np.linspace(0, np.pi, count - 2))) / 2)
        reach = (inner[-1] - inner[0]) / 2
        knots[name] = np.unique(
            [max(inner[0] - reach, inner[0] / 2) if inner[0] >= 0 else inner[0] - reach, *inner, inner[-1] + reach]
        )
    if math.prod(map(len, knots.values())) > _MOST_POINTS:
        raise InputError(
            f"{len(names)} columns with a monotone constraint are too many: four with many values are the limit."
        )
    return {name: tuple(knots[name].tolist()) if len(knots[name]) else (0.0,) for name in names}


def constrained(
    predict: Callable[[States, Batch], Prediction], encoding: Encoding, knots: Knots, states: States, query: Batch
) -> Prediction:
    points = math.prod(map(len, knots.values()))
    parts = np.array_split(np.arange(len(query)), min(1 + points * len(query.y) // _ROWS_AT_ONCE, len(query)))
    return Prediction.concatenate(
        [_of_part(predict, encoding, knots, states.take(part), query.between(part[0], part[-1] + 1)) for part in parts]
    )


def _of_part(
    predict: Callable[[States, Batch], Prediction], encoding: Encoding, knots: Knots, states: States, query: Batch
) -> Prediction:
    assert query.rows.raw is not None
    rows, grid = len(query.y), np.array(list(itertools.product(*knots.values())))
    copies = query.rows.take(np.repeat(np.arange(rows), len(grid)))
    assert copies.raw is not None
    asked, columns = query.rows.raw.columns(), copies.raw.columns()
    for name, points in zip(knots, grid.T, strict=True):
        # A row that lacks the value lacks it at every point.
        columns[name] = Column("number", np.where(columns[name].missing, np.nan, np.tile(points, rows)))
    on_grid = encoding.observations(columns, len(copies.y))._replace(task=copies.task)
    prediction = predict(states, Batch.of_rows(on_grid, query.sizes * len(grid)))
    if prediction.probabilities is not None:
        # The chance of each class or a higher one.
        spread = np.cumsum(prediction.probabilities[:, ::-1], axis=1)[:, ::-1]
    else:
        spread = np.empty((len(copies.y), 0)) if prediction.quantiles is None else prediction.quantiles
    values = np.column_stack([prediction.score, prediction.mean, spread])
    values = values.reshape(rows, *map(len, knots.values()), values.shape[1])
    for axis, name in enumerate(knots, 1):
        values = _one_way(values, axis, encoding.recipe.roles.monotone[name])
    for name, points in knots.items():
        values = _read_off(values, points, asked[name].values)
    score, mean, spread = values[:, 0], values[:, 1], values[:, 2:]
    if prediction.probabilities is not None:
        return Prediction(score, mean, np.maximum(-np.diff(spread, axis=1, append=0.0), 0.0))
    return Prediction(score, mean, quantiles=None if prediction.quantiles is None else spread)


def _one_way(values: Floats, axis: int, sign: int) -> Floats:
    """Running maxima and minima keep the order along every other axis."""
    values = np.moveaxis(sign * values, axis, 0)
    middle = (len(values) - 1) // 2
    values[middle:] = np.maximum.accumulate(values[middle:])
    values[middle::-1] = np.minimum.accumulate(values[middle::-1])
    return sign * np.moveaxis(values, 0, axis)


def _read_off(values: Floats, points: Sequence[float], asked: Floats) -> Floats:
    """Along the second axis, by straight lines, and flat beyond the ends."""
    indices = np.interp(np.nan_to_num(asked), points, np.arange(len(points)))
    low, high = (values[np.arange(len(values)), side(indices).astype(np.int64)] for side in (np.floor, np.ceil))
    return np.clip(
        low + (indices % 1).reshape(-1, *[1] * (low.ndim - 1)) * (high - low),
        np.minimum(low, high),
        np.maximum(low, high),
    )
