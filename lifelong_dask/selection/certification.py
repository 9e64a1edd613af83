"""Certificates from held-out tasks: learn everything on some tasks, and measure it on the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lifelong_dask.bounds import concentration
from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.table import Table
from lifelong_dask.encoding.data import Shuffle, TaskData
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError
from lifelong_dask.evaluation.metrics import BRIER, ERROR, MSE, Metric
from lifelong_dask.evaluation.splits import Support, split_table
from lifelong_dask.evaluation.validation import Scheme
from lifelong_dask.methods.base import Prediction
from lifelong_dask.methods.registry import Method
from lifelong_dask.phrases import plural
from lifelong_dask.selection.learning import Learner
from lifelong_dask.selection.model import Model
from lifelong_dask.selection.pac_bayes import pac_bayes_section

ASSUMPTIONS = (
    "Tasks are drawn independently from one environment, the new task too, and rows independently within "
    "a task. Each statement holds with its own probability 1 − δ. They are about this prior, at this "
    "support size, and hold for a seed and settings that were fixed before any result was seen."
)


@dataclass(frozen=True)
class Terms:
    """What is to be certified."""

    support: Support | None = None
    cap: float | None = None
    delta: float = 0.05
    held_out: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.delta < 1:
            raise InputError(f"delta must lie between 0 and 1, not {self.delta:g}.")
        if not 0 < self.held_out < 1:
            raise InputError(f"The held-out share of the tasks must lie between 0 and 1, not {self.held_out:g}.")
        if self.cap is not None and not 0 < self.cap < np.inf:
            raise InputError(f"The cap must be a positive number, not {self.cap:g}.")


def certify(
    data: TaskData, recipe: Recipe, method: Method, terms: Terms, fixed_encoding: bool = False
) -> tuple[Model, dict[str, Any]]:
    """The model and its certificate. `fixed_encoding` says that the recipe learns nothing from data."""
    count = data.summary.tasks
    held = int(terms.held_out * count)
    if held < 1 or count - held < 2:
        raise InputError(
            f"A certificate needs at least 2 tasks to learn from and 1 to hold out. {plural(count, 'task')} "
            f"at a held-out share of {terms.held_out:g} leave {count - held} and {held}."
        )
    shuffle, support = Shuffle(data, terms.seed, "certify"), terms.support or Support()
    adapting = support.among(shuffle.sizes[:held])
    learner = Learner(shuffle.between(held, count), recipe, Scheme(support=support, seed=terms.seed))
    model, ridge = learner.learn(method), learner.learn(Method("ridge"))
    expected, expected_alone = (learner.validation.scores((m.settings,))[0] for m in (model, ridge))
    cap = terms.cap or (1.0 if model.classification else _default_cap(expected))
    clip = _best_clip(expected_alone - expected, terms.delta)

    # Nothing is learned or chosen below this line.
    metrics = (ERROR, BRIER) if model.classification else (MSE,)
    certifying = shuffle.between(0, held)
    losses = np.concatenate(certifying.map(held_out_losses, (model, ridge), metrics, support, terms.seed), axis=-1)
    own, alone, constant = losses
    certificate: dict[str, Any] = {
        "method": model.method,
        "training_tasks": count - held,
        "support": adapting,
        "seed": terms.seed,
        "assumptions": ASSUMPTIONS,
    }
    for key, index in zip(("held_out", "brier"), range(len(metrics)), strict=False):
        certificate[key] = loss_section(own[index], constant[index], metrics[index], cap, terms.delta)
    certificate["gain"] = gain_section(alone[-1] - own[-1], metrics[-1], clip, terms.delta)
    unseen = data if fixed_encoding else certifying
    return model, certificate | pac_bayes_section(
        unseen, model, method, terms.support, terms.delta, terms.seed, fixed_encoding
    )


def held_out_losses(
    table: Table, models: tuple[Model, ...], metrics: tuple[Metric, ...], support: Support, seed: int
) -> Floats:
    """By predictor (the models, then the training mean), metric and task."""
    encoding = models[0].encoding
    shown, query = split_table(table, encoding, support, seed, "certify")
    predictions = [model.predict(shown, query) for model in models]
    predictions.append(Prediction(np.full(len(query.y), encoding.design.target_mean)))
    return np.array([[metric.of(p, query, encoding.unit) for metric in metrics] for p in predictions])


def _default_cap(losses: Floats) -> float:
    """High enough to bite rarely. A higher cap loosens the bound."""
    return float(f"{max(3 * losses.mean(), np.quantile(losses, 0.99)):.2g}") or 1.0


def _best_clip(gains: Floats, delta: float) -> float:
    """The clip that certifies most on the training tasks, among those that leave most gains whole."""
    size = float(np.sqrt(np.square(gains).mean())) or 1.0
    clips = [float(f"{size * factor:.2g}") for factor in (1.0, 1.5, 2.0, 3.0)]
    return max(clips, key=lambda clip: concentration.clipped_gain(gains, clip, delta))


def loss_section(losses: Floats, constant: Floats, metric: Metric, cap: float, delta: float) -> dict[str, Any]:
    shares = np.minimum(losses / cap, 1.0)
    return {
        "metric": metric.name,
        "measured": cap * float(shares.mean()),
        "bound": concentration.capped_mean(losses, cap, delta),
        "cap": cap,
        "delta": delta,
        "tasks": len(losses),
        "capped_tasks": int((losses > cap).sum()),
        "uncapped": float(losses.mean()),
        "constant_predictor": float(np.minimum(constant, cap).mean()),
        "one_task_limit": concentration.next_value(losses, delta),
        # For comparison. Picking the least of the three after the fact would cost δ/3.
        "hoeffding": cap * concentration.hoeffding(shares, delta),
        "bernoulli_kl": cap * concentration.bernoulli_kl(shares, delta),
    }


def gain_section(gains: Floats, metric: Metric, clip: float, delta: float) -> dict[str, Any]:
    bound = concentration.clipped_gain(gains, clip, delta)
    return {
        "metric": metric.name,
        "baseline": "ridge",
        "measured": float(np.clip(gains, -clip, clip).mean()),
        "bound": bound,
        "certified": bound > 0,
        "clip": clip,
        "clipped_tasks": int((np.abs(gains) > clip).sum()),
        "delta": delta,
    }
