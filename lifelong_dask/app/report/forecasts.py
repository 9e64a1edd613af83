"""A forecast in words, and its tables with the digits that it can vouch for."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from lifelong_dask.app.report.view import Grid
from lifelong_dask.core.phrases import amount, plural
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.panel.codes import written
from lifelong_dask.predict.model import Model

# A number is rounded to about this share of its interval's width.
_PRECISION = 1e-3


def period_names(model: Model, times: np.ndarray) -> list[str]:
    if model.form.time_code:
        return list(map(str, written(model.form.time_code, times)))
    recipe = model.encoding.recipe
    names = [time_text(each, model.encoding.kinds[recipe.roles.time or ""]) for each in times]
    by_month = recipe.frequency and recipe.frequency.unit == "month" and not recipe.frequency.days
    return [name[:7] for name in names] if by_month else names


def answer(model: Model, series: int, ends: np.ndarray, whole: pd.DataFrame | None, level: float) -> Iterator[str]:
    """`ends` are the first and the last time, and `whole` is the total of everything."""
    target, tasks, (first, last) = (
        model.encoding.recipe.target,
        plural(series, model.form.noun),
        period_names(model, ends),
    )
    time = model.encoding.recipe.roles.time or ""
    first = first if model.encoding.kinds[time] == "date" else f"{time} {first}"
    when = f"For {first}" if ends[0] == ends[1] else f"From {first} to {last}"
    if whole is None:
        yield f"{when}, forecast {target} for {tasks}."
        return
    total = whole.iloc[0]
    if model.class_names:
        counts = (f"{amount(row['prediction'])} times {row[target]} ({_between(row)})" for _, row in whole.iterrows())
        yield f"{when}, {target} in {tasks} is expected to be about {', '.join(counts)}."
        return
    yield from total_sentences(f"{when}, the total of {target} in {tasks}", total, level)


def total_sentences(subject: str, total: pd.Series, level: float) -> Iterator[str]:
    yield (f"{subject} is about {amount(total['prediction'])}. With a chance of {level:.0%} it lies {_between(total)}.")
    if "difference" in total:
        yield (
            f"That is about {amount(abs(total['difference']))} {'less' if total['difference'] < 0 else 'more'} than "
            "with the other "
            f"plan. With a chance of {level:.0%} the difference lies {_between(total, 'difference_')}."
        )


def _between(row: pd.Series, prefix: str = "") -> str:
    lower, upper = row[f"{prefix}lower"], row[f"{prefix}upper"]
    digits = next((digits for digits in range(3, 7) if amount(lower, digits) != amount(upper, digits)), 3)
    return f"between {amount(lower, digits)} and {amount(upper, digits)}"


def rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """The forecast's own columns. Whatever has no interval keeps four digits, and chances four places."""
    ours = [name for name in frame.select_dtypes("float") if _is_ours(name)]
    if "prediction" not in ours:
        return frame.round(dict.fromkeys(ours, 4))
    widths = (frame["upper"] - frame["lower"]).to_numpy() if "upper" in ours else np.zeros(len(frame))
    sizes = np.abs(frame["prediction"].to_numpy())
    finest = np.where(widths > 0, np.minimum(widths, np.where(sizes > 0, sizes, np.inf)), sizes) * _PRECISION
    scales = 10.0 ** np.clip(-np.floor(np.log10(np.where(finest > 0, finest, 1.0))), 0, 300)
    return frame.assign(**{name: np.round(frame[name] * scales) / scales + 0.0 for name in ours})


def _is_ours(name: str) -> bool:
    return name in ("prediction", "lower", "upper") or name.startswith(("q0.", "probability", "difference"))


def totals_grids(title: str, totals: pd.DataFrame, keys: Sequence[str] | None = None) -> Iterator[Grid]:
    """`keys` are the titles of the first columns, which say what is summed. Differences get a table of their own."""
    keys = list(totals)[: list(totals).index("prediction")] if keys is None else keys
    labels, numbers = totals.iloc[:, : len(keys)].astype(str), totals.iloc[:, len(keys) :]
    for heading, compared in ((title, False), ("What this plan gains over the other", True)):
        if names := [name for name in numbers if name.startswith("difference") == compared]:
            header = [name.replace("prediction", "forecast").removeprefix("difference_") for name in names]
            cells = pd.concat([labels, numbers[names].map(lambda value: amount(value, 4))], axis="columns")
            yield Grid(heading, [*keys, *header], cells.to_numpy().tolist(), range(len(keys)))
