"""The columns' effects for reporting: from a regression that may bend, and beside them what the model makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.inference import Estimate, Shape
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.base import Effort, Starts
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.one_vs_rest import relabelled
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.sandwich import ClusteredFit, Estimates
from lifelong_dask.predict.model import Model
from lifelong_dask.train.inference.closed_rows import closed_mask, described
from lifelong_dask.train.inference.comparisons import Comparer
from lifelong_dask.train.inference.contrasts import Contrasts, effect_contrasts
from lifelong_dask.train.inference.shapes import Spline, is_bent, shape_of, slices_of, splines_of

_MOST_COMPARED = 8
_LEAST_CORRELATION = 0.2


def with_effects(model: Model, sample: Table) -> Model:
    """Of a model whose linear priors are PL-F's."""
    encoding, priors, whole = model.encoding, model.prior.linear_priors(), sample
    if not (encoding.recipe.intercept and encoding.terms):
        return model
    if (closed := closed_mask(encoding, sample)).any():
        model, sample = replace(model, closed_rows=described(encoding, sample, closed)), sample.select_rows(~closed)
        # The model's own variances are mostly those of the zeros.
        priors = [PLF(covariance="intercept").fit(encoding.tasks(sample), Starts(effort=Effort(True, True)))]
    batch = encoding.batch(sample)
    for feature, span in encoding.spans:
        # A number's levels would leave nothing for its slope. Its spline stands in for them.
        if (how := encoding.recipe.inputs[feature.name][1]) and how.transform == "levels":
            batch.X[:, span] = 0.0
    contrasts = effect_contrasts(encoding, batch.X)
    splines, estimates, shapes = splines_of(encoding, sample, batch.X, contrasts.rows), list[Estimate](), []
    for output, prior in enumerate(priors if contrasts.rows else ()):
        assert isinstance(prior, GaussianPrior)
        rows = relabelled(batch, model.family, output) if isinstance(model.family, Multiclass) else batch
        regression = _Regression(prior, rows, model, splines)
        if len(bent := regression.bent()) < len(splines):
            regression = _Regression(prior, rows, model, bent)
        estimates += regression.estimates(contrasts, output)
        shapes += [regression.shape(spline, output) for spline in splines]
    return _compared(replace(model, estimates=tuple(estimates), shapes=tuple(shapes)), whole, sample)


class _Regression:
    def __init__(self, prior: GaussianPrior, batch: Batch, model: Model, splines: Sequence[Spline]) -> None:
        bends = np.hstack([batch.X[:, :0], *(spline.bends for spline in splines)])
        self._fit = ClusteredFit(prior, batch, model.encoding.design, bends)
        self._splines, self._width = splines, batch.dim + bends.shape[1]
        self._spans = dict(zip((spline.term for spline in splines), slices_of(splines, batch.dim), strict=True))

    def _padded(self, contrasts: Floats) -> Floats:
        return np.pad(contrasts, [(0, 0), (0, self._width - contrasts.shape[1])])

    def of(self, contrasts: Floats) -> Estimates:
        return self._fit.of(self._padded(contrasts))

    def estimates(self, contrasts: Contrasts, output: int) -> Iterator[Estimate]:
        terms, rows = list(contrasts.rows), self._padded(np.array(list(contrasts.rows.values())))
        numbers, correlations = np.array(self._fit.of(rows)).T.tolist(), np.tril(self._fit.correlations(rows), -1)
        for term, (value, error, df), earlier in zip(terms, numbers, correlations, strict=True):
            yield Estimate(
                term=term,
                output=output,
                value=value,
                error=error,
                df=df,
                with_calendar=term in contrasts.with_calendar,
                correlations={
                    terms[other]: round(earlier[other], 4)
                    for other in np.flatnonzero(np.abs(earlier) > _LEAST_CORRELATION)
                },
            )

    def bent(self) -> list[Spline]:
        return [each for each in self._splines if is_bent(self.of(np.eye(self._width)[self._spans[each.term]]))]

    def shape(self, spline: Spline, output: int) -> Shape:
        rows, span = np.zeros((len(spline.x), self._width)), self._spans.get(spline.term)
        rows[:, spline.index] = spline.at_x[:, 0]
        if span:
            rows[:, span] = spline.at_x[:, 1:]
        return shape_of(spline, output, rows, span is not None, self.of)


def _compared(model: Model, whole: Table, sample: Table) -> Model:
    """For the clearest effects of the user's own columns."""
    estimates, shapes = list(model.estimates or ()), list(model.shapes)
    clearness = {each.term: abs(each.value) / max(each.error, 1e-300) for each in estimates}
    clearness |= {shape.term: np.inf for shape in shapes if shape.stretches}
    steps = {step[0]: step[1:] for step in _steps(model, sample) if step[0] in clearness}
    if not steps:
        return model
    comparer = Comparer(model, whole)
    for term in sorted(steps, key=lambda term: -clearness[term])[:_MOST_COMPARED]:
        name, values, size = steps[term]
        used = comparer.changes(name, values)[0] / size
        for index, each in enumerate(estimates):
            if each.term == term and not each.with_calendar:
                estimates[index] = each.model_copy(update={"used": float(used[each.output])})
        for index, shape in enumerate(shapes):
            if shape.term == term and shape.stretches:
                shapes[index] = _with_used(shape, comparer, values)
    return replace(model, estimates=tuple(estimates), shapes=tuple(shapes))


def _with_used(shape: Shape, comparer: Comparer, like: Column) -> Shape:
    ends = np.array([shape.stretches[0].start, *(stretch.end for stretch in shape.stretches)])
    used = comparer.changes(shape.column, replace(like, values=ends))[:, shape.output].tolist()
    stretches = [
        stretch.model_copy(update={"change": stretch.change.model_copy(update={"used": value})})
        for stretch, value in zip(shape.stretches, used, strict=True)
    ]
    return shape.model_copy(update={"stretches": tuple(stretches)})


def _steps(model: Model, sample: Table) -> Iterator[tuple[str, str, Column, float]]:
    """For a number or a pair of categories: its term, its column, two values, and how many of its units lie between."""
    recipe = model.encoding.recipe
    for feature in model.encoding.features:
        source, how = recipe.inputs[feature.name]
        raw = sample.columns[source]
        if source == recipe.roles.time or (how and how.transform != "log") or raw.missing.all():
            continue
        if len(feature.levels) == 2:
            yield feature.term_names[0], source, feature.each_level, 1.0
        elif not feature.levels:
            shares = [0.1, 0.9] if feature.terms[0].continuous else [0.0, 1.0]
            values = Column(raw.kind, np.quantile(raw.values[~raw.missing], shares))
            if size := float(np.ptp((recipe.derive(how, values) if how else values).values)):
                yield feature.name, source, values, size
