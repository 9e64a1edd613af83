"""Effects in plain sentences."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import amount, percent
from lifelong_dask.core.records.inference import Estimate, Shape
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.panel.frequency import DAY, YEAR
from lifelong_dask.predict.model import Model

SEASONS = {"month": "month", "weekday": "day of the week", "hour": "hour", "position": "seasonal position"}
_WHEN = {"month": "In {}", "weekday": "On a {}", "hour": "At {}:00", "position": "At seasonal position {}"}
# The model's own predictions are named if they leave the interval, and miss the effect by this share of it.
_UNLIKE = 0.25


class Meaning(NamedTuple):
    column: str
    kind: str
    # The change that a term is the effect of, and how many of its units that is.
    change: str
    step: float


def ratio_name(model: Model) -> str | None:
    """What the exponential of an effect is called, if the link makes it a factor."""
    if model.prior.family is None or model.family.link == "identity":
        return None
    return "ratio" if model.family.link == "log" else "odds_ratio"


def outcome(model: Model, output: int = -1) -> str:
    """What an effect is on: the target, or the odds of one of its classes."""
    target, names = model.encoding.recipe.target, model.class_names
    if not names:
        return f"the odds of {target} in a trial" if model.encoding.recipe.roles.trials else target
    if model.family.name == "ordinal":
        return f"the odds of a higher {target} ({' < '.join(names)})"
    return f"the {'odds' if model.prior.family else 'score'} of {target} = {names[output if len(names) > 2 else -1]}"


def bounded_ratios(values: Floats) -> Floats:
    return np.exp(np.minimum(values, 50.0))


def with_ends(found: Estimate, level: float) -> Floats:
    """The effect and the ends of its confidence interval."""
    reach = found.error * scipy.special.stdtrit(found.df, (1 + level) / 2)
    return found.value + np.array([0.0, -reach, reach])


def usual_chance(model: Model, output: int) -> tuple[str, float]:
    """What the chance is of, and its share in training. Of ordered classes, the highest."""
    encoding, target = model.encoding, model.encoding.recipe.target
    if trials := encoding.recipe.roles.trials:
        return target, encoding.moments[target][0] / encoding.moments[trials][0]
    index = output if model.output_labels else -1
    share = (
        encoding.target.terms[index].mean if len(encoding.target.terms) > 1 else (encoding.design.target_mean + 1) / 2
    )
    return f"{target} = {model.class_names[index]}", share


def moved_chance(model: Model, output: int, effects: Floats) -> Floats:
    return scipy.special.expit(scipy.special.logit(usual_chance(model, output)[1]) + effects)


def meanings_of(model: Model) -> dict[str, Meaning]:
    """For each term."""
    encoding, found = model.encoding, {}
    for feature in encoding.features:
        column, how = encoding.recipe.inputs[feature.name]
        transform = how.transform if how else ""
        for name, term in zip(feature.term_names, feature.terms, strict=True):
            kind, step = "number", 1.0
            if transform in ("sin", "cos"):
                kind, change = "fourier", ""
            elif term.role == "missing":
                kind, change = "missing", f"Where {column} is missing"
            elif transform in SEASONS:
                kind, change = transform, _WHEN[transform].format(term.level)
            elif term.role == "level":
                kind, change = "category", f"With {column} = {term.level}"
                if transform == "holiday":
                    kind, change = "holiday", f"With holiday = {term.level}"
                if len(feature.levels) == 2 and len(feature.terms) < 3 and term.level == feature.levels[1]:
                    kind, change = "pair", f"{change} and not {feature.levels[0]}"
            elif transform == "log":
                change, step = f"With {column} 10% higher", math.log(1.1)
            elif encoding.kinds[column] == "date":
                days = np.ptp(encoding.ranges[column]) / DAY
                period, length = ("year", YEAR / DAY) if days > 300 else ("week", 7.0)
                change, step = f"With each {period} that passes", length * (1.0 if how else DAY)
            elif not term.continuous and term.spread:
                low, high = encoding.ranges[column]
                change, step = f"With {column} = {high:g} and not {low:g}", high - low
            else:
                step = 1.0 if 0.3 < term.spread < 30 or not term.spread else 10.0 ** round(math.log10(term.spread))
                change = f"With {column} higher by {amount(step)}"
            found[name] = Meaning(column, kind, change, step)
    return found


def _is_plural(subject: str) -> bool:
    return subject.startswith("the odds") or bool(re.search(r"[^siu]s$", subject))


def _subject(model: Model, output: int) -> str:
    subject = outcome(model, output)
    return f"{subject} {'are' if _is_plural(subject) else 'is'}"


def _size(model: Model, value: float) -> str:
    if (ratio := ratio_name(model)) == "odds_ratio":
        return f"{amount(math.exp(min(value, 50.0)))} times as high"
    size = f"{amount(abs(100 * math.expm1(min(value, 50.0))), 2)}%" if ratio else amount(abs(value), 2)
    return f"{size} {'lower' if value < 0 else 'higher'}"


def _claim(model: Model, values: Floats, against: str = "") -> str:
    """`values` are the effect and the ends of its confidence interval."""
    clear, ratio = not values[1] <= 0 <= values[2], ratio_name(model)
    if ratio == "odds_ratio":
        low, high = (f"×{amount(end)}" for end in bounded_ratios(values[1:]))
    else:
        ends = 100 * (bounded_ratios(values[1:]) - 1) if ratio else values[1:]
        ends = -ends[::-1] if clear and values[0] < 0 else ends
        low, high = (amount(end, 2) + ("%" if ratio else "") for end in ends)
    if not clear:
        return f"not clearly different{against and ' from the average'} ({low} to {high})"
    against = against and f" {'as' if ratio == 'odds_ratio' else 'than'} {against}"
    return f"about {_size(model, values[0])}{against}" + ("" if np.isnan(values[1]) else f" ({low} to {high})")


def _in_chances(model: Model, output: int, values: Floats) -> str:
    if ratio_name(model) != "odds_ratio" or values[1] <= 0 <= values[2]:
        return ""
    name, usual = usual_chance(model, output)
    return (
        f" That takes the usual chance of {name} from {percent(usual)} to "
        f"{percent(moved_chance(model, output, values)[0])}."
    )


def _departs(found: Estimate) -> bool:
    """Beside an effect that is not clear, a small one in the predictions is no news."""
    reach = with_ends(found, 0.95)[2] - found.value
    allowed = max(reach, _UNLIKE * abs(found.value)) if abs(found.value) > reach else 2 * reach
    return found.used is not None and abs(found.used - found.value) > allowed


def _as_used(model: Model, value: float, estimate: float) -> str:
    return "much the same" if abs(value) < 0.05 * abs(estimate) else _size(model, value)


def effect_sentence(model: Model, found: Estimate, meaning: Meaning, values: Floats) -> str:
    values, against = values * meaning.step, ""
    if meaning.kind in SEASONS:
        against = "on an average day" if meaning.kind == "weekday" else f"in an average {SEASONS[meaning.kind]}"
    elif meaning.kind in ("category", "holiday"):
        against = "on average"
    text = f"{meaning.change}, {_subject(model, found.output)} {_claim(model, values, against)}."
    text += _in_chances(model, found.output, values)
    if found.with_calendar:
        text += " That includes the effect of the days or hours that go with it."
    if found.used is not None and _departs(found):
        text += f" The model's predictions are {_as_used(model, found.used * meaning.step, values[0])}."
    return text


def shape_sentence(model: Model, shape: Shape, level: float) -> str:
    subject, kind = outcome(model, shape.output), model.encoding.kinds[shape.column]
    found = [with_ends(stretch.change, level) for stretch in shape.stretches]
    ending = "" if _is_plural(subject) else "s"
    moves = [("rise" if low > 0 else "fall") + ending for _, low, high in found if low > 0 or high < 0]
    if len(set(moves)) > 1:
        form = f"first {moves[0]} and then {', then '.join(moves[1:])}"
    else:
        form = f"{moves[0] if moves else f'change{ending}'}, but not along a straight line"

    def shown(value: float) -> str:
        return (
            time_text(value // DAY * DAY, kind)
            if kind == "date"
            else amount(round(value, 1 - math.floor(math.log10(np.ptp(shape.x)))), 12)
        )

    parts = [
        f"from {shown(stretch.start)} to {shown(stretch.end)}, {_claim(model, values)}"
        for stretch, values in zip(shape.stretches, found, strict=True)
    ]
    lead = "Over time" if shape.column == model.encoding.recipe.roles.time else f"As {shape.column} grows"
    text = f"{lead}, {subject} {form}: {'; '.join(parts)}."
    if ratio_name(model) == "odds_ratio":
        ends = np.interp([shape.x[0], *(stretch.end for stretch in shape.stretches)], shape.x, shape.values)
        first, *others = map(percent, moved_chance(model, shape.output, ends))
        text += (
            f" The chance of {usual_chance(model, shape.output)[0]} goes from {first} to "
            f"{' and then to '.join(others)}."
        )
    if any(_departs(stretch.change) for stretch in shape.stretches):
        used = (_as_used(model, each.change.used or 0.0, each.change.value) for each in shape.stretches)
        text += f" The model's predictions do not follow that closely: they are {' and then '.join(used)}."
    return text


def no_difference(model: Model, output: int, column: str, kind: str) -> str:
    by = "holiday" if kind == "holiday" else SEASONS.get(kind, column)
    return f"{_capitalised(_subject(model, output))} not clearly different from one {by} to another."


def _capitalised(subject: str) -> str:
    """A column's name stays as the user wrote it."""
    return f"T{subject[1:]}" if subject.startswith("the ") else subject


def closed_sentences(model: Model) -> Iterator[str]:
    if (closed := model.closed_rows) is None:
        return
    when = []
    for name, levels in closed.levels.items():
        column, how = model.encoding.recipe.inputs[name]
        some = ", ".join(levels[:3]) + (f" or {len(levels) - 3} more" if len(levels) > 3 else "")
        when.append(f"{how.transform if how else column} = {some}")
    always = f", and always with {' or with '.join(when)}" if when else ""
    yield (
        f"In {percent(closed.share)} of the rows {_subject(model, 0)} zero{always}. The effects are for the other rows."
    )
