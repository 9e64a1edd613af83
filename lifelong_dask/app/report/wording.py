"""Results in plain words."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lifelong_dask.core.phrases import number, plural, with_error
from lifelong_dask.models.prediction.scores import SCORES

if TYPE_CHECKING:
    from lifelong_dask.evaluate.bounds.sections import Certificate
    from lifelong_dask.evaluate.experiment.findings import Findings


def answer(findings: "Findings") -> str:
    """Does transfer help here, by how much, and from how many tasks on."""
    plan, verdict, title = findings.plan, findings.verdict, findings.metric.title
    if not findings.contenders:
        return "No transfer method was run, so this run does not say whether transfer helps."
    if verdict is None:
        return f"Cannot tell whether transfer helps: fewer than two future tasks have a {title}."
    label, gains = plan.labels[verdict.method], findings.gains
    gain, error, tasks = (part[verdict.method, -1] for part in (gains.mean, gains.error, gains.tasks))
    effect = (
        f"{label} has a mean {title} of {number(findings.curve(label)[0][-1])} on new tasks, and learning each alone "
        f"{number(findings.curve('ridge')[0][-1])}. Task by task it is {with_error(abs(gain), error)} "
        f"{'better' if gain >= 0 else 'worse'} (standard error across {plural(int(tasks), 'task')})"
    )
    observed = f"With {plural(plan.observed[-1], 'observed task')}"
    if verdict.since is not None:
        index = findings.steady_since(verdict)
        if index is None:
            return f"Yes, transfer helps on average, but not in every repeat. {observed}, {effect}."
        since = f"from {plural(plan.observed[index], 'observed task')} on"
        if index == 0:
            since += ", the fewest that were tried"
        return f"Yes, transfer helps. {observed}, {effect}. The gain is clear {since}."
    if verdict.hurts:
        return f"No, transfer does harm here. {observed}, even the best method, {effect}."
    if not gain and not error:
        return f"No gain from transfer was found. {observed}, the best method, {label}, chose to learn each task alone."
    return f"No clear gain from transfer was found. {observed}, the best method, {effect}, which chance can explain."


def caveats(findings: "Findings") -> Iterator[str]:
    if findings.unscored:
        total = len(findings.scores) * findings.plan.future
        yield (
            f"In {findings.unscored:,} of {total:,} cases a future task's query rows had one class only, so it "
            "has no AUC and is left out of the mean."
        )
    for label, (fits, failed) in zip(findings.plan.labels, findings.fits, strict=True):
        if failed:
            yield f"{failed:,} of {plural(int(fits), 'fit')} of {label} stopped before they converged."


def certificate_sentences(certificate: "Certificate") -> Iterator[str]:
    main, gain = certificate["held_out"], certificate["gain"]
    sure = f"With {100 * (1 - main['delta']):g}% confidence"
    yield (
        f"{certificate['method']} was learned on {plural(certificate['training_tasks'], 'task')} and measured on "
        f"{main['tasks']:,} others, each adapting on {certificate['support']}."
    )
    for section in filter(None, (main, certificate.get("brier"))):
        title, limit = SCORES[section["metric"]].title, section["one_task_limit"]
        most = SCORES[section["metric"]].most or math.inf
        capped = "" if section["cap"] >= most else f", capped at {number(section['cap'])},"
        bit = f" Above the cap: {section['capped_tasks']:,} of {plural(section['tasks'], 'task')}." if capped else ""
        vacuous = " That is the cap itself, so the bound is vacuous." if section["bound"] >= section["cap"] else ""
        yield (
            f"{sure}, a new task's expected {title}{capped} is at most {number(section['bound'])}.{vacuous} Measured: "
            f"{number(section['measured'])}; a constant predictor scores {number(section['constant_predictor'])}.{bit}"
        )
        if limit is None:
            yield (
                f"There is no limit for one new task's {title}: that takes at least "
                f"{math.ceil(1 / section['delta'] - 1 - 1e-9):,} held-out tasks."
            )
        else:
            yield (
                f"One new task's own {title} is at most {number(limit)} with probability "
                f"{100 * (1 - section['delta']):g}%."
            )
    if (backtest := certificate.get("backtest")) and backtest["measured"] is not None:
        yield (
            f"For periods to come there is no guarantee, only a measurement: in a backtest from "
            f"{plural(backtest['origins'], 'origin')}, the {SCORES[backtest['metric']].title} was "
            f"{number(backtest['measured'])}."
        )
    clipped = f"clipped to ±{number(gain['clip'])} a task, which {gain['clipped_tasks']:,} exceeded"
    title = SCORES[gain["metric"]].title
    if certificate["method"].startswith("ridge"):
        yield "This is the baseline itself, so there is no gain over it to certify."
    elif gain["certified"]:
        yield (
            f"{sure}, transfer beats no transfer: the expected gain in {title} is at least "
            f"{number(gain['bound'], 3)} (measured {number(gain['measured'], 3)}; {clipped})."
        )
    else:
        yield (
            f"A gain over no transfer is not certified: the gain in {title} is {number(gain['measured'], 3)} as "
            f"measured, but may be as low as {number(gain['bound'], 3)} ({clipped})."
        )


def theorem_sentences(section: dict[str, Any]) -> Iterator[str]:
    loss = f"min((error / {number(section['target_unit'])})², 1)" if "target_unit" in section else "the 0/1 loss"
    yield (
        f"For {section['method']} fitted to {section['tasks_used']} tasks ({section['observed_tasks']:,}), "
        f"under {loss}, "
        f"and a new task with {section['rows_a_task']}."
    )
    if section["grid_size"] > 1:
        yield f"Choosing among {section['grid_size']} settings adds {number(section['grid_cost'], 3)} to the constant."
    if section.get("estimate"):
        yield (
            "This is a Monte Carlo estimate for a predictor with a random subspace. It is no guarantee, and does "
            "not describe the saved prior."
        )
    yield f"The deterministic predictor's loss is at most twice the total: {number(section['deterministic'])}."
    if section["vacuous"]:
        yield "The total is not below 1, the largest possible loss, so the bound is vacuous."
