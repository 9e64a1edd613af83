"""`lifelong backtest`: forecasts from past origins, beside the actual rows and the naive rules."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd

from lifelong_dask.app.commands.options import BacktestOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.report.view import Folded, Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Keys
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.prior import Form
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Column, Table, spelled
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.evaluate.backtest.figures import Backtest, summarised, sums_of
from lifelong_dask.evaluate.backtest.naive_rules import NAIVE_RULES, in_words
from lifelong_dask.evaluate.backtest.origins import Origin, fitted_origins
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.cluster.outputs import Sink, check_table_output, table_output
from lifelong_dask.predict.forecast.dates import frequency_of, shown_times
from lifelong_dask.train.learning import Request


class Backtested(Backtest):
    origins: int
    # The varying columns that the forecasts read ahead, and those that they did not.
    known: list[str]
    past: list[str]
    # Each naive rule in words.
    rules: dict[str, str]
    target: str
    task_noun: str
    out: str | None
    notes: list[str]


def execute(settings: BacktestOptions) -> Backtested:
    request = Request.of(settings)
    if settings.out:
        check_table_output(settings.out, *settings.source)
    with Cluster(settings) as cluster:
        if settings.baseline and settings.features is not None:
            settings = settings.model_copy(update={"features": (*settings.features, settings.baseline)})
        dataset = Dataset.open(settings, cluster)
        dataset, baseline = _with_baseline(dataset, settings.baseline)
        data, parts = dataset.data(cluster, request), list[tuple[pd.DataFrame, Keys]]()
        with table_output(settings.out, cluster, data.workers) if settings.out else nullcontext() as sink:
            origins = fitted_origins(data, dataset.recipe, request, settings.origins, settings.known, baseline)
            for number, origin in enumerate(origins):
                for found in data.map(_score, origin, number, settings.level, sink, dataset.source.schema):
                    parts += found
            if not parts:
                raise InputError("No task has rows both before and after an origin, so there is nothing to score.")
    sums, keys = zip(*parts, strict=True)
    return {
        **summarised(list(sums), len(np.unique(np.concatenate(keys))), settings.level),
        "origins": settings.origins,
        "known": origin.planned,
        "past": list(origin.model.encoding.recipe.roles.past),
        "rules": in_words(frequency_of(origin.recipe), origin.lags),
        "target": dataset.recipe.target,
        "task_noun": Form.of(dataset.source.schema).noun,
        "out": settings.out,
        "notes": dataset.notes,
    }


def _score(
    table: Table, origin: Origin, number: int, level: float, sink: Sink | None, schema: Schema
) -> list[tuple[pd.DataFrame, Keys]]:
    """For each run of tasks: the sums of its errors, and its tasks."""
    parts = []
    for rows in origin.rows(table, level):
        parts.append((sums_of(rows), text_keys(rows["task"].unique())))
        if sink:
            sink.put(
                _as_written(rows, schema, origin.recipe.roles.time or ""), (f"{number:06}" + rows["task"]).to_numpy()
            )
    return parts


def _with_baseline(dataset: Dataset, name: str | None) -> tuple[Dataset, str | None]:
    if name is None:
        return dataset, None
    recipe, schema = dataset.recipe, dataset.source.schema
    if schema.kinds[name := spelled(name, schema.features)] != "number":
        raise InputError(f"The baseline {name!r} must hold numbers.")
    return replace(dataset, recipe=recipe.changed(features=tuple(dict.fromkeys([*recipe.features, name])))), name


def _as_written(rows: pd.DataFrame, schema: Schema, time: str) -> pd.DataFrame:
    times = {
        name: shown_times(Column(schema.kinds[time], rows[name].to_numpy()), schema.time_code)
        for name in ("time", "origin")
    }
    ours = {"origin": times["origin"], **rows[["ahead", "actual", "prediction", "median", "lower", "upper"]]}
    ours |= {f"naive_{rule}": rows[rule] for rule in NAIVE_RULES if rule in rows}
    ours |= {"baseline": rows["baseline"]} if "baseline" in rows else {}
    theirs = split_ids(rows["task"].to_numpy(), Form.of(schema).task_names) | {time: times["time"]}
    ours = {f"backtest_{name}" if name in theirs else name: column for name, column in ours.items()}
    return pd.concat([pd.DataFrame(theirs), pd.DataFrame(ours)], axis="columns")


def _shown(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def view(result: Backtested) -> View:
    text = f"From {plural(result['origins'], 'origin')}, on {plural(result['rows'], 'row')} "
    text += f"of {plural(result['tasks'], result['task_noun'])}"
    if result["wape"] is not None:
        rule = min(result["naive"], key=lambda name: result["naive"][name]["wape"] or 0.0)
        text += (
            f", the forecasts were off by {result['wape']:.1%} of the actual total. The best naive rule "
            f"(the {result['rules'][rule]}) was off by {result['naive'][rule]['wape']:.1%}"
        )
    yield f"{text}."
    if (own := result["baseline"]) and own["wape"] is not None:
        text = f"Your own forecasts were off by {own['wape']:.1%}"
        some = f" on the {plural(own['rows'], 'row')} that have one, and ours by {own['ours']['wape']:.1%}"
        yield f"{text}{some if own['rows'] < result['rows'] else ''}."
    if result["coverage"] is not None:
        yield f"The {result['level']:.0%} intervals held {result['coverage']:.1%} of the rows."
    if result["known"]:
        yield f"Taken as known ahead: {listing(result['known'])}."
    if result["past"]:
        yield f"Taken as known only afterwards: {listing(result['past'])}. Name those that were planned with --known."
    rules, steps = result["rules"], [*result["by_distance"], dict(result)]
    lines = [
        [
            str(figures.get("ahead", "all")),
            *(_shown(errors["wape"], ".1%") for errors in (figures, *figures["naive"].values())),
            _shown(figures["coverage"], ".0%"),
        ]
        for figures in steps
    ]
    header = ["periods ahead", "forecast", *(rules[rule] for rule in result["naive"]), "within the interval"]
    yield Grid(f"Errors as a share of the actual {result['target']} (WAPE)", header, lines, ())
    lines = [
        [
            str(figures.get("ahead", "all")),
            *(_shown(errors["mase"], ".3f") for errors in (figures, *figures["naive"].values())),
            _shown(figures["pinball"], ".3f"),
        ]
        for figures in steps
    ]
    yield Folded("Scaled errors", [Grid("MASE, and the forecast's pinball loss", [*header[:-1], "pinball"], lines, ())])
    if result["out"]:
        yield f"The forecasts are in {result['out']}"
