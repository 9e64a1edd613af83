"""How a prior did on later rows, as paragraphs and tables."""

import math

from lifelong_dask.app.report.view import Folded, Grid, View
from lifelong_dask.core.phrases import listing, number, plural, several
from lifelong_dask.evaluate.monitor.evaluation import Evaluation
from lifelong_dask.evaluate.monitor.issued import Issued
from lifelong_dask.models.prediction.scores import SCORES


def _errors(target: str, share: float | None, bias: float | None) -> str:
    if share is None or bias is None:
        return ""
    lean = f"{abs(bias):.0%} too {'high' if bias > 0 else 'low'}" if abs(bias) >= 0.005 else "right"
    return f" Errors are {share:.0%} of {target}, and in total the predictions are {lean}."


def verdict_view(result: Evaluation, issued: Issued | None) -> View:
    if cause := result["alarm_cause"]:
        periods = result["alarm_after_periods"]
        after = plural(periods, "period") if periods else plural(result["alarm_after_tasks"] or 0, result["task_noun"])
        fault = cause.replace(" too", " were clearly too")
        if cause == "some series far off":
            fault = f"forecasts of many {several(result['task_noun'])} were far off at once"
        if cause == "loss":
            fault = "errors were clearly larger than in validation"
        verdict = f"No longer good: the ALARM rang after {after}, since the {fault}."
    elif result["alarm_could_ring"]:
        verdict = "Still good: the alarm has not rung."
    else:
        verdict = "Too early to tell: on these rows the alarm could not have rung."
    yield (
        verdict
        + (" That judges the model by forecasts that it makes now." if issued else "")
        + _errors(result["target"], result["error_share"], result["bias"])
    )
    if cause:
        yield from _what_to_do(result)
    if result["coverage"] is not None:
        yield f"The {result['level']:.0%} intervals hold {result['coverage']:.1%} of the rows."
    if issued:
        text = f"Of the issued forecasts, {issued['rows']:,} have an actual row and {issued['unmatched']:,} have none."
        text += _errors(result["target"], issued["error_share"], issued["bias"])
        if issued["coverage"] is not None:
            text += f" Their prediction intervals hold {issued['coverage']:.1%} of the rows."
        if not cause and (issued["error_share"] or 0.0) > 2 * (result["error_share"] or math.inf):
            text += " They are far worse than the model's, so check which prior and which plan they came from."
        yield text


def _what_to_do(result: Evaluation) -> View:
    sides = [
        f"too {side} for {count:,}"
        for side, count in (("low", result["too_low"]), ("high", result["too_high"]))
        if count
    ]
    if sides:
        yield (
            f"The predictions were far {' and far '.join(sides)} of the {plural(result['tasks'], result['task_noun'])}."
        )
    worst = listing((task["task"] for task in result["worst_tasks"][:3]), 3)
    yield (
        f"What to do: look for faults in the new rows, first those of {worst}. If they are right, fit again with them "
        "(`lifelong fit` or `lifelong update`). Until then, do not rely on the forecasts."
    )


def _worst_view(result: Evaluation, issued: Issued | None) -> View:
    noun, worst = result["task_noun"], (issued or result)["worst_tasks"]
    shares = ["" if task["error_share"] is None else f"{task['error_share']:.0%}" for task in worst]
    rows = [[task["task"], f"{task['rows']:g}", share] for task, share in zip(worst, shares, strict=True)]
    header = [noun, "rows", "error / actual"] if any(shares) else [noun, "rows"]
    yield Grid(
        f"The {several(noun)} whose {'issued ' if issued else ''}predictions are furthest off, for the width of their "
        "intervals",
        header,
        [row[: len(header)] for row in rows],
    )


def findings_view(result: Evaluation) -> View:
    title, noun = SCORES[result["metric"]].title, result["task_noun"]
    if shifts := result["shifted_columns"]:
        rows = [[shift["column"], shift["description"]] for shift in shifts]
        yield Grid("Columns that have shifted", ["column", "now"], rows, (0, 1))
    text = f"On {plural(result['rows'], 'row')} of {plural(result['tasks'], noun)}, the {title} is "
    text += f"{number(result['loss'])}."
    if result["expected_loss"] is not None:
        text += (
            f" The validation loss is {number(result['expected_loss'])}. Learning each {noun} alone, from these "
            f"rows only, gives {number(result['baseline_loss'])}. If nothing has changed, the alarm rings with a "
            f"chance of at most {result['false_alarm_rate']:.0%}, however often you look."
        )
    yield Folded("The loss and the alarm", [text])


def evaluation_view(result: Evaluation, issued: Issued | None) -> View:
    yield from verdict_view(result, issued)
    yield from _worst_view(result, issued)
    yield from findings_view(result)
