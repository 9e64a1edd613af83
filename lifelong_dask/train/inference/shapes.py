"""How a number's effect bends: a natural cubic spline beside its straight line, and the stretches between its turns."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.inference import Estimate, Shape, Stretch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.mixed.sandwich import Estimates

_KNOTS = np.linspace(0, 1, 5)
_SHOWN = np.linspace(0.02, 0.98, 21)
_MOST_SPLINES = 30
# With fewer rows for each weight, a spline would follow the noise.
_ROWS_A_WEIGHT = 10
# The chance that a straight effect is taken for a bent one, and that a flat stretch is taken for a turn.
_FALSE_BEND, _FALSE_TURN = 0.002, 0.005


@dataclass(frozen=True)
class Spline:
    term: str
    column: str
    # The index of the straight line among the encoded columns.
    index: int
    # For the sample's rows. They are uncorrelated with the line, so its weight stays the average slope.
    bends: Floats
    # Some raw values, and for each the line and the bends less their means.
    x: Floats
    at_x: Floats


def splines_of(encoding: Encoding, sample: Table, X: Floats, terms: Iterable[str]) -> list[Spline]:
    recipe, wanted, found = encoding.recipe, set(terms), []
    for feature, span in encoding.spans:
        source, how = recipe.inputs[feature.name]
        if feature.name not in wanted or source in recipe.roles.monotone or not feature.terms[0].continuous:
            continue
        raw, line = sample.columns[source], X[:, span.start]
        knots = np.unique(np.quantile(line, _KNOTS, method="nearest"))
        if len(knots) < 3 or (how and how.transform in ("sin", "cos")):
            continue
        x = np.unique(np.quantile(raw.values[~raw.missing], _SHOWN, method="nearest"))
        others = {name: column.take(np.zeros(len(x), dtype=np.int64)) for name, column in sample.columns.items()}
        shown = encoding.matrix(others | {source: Column(raw.kind, x)}, len(x))[:, span.start]
        powers = np.vander((knots - line.mean()) / line.std(), increasing=True)
        curve = scipy.interpolate.CubicSpline(knots, powers, bc_type="natural")
        orthonormal, triangle = np.linalg.qr(curve(line) / np.sqrt(len(line)))
        bends_at_x = np.linalg.solve(triangle.T, curve(shown).T).T[:, 2:]
        at_x = np.column_stack([shown - line.mean(), bends_at_x]) * encoding.unit
        found.append(Spline(feature.name, source, span.start, orthonormal[:, 2:] * np.sqrt(len(line)), x, at_x))
    room = (len(X) // _ROWS_A_WEIGHT - encoding.dim) // (len(_KNOTS) - 2)
    return found[: int(np.clip(room, 0, _MOST_SPLINES))]


def slices_of(splines: Sequence[Spline], first: int) -> list[slice]:
    """Of each one's bends among the weights."""
    edges = itertools.accumulate((each.bends.shape[1] for each in splines), initial=first)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def p_values(found: Estimates) -> Floats:
    return 2 * scipy.special.stdtr(found.df, -np.abs(found.values) / np.maximum(found.errors, 1e-300))


def is_bent(bends: Estimates) -> bool:
    return bool(p_values(bends).min() * len(bends.values) < _FALSE_BEND)


def shape_of(spline: Spline, output: int, rows: Floats, bent: bool, estimated: Callable[[Floats], Estimates]) -> Shape:
    """`rows` are the contrasts at its values."""
    curve, stretches = estimated(rows), []
    if bent and len(rows) > 2:
        ends = _turns(curve.values, rows, estimated)
        changes = np.array(estimated(np.diff(rows[ends], axis=0))).T.tolist()
        for (start, end), (value, error, df) in zip(itertools.pairwise(spline.x[ends]), changes, strict=True):
            change = Estimate(term=spline.term, output=output, value=value, error=error, df=df)
            stretches.append(Stretch(start=start, end=end, change=change))
    return Shape(
        term=spline.term,
        column=spline.column,
        output=output,
        x=_short(spline.x),
        values=_short(curve.values),
        errors=_short(curve.errors),
        stretches=tuple(stretches),
    )


def _turns(values: Floats, rows: Floats, estimated: Callable[[Floats], Estimates]) -> list[int]:
    """With both ends. A turn stays only if the effect clearly moves on both of its sides."""
    rises, last = np.diff(values) > 0, len(values) - 1
    ends = [0, *(np.flatnonzero(np.diff(rises)) + 1).tolist(), last]
    while len(ends) > 2:
        chances = p_values(estimated(np.diff(rows[ends], axis=0)))
        if chances[weakest := int(chances.argmax())] < _FALSE_TURN:
            return ends
        ends = [end for end in ends if end in (0, last) or end not in ends[weakest : weakest + 2]]
    return [0, last // 2, last]


def _short(values: Floats) -> tuple[float, ...]:
    """With the digits that their range needs."""
    return tuple(values.round(5 - int(np.log10(np.ptp(values) or 1.0))).tolist())
