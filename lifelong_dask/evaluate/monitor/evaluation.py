"""A prior on rows that came later: its loss and coverage, beside no transfer and beside its validation loss."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask, count_by_task, indices_within, owners_of
from lifelong_dask.core.numerics.hashing import draw
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.prior import ValidationLoss
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.shifts import Shift, shifted_columns
from lifelong_dask.evaluate.monitor.watch import FALSE_ALARM, cluster_sums, watch
from lifelong_dask.models.prediction.predictive import Predictive, check_level
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import mean_by_task
from lifelong_dask.models.registry import prior_of
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.predict.model import Model
from lifelong_dask.train.validation.splits import Support, splitter_for
from lifelong_dask.train.validation.validation_loss import validated_support

_MEANS = ("coverage", "error", "bias", "size", "width")
_MOST_SHOWN = 10
_MOST_ROUNDS = 50
# Of more tasks, the alarm follows a random sample of about this size.
MOST_FOLLOWED_TASKS = 1_000_000


class TaskScores(NamedTuple):
    """A row for each task that could be scored, the rows of some tasks, and a summary of the columns."""

    tasks: pd.DataFrame
    rows: pd.DataFrame
    summary: Summary
    # Over all of the tasks, also where the alarm follows only some.
    sums: pd.Series
    worst: pd.DataFrame
    # See `cluster_sums`.
    clusters: pd.DataFrame


class Evaluation(TypedDict):
    target: str
    task_noun: str
    metric: str
    unit: str
    loss: float
    baseline_loss: float | None
    expected_loss: float | None
    coverage: float | None
    # The sum of the absolute errors, and that of prediction − target, over the sum of the absolute targets.
    error_share: float | None
    bias: float | None
    level: float
    # How many tasks were predicted too high or too low, on average by over half the width of their intervals.
    too_high: int
    too_low: int
    alarm: bool
    alarm_cause: str | None
    alarm_after_tasks: int | None
    alarm_after_periods: int | None
    alarm_could_ring: bool
    false_alarm_rate: float
    tasks: int
    known_tasks: int
    rows: int
    worst_tasks: list[dict[str, Any]]
    shifted_columns: list[Shift]
    notes: list[str]


def _rounds(ahead: Ints, horizon: float) -> Iterator[Mask]:
    """The rows after the support, a horizon at a time."""
    turns = np.where(ahead < 0, -1, ahead // min(horizon, len(ahead)))
    return (turns == turn for turn in np.unique(turns[turns >= 0])[:_MOST_ROUNDS])


def _baseline_losses(model: Model, batch: Batch, ahead: Ints, horizon: float) -> Floats:
    """Of ridge, which is shown the same rows as a new task's model. It has no kept tasks."""
    assert model.validation_loss
    prior = prior_of(model.validation_loss.baseline)
    states = prior.adapt(batch.select_rows(ahead < 0))
    totals = np.zeros((2, len(batch)))
    for query in map(batch.select_rows, _rounds(ahead, horizon)):
        losses = model.score.of(Predictor(model.encoding, prior).predict(states, query), query)
        totals += [np.nan_to_num(losses) * query.mass, query.mass]
        states = states if batch.rows.time is None else prior.update(states, query)
    return totals[0] / totals[1]


def score_tasks(table: Table, model: Model, level: float, share: float = 1.0, plotted: float = 0.0) -> TaskScores:
    """A new task adapts on some of its rows and is scored on the others. A known one is scored on all.

    With a time, a task is predicted a horizon at a time, and then shown those rows. The alarm follows a `share` of
    the tasks, which their ids alone decide, and the rows of the share `plotted` are kept.
    """
    encoding, prior = model.encoding, model.prior
    recipe = encoding.recipe
    splitter = splitter_for(recipe.roles, Support())
    order = splitter.order(table, "evaluation")
    batch = encoding.batch(table)
    known = model.known.indices(table.tasks) >= 0
    as_new = validated_support(model.validation_loss.support if model.validation_loss else None).sizes(table.sizes)
    ahead = order - np.repeat(np.where(known, 0, as_new), table.sizes)
    states = prior.update(model.known.states_of(table.tasks, prior), batch.select_rows(ahead < 0))
    shown = states.sizes
    owners = owners_of(table.sizes)
    if batch.rows.time is not None:
        # A known task's earlier rows have shaped its state already.
        seen = batch.rows.time <= np.where(known, states.latest, -np.inf)[owners]
        ahead -= count_by_task(seen, table.starts)[owners]
    uniform = draw(table.keys, "alarm") / 2**64
    followed, kept = uniform <= share, (uniform < plotted)[owners]
    indices = np.flatnonzero(followed)
    clusters = cluster_sums(model, table.take(indices), states.take(indices), ahead[followed[owners]])
    totals = np.zeros((len(_MEANS) + 2, len(table)))
    support = scored_targets(encoding, batch.select_rows(kept & (ahead < 0)))
    frames = [support.assign(task=table.tasks[owners[kept & (ahead < 0)]], prediction=np.nan)]
    for chosen in _rounds(ahead, splitter.horizon):
        query = batch.select_rows(chosen)
        prediction = model.predictor.predict(states, query)
        frame = scored_rows(prediction, query, level).assign(task=table.tasks[owners[chosen]])
        frames.append(frame.assign(ahead=indices_within(query.sizes) + 1)[kept[chosen]])
        means = [model.score.of(prediction, query), *(mean_by_task(values, query) for values in _by_row(frame))]
        totals += np.where(query.mass > 0, [*means, np.ones(len(table))], 0) * query.mass
        states = prior.update(states, query) if recipe.roles.time else states
    losses, *others = totals[:-1] / np.where(totals[-1], totals[-1], np.nan)
    first = table.starts[:-1]
    tasks = pd.DataFrame(
        {
            "task": table.tasks,
            "file": np.minimum.reduceat(table.sources, first),
            "start": 0.0 if batch.rows.time is None else batch.rows.time[first],
            "known": known,
            "rows": totals[-1],
            "loss": losses,
            **dict(zip(_MEANS, others, strict=True)),
        }
    )
    tasks = with_misses(tasks)
    if validation_loss := model.validation_loss:
        tasks["baseline"] = _baseline_losses(model, batch, order - np.repeat(as_new, table.sizes), splitter.horizon)
        tasks["later"] = later = batch.last_times(np.full(len(table), -np.inf)) > encoding.end
        allowances = _allowances(validation_loss, shown) * np.where(later, validation_loss.ahead, 1.0)
        tasks[["expected", "cap", "bound"]] = np.outer(
            allowances, [validation_loss.loss, validation_loss.cap, validation_loss.bound]
        )
    scored = tasks[totals[-1] > 0]
    by_rows = {name: scored[name] * scored["rows"] for name in _MEANS}
    reach = np.maximum(scored["width"] / 2, scored["size"] / 100)
    far = {"too_high": scored["bias"] > reach, "too_low": scored["bias"] < -reach}
    sums = scored.drop(columns="task").assign(tasks=1, **by_rows, **far).sum(skipna=False)
    rows, summary = pd.concat(frames, ignore_index=True), Summary.of(table, recipe.target)
    return TaskScores(tasks[followed & (totals[-1] > 0)], rows, summary, sums, _worst(scored), clusters)


def _by_row(rows: pd.DataFrame) -> Floats:
    """What `_MEANS` names. Classes have none of it."""
    if "lower" not in rows:
        return np.full((len(_MEANS), len(rows)), np.nan)
    errors = rows["prediction"] - rows["y"]
    return np.array([rows["inside"], errors.abs(), errors, rows["y"].abs(), rows["upper"] - rows["lower"]], dtype=float)


def with_misses(tasks: pd.DataFrame) -> pd.DataFrame:
    # A count's interval can have no width.
    return tasks.assign(miss=(tasks["error"] / (tasks["width"] + tasks["size"] / 100 + 1e-300)).fillna(tasks["loss"]))


def _worst(tasks: pd.DataFrame) -> pd.DataFrame:
    """By their errors in widths of their own intervals, or by their loss if they have none."""
    worst = tasks.nlargest(_MOST_SHOWN, "miss", keep="all").sort_values(["miss", "task"], ascending=[False, True])
    return worst[["task", "rows", "loss", "error", "size", "miss"]].head(_MOST_SHOWN)


def worst_tasks(parts: Sequence[pd.DataFrame]) -> list[dict[str, Any]]:
    return [
        {"task": row.task, "rows": row.rows, "loss": row.loss, "error_share": _share(row.error, row.size)}
        for row in _worst(pd.concat(parts)).itertuples()
    ]


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def _allowances(validation_loss: ValidationLoss, shown: Floats) -> Floats:
    """How many times the validation loss is expected of tasks that have shown so few rows. Never less than once."""
    sizes, losses = np.array([[each.support, each.loss] for each in validation_loss.expectations]).T
    return np.maximum(np.interp(shown, sizes, losses) / validation_loss.loss, 1.0)


def scored_targets(encoding: Encoding, batch: Batch) -> pd.DataFrame:
    """For classes, also whether a row has the last one."""
    time = np.zeros(len(batch.y)) if batch.rows.time is None else batch.rows.time
    frame, classes = pd.DataFrame({"time": time, "y": encoding.decode(batch.y)}), encoding.recipe.classes
    return frame.assign(is_last=(batch.y == len(classes) - 1).astype(float)) if classes else frame


def class_chances(chances: Floats) -> dict[str, Floats]:
    """`chance` is that of the last class. Of more than two, the others' are numbered."""
    others = chances.T[:-1] if chances.shape[1] > 2 else ()
    return {"chance": chances[:, -1]} | {f"chance {index}": column for index, column in enumerate(others)}


def scored_rows(prediction: Predictive, query: Batch, level: float) -> pd.DataFrame:
    """In the user's units. For classes: whether the row has the likeliest one, and that one's probability."""
    frame = scored_targets(prediction.encoding, query)
    if prediction.probabilities is not None:
        right = prediction.likeliest() == np.maximum(query.y, 0)
        chances = prediction.probabilities
        return frame.assign(y=right * 1.0, prediction=chances.max(axis=1), inside=np.nan, **class_chances(chances))
    y = frame["y"].to_numpy()
    lower, upper = prediction.interval(level) or (y * np.nan, y * np.nan)
    inside = np.where(np.isnan(lower), np.nan, (lower <= y) & (y <= upper))
    return frame.assign(prediction=prediction.mean, lower=lower, upper=upper, inside=inside)


def in_order_of_arrival(parts: Sequence[TaskScores]) -> pd.DataFrame:
    """By file, first time and id."""
    return pd.concat([part.tasks for part in parts]).sort_values(["file", "start", "task"], ignore_index=True)


def all_clusters(parts: Sequence[TaskScores]) -> pd.DataFrame:
    clusters = pd.concat([part.clusters for part in parts])
    return clusters.groupby(level=clusters.index.names).sum()


def evaluation(model: Model, parts: Sequence[TaskScores], level: float) -> Evaluation:
    check_level(level)
    refuse_censored(model.encoding.recipe, "An evaluation")
    sums = pd.DataFrame([part.sums for part in parts]).sum(skipna=False)
    if not sums["tasks"]:
        raise InputError(
            "No row can be scored: none has a target and is later than what the model has seen of its task."
        )
    tasks = in_order_of_arrival(parts)
    alarm = watch(model, tasks, all_clusters(parts))
    means = sums / sums["tasks"]
    notes = []
    if model.validation_loss and len(tasks) < sums["tasks"]:
        notes.append(f"The alarm follows a random {len(tasks):,} of the tasks, so its 5% holds for one evaluation.")
    if not model.validation_loss and not model.reference_scores:
        notes.append("This prior has no validation loss, so the alarm cannot ring. Fit it again, on at least 5 tasks.")
    elif not alarm.could_ring:
        notes.append("These are too few rows for the alarm to ring, however bad. Evaluate again with later ones added.")
    if sums["known"] and not model.encoding.recipe.roles.time:
        notes.append("Known tasks are scored on all of these rows. Rows that the model has seen would flatter it.")
    return {
        "target": model.encoding.recipe.target,
        "task_noun": model.form.noun,
        "metric": model.score.name,
        "unit": model.score.unit.format(target=model.encoding.recipe.target),
        "loss": float(means["loss"]),
        "baseline_loss": float(means["baseline"]) if model.validation_loss else None,
        "expected_loss": float(means["expected"]) if model.validation_loss else None,
        "coverage": None if np.isnan(sums["coverage"]) else float(sums["coverage"] / sums["rows"]),
        "error_share": _share(sums["error"], sums["size"]),
        "bias": _share(sums["bias"], sums["size"]),
        "level": level,
        "too_high": int(sums["too_high"]),
        "too_low": int(sums["too_low"]),
        "alarm": alarm.cause is not None,
        "alarm_cause": alarm.cause,
        "alarm_after_tasks": alarm.after_tasks,
        "alarm_after_periods": alarm.after_periods,
        "alarm_could_ring": alarm.could_ring,
        "false_alarm_rate": FALSE_ALARM,
        "tasks": int(sums["tasks"]),
        "known_tasks": int(sums["known"]),
        "rows": int(sums["rows"]),
        "worst_tasks": worst_tasks([part.worst for part in parts]),
        "shifted_columns": shifted_columns(model.encoding, total(part.summary for part in parts)),
        "notes": notes,
    }
