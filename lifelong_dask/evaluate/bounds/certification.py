"""Certificates from held-out tasks: learn everything on some tasks, and measure it on the others."""

from dataclasses import dataclass, replace

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics import concentration
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import plural
from lifelong_dask.data.encoding.raw_tasks import Shuffle, TaskData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.reading import later_tidier, read_panel
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.bounds.pac_bayes import pac_bayes_section
from lifelong_dask.evaluate.bounds.sections import Certificate, gain_section, loss_section
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.scores import SCORES, Score
from lifelong_dask.models.registry import Method
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Learner, Request
from lifelong_dask.train.validation.splits import Splitter, Support, split_table

ASSUMPTIONS = (
    "Tasks are drawn independently from one environment, the new task too, and rows independently within "
    "a task. Each statement holds with its own probability 1 − δ. They are about this prior, at this "
    "support size, and hold for a seed and settings that were fixed before any result was seen."
)


TIMED_ASSUMPTIONS = (
    "The statements cover another task over the same period, which adapts on its first rows. They do not cover "
    "periods to come. Given what all tasks share in that period, tasks are drawn independently from one environment, "
    "the new task too; rows within a task may depend on each other. Each statement holds with its own probability "
    "1 − δ, for this prior and a seed and settings that were fixed before any result was seen."
)


@dataclass(frozen=True)
class Terms:
    """What is to be certified."""

    cap: float | None = None
    delta: float = 0.05
    held_out: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.delta < 1:
            raise InputError(f"delta must lie between 0 and 1, not {self.delta:g}.")
        if not 0 < self.held_out < 1:
            raise InputError(f"The held-out share of the tasks must lie between 0 and 1, not {self.held_out:g}.")
        if self.cap is not None and not 0 < self.cap < np.inf:
            raise InputError(f"The cap must be a positive number, not {self.cap:g}.")


def certify(data: TaskData, recipe: Recipe, request: Request, terms: Terms, fixed_encoding: bool = False) -> Model:
    """A model that is learned on some tasks, with the certificate that the others give it.

    Each held-out task adapts on its support and gives one loss. Those losses are independent, so the bounds of
    `concentration` apply whatever the method. `fixed_encoding` says that the recipe learns nothing from data.
    """
    refuse_censored(recipe, "A certificate")
    method, scheme = request
    count = data.summary.tasks
    held = int(terms.held_out * count)
    if held < 1 or count - held < 2:
        raise InputError(
            f"A certificate needs at least 2 tasks to learn from and 1 to hold out. {plural(count, 'task')} "
            f"at a held-out share of {terms.held_out:g} leave {count - held} and {held}."
        )
    shuffle = Shuffle(data, scheme.seed, "certify")
    support = scheme.support or Support()
    adapting = support.among(shuffle.sizes[:held])
    training, recipe, notes, _ = read_panel(given := shuffle.between(held, count), recipe)
    learner = Learner(training, recipe, replace(scheme, support=support), method)
    model = learner.learn(method)
    model = replace(model, notes=(*notes, *model.notes))
    # Ridge must answer in the chosen family too, or that family's loss would be unfair to it.
    same_family = model.family.certified == recipe.family.certified
    rival = (
        learner
        if same_family
        else Learner(training, model.encoding.recipe.changed(keeps_columns=False), learner.cv.validation.scheme)
    )
    ridge = rival.learn(Method("ridge"))
    metrics = tuple(SCORES[name] for name in model.family.certified)
    validation = learner.cv.validation
    expected, expected_alone = learner.held_out_losses(model, metrics[-1]), rival.held_out_losses(ridge, metrics[-1])
    cap = terms.cap or metrics[-1].most or _default_cap(expected[~np.isnan(expected)])
    gains = expected_alone - expected
    clip = _best_clip(gains[~np.isnan(gains)], terms.delta)

    # Nothing is learned or chosen below this line.
    certifying = shuffle.between(0, held)
    if tidier := later_tidier(recipe, given.summary):
        # Over the training tasks' span, so that no held-out task's loss depends on another.
        certifying = certifying.changed(tidier)
    losses = certifying.map(held_out_losses, (model, ridge), metrics, validation.splitter, scheme.seed)
    ours, alone, constant = np.concatenate(losses, axis=-1)
    sections = [loss_section(*parts, cap, terms.delta) for parts in zip(ours, constant, metrics, strict=True)]
    certificate: Certificate = {
        "method": model.method,
        "training_tasks": count - held,
        "support": validation.splitter.describe(adapting),
        "seed": scheme.seed,
        "assumptions": TIMED_ASSUMPTIONS if recipe.roles.time else ASSUMPTIONS,
        "held_out": sections[0],
        "gain": gain_section(alone[-1] - ours[-1], metrics[-1], clip, terms.delta),
    }
    if len(sections) > 1:
        certificate["brier"] = sections[1]
    if recipe.roles.groups:
        certificate["assumptions"] += " The new task's levels of the groupings come as the held-out tasks' did."
    if recipe.roles.time:
        # Theorem 1 needs independent rows.
        backtest = model.choice and model.choice.backtest
        certificate["backtest"] = {
            "metric": model.score.name,
            "measured": backtest,
            "origins": sum(map(len, validation.origins)),
        }
        return replace(model, certificate=dict(certificate))
    unseen = data if fixed_encoding else certifying
    theorem = pac_bayes_section(unseen, model, method, scheme.support, terms.delta, scheme.seed, fixed_encoding)
    return replace(model, certificate={**certificate, **theorem})


def held_out_losses(
    table: Table, models: tuple[Model, ...], metrics: tuple[Score, ...], splitter: Splitter, seed: int
) -> Floats:
    """By predictor (the models, then the training mean), metric and task."""
    losses = []
    for model in models:
        encoding = model.encoding
        shown, query = split_table(table, encoding, splitter, seed, "certify")
        prediction = model.predictor.predict_after(shown, query)
        losses.append([metric.of(prediction, query) for metric in metrics])
    constant = Predictive(encoding, encoding.recipe.family, encoding.constant(len(query.y)))
    return np.array([*losses, [metric.of(constant, query) for metric in metrics]])


def _default_cap(losses: Floats) -> float:
    """High enough to bite rarely. A higher cap loosens the bound."""
    return float(f"{max(3 * losses.mean(), np.quantile(losses, 0.99)):.2g}") or 1.0


def _best_clip(gains: Floats, delta: float) -> float:
    """The clip that certifies most on the training tasks, among those that leave most gains whole."""
    size = float(np.sqrt(np.square(gains).mean())) or 1.0
    clips = [float(f"{size * factor:.2g}") for factor in (1.0, 1.5, 2.0, 3.0)]
    return max(clips, key=lambda clip: concentration.clipped_gain(gains, clip, delta))
