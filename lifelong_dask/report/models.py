"""What a model has learned, and how it did on later rows, as paragraphs and tables."""

import math
from collections.abc import Sequence
from typing import Any

from lifelong_dask.guarantees.evaluation import Evaluation
from lifelong_dask.model.explanation import Explanation
from lifelong_dask.phrases import listing, number, plural, with_error
from lifelong_dask.prediction.scores import SCORES
from lifelong_dask.report.view import Grid, View

_MOST_EFFECTS = 40


def effects_view(effects: Sequence[Any], curved: Sequence[str], link: str) -> View:
    shown = effects[-_MOST_EFFECTS:]
    title = "Weights" if len(shown) == len(effects) else f"The last {len(shown)} weights (--json has all)"
    title += "" if link == "identity" else f", on the scale of the {link}"
    rows = [
        [
            f"{effect['label']}: {effect['term']}" if "label" in effect else effect["term"],
            with_error(effect["shared"], effect["error"]),
            number(effect["between_tasks"], 3),
        ]
        for effect in shown
    ]
    yield Grid(title, ["column", "shared", "sd between tasks"], rows)
    if curved:
        yield (
            f"All tasks share a curved trend in {listing(curved)}. A weight is the average slope of the column's "
            "whole effect, within a standard deviation of its mean. `lifelong explain PRIOR --out page.html` draws it."
        )


def explanation_view(result: Explanation) -> View:
    yield (
        f"{result['method']} with the family {result['family']} for {result['target']!r}, from "
        f"{plural(result['tasks'], 'task')} and {plural(result['rows'], 'row')}."
    )
    if result["choice"]:
        yield result["choice"]
    yield from effects_view(result["effects"], result["curved"], result["link"])
    if shares := result["variance_shares"]:
        yield Grid(
            "Where the variance lies", ["level", "share"], [[name, f"{share:.1%}"] for name, share in shares.items()]
        )
    if result["standard_deviations"]:
        yield (
            "Standard deviations: "
            + ", ".join(f"{name} {number(deviation, 3)}" for name, deviation in result["standard_deviations"].items())
            + "."
        )
    if (worth := result["rows_to_outweigh_prior"]) is not None:
        yield f"After {plural(math.ceil(worth), 'row')}, a new task's own data outweighs the prior on its level."
    if result["metric"]:
        rows = [[f"{line['support']:g}", number(line["loss"])] for line in result["loss_by_support"]]
        yield Grid(
            "On held-out tasks (each line scores other rows, so it is noisy)",
            ["support rows", SCORES[result["metric"]].title],
            rows,
            (),
        )
    if unusual := result["unusual_tasks"]:
        yield Grid(
            f"The most unusual of {plural(result['known_tasks'], 'known task')}",
            ["task", "rows", "level against the prior", "distance in sd"],
            [
                [task["task"], f"{task['rows']:g}", with_error(task["level"], task["error"]), f"{task['distance']:.1f}"]
                for task in unusual
            ],
        )
    else:
        yield "The prior holds nothing about single tasks. With --keep-tasks it also shows which are unusual."


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _verdict(result: Evaluation) -> str:
    errors = ""
    if result["error_share"] is not None and (bias := result["bias"]) is not None:
        errors = f" Errors are {result['error_share']:.0%} of the actual values, and in total the predictions are "
        errors += f"{abs(bias):.0%} too {'high' if bias > 0 else 'low'}."
    if cause := result["alarm_cause"]:
        periods = result["alarm_after_periods"]
        after = plural(periods, "period") if periods else plural(result["alarm_after_tasks"] or 0, "task")
        fault = (
            "the loss was clearly above the promise"
            if cause == "loss"
            else f"the {cause.replace(' too', ' were clearly too')}"
        )
        return f"ALARM, the prior is no longer good: after {after} {fault}.{errors}"
    if not result["alarm_could_ring"]:
        return f"Too early to tell: on these rows the alarm could not have rung.{errors}"
    return f"Still good: the alarm has not rung.{errors}"


def evaluation_view(result: Evaluation) -> View:
    title = SCORES[result["metric"]].title
    yield _verdict(result)
    text = f"On {plural(result['rows'], 'row')} of {plural(result['tasks'], 'task')}, the {title} is "
    text += f"{number(result['loss'])}."
    if result["expected_loss"] is not None:
        text += (
            f" Validation promised {number(result['expected_loss'])}, allowing for these tasks' support and period. "
            "Without transfer, and with every task taken as "
            f"new, it is {number(result['baseline_loss'])}."
        )
    yield text
    if result["coverage"] is not None:
        yield f"The {result['level']:.0%} intervals hold {result['coverage']:.1%} of the rows."
    worst = result["worst_tasks"]
    rows = [[task["task"], f"{task['rows']:g}", number(task["loss"]), _percent(task["error_share"])] for task in worst]
    yield Grid("The worst tasks for their size", ["task", "rows", title, "error / actual"], rows)
    if shifts := result["shifted_columns"]:
        yield Grid(
            "Columns that have shifted",
            ["column", "now"],
            [[shift["column"], shift["description"]] for shift in shifts],
            (0, 1),
        )
