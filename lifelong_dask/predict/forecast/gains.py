"""What one plan gains over another, in draws that share each row's noise.

Paired draws of two forecasts alone would differ by nearly the same in every draw, as if the effects were known. So the
effects are drawn too: the shared ones from their estimates, and each task's own from its posterior.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.draws import Draws, symmetric_root
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.inference import Estimate, Shape
from lifelong_dask.data.table import Column
from lifelong_dask.models.ensemble.prior import EnsemblePrior, EnsembleStates
from lifelong_dask.models.mixed.prior import GaussianPrior, Posteriors
from lifelong_dask.predict.model import Model

Columns = Mapping[str, Column]


def check_comparable(model: Model) -> None:
    if model.class_names:
        raise InputError("--compare gives the difference of a quantity, and this target holds classes.")
    if model.estimates is None and model.encoding.recipe.features:
        raise InputError(
            f"{model.method} does not say how sure its effects are, so it cannot compare. Fit with pl-f or auto."
        )


def gains(model: Model, tasks: Column, plan: Columns, other: Columns, draws: Draws) -> Floats:
    """Of shape (rows, 1 + draws): the difference of the predictions, and then each draw."""
    encoding, count = model.encoding, len(tasks.values)
    plan, other = (model.with_usual_values(tasks, columns)[0] for columns in (plan, other))
    estimates = {each.term: each for each in model.estimates or ()}
    # The other columns, such as an exposure or whether a store is open, act as the model has them act.
    terms = zip(encoding.sources, encoding.term_names, encoding.terms, strict=True)
    unestimated = {source for source, name, term in terms if name not in estimates and term.factor}
    estimated = set(encoding.sources) - unestimated
    between = {name: (other if name in estimated else plan)[name] for name in plan}
    first, middle, last = (model.predict(tasks, columns) for columns in (plan, between, other))
    moved = (encoding.matrix(plan, count) - encoding.matrix(between, count))[:, : len(encoding.terms)]
    effects = _with_own(model, tasks, moved, _shared(model, estimates, moved, plan, between, draws), draws)
    base = np.asarray(middle.sample(draws))
    if (trials := first.encoded.trials) is not None:
        chances = (middle.mean / trials)[:, None]
        effects = base * (scipy.special.expit(scipy.special.logit(chances) + effects) / chances - 1)
    elif model.family.link == "log":
        effects = base * np.expm1(np.minimum(effects, 20.0))
    elif model.closed_rows:
        effects = effects * (base > 0)
    return np.column_stack([first.mean - last.mean, base - np.asarray(last.sample(draws)) + effects])


def _shared(
    model: Model, estimates: Mapping[str, Estimate], moved: Floats, plan: Columns, other: Columns, draws: Draws
) -> Floats:
    encoding, changed = model.encoding, np.flatnonzero(moved.any(axis=0))
    names = [encoding.term_names[index] for index in changed]
    correlations = np.array([[estimates[one].correlations.get(two, 0.0) for two in names] for one in names]).reshape(
        len(names), len(names)
    )
    normal = symmetric_root(correlations + correlations.T + np.eye(len(names))) @ draws.normal(
        text_keys(names), "effect"
    )
    bent = {shape.term: shape for shape in model.shapes if shape.stretches}
    effects = np.zeros((len(moved), draws.number))
    for index, name, scores in zip(changed, names, normal, strict=True):
        found, step = estimates[name], moved[:, index] / encoding.terms[index].factor
        values, errors = step * found.value, step * found.error
        if shape := bent.get(name):
            values, errors = _along(shape, plan[shape.column].values, other[shape.column].values)
        effects += values[:, None] + errors[:, None] * scipy.special.stdtrit(found.df, scipy.special.ndtr(scores))
    return effects


def _along(shape: Shape, new: Floats, old: Floats) -> tuple[Floats, Floats]:
    """The change and its error. Beyond its ends the curve goes on straight."""
    curve, errors = (scipy.interpolate.make_interp_spline(shape.x, each, k=1) for each in (shape.values, shape.errors))
    # Near values have much the same error.
    apart = np.clip(3 * (new - old) / np.ptp(shape.x), -1, 1)
    return np.nan_to_num(curve(new) - curve(old)), np.nan_to_num(apart * np.hypot(errors(new), errors(old)))


def _with_own(model: Model, tasks: Column, moved: Floats, shared: Floats, draws: Draws) -> Floats:
    """By the first member in which those effects vary between tasks, if there is one."""
    for prior, states, unit in _linear_members(model, tasks):
        if not (loadings := moved @ prior.weights.root[: moved.shape[1]] * unit).any():
            continue
        size, centre = loadings.shape[1], shared.mean(axis=1, keepdims=True)
        normal = draws.normals(text_keys(tasks.labels), states.roots.shape[2], "own effect")
        drawn = states.means[:, :size, None] + states.roots[:, :size] @ normal
        own = total(loadings[:, [entry]] * drawn[tasks.values, entry] for entry in range(size))
        # The shared error is partly that of a mean over tasks, which matters only as far as a task leans on that mean.
        between = np.square(loadings).sum(axis=1)
        leaning = np.square(np.minimum(own.var(axis=1) / np.maximum(between, 1e-300), 1.0))
        of_tasks = np.minimum(between / model.tasks / np.maximum(shared.var(axis=1), 1e-300), 1.0)
        return centre + own + (shared - centre) * np.sqrt(1 - of_tasks * (1 - leaning))[:, None]
    return shared


def _linear_members(model: Model, tasks: Column) -> Iterator[tuple[GaussianPrior, Posteriors, float]]:
    """Those on the model's own columns and link, with the tasks' states and the unit of their target."""
    states = model.known.states_of(tasks.labels, model.prior)
    members = [(model.predictor, states)]
    if isinstance(model.prior, EnsemblePrior) and isinstance(states, EnsembleStates):
        members = list(zip((member.predictor for member in model.prior.members), states.by_member, strict=True))
    for predictor, own in members:
        alike = predictor.encoding.features == model.encoding.features and predictor.family.link == model.family.link
        if alike and isinstance(predictor.prior, GaussianPrior) and isinstance(own, Posteriors):
            yield predictor.prior, own, predictor.encoding.unit
