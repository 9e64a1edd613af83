"""How a model was chosen, in a sentence."""

from lifelong_dask.core.phrases import number, plural, with_error
from lifelong_dask.core.records.prior import Choice


def choice_sentence(choice: Choice, tasks: int = 0) -> str:
    """`tasks` are all that the model was fitted to. Validation scores a sample of them."""
    chosen, *others = choice.compared
    if chosen.loss is None:
        return f"Chose {chosen.method} without validation: there are too few rows to score anything."
    some = f"{choice.tasks:,} of the {tasks:,} tasks" if choice.tasks < tasks else plural(choice.tasks, "task")
    text = f"Chose {chosen.method} by {choice.validation} on {some}"
    text += f", each adapting on {choice.support}" if choice.validation.endswith("tasks") else ""
    text += f": {choice.metric} {number(chosen.loss)}"
    for other in others:
        role = {"ridge": "no transfer", "pooled": "one pooled model"}.get(other.method.partition(":")[0])
        if role and other.loss is not None:
            text += f"; {role} {number(other.loss)} (difference {with_error(other.gain, other.error)})"
    if choice.backtest is not None:
        text += f". In a backtest on later periods it measured {number(choice.backtest)}"
    return f"{text}. {choice.reason}".strip()
